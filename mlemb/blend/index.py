"""The member that knows which labels go with each term. It stands in for nearest neighbours.

It keeps a (term, label) pair only if at least two rows have both, so no entry comes from one row.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from flax import struct
from jax import Array

from mlemb.blend.members import best_summed
from mlemb.blend.postings import Postings
from mlemb.features.ngrams import unit_rows
from mlemb.features.tokens import to_scipy
from mlemb.functional._arrays import ratio
from mlemb.functional.sparse import SparseRows

_TERMS, _DEPTH, _PROPOSED, _LEAST_ROWS = 256, 32, 32, 2
_BLOCK = 2**18


class Index(struct.PyTreeNode):
    """For a term and a label: the label's share of the term's rows, and the term's summed weight.

    Attributes:
        postings: Those two numbers.
        lengths: The length of each label's sum of rows.
        counts: Each label's number of rows.
    """

    postings: Postings
    lengths: Any
    counts: Any

    @staticmethod
    def prepare(terms: SparseRows) -> sp.csr_array:
        """The rows as ``fit`` takes them: their heaviest terms, at length 1."""
        blocks = []
        for start in range(0, terms.shape[0], 4096):
            block = terms[start : start + 4096]
            kept = np.argsort(-np.abs(block.values), 1, kind="stable")[:, :_TERMS]
            blocks.append(
                to_scipy(jax.tree.map(lambda a, k=kept: np.take_along_axis(a, k, 1), block))
            )
        return unit_rows(sp.vstack(blocks, "csr"))

    @classmethod
    def fit(cls, rows: sp.csr_array, labels: sp.csr_array, weights: np.ndarray) -> Self:
        """Count on the host. A row of weight 0 is left out."""
        kept = np.flatnonzero(weights)
        by_term, labels = rows[kept].T.tocsr(), labels[kept].astype(np.float32)
        weights = (weights[kept] / weights[kept].mean()).astype(np.float32)
        counts, totals, found = weights @ labels, np.diff(by_term.indptr), []
        for start in range(0, len(totals), _BLOCK):
            block = by_term[start : start + _BLOCK]
            # One product gives both the number of rows and the sum of their weights.
            both = 1 + 1j * block.data * weights[block.indices]
            pairs = (
                sp.csr_array((both, block.indices, block.indptr), block.shape) @ labels
            ).tocoo()
            shared = pairs.data.real >= _LEAST_ROWS
            found.append((start + pairs.row[shared], pairs.col[shared], pairs.data[shared]))
        terms, owners, both = map(np.concatenate, zip(*found, strict=True))
        values = np.column_stack([both.real / (totals[terms] + 2), both.imag])
        merits = both.real / np.sqrt(counts[owners] + 3)
        postings = Postings.keep_best(
            terms, owners, values, merits, n_terms=len(totals), depth=_DEPTH
        )
        lengths = np.sqrt(np.bincount(owners, both.imag**2, len(counts))) + 0.3
        return cls(postings, lengths.astype(np.float32), counts)

    def read(self, rows: Any) -> tuple[Array, ...]:
        """The entries of each row's heaviest terms, and those terms' weights."""
        terms = rows["terms"]
        kept = jax.lax.top_k(jnp.abs(terms.values), min(_TERMS, terms.values.shape[1]))[1]
        indices, weights = (jnp.take_along_axis(a, kept, 1) for a in (terms.indices, terms.values))
        weights = ratio(weights, jnp.linalg.norm(weights, axis=1, keepdims=True))
        return *jax.vmap(self.postings.entries)(indices), weights[..., None]

    def propose(self, read: tuple[Array, ...]) -> Array:
        """The labels whose sums of rows are most like the row."""
        owners, values, weights = read
        cosines = weights * values[..., 1] / self.lengths[owners]
        return best_summed(owners, cosines, len(self.counts), _PROPOSED)

    def columns(self, read: tuple[Array, ...], labels: Array, is_valid: Array) -> Array:
        """The terms' votes, those of the most telling ones, and the likeness to the label's rows."""
        owners, values, weights = read
        shares, size = values[..., 0], labels.shape[1]
        votes = [jnp.abs(weights) * shares, (weights != 0) * shares**3, weights * values[..., 1]]

        def gathered(owners: Array, votes: Array, labels: Array) -> Array:
            places = jnp.full(len(self.counts), size).at[labels].set(jnp.arange(size), mode="drop")
            return jnp.zeros((size + 1, votes.shape[-1])).at[places[owners]].add(votes)[:size]

        listed = jnp.where(is_valid, labels, len(self.counts))
        sums = jnp.maximum(jax.vmap(gathered)(owners, jnp.stack(votes, -1), listed), 0)
        likeness = sums[..., 2] / self.lengths[labels], sums[..., 2] / (self.counts[labels] + 1)
        return jnp.log(jnp.dstack([sums[..., :2], *likeness]) + 0.003)
