"""Each row's best labels in a table of label vectors, without a score for all rows and labels."""

from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import (
    keeps_bfloat16,
    largest,
    map_blocks,
    row_products,
    rows_per_block,
    varying_like,
)
from mlemb.functional._meshes import on_any_mesh

__all__ = ["Ranking", "hard_negatives", "top_labels"]


class Ranking(NamedTuple):
    """Each row's best labels, best first. Of equal scores, the earlier label comes first.

    Attributes:
        indices: The labels, shape ``[n, k]``.
        scores: Their scores, shape ``[n, k]``.
    """

    indices: Array
    scores: Array


@on_any_mesh(rows="queries")
@partial(jax.jit, static_argnames=("k", "block_size"))
@keeps_bfloat16
def top_labels(
    queries: ArrayLike,
    table: ArrayLike,
    *,
    k: int,
    bias: ArrayLike | None = None,
    block_size: int = 65_536,
) -> Ranking:
    """The ``k`` labels of highest ``query · vector + bias``, scoring a block of them at a time.

    Args:
        queries: The rows' vectors, shape ``[n, d]``.
        table: The labels' vectors, shape ``[L, d]``.
        k: How many labels a row. More than ``L`` gives all.
        bias: Added to each label's score, shape ``[L]``.
        block_size: The most labels in a block.

    Example:
        >>> top_labels(jnp.array([[1.0, 2.0]]), jnp.eye(2), k=2).indices.tolist()
        [[1, 0]]
    """
    queries, table = jnp.asarray(queries, float), jnp.asarray(table, float)
    bias = jnp.zeros(len(table)) if bias is None else jnp.asarray(bias, float)
    chex.assert_rank([queries, table], 2)
    chex.assert_equal_shape_suffix([queries, table], 1)
    chex.assert_shape(bias, (len(table),))
    if k < 1:
        raise ValueError(f"k must be at least 1, but it is {k}.")
    k, n_blocks = min(k, len(table)), -(-len(table) // block_size)
    size = max(-(-len(table) // n_blocks), k)

    def search(rows: Array) -> Ranking:
        if size == len(table):
            # A slice would copy the table, which for a few rows takes longer than the search.
            scores, indices = largest(row_products(rows, table) + bias[None], k)
            return Ranking(indices.astype(int), scores)

        def merge(best: Ranking, first: Array) -> tuple[Ranking, None]:
            # The last block ends with the table, and so overlaps the one before.
            start = jnp.minimum(first, len(table) - size)
            vectors, added = (jax.lax.dynamic_slice_in_dim(a, start, size) for a in (table, bias))
            added = jnp.where(start + jnp.arange(size) >= first, added, -jnp.inf)
            scores, columns = largest(row_products(rows, vectors) + added[None], k)
            scores, kept = jax.lax.top_k(jnp.hstack([best.scores, scores]), k)
            indices = jnp.hstack([best.indices, start + columns.astype(int)])
            return Ranking(jnp.take_along_axis(indices, kept, 1), scores), None

        shape = rows.shape[0], k
        none = Ranking(jnp.zeros(shape, int), jnp.full(shape, -jnp.inf, float))
        starts = jnp.arange(0, len(table), size)
        return jax.lax.scan(merge, varying_like(none, (rows, table, bias)), starts)[0]

    return map_blocks(search, queries, rows_per_block(size))


@on_any_mesh(rows="queries")
@keeps_bfloat16
def hard_negatives(
    true_indices: ArrayLike,
    queries: ArrayLike,
    table: ArrayLike,
    *,
    k: int,
    bias: ArrayLike | None = None,
) -> Ranking:
    """Each row's ``k`` best scored labels that are not true; see ``top_labels``.

    ``true_indices [n, P]`` are each row's labels, padded with -1. Where a row has fewer than ``k``
    false labels, the rest have the index -1 and the score -inf.

    Example:
        >>> truth, queries = jnp.array([[2]]), jnp.array([[1.0, 2.0, 3.0]])
        >>> hard_negatives(truth, queries, jnp.eye(3), k=1).indices.tolist()
        [[1]]
    """
    true_indices = jnp.asarray(true_indices, int)
    chex.assert_shape(true_indices, (jnp.shape(queries)[0], None))
    indices, scores = top_labels(queries, table, k=k + true_indices.shape[1], bias=bias)
    is_true = jnp.any(indices[:, :, None] == true_indices[:, None], -1)
    scores, kept = jax.lax.top_k(jnp.where(is_true, -jnp.inf, scores), min(k, indices.shape[1]))
    return Ranking(jnp.take_along_axis(jnp.where(is_true, -1, indices), kept, 1), scores)
