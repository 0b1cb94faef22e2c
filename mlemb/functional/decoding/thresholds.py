"""Decoding per-label scores by rank, or by the threshold with the best F1."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional import costs
from mlemb.functional._arrays import keeps_bfloat16, ratio
from mlemb.functional._labels import weighted_labels
from mlemb.functional._meshes import on_any_mesh


def top_k(scores: ArrayLike, *, k: ArrayLike) -> Array:
    """The ``k`` best scored labels of each row. The earlier label wins a tie.

    Args:
        scores: Shape ``[..., L]``.
        k: One count, or one a row, shape ``[...]``. It may be traced.

    Example:
        >>> top_k(jnp.array([0.1, 0.7, 0.4]), k=2).tolist()
        [False, True, True]
    """
    scores = jnp.asarray(scores, float)
    places = jnp.argsort(jnp.argsort(-scores, -1), -1)
    return places < jnp.broadcast_to(k, scores.shape[:-1])[..., None]


@on_any_mesh()
def micro_f1_threshold(
    y_true: ArrayLike,
    scores: ArrayLike,
    *,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The one threshold at which ``scores > threshold`` has the best micro-F1.

    Args:
        y_true: Labels of held-out rows, shape ``[n, L]``.
        scores: Their scores, shape ``[n, L]``.
        where: Which labels are known.
        sample_weight: Row weights, shape ``[n]``.

    Example:
        >>> float(micro_f1_threshold(jnp.array([[1, 0, 0]]), jnp.array([[3.0, 1.0, 0.0]])))
        2.0
    """
    y_true, floats, known, weights = weighted_labels(y_true, scores, where, sample_weight)
    counted = known * weights[:, None]
    low, high, *_ = _best_cut(y_true.ravel(), floats.ravel(), counted.ravel())
    return _between(low, high, scores)


@on_any_mesh()
def macro_f1_thresholds(
    y_true: ArrayLike,
    scores: ArrayLike,
    *,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """For each label the threshold with the best F1, shape ``[L]``; see ``micro_f1_threshold``.

    A label with no positive example gets a threshold above all of its scores.
    """
    y_true, floats, known, weights = weighted_labels(y_true, scores, where, sample_weight)
    low, high, *_ = jax.vmap(_best_cut, 1)(y_true, floats, known * weights[:, None])
    return _between(low, high, scores)


@on_any_mesh()
@keeps_bfloat16
def prices_for_f1(
    y_true: ArrayLike,
    probabilities: ArrayLike,
    *,
    average: str = "micro",
    shrinkage: ArrayLike = 30.0,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> costs.Prices:
    """The prices at which ``best_for_prices`` has the best micro- or macro-F1 on new rows.

    With calibrated probabilities, the best threshold is half the best F1 (Lipton et al., 2014).
    Prices of ``F / 2`` for a false alarm and ``1 - F / 2`` for a miss have that threshold. Divided
    by the mean number of true labels, their mean over rows is ``1 - F``.

    Args:
        y_true: Labels of held-out rows, shape ``[n, L]``.
        probabilities: Their calibrated probabilities, shape ``[n, L]``.
        average: ``"micro"`` or ``"macro"``.
        shrinkage: The best F1 of a few positive examples is mostly luck. So the truth is mixed with
            the probabilities, in equal parts where there are this many positive examples.
        where: Which labels are known.
        sample_weight: Row weights, shape ``[n]``.

    Example:
        >>> truth, chances = jnp.array([[1, 0], [0, 1]]), jnp.array([[0.9, 0.2], [0.1, 0.6]])
        >>> float(prices_for_f1(truth, chances, shrinkage=0).false_positive)
        0.5
    """
    if average not in ("micro", "macro"):
        raise ValueError(f"average must be 'micro' or 'macro', but it is {average!r}.")
    y_true, p, known, weights = weighted_labels(y_true, probabilities, where, sample_weight)
    shares = ratio(known * weights[:, None], jnp.sum(known * weights[:, None], 0, keepdims=True))
    if average == "micro":
        cells = known * ratio(weights, weights.sum())[:, None]
        best, n_true = _best_f1(y_true.ravel(), p.ravel(), cells.ravel(), shrinkage)
    else:
        best, frequency = jax.vmap(_best_f1, (1, 1, 1, None))(y_true, p, shares, shrinkage)
        n_true = frequency * p.shape[1]
    return costs.Prices(ratio(best / 2, n_true, 1.0), ratio(1 - best / 2, n_true))


@jax.jit
def _best_f1(y_true: Array, p: Array, weights: Array, shrinkage: ArrayLike) -> tuple[Array, Array]:
    """The best F1 of any threshold, and the weight of the true cells."""
    n_positive = jnp.sum(jnp.where(weights > 0, y_true, 0))
    trust = ratio(n_positive, n_positive + shrinkage, 1.0)
    truth = jnp.where(weights > 0, trust * y_true + (1 - trust) * p, 0)
    return _best_cut(truth, p, weights)[2], jnp.sum(truth * weights)


@jax.jit
def _best_cut(y_true: Array, scores: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The scores around the best cut, which may lie above or below all, and its F1."""
    counted = weights > 0
    highest = jnp.where(counted.any(), jnp.max(scores, initial=-jnp.inf, where=counted), 0)
    lowest = jnp.min(scores, initial=highest, where=counted)
    above, below = highest + 1 + jnp.abs(highest), lowest - 1 - jnp.abs(lowest)
    scores = jnp.where(counted, scores, below)
    order = jnp.argsort(-scores)
    scores = jnp.concatenate([above[None], scores[order], below[None]])
    hits = jnp.cumulative_sum((y_true * weights)[order], include_initial=True)
    predicted = jnp.cumulative_sum(weights[order], include_initial=True)
    f1 = jnp.where(scores[:-1] > scores[1:], ratio(2 * hits, predicted + hits[-1]), -1)
    best = jnp.argmax(f1)
    return scores[best + 1], scores[best], f1[best]


def _between(low: Array, high: Array, scores: ArrayLike) -> Array:
    """A threshold from ``low`` to below ``high``, in bfloat16 if the scores are."""
    dtype = jnp.bfloat16 if getattr(scores, "dtype", None) == jnp.bfloat16 else float
    low, middle, high = (each.astype(dtype) for each in (low, (low + high) / 2, high))
    # Between adjacent floats the middle may round up to the score that must stay above it.
    return jnp.where(middle < high, middle, low)
