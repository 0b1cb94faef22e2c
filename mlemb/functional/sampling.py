"""Drawing rows, pairs of rows and labels on the device."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import keeps_bfloat16
from mlemb.functional._meshes import on_any_mesh

__all__ = ["pool_chances", "sample_labels", "sample_pairs", "sample_rows"]


@on_any_mesh()
def sample_rows(key: Array, weights: ArrayLike, *, size: int) -> Array:
    """Draw row numbers with replacement, in proportion to their weights.

    Appending rows of weight 0 changes no draw, so padded and unpadded data train alike.

    Args:
        key: A random key.
        weights: Non-negative weights, shape ``[n]``, not all 0.
        size: How many rows to draw.

    Returns:
        Row numbers, shape ``[size]``.

    Example:
        >>> sample_rows(jax.random.key(0), jnp.array([0.0, 2.0, 0.0]), size=3).tolist()
        [1, 1, 1]
    """
    weights = jnp.asarray(weights, float)
    chex.assert_rank(weights, 1)
    return jax.random.choice(key, len(weights), (size,), p=weights)


def sample_pairs(key: Array, weights: ArrayLike, *, size: int) -> tuple[Array, Array]:
    """Draw independent (truth, prediction) pairs of rows, as ``sample_rows`` draws rows.

    Returns:
        The truths' row numbers and the predictions', each of shape ``[size]``.
    """
    rows = sample_rows(key, weights, size=2 * size)
    return rows[:size], rows[size:]


@on_any_mesh()
def sample_labels(key: Array, true_indices: ArrayLike, *, n_labels: int, size: int) -> Array:
    """A pool of distinct labels for a batch: its rows' own, filled up at random.

    The work does not grow with ``n_labels``. If the batch has more labels than the pool has room
    for, some of them are left out at random.

    Args:
        key: A random key.
        true_indices: Each row's labels, padded with -1, shape ``[n, P]``.
        n_labels: How many labels there are.
        size: The size of the pool. More than ``n_labels`` gives all.

    Returns:
        Label indices in rising order, shape ``[size]``.

    Example:
        >>> sample_labels(jax.random.key(0), jnp.array([[7, 2], [2, -1]]), n_labels=9, size=2)
        Array([2, 7], dtype=int32)
    """
    own = jnp.asarray(true_indices, int)
    chex.assert_rank(own, 2)
    if size >= n_labels:
        return jnp.arange(n_labels)
    # Evenly spaced labels from a random start are distinct, and each label is as likely as any.
    start, turn = jax.random.randint(key, (2,), 0, n_labels)
    others = (start + jnp.arange(size) * (n_labels // size)) % n_labels
    ids = jnp.concatenate([own.ravel(), others])
    # Counting from a random label decides which are left out. The last bit puts own labels first.
    keys = 2 * ((ids + turn) % n_labels) + (jnp.arange(len(ids)) >= own.size).astype(int)
    keys = jnp.sort(jnp.where(ids < 0, 2 * n_labels, keys))
    is_new = (jnp.diff(keys // 2, prepend=-1) > 0) & (keys < 2 * n_labels)
    is_own = is_new & (keys % 2 == 0)
    places = jnp.where(is_own, is_own.cumsum(), is_own.sum() + (is_new & ~is_own).cumsum()) - 1
    pool = jnp.zeros(size, int).at[jnp.where(is_new, places, size)].set(keys // 2, mode="drop")
    return jnp.sort((pool - turn) % n_labels)


@keeps_bfloat16
def pool_chances(frequencies: ArrayLike, *, n_rows: int, fill: ArrayLike) -> Array:
    """Each label's chance of being in a pool of ``sample_labels``, for ``losses.sampled_softmax``.

    Args:
        frequencies: The share of all rows that has each label, of any shape.
        n_rows: The size of the batch.
        fill: The share of the labels outside the batch that the random part of the pool holds.

    Example:
        >>> float(pool_chances(0.5, n_rows=2, fill=0.0))
        0.75
    """
    return 1 - (1 - jnp.asarray(frequencies, float)) ** n_rows * (1 - jnp.asarray(fill, float))
