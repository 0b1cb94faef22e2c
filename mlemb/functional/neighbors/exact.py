"""Euclidean distances and exact nearest neighbours, in bounded memory."""

from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import (
    GROUP_SIZE,
    block_ids,
    exact_matmul,
    keeps_bfloat16,
    map_blocks,
    rows_per_block,
    safe_sqrt,
    smallest,
    take_rows,
    varying_like,
)
from mlemb.functional._meshes import on_any_mesh
from mlemb.functional.sparse import Features, SparseRows, dense_floats


class Neighbors(NamedTuple):
    """The nearest points of each query, nearest first.

    Attributes:
        distances: Euclidean distances, shape ``[n, k]``; infinite where no point was left.
        indices: Row numbers among the points, shape ``[n, k]``.
    """

    distances: Array
    indices: Array


@on_any_mesh(rows="a")
@keeps_bfloat16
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


@on_any_mesh(rows="queries")
@partial(jax.jit, static_argnames=("k", "exclude_self", "block_size"))
@keeps_bfloat16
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
    allowed = allowed_points(queries, points, k, where)
    (n, width), m = queries.shape, len(allowed)
    block_size = min(block_size, rows_per_block(width))

    def search(query_block: tuple[Features, Array]) -> Neighbors:
        rows, row_ids = dense_floats(query_block[0]), query_block[1] if exclude_self else None

        def merge(best: Neighbors, ids: Array) -> tuple[Neighbors, None]:
            return merge_nearest(best, rows, row_ids, points, ids, take_rows(allowed, ids)), None

        blocks = block_ids(m, block_size, multiple=GROUP_SIZE)
        start = varying_like(no_neighbors(rows.shape[0], k), (rows, points, allowed))
        squares, indices = jax.lax.scan(merge, start, blocks)[0]
        if not isinstance(points, SparseRows) and k * width <= 4 * block_size:
            # Subtracting is exact for equal points, where the expansion leaves rounding noise.
            exact = jnp.sum((rows[:, None] - dense_floats(points)[indices]) ** 2, -1)
            squares = jnp.where(jnp.isfinite(squares), exact, jnp.inf)
        return Neighbors(square_roots(squares), indices)

    return map_blocks(search, (queries, jnp.arange(n)), block_size)


def allowed_points(queries: Features, points: Features, k: int, where: ArrayLike | None) -> Array:
    """Check the arguments of a search, and say which points it may choose."""
    m = points.shape[0]
    chex.assert_equal(points.shape[1:], queries.shape[1:])
    if not 1 <= k <= m:
        raise ValueError(f"k must be between 1 and the number of points, {m}, but it is {k}.")
    allowed = jnp.ones(m, bool) if where is None else jnp.asarray(where, bool)
    chex.assert_shape(allowed, (m,))
    return allowed


def no_neighbors(n: int, k: int) -> Neighbors:
    """The start of a search: every neighbour is infinitely far."""
    return Neighbors(jnp.full((n, k), jnp.inf, float), jnp.zeros((n, k), int))


def merge_nearest(
    best: Neighbors, rows: Array, own: Array | None, points: Features, ids: Array, usable: Array
) -> Neighbors:
    """Update the nearest so far, by squared distance, with some points other than ``own``."""
    k = best.indices.shape[1]
    # Masked points may hold anything, and must not set the centre of the distances.
    others = dense_floats(points[jnp.where(usable, ids, ids[usable.argmax()])])
    usable = usable[None] if own is None else usable[None] & (own[:, None] != ids[None])
    squares = jnp.where(usable, squared_distances(rows, others), jnp.inf)
    squares, columns = smallest(squares, min(k, len(ids)))
    squares, kept = smallest(jnp.hstack([best.distances, squares]), k)
    return Neighbors(
        squares, jnp.take_along_axis(jnp.hstack([best.indices, ids[columns]]), kept, 1)
    )


def square_roots(squares: Array) -> Array:
    """Distances from their squares, with finite gradients where no neighbour was found."""
    found = jnp.isfinite(squares)
    return jnp.where(found, safe_sqrt(jnp.where(found, squares, 0)), jnp.inf)
