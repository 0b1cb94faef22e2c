"""The member that knows which labels go with each term. It stands in for nearest neighbours.

No row can be read from it: a term is a bucket of at least two rows, and a label's entries are sums
over at least three rows, or else only the terms that two of its rows share.
"""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from flax import struct
from jax import Array

from mlemb.features.terms import unit_rows
from mlemb.features.tokens import to_scipy
from mlemb.functional._arrays import ratio
from mlemb.functional.sparse import SparseRows
from mlemb.members.postings import Postings
from mlemb.training.loop import static

_TERMS, _DEPTH = 256, 32
# Of a term with more rows than this, one row with a label says nothing.
_RARE, _SEVERAL = 12, 3
_BLOCK = 2**18


class Index(struct.PyTreeNode):
    """For a term and a label: the label's share of the term's rows, and the term's of the label's.

    Attributes:
        postings: Those two numbers. The second is from the sum of the label's rows, at length 1.
        lengths: The length of each label's sum of rows.
        counts: Each label's number of rows.
        n_proposed: How many labels it proposes.
    """

    postings: Postings
    lengths: Any
    counts: Any
    n_proposed: int = static(0)

    @staticmethod
    def prepare(terms: SparseRows) -> sp.csr_array:
        """The rows as ``fit`` takes them: their heaviest terms, at length 1."""
        blocks, size = [], min(_TERMS, terms.values.shape[1])
        for start in range(0, terms.shape[0], 4096):
            block = terms[start : start + 4096]
            kept = np.argpartition(-np.abs(block.values), size - 1, 1)[:, :size]
            blocks.append(
                to_scipy(jax.tree.map(lambda a, k=kept: np.take_along_axis(a, k, 1), block))
            )
        return unit_rows(sp.vstack(blocks, "csr"))

    @classmethod
    def fit(
        cls, rows: sp.csr_array, labels: sp.csr_array, weights: np.ndarray, n_proposed: int = 0
    ) -> Self:
        """Count on the host. A row of weight 0 is left out."""
        kept = np.flatnonzero(weights)
        by_term, labels = rows[kept].T.tocsr(), labels[kept].astype(np.float32)
        weights = (weights[kept] / weights[kept].mean()).astype(np.float32)
        counts, totals, found = weights @ labels, np.diff(by_term.indptr), []
        is_rare, is_mixed = (totals > 1) & (totals <= _RARE), labels.sum(0) >= _SEVERAL
        for start in range(0, len(totals), _BLOCK):
            block = by_term[start : start + _BLOCK]
            # One product gives both the number of rows and the sum of their weights.
            both = 1 + 1j * block.data * weights[block.indices]
            pairs = (
                sp.csr_array((both, block.indices, block.indptr), block.shape) @ labels
            ).tocoo()
            shared = (pairs.data.real > 1) | (is_rare[start + pairs.row] & is_mixed[pairs.col])
            found.append((start + pairs.row[shared], pairs.col[shared], pairs.data[shared]))
        terms, owners, both = map(np.concatenate, zip(*found, strict=True))
        lengths = np.sqrt(np.bincount(owners, both.imag**2, len(counts))).astype(np.float32) + 0.3
        values = np.column_stack(
            [both.real / (totals + 2).astype("f")[terms], both.imag / lengths[owners]]
        )
        merits = both.real / np.sqrt(counts[owners] + 3)
        postings = Postings.keep_best(
            terms, owners, values, merits, n_terms=len(totals), depth=_DEPTH
        )
        return cls(postings, lengths, counts, n_proposed)

    def read(self, rows: Any) -> SparseRows:
        """Each row's heaviest terms, at length 1."""
        terms = rows["terms"]
        kept = jax.lax.top_k(jnp.abs(terms.values), min(_TERMS, terms.values.shape[1]))[1]
        terms = jax.tree.map(lambda part: jnp.take_along_axis(part, kept, 1), terms)
        return replace(
            terms, values=ratio(terms.values, jnp.linalg.norm(terms.values, axis=1)[:, None])
        )

    def propose(self, read: SparseRows) -> Array:
        """The labels whose sums of rows are most like the row."""
        if not self.n_proposed:
            return jnp.zeros((read.shape[0], 0), int)
        return self.postings.best(read, 1, len(self.counts), self.n_proposed)

    def columns(self, read: SparseRows, labels: Array, is_valid: Array) -> Array:
        """The terms' votes, those of the surest, and the likeness to the label's rows."""
        n_labels = len(self.counts)

        def of_row(terms: SparseRows, labels: Array) -> Array:
            def weigh(values: Array) -> Array:
                shares, sums, weights = values[..., 0], values[..., 1], terms.values[:, None]
                return jnp.dstack(
                    [abs(weights) * shares, (weights != 0) * shares**3, weights * sums]
                )

            return self.postings.votes(terms.indices, weigh, labels, n_labels)

        sums = jnp.maximum(jax.vmap(of_row)(read, jnp.where(is_valid, labels, n_labels)), 0)
        likeness = sums[..., 2], sums[..., 2] * self.lengths[labels] / (self.counts[labels] + 1)
        return jnp.log(jnp.dstack([sums[..., :2], *likeness]) + 0.003)
