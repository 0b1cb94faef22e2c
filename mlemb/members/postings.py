"""An inverted index in arrays: for each term, a few labels and some numbers about each."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from flax import struct
from jax import Array

from mlemb.functional._arrays import largest
from mlemb.functional.sparse import SparseRows
from mlemb.training.data import pad_rows
from mlemb.training.loop import static


class Postings(struct.PyTreeNode):
    """The entries of term ``t`` are those from ``starts[t]`` to ``starts[t + 1]``.

    Attributes:
        starts: Shape ``[terms + 1]``.
        labels: Each entry's label.
        values: Its numbers, shape ``[entries, m]``.
        depth: The most entries of a term.
    """

    starts: Any
    labels: Any
    values: Any
    depth: int = static()

    @classmethod
    def keep_best(
        cls, terms: Any, labels: Any, values: Any, merits: Any, *, n_terms: int, depth: int
    ) -> Self:
        """Of the given entries, keep for each term those of most merit. Runs on the host."""
        counts = np.bincount(terms, minlength=n_terms)
        # Entries that come in the order of their terms, as most do, are sorted in one pass.
        ranks = terms - (counts > depth)[terms] * merits / (2.0 * merits.max(initial=1e-30))
        order = np.argsort(ranks, kind="stable")
        kept = order[np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts) < depth]
        starts = np.append(0, np.minimum(counts, depth).cumsum()).astype(np.int32)
        # The folds of a fit then mostly share a program.
        room = 2 ** max(len(kept) + depth, 1024).bit_length()
        labels, values = pad_rows((labels[kept].astype(np.int32), np.float16(values[kept])), room)
        return cls(starts, labels, values, depth)

    def sums(self, rows: SparseRows, n_labels: int, column: int = 0) -> Array:
        """For each row and label, the sum of one number over the row's terms, weighted by them."""

        def summed(row: SparseRows) -> Array:
            labels, values = self.entries(row.indices)
            return jnp.zeros(n_labels).at[labels].add(values[..., column] * row.values[:, None])

        return jax.vmap(summed)(rows)

    def to_scipy(self, n_labels: int) -> sp.csr_array:
        """The first number of every entry, shape ``(terms, n_labels)``."""
        parts = np.float32(self.values[:, 0]), self.labels, self.starts
        return sp.csr_array(parts, (len(self.starts) - 1, n_labels))

    def best(self, rows: SparseRows, column: int, n_labels: int, k: int) -> Array:
        """Each row's ``k`` labels of the highest ``sums``; -1 for none."""
        sums, found = largest(self.sums(rows, n_labels, column), min(k, n_labels))
        return jnp.where(sums > 0, found, -1)

    def votes(
        self, terms: Array, weigh: Callable[[Array], Array], labels: Array, n_labels: int
    ) -> Array:
        """For each of a row's ``labels [K]``, the sum of ``weigh(numbers)`` over its terms.

        A label of ``n_labels`` gets nothing.
        """
        (owners, values), size = self.entries(terms), len(labels)
        votes = weigh(values)
        places = jnp.full(n_labels, size).at[labels].set(jnp.arange(size), mode="drop")
        return jnp.zeros((size, *votes.shape[2:])).at[places[owners]].add(votes, mode="drop")

    def entries(self, terms: Array) -> tuple[Array, Array]:
        """The labels ``[T, depth]`` and the numbers of some terms ``[T]``; 0 for no entry."""

        def of_term(term: Array) -> tuple[Array, Array]:
            start, end = jax.lax.dynamic_slice_in_dim(self.starts, term, 2)
            labels, values = (
                jax.lax.dynamic_slice_in_dim(a, start, self.depth)
                for a in (self.labels, self.values)
            )
            return labels, values.astype(float) * (jnp.arange(self.depth) < end - start)[:, None]

        return jax.vmap(of_term)(terms)
