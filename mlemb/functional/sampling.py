"""Drawing rows and pairs of rows on the device."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

__all__ = ["sample_pairs", "sample_rows"]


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
