"""Euclidean distances and nearest neighbours, exact or approximate, in bounded memory."""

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
    ratio,
    rows_per_block,
    safe_sqrt,
    smallest,
    take_rows,
    varying_like,
)
from mlemb.functional._meshes import on_any_mesh
from mlemb.functional.sampling import sample_rows
from mlemb.functional.sparse import Features, SparseRows, dense_floats

__all__ = ["Neighbors", "approximate_neighbors", "nearest_neighbors", "squared_distances"]

_TILE = 512
_CLUSTER_ROWS, _MAX_CLUSTERS = 1024, 4096
_SAMPLES_PER_CLUSTER, _LLOYD_STEPS = 64, 6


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
    allowed = _allowed_points(queries, points, k, where)
    (n, width), m = queries.shape, len(allowed)
    block_size = min(block_size, rows_per_block(width))

    def search(query_block: tuple[Features, Array]) -> Neighbors:
        rows, row_ids = dense_floats(query_block[0]), query_block[1] if exclude_self else None

        def merge(best: Neighbors, ids: Array) -> tuple[Neighbors, None]:
            return _merge_nearest(best, rows, row_ids, points, ids, take_rows(allowed, ids)), None

        blocks = block_ids(m, block_size, multiple=GROUP_SIZE)
        start = varying_like(no_neighbors(rows.shape[0], k), (rows, points, allowed))
        squares, indices = jax.lax.scan(merge, start, blocks)[0]
        if not isinstance(points, SparseRows) and k * width <= 4 * block_size:
            # Subtracting is exact for equal points, where the expansion leaves rounding noise.
            exact = jnp.sum((rows[:, None] - dense_floats(points)[indices]) ** 2, -1)
            squares = jnp.where(jnp.isfinite(squares), exact, jnp.inf)
        return Neighbors(_square_roots(squares), indices)

    return map_blocks(search, (queries, jnp.arange(n)), block_size)


@on_any_mesh(rows="queries")
@partial(jax.jit, static_argnames=("k", "exclude_self", "n_compared"))
@keeps_bfloat16
def approximate_neighbors(
    key: Array,
    queries: Features,
    points: Features,
    *,
    k: int,
    where: ArrayLike | None = None,
    exclude_self: bool = False,
    n_compared: int = 16384,
) -> Neighbors:
    """``nearest_neighbors`` among the points of the clusters nearest to each query.

    The points are clustered by k-means, so this pays only for many queries at once. A true
    neighbour in a farther cluster is missed, and the next nearest point takes its place.
    ``key`` seeds the clustering. Each query is compared with at most ``n_compared`` points: the
    time and the share of true neighbours that are found grow with it.
    """
    allowed = _allowed_points(queries, points, k, where)
    n, m = queries.shape[0], len(allowed)
    most = rows_per_block(points.shape[1])
    size = min(_TILE, max(n_compared // 8, 1), most)
    n_clusters = min(-(-m * _TILE // (size * _CLUSTER_ROWS)), _MAX_CLUSTERS, m)
    centres = _k_means(key, points, allowed, n_clusters)
    cluster = jnp.where(allowed, nearest_neighbors(points, centres, k=1).indices[:, 0], n_clusters)
    blocks, owner, n_blocks = _tiles(cluster, n_clusters, size)

    # Each query visits the blocks of its nearest clusters, and the visitors of a block go together.
    n_visits = min(max(n_compared // size, 1), len(blocks))
    in_use = jnp.arange(len(blocks)) < n_blocks
    gaps, visited = nearest_neighbors(queries, centres[owner], k=n_visits, where=in_use)
    visited = jnp.where(jnp.isfinite(gaps), visited, len(blocks)).ravel()
    visits, block, n_tiles = _tiles(visited, len(blocks), min(4 * size, most))

    def compare(tile: Array, best: Neighbors) -> Neighbors:
        row_ids, ids = visits[tile] // n_visits, blocks[block[tile]]
        rows, so_far = take_rows((queries, best), row_ids)
        own = row_ids if exclude_self else None
        merged = _merge_nearest(so_far, dense_floats(rows), own, points, ids, ids < m)
        return jax.tree.map(lambda a, new: a.at[row_ids].set(new, mode="drop"), best, merged)

    start = varying_like(no_neighbors(n, k), visits)
    squares, indices = jax.lax.fori_loop(0, n_tiles, compare, start)
    return Neighbors(_square_roots(squares), indices)


def _allowed_points(queries: Features, points: Features, k: int, where: ArrayLike | None) -> Array:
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


def _merge_nearest(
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


def _square_roots(squares: Array) -> Array:
    """Distances from their squares, with finite gradients where no neighbour was found."""
    found = jnp.isfinite(squares)
    return jnp.where(found, safe_sqrt(jnp.where(found, squares, 0)), jnp.inf)


def _k_means(key: Array, points: Features, allowed: Array, n_clusters: int) -> Array:
    """Centres ``[n_clusters, d]`` from a few of Lloyd's steps on a sample of the points."""
    sample = points[sample_rows(key, allowed, size=_SAMPLES_PER_CLUSTER * n_clusters)]

    def means(cluster: Array) -> Array:
        if isinstance(sample, SparseRows):
            totals = jnp.zeros((n_clusters, sample.n_features))
            totals = totals.at[cluster[:, None], sample.indices].add(sample.values.astype(float))
        else:
            totals = jax.ops.segment_sum(dense_floats(sample), cluster, n_clusters)
        return ratio(totals, jnp.bincount(cluster, length=n_clusters).astype(float)[:, None])

    def step(_: int, centres: Array) -> Array:
        return means(nearest_neighbors(sample, centres, k=1).indices[:, 0])

    # Start from means of many rows: of single sparse rows, the shortest is nearest to nearly all.
    return jax.lax.fori_loop(0, _LLOYD_STEPS, step, means(jnp.arange(sample.shape[0]) % n_clusters))


def _tiles(group: Array, n_groups: int, size: int) -> tuple[Array, Array, Array]:
    """Lay the members of each group out in tiles. Group ``n_groups`` is left out.

    Returns:
        The members of each tile, padded with ``len(group)``; each tile's group; and how many of
        the tiles are used.
    """
    n = len(group)
    counts = jnp.bincount(group, length=n_groups + 1)[:-1]
    needed = -(-counts // size)
    owner = jnp.repeat(jnp.arange(n_groups), needed, total_repeat_length=n // size + n_groups)
    nth = jnp.arange(len(owner)) - (needed.cumsum() - needed)[owner]
    ranks = nth[:, None] * size + jnp.arange(size)[None]
    members = jnp.argsort(group)[(counts.cumsum() - counts)[owner][:, None] + ranks]
    return jnp.where(ranks < counts[owner][:, None], members, n), owner, needed.sum()
