"""Approximate nearest neighbours, from a k-means index of the points."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import keeps_bfloat16, ratio, rows_per_block, take_rows, varying_like
from mlemb.functional._meshes import on_any_mesh
from mlemb.functional.neighbors import exact
from mlemb.functional.neighbors.exact import Neighbors, nearest_neighbors
from mlemb.functional.sampling import sample_rows
from mlemb.functional.sparse import Features, SparseRows, dense_floats

_TILE = 512
_CLUSTER_ROWS, _MAX_CLUSTERS = 1024, 4096
_SAMPLES_PER_CLUSTER, _LLOYD_STEPS = 64, 6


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
    allowed = exact.allowed_points(queries, points, k, where)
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
        merged = exact.merge_nearest(so_far, dense_floats(rows), own, points, ids, ids < m)
        return jax.tree.map(lambda a, new: a.at[row_ids].set(new, mode="drop"), best, merged)

    start = varying_like(exact.no_neighbors(n, k), visits)
    squares, indices = jax.lax.fori_loop(0, n_tiles, compare, start)
    return Neighbors(exact.square_roots(squares), indices)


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
