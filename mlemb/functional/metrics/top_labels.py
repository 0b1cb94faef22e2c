"""Metrics of the labels that each row scores highest. The earlier label wins a tie."""

from typing import Any, NamedTuple, TypeAlias

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import is_traced, ratio
from mlemb.functional._labels import checked_labels, dense, from_ids, row_weights
from mlemb.functional._meshes import on_any_mesh
from mlemb.functional.metrics._shared import mean_ratio, nan_if_unscored, ordered, weighted_scores
from mlemb.functional.sparse import SparseRows

Scores: TypeAlias = ArrayLike | tuple[ArrayLike, ArrayLike]


def precision_at_k(
    y_true: ArrayLike | SparseRows,
    scores: Scores,
    *,
    k: int,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The share of true labels among the ``k`` best scored. The earlier label wins a tie.

    Args:
        y_true: True labels, shape ``[n, L]``: dense, SciPy sparse or ``SparseRows``.
        scores: Shape ``[n, L]``. Or, here and in the other metrics at ``k``, a pair of distinct
            label indices and their scores, each ``[n, K]`` and in any order, as an estimator's
            ``top_k`` gives. Sparse labels are then never made dense. Unknown labels are passed
            over, so the pair should hold ``k`` known ones.
        k: How many labels of each row count.
        where: Which labels are known.
        sample_weight: Row weights, shape ``[n]``.

    Example:
        >>> float(precision_at_k(jnp.array([[1, 0, 1]]), jnp.array([[0.9, 0.8, 0.1]]), k=2))
        0.5
        >>> best = jnp.array([[2, 0]]), jnp.array([[0.7, 0.9]])
        >>> float(precision_at_k(jnp.array([[1, 0, 1]]), best, k=2))
        1.0
    """
    top = _top(y_true, scores, k, where, sample_weight)
    return mean_ratio(top.hits.sum(1), top.places, top.weights, 0.0)


def recall_at_k(
    y_true: ArrayLike | SparseRows,
    scores: Scores,
    *,
    k: int,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    zero_division: float = 0.0,
) -> Array:
    """The share of a row's true labels that are among its ``k`` best scored."""
    top = _top(y_true, scores, k, where, sample_weight)
    return mean_ratio(top.hits.sum(1), top.truth.values.sum(1), top.weights, zero_division)


def ndcg_at_k(
    y_true: ArrayLike | SparseRows,
    scores: Scores,
    *,
    k: int,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    zero_division: float = 0.0,
) -> Array:
    """Discounted gain of the ``k`` best scored, over the best possible."""
    top = _top(y_true, scores, k, where, sample_weight)
    places = jnp.arange(top.hits.shape[1], dtype=float)[None]
    discount = 1 / jnp.log2(places + 2)
    ideal = jnp.where(places < top.truth.values.sum(1, keepdims=True), discount, 0).sum(1)
    return mean_ratio(jnp.sum(top.hits * discount, 1), ideal, top.weights, zero_division)


@on_any_mesh()
def propensity_precision_at_k(
    y_true: ArrayLike | SparseRows,
    scores: Scores,
    *,
    k: int,
    propensities: ArrayLike,
    normalize: bool = True,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """Precision at ``k`` in which a hit counts one over its label's propensity (Jain et al., 2016).

    Args:
        y_true: True labels, shape ``[n, L]``.
        scores: Shape ``[n, L]``, or a pair as for ``precision_at_k``.
        k: How many labels of each row count.
        propensities: Each label's chance to be recorded where it applies, shape ``[L]``; see
            ``label_propensities``.
        normalize: Divide by the most that any scores could reach on these rows.
        where: Which labels are known.
        sample_weight: Row weights, shape ``[n]``.
    """
    propensities = jnp.asarray(propensities, float)
    top = _top(from_ids(y_true, propensities.size), scores, k, where, sample_weight)
    chex.assert_shape(propensities, (top.truth.n_features,))

    def precision(gains: Array) -> Array:
        return mean_ratio(gains.sum(1), top.places, top.weights, 0.0)

    reached = precision(top.hits / propensities[top.labels])
    if not normalize:
        return reached
    gains = top.truth.values / propensities[top.truth.indices]
    return ratio(reached, precision(jax.lax.top_k(gains, min(k, gains.shape[1]))[0]))


def label_propensities(
    y_train: ArrayLike, *, a: float = 0.55, b: float = 1.5, where: ArrayLike | None = None
) -> Array:
    """Each label's chance to be recorded where it applies, from its count (Jain et al., 2016).

    Args:
        y_train: The training labels, shape ``[n, L]``.
        a: How fast the propensity rises with the count.
        b: Added to every count.
        where: Which labels are known.

    Returns:
        ``1 / (1 + (ln n - 1) ((b + 1) / (b + count))^a)``, at most 1, shape ``[L]``.
    """
    y_train = checked_labels(y_train, where)[0]
    chex.assert_rank(y_train, 2)
    odds = jnp.maximum(jnp.log(jnp.asarray(y_train.shape[0], float)) - 1, 0)
    return 1 / (1 + odds * ((b + 1) / (b + y_train.sum(0))) ** a)


def one_error(
    y_true: ArrayLike | SparseRows,
    scores: Scores,
    *,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The share of rows whose best scored label is not true. Lower is better."""
    return 1 - precision_at_k(y_true, scores, k=1, where=where, sample_weight=sample_weight)


def coverage(
    y_true: ArrayLike,
    scores: ArrayLike,
    *,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """How many labels, from the best scored down, hold all true ones. Lower is better.

    It is scikit-learn's ``coverage_error``: every label of a tie counts, and a row with no true
    label gives 0. Many papers report one less.
    """
    y_true, scores, known, weights = weighted_scores(y_true, scores, where, sample_weight)
    lowest = jnp.min(scores, 1, keepdims=True, initial=jnp.inf, where=y_true > 0)
    needed = (scores >= lowest) & y_true.any(1, keepdims=True)
    return jnp.average(jnp.where(needed, known, 0).sum(1), weights=weights)


class _Top(NamedTuple):
    """Each row's best scored known labels, and what they are measured against."""

    labels: Array  # Best first, shape [n, k].
    hits: Array  # Whether each is true, shape [n, k].
    places: Array  # k, or the row's number of known labels if that is less.
    truth: SparseRows  # 0 where unknown. Dense labels share one row of indices.
    weights: Array


def _top(y_true: Any, scores: Any, k: int, where: Any, sample_weight: Any) -> _Top:
    if k < 1:
        raise ValueError(f"k must be at least 1, but it is {k}.")
    if isinstance(scores, tuple | list) and len(scores) == 2 and np.ndim(dense(scores[0])) == 2:
        return _top_of_pair(y_true, scores, k, where, sample_weight)
    y_true, scores, known, weights = weighted_scores(y_true, scores, where, sample_weight)
    best = _best(scores, known, k)
    hits = jnp.take_along_axis(y_true, best, 1)
    return _Top(best, hits, jnp.minimum(k, known.sum(1)), _as_rows(y_true), weights)


def _top_of_pair(y_true: Any, pair: Any, k: int, where: Any, sample_weight: Any) -> _Top:
    if isinstance(y_true, list | tuple) and not is_traced(pair[0]):
        y_true = from_ids(y_true, int(np.max(dense(pair[0]))) + 1, or_more=True)
    if hasattr(y_true, "tocsr"):
        y_true = SparseRows.from_scipy(y_true)
    y_true = y_true if isinstance(y_true, SparseRows) else dense(y_true)
    chex.assert_equal(len(y_true.shape), 2)
    labels, scores = _checked_pair(pair, y_true.shape, k)
    look_up = _look_up_sparse if isinstance(y_true, SparseRows) else _look_up_dense
    truth, hits, known, n_known = look_up(y_true, where, labels)
    best = _best(scores, known, k)
    labels, hits = jnp.take_along_axis(labels, best, 1), jnp.take_along_axis(hits, best, 1)
    weights = nan_if_unscored(row_weights(sample_weight, n_known > 0), scores, known)
    return _Top(labels, hits, jnp.minimum(k, n_known), truth, weights)


def _checked_pair(pair: Any, shape: tuple[int, ...], k: int) -> tuple[Array, Array]:
    """Indices and scores in the order of the labels, so that the earlier one wins a tie."""
    labels, scores = jnp.asarray(dense(pair[0])), jnp.asarray(ordered(pair[1]), float)
    chex.assert_shape([labels, scores], (shape[0], labels.shape[1]))
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise ValueError(f"A pair is (indices, scores), but its first array holds {labels.dtype}.")
    if labels.shape[1] < min(k, shape[1]):
        raise ValueError(
            f"k is {k}, but the pair holds only {labels.shape[1]} labels a row. Ask top_k for more."
        )
    labels = labels.astype(int)
    is_outside = jnp.any((labels < 0) | (labels >= shape[1]))
    if not is_traced(is_outside) and is_outside:
        raise ValueError(f"The pair's label indices must be from 0 to {shape[1] - 1}.")
    order = jnp.argsort(labels, 1)
    return jnp.take_along_axis(labels, order, 1), jnp.take_along_axis(scores, order, 1)


def _look_up_dense(y_true: Any, where: Any, labels: Array) -> tuple[Any, ...]:
    """The truth, which of ``labels`` are true, which are known, and each row's known count."""
    y_true, known = checked_labels(y_true, where)
    hits, is_known = (jnp.take_along_axis(each, labels, 1) for each in (y_true, known))
    return _as_rows(y_true), hits, is_known, known.sum(1)


def _look_up_sparse(y_true: SparseRows, where: Any, labels: Array) -> tuple[Any, ...]:
    """The same for sparse labels, which may store NaN. The mask is never broadcast."""
    mask = jnp.atleast_2d(jnp.asarray(True if where is None else dense(where), bool))
    chex.assert_shape(mask, ({1, y_true.shape[0]}, {1, y_true.n_features}))
    values, is_number = checked_labels(y_true.values, None)
    truth = SparseRows(jnp.asarray(y_true.indices, int), values, y_true.n_features)
    return _search_rows(truth, is_number == 0, mask, labels)


@jax.jit
def _search_rows(truth: SparseRows, is_nan: Array, mask: Array, labels: Array) -> tuple[Any, ...]:
    def unmasked(columns: Array) -> Array:
        return jnp.take_along_axis(mask, columns, 1, mode="clip")

    def stored(values: Array) -> Array:
        # Padding may repeat a column, so it moves past the last one.
        columns = jnp.where(values != 0, truth.indices, truth.n_features)
        columns, values = jax.lax.sort_key_val(columns, values)
        at = jnp.minimum(jax.vmap(jnp.searchsorted)(columns, labels), columns.shape[1] - 1)
        is_found = jnp.take_along_axis(columns, at, 1) == labels
        return jnp.where(is_found, jnp.take_along_axis(values, at, 1), 0)

    counts = unmasked(truth.indices)
    values = jnp.where(counts, truth.values, 0)
    known = unmasked(labels) & (stored(is_nan.astype(float)) == 0)
    n_known = mask.sum(1) * (truth.n_features // mask.shape[1]) - (is_nan & counts).sum(1)
    return SparseRows(truth.indices, values, truth.n_features), stored(values), known, n_known


def _as_rows(y_true: Array) -> SparseRows:
    return SparseRows(jnp.arange(y_true.shape[1])[None], y_true, y_true.shape[1])


def _best(scores: Array, known: Array, k: int) -> Array:
    """The columns of each row's ``k`` best scores. Those of unknown labels come last."""
    scores = jnp.where(known, jnp.maximum(scores, jnp.finfo(scores.dtype).min), -jnp.inf)
    return jax.lax.top_k(scores, min(k, scores.shape[1]))[1]
