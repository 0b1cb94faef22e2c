"""How the metrics read scores, and the mean that nearly all end in."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import ratio
from mlemb.functional._labels import dense, label_names, weighted_labels

_LEAST_NORMAL_BITS = 2**23


def weighted_scores(
    y_true: Any, scores: Any, where: ArrayLike | None, sample_weight: ArrayLike | None
) -> tuple[Array, Array, Array, Array]:
    """``weighted_labels`` for a metric of the scores' order."""
    label_names(y_true, scores, where)
    y_true, scores, known, weights = weighted_labels(y_true, ordered(scores), where, sample_weight)
    return y_true, scores, known, nan_if_unscored(weights, scores, known)


def ordered(scores: Any) -> Any:
    """Scores in the same order, also in float32, where float64 probabilities near 1 would tie."""
    scores = dense(scores)
    if not isinstance(scores, np.ndarray) or scores.itemsize <= 4:
        return scores
    ranks = np.unique(scores, return_inverse=True)[1]
    # Positive floats rise with their bits, and as whole numbers they would tie from 2**24.
    return np.where(np.isnan(scores), np.nan, (ranks + _LEAST_NORMAL_BITS).astype("i4").view("f4"))


@jax.jit
def nan_if_unscored(weights: Array, scores: Array, known: Array) -> Array:
    """Row weights that make any mean NaN if a label that counts has NaN as its score."""
    is_unscored = jnp.any(jnp.isnan(scores) & (known > 0), 1) & (weights > 0)
    return jnp.where(is_unscored, jnp.nan, weights)


@jax.jit
def mean_ratio(parts: Array, wholes: Array, weights: ArrayLike, zero_division: ArrayLike) -> Array:
    """The weighted mean of ``parts / wholes``. 0/0 is ``zero_division``; NaN leaves it out."""
    leave_out = zero_division != zero_division
    values = ratio(parts, wholes, jnp.where(leave_out, 0.0, zero_division).astype(float))
    weights = jnp.where((wholes == 0) & leave_out, 0.0, jnp.asarray(weights, float))
    return jnp.average(values, weights=weights)
