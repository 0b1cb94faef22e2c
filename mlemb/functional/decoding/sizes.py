"""From a model's probabilities of single labels to what the F-beta and rank decoders take."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import keeps_bfloat16


@keeps_bfloat16
def by_size(probabilities: ArrayLike, *, max_size: int | None = None) -> Array:
    """``P(y_l = 1, |y| = s)`` for s from 1 up, if the labels are independent.

    Args:
        probabilities: ``P(y_l = 1)``, shape ``[..., L]``.
        max_size: The largest s, by default L. The work is L times its square.

    Returns:
        Shape ``[..., L, max_size]``.

    Example:
        >>> by_size(jnp.array([0.5, 1.0])).tolist()
        [[0.0, 0.5], [0.5, 0.5]]
    """
    p = jnp.asarray(probabilities, float)
    size = max_size or p.shape[-1]

    def of_row(p: Array) -> Array:
        none = jnp.zeros_like(p, shape=size).at[0].set(1)
        return p[:, None] * others_counts(p, none)

    return jnp.vectorize(of_row, signature="(l)->(l,s)")(p)


def others_counts(p: Array, start: Array) -> Array:
    """Row l, column c: the probability of c among all labels but l, and those of ``start``."""
    before = counts_before(p, start)
    after = counts_before(p[::-1], jnp.zeros_like(start).at[0].set(1))[::-1]
    # That is the convolution of the counts on either side.
    gaps = np.arange(len(start))[:, None] - np.arange(len(start))[None]
    return jnp.sum(before[:, None] * after[:, gaps] * (gaps >= 0).astype(p.dtype)[None], -1)


def counts_before(p: Array, start: Array) -> Array:
    """Row l, column c: the probability of c labels among the first l and those of ``start``."""

    def step(counts: Array, probability: Array) -> tuple[Array, Array]:
        return (1 - probability) * counts + probability * jnp.pad(counts[:-1], (1, 0)), counts

    return jax.lax.scan(step, start, p)[1]
