"""Euclidean distances and exact nearest neighbours, in bounded memory."""

from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import (
    exact_matmul,
    map_blocks,
    rows_per_block,
    safe_sqrt,
    split_blocks,
)
from mlemb.functional.sparse import Features, SparseRows, to_dense

__all__ = ["Neighbors", "nearest_neighbors", "squared_distances"]


class Neighbors(NamedTuple):
    """The nearest points of each query, nearest first.

    Attributes:
        distances: Euclidean distances, shape ``[n, k]``; infinite where no point was left.
        indices: Row numbers among the points, shape ``[n, k]``.
    """

    distances: Array
    indices: Array


def squared_distances(a: ArrayLike, b: ArrayLike) -> Array:
    """Squared distances of all pairs by one matmul: ``[n, d] x [m, d] -> [n, m]``.

    Example:
        >>> squared_distances(jnp.array([[0.0, 0.0]]), jnp.array([[3.0, 4.0]])).tolist()
        [[25.0]]
    """
    a, b = jnp.asarray(a, float), jnp.asarray(b, float)
    chex.assert_rank([a, b], 2)
    chex.assert_equal_shape_suffix([a, b], 1)
    # The expansion cancels badly far from the origin. The median of three points makes a better
    # centre than the mean of all, which an outlier or padding rows would move.
    centre = b[:1] if len(b) < 3 else jnp.clip(b[:1], b[1:3].min(0)[None], b[1:3].max(0)[None])
    centre = jax.lax.stop_gradient(centre)
    a, b = a - centre, b - centre
    norms = jnp.sum(a**2, 1)[:, None] + jnp.sum(b**2, 1)[None]
    return jnp.maximum(norms - 2 * exact_matmul(a, b.T), 0)


@partial(jax.jit, static_argnames=("k", "exclude_self", "block_size"))
def nearest_neighbors(
    queries: Features,
    points: Features,
    *,
    k: int,
    where: ArrayLike | None = None,
    exclude_self: bool = False,
    block_size: int = 2048,
) -> Neighbors:
    """Find the ``k`` nearest points of each query, comparing a block of each at a time.

    Args:
        queries: Shape ``[n, d]``, dense or sparse.
        points: Shape ``[m, d]``, dense or sparse.
        k: How many neighbours, from 1 to ``m``.
        where: Which points may be chosen, shape ``[m]``.
        exclude_self: Query ``i`` is point ``i`` and not its own neighbour. Its duplicates are.
        block_size: The most rows in a block.

    Example:
        >>> x = jnp.array([[0.0], [1.0], [5.0]])
        >>> nearest_neighbors(x, x, k=1, exclude_self=True).indices.tolist()
        [[1], [0], [1]]
    """
    (n, width), m = queries.shape, points.shape[0]
    chex.assert_equal(points.shape[1:], (width,))
    if not 1 <= k <= m:
        raise ValueError(f"k must be between 1 and the number of points, {m}, but it is {k}.")
    allowed = jnp.ones(m, bool) if where is None else jnp.asarray(where, bool)
    chex.assert_shape(allowed, (m,))
    block_size = min(block_size, rows_per_block(width))
    point_blocks = split_blocks((points, jnp.arange(m), allowed), block_size)

    def search(query_block: tuple[Features, Array]) -> Neighbors:
        rows, row_ids = to_dense(query_block[0]), query_block[1]

        def merge(best: Neighbors, block: tuple[Features, Array, Array]) -> tuple[Neighbors, None]:
            others, ids, usable = block
            # Masked points may hold anything, and must not set the centre of the distances.
            others = to_dense(others[jnp.where(usable, jnp.arange(len(ids)), usable.argmax())])
            usable = usable[None] & ~(exclude_self & (row_ids[:, None] == ids[None]))
            squares = jnp.where(usable, squared_distances(rows, others), jnp.inf)
            nearness, columns = jax.lax.top_k(-squares, min(k, len(ids)))
            nearness, kept = jax.lax.top_k(jnp.hstack([-best.distances, nearness]), k)
            indices = jnp.take_along_axis(jnp.hstack([best.indices, ids[columns]]), kept, 1)
            return Neighbors(-nearness, indices), None

        shape = (len(rows), k)
        nothing = Neighbors(jnp.full(shape, jnp.inf, rows.dtype), jnp.zeros(shape, int))
        squares, indices = jax.lax.scan(merge, nothing, point_blocks)[0]
        found = jnp.isfinite(squares)
        if not isinstance(points, SparseRows) and k * width <= 4 * block_size:
            # Subtracting is exact for equal points, where the expansion leaves rounding noise.
            squares = jnp.sum((rows[:, None] - to_dense(points)[indices]) ** 2, -1)
        distances = safe_sqrt(jnp.where(found, squares, 0))
        return Neighbors(jnp.where(found, distances, jnp.inf), indices)

    return map_blocks(search, (queries, jnp.arange(n)), block_size)
