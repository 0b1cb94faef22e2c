"""Metrics of predicted label sets."""

import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional import costs
from mlemb.functional._arrays import rows_per_block
from mlemb.functional._labels import dense, label_names, predicted_labels, weighted_labels
from mlemb.functional.metrics._shared import mean_ratio


def mean_cost(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    cost: costs.CostLike,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The mean over rows of any cost.

    Example:
        >>> float(mean_cost(jnp.array([[1, 0], [1, 1]]), jnp.ones((2, 2)), cost="hamming"))
        0.25
    """
    names = getattr(y_true, "columns", None)

    def of_rows(y: Array, guess: Array, known: Array, weights: Array) -> tuple[Array, ...]:
        return costs.get(cost).for_labels(y.shape[1], names)(y, guess, where=known), weights

    each, weights = _in_blocks(of_rows, jnp.hstack, y_true, y_pred, where, sample_weight)
    return jnp.average(each, weights=weights)


def micro_f1(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    zero_division: float = 1.0,
) -> Array:
    """F1 of all labels of all rows, pooled."""
    parts, wholes, _ = _in_blocks(_f1_of_labels, sum, y_true, y_pred, where, sample_weight)
    return mean_ratio(parts.sum(), wholes.sum(), 1.0, zero_division)


def macro_f1(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    zero_division: float = math.nan,
) -> Array:
    """The mean over labels of each label's F1.

    A label that is never true and never predicted has no F1, and by default is left out.
    """
    parts, wholes, counted = _in_blocks(_f1_of_labels, sum, y_true, y_pred, where, sample_weight)
    return mean_ratio(parts, wholes, counted > 0, zero_division)


def example_f1(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    zero_division: float = 1.0,
) -> Array:
    """The mean over rows of each row's F1."""
    parts, wholes, weights = _in_blocks(
        _f1_of_rows, jnp.hstack, y_true, y_pred, where, sample_weight
    )
    return mean_ratio(parts, wholes, weights, zero_division)


def _in_blocks(
    function: Callable[..., Any], join: Any, y_true: Any, y_pred: Any, where: Any, weights: Any
) -> Any:
    """A function of checked labels. A SciPy sparse truth is made dense only a block at a time."""
    label_names(y_true, y_pred, where)

    def of_block(y: Any, guess: Any, *others: Any) -> Any:
        return function(*weighted_labels(y, predicted_labels(guess), *others))

    if not hasattr(y_true, "tocsr") or y_true.shape[0] <= rows_per_block(y_true.shape[-1]):
        return of_block(y_true, y_pred, where, weights)
    n, size = y_true.shape[0], rows_per_block(y_true.shape[1])
    y_pred = y_pred.tocsr() if hasattr(y_pred, "tocsr") else dense(y_pred)
    chex.assert_equal(y_pred.shape, y_true.shape)
    if where is not None:
        where = dense(where)
        where = where.__array_namespace__().broadcast_to(where, y_true.shape)
    if weights is not None:
        chex.assert_shape(weights := dense(weights), (n,))
    given = y_true.tocsr(), y_pred, where, weights
    blocks = (jax.tree.map(itemgetter(slice(i, i + size)), given) for i in range(0, n, size))
    return [join(parts) for parts in zip(*(of_block(*block) for block in blocks), strict=True)]


@jax.jit
def _f1_of_labels(y: Array, guess: Array, known: Array, weights: Array) -> tuple[Array, ...]:
    counted = known * weights[:, None]
    return *_f1(y, guess, counted, 0), counted.sum(0)


@jax.jit
def _f1_of_rows(y: Array, guess: Array, known: Array, weights: Array) -> tuple[Array, ...]:
    return *_f1(y, guess, known, 1), weights


def _f1(y_true: Array, y_pred: Array, weights: Array, axis: int) -> tuple[Array, Array]:
    """F1's numerator and denominator."""
    return 2 * jnp.sum(weights * y_true * y_pred, axis), jnp.sum(weights * (y_true + y_pred), axis)
