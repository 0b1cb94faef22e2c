"""Areas under precision-recall and ROC curves. Equal scores make one point of a curve."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import ratio
from mlemb.functional._meshes import on_any_mesh
from mlemb.functional.metrics._shared import mean_ratio, weighted_scores


@on_any_mesh()
def mean_average_precision(
    y_true: ArrayLike,
    scores: ArrayLike,
    *,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    zero_division: float = 0.0,
) -> Array:
    """mAP, or macro AU(PRC): the mean over labels of each label's average precision.

    The area is a sum of steps, as in scikit-learn, and not of trapezoids. A label that is never
    true scores ``zero_division``.

    Example:
        >>> truth, scores = jnp.array([[1], [0], [0], [1]]), jnp.array([[4], [3], [2], [1]])
        >>> float(mean_average_precision(truth, scores))
        0.75
    """
    checked = weighted_scores(y_true, scores, where, sample_weight)
    return _macro(_average_precision, checked, zero_division)


@on_any_mesh()
def micro_average_precision(
    y_true: ArrayLike,
    scores: ArrayLike,
    *,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    zero_division: float = 0.0,
) -> Array:
    """Micro or pooled AU(PRC): the average precision of all labels of all rows together."""
    checked = weighted_scores(y_true, scores, where, sample_weight)
    return _micro(_average_precision, checked, zero_division)


@on_any_mesh()
def label_ranking_average_precision(
    y_true: ArrayLike,
    scores: ArrayLike,
    *,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    zero_division: float = 1.0,
) -> Array:
    """The mean over rows of the average precision of each row's labels."""
    y_true, scores, known, weights = weighted_scores(y_true, scores, where, sample_weight)
    parts, wholes = jax.vmap(_average_precision)(y_true, scores, known)
    return mean_ratio(parts, wholes, weights, zero_division)


@on_any_mesh()
def macro_roc_auc(
    y_true: ArrayLike,
    scores: ArrayLike,
    *,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    zero_division: float = math.nan,
) -> Array:
    """The mean over labels of the area under each label's ROC curve.

    A label that is always true or never has no ROC curve, and by default is left out.
    """
    checked = weighted_scores(y_true, scores, where, sample_weight)
    return _macro(_roc_area, checked, zero_division)


@on_any_mesh()
def micro_roc_auc(
    y_true: ArrayLike,
    scores: ArrayLike,
    *,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    zero_division: float = math.nan,
) -> Array:
    """The area under the ROC curve of all labels of all rows together."""
    checked = weighted_scores(y_true, scores, where, sample_weight)
    return _micro(_roc_area, checked, zero_division)


class _Curve(NamedTuple):
    """The cases in falling order of score.

    Attributes:
        positive: Each one's weight if it is true.
        negative: Its weight if it is false.
        positives_above: The weight of the true cases that score higher.
        positives_reached: That of the true cases that score at least as high.
        all_reached: That of all cases that score at least as high.
    """

    positive: Array
    negative: Array
    positives_above: Array
    positives_reached: Array
    all_reached: Array


def _curve(y_true: Array, scores: Array, weights: Array) -> _Curve:
    order = jnp.argsort(-scores)
    keys, positive, weights = scores[order], (y_true * weights)[order], weights[order]
    # Where each case's run of equal scores starts, and where the next one does.
    places, n = jnp.arange(keys.shape[0]), keys.shape[0]
    first = jax.lax.cummax(jnp.where(keys != jnp.roll(keys, 1), places, 0))
    last = jax.lax.cummin(jnp.where(keys != jnp.roll(keys, -1), places + 1, n), reverse=True)
    hits, total = (jnp.cumulative_sum(a, include_initial=True) for a in (positive, weights))
    return _Curve(positive, weights - positive, hits[first], hits[last], total[last])


@jax.jit
def _average_precision(y_true: Array, scores: Array, weights: Array) -> tuple[Array, Array]:
    """The precisions at the positives' scores in sum, and the number of positives."""
    curve = _curve(y_true, scores, weights)
    precision = ratio(curve.positives_reached, curve.all_reached)
    return jnp.sum(curve.positive * precision), curve.positive.sum()


@jax.jit
def _roc_area(y_true: Array, scores: Array, weights: Array) -> tuple[Array, Array]:
    """The (positive, negative) pairs in the right order, a tie counting half, and all pairs."""
    curve = _curve(y_true, scores, weights)
    beaten_by = (curve.positives_above + curve.positives_reached) / 2
    return jnp.sum(curve.negative * beaten_by), curve.positive.sum() * curve.negative.sum()


def _macro(area: Callable[..., Any], checked: tuple[Array, ...], zero_division: float) -> Array:
    y_true, scores, known, weights = checked
    counted = known * weights[:, None]
    parts, wholes = jax.vmap(area, 1)(y_true, scores, counted)
    return mean_ratio(parts, wholes, counted.any(0), zero_division)


def _micro(area: Callable[..., Any], checked: tuple[Array, ...], zero_division: float) -> Array:
    y_true, scores, known, weights = checked
    counted = known * weights[:, None]
    part, whole = area(y_true.ravel(), scores.ravel(), counted.ravel())
    return mean_ratio(part, whole, 1.0, zero_division)
