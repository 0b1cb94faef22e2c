"""Decoding a point of an embedding to the nearest candidate label set."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import keeps_bfloat16, map_blocks, rows_per_block
from mlemb.functional._labels import as_sets
from mlemb.functional._meshes import on_any_mesh
from mlemb.functional.neighbors import nearest_neighbors


@on_any_mesh(rows="z")
def nearest_candidate(
    z: ArrayLike, codes: ArrayLike, candidates: ArrayLike, *, where: ArrayLike | None = None
) -> Array:
    """The candidate whose code is nearest to each point (Chiu and Lin, 2018, Algorithm 2).

    Args:
        z: Points, shape ``[n, m]``.
        codes: The candidates' codes, shape ``[U, m]``.
        candidates: Label sets, shape ``[U, L]``.
        where: Which candidates may be chosen, shape ``[U]``.

    Returns:
        Label sets, shape ``[n, L]``.

    Example:
        >>> codes, sets = jnp.array([[0.0], [1.0]]), jnp.array([[1, 0], [0, 1]])
        >>> nearest_candidate(jnp.array([[0.8]]), codes, sets).tolist()
        [[False, True]]
    """
    z, codes, candidates = _checked(z, codes, candidates)
    return candidates[nearest_neighbors(z, codes, k=1, where=where).indices[:, 0]]


@on_any_mesh(rows="z")
@keeps_bfloat16
def candidate_margins(
    z: ArrayLike,
    codes: ArrayLike,
    candidates: ArrayLike,
    *,
    where: ArrayLike | None = None,
    k: int = 256,
) -> Array:
    """Score each label by how much nearer a point is to a set with it than to one without.

    The arguments are those of ``nearest_candidate``. Only the ``k`` nearest candidates are looked
    at. If none of them has a label, or none lacks it, the last one's distance stands in.

    Returns:
        Differences of squared distances, shape ``[n, L]``, positive exactly for the labels of
        ``nearest_candidate``.
    """
    z, codes, candidates = _checked(z, codes, candidates)
    k = min(k, len(codes))

    def margins(block: Array) -> Array:
        distances, indices = nearest_neighbors(block, codes, k=k, where=where)
        found = jnp.isfinite(distances)
        squares = jnp.where(found, distances, 0) ** 2
        farthest = squares.max(1)[:, None, None]
        squares = jnp.where(found[..., None], squares[..., None], farthest)
        has = candidates[indices]
        gap = jnp.where(has, farthest, squares).min(1) - jnp.where(has, squares, farthest).min(1)
        tiny = jnp.finfo(gap.dtype).tiny
        return jnp.where(has[:, 0], jnp.maximum(gap, tiny), jnp.minimum(gap, -tiny))

    return map_blocks(margins, z, rows_per_block(k * candidates.shape[1]))


def _checked(z: ArrayLike, codes: ArrayLike, candidates: ArrayLike) -> tuple[Array, Array, Array]:
    z, codes = jnp.asarray(z, float), jnp.asarray(codes, float)
    candidates = as_sets(candidates)
    chex.assert_rank([z, codes, candidates], 2)
    chex.assert_equal_shape_prefix([codes, candidates], 1)
    return z, codes, candidates
