"""Label matrices in every form that the primitives take, as floats of 0 and 1."""

from itertools import chain
from numbers import Integral
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import is_traced, known_labels
from mlemb.functional.sparse import SparseRows, to_dense

_ROUNDING = 1e-3


def dense(matrix: Any) -> Any:
    """A sparse matrix, a table or a list as an array.

    What is on the host stays there, since ``jnp.asarray`` of NaN would set off ``jax.debug_nans``.
    """
    if isinstance(matrix, SparseRows):
        return to_dense(matrix)
    if isinstance(matrix, Array):
        return matrix
    if is_traced(matrix):
        return jnp.asarray(matrix)
    array = np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)
    # A table of nullable columns gives objects, and only the table can turn its NA into NaN.
    is_nullable = array.dtype == object and hasattr(matrix, "astype")
    return np.asarray(matrix.astype(float)) if is_nullable else array


def from_ids(y_true: Any, n_labels: int, *, or_more: bool = False) -> Any:
    """Lists of label ids as ``SparseRows``. Whatever can be a matrix of the labels stays as it is.

    With ``or_more``, ``n_labels`` is only the least number of labels.
    """
    if not isinstance(y_true, list | tuple) or not all(map(_are_ids, y_true)):
        return y_true
    ids, widths = np.array([*chain(*y_true)], int), np.array([*map(len, y_true)])
    is_wide = widths >= n_labels if or_more else widths == n_labels
    if len(set(widths)) <= 1 and is_wide.all() and np.all(ids <= 1):
        return y_true
    n_labels = max(n_labels, or_more * (int(ids.max(initial=0)) + 1))
    if len(outside := ids[(ids < 0) | (ids >= n_labels)]):
        raise ValueError(f"Label ids must be from 0 to {n_labels - 1}, but one is {outside[0]}.")
    filled = np.arange(max(widths.max(), 1)) < widths[:, None]
    indices = np.zeros(filled.shape, np.int32)
    indices[filled] = ids
    return SparseRows(indices, filled.astype(np.float32), n_labels)


def _are_ids(row: Any) -> bool:
    is_list = isinstance(row, list | tuple | set | np.ndarray)
    is_whole = is_list and all(isinstance(v, Integral) and not isinstance(v, bool) for v in row)
    return is_whole and len(set(row)) == len(row)


def label_names(y_true: Any, *others: Any) -> Any:
    """The truth's column names, or None. Other tables must have each name in the same place."""
    names = getattr(y_true, "columns", None)
    places = {name: place for place, name in enumerate(() if names is None else names)}
    for columns in (each.columns for each in others if places and hasattr(each, "columns")):
        for place, (own, name) in enumerate(zip(names, columns, strict=False)):  # type: ignore[arg-type]
            if name != own and name in places:
                raise ValueError(
                    f"The label {name!r} is column {places[name]} of the truth, but column {place} "
                    "of the other table. Put both in one order, as in table[y_true.columns]."
                )
    return names


def checked_labels(y_true: Any, where: Any) -> tuple[Array, Array]:
    """Float labels with 0 for -1 and for unknown, and a float mask of the known ones.

    Values that are no labels are refused, except under a transformation, which hides them.
    """
    y_true = dense(y_true)
    values, known, is_plain = _split(y_true, None if where is None else dense(where))
    if not is_traced(is_plain) and not is_plain:
        _require_signs(np.broadcast_to(y_true, known.shape)[np.asarray(known) > 0].astype(float))
    return values, known


def predicted_labels(y_pred: Any) -> Array:
    """Predicted labels as floats, with 0 for -1. NaN stays NaN."""
    y_pred = jnp.asarray(dense(y_pred))
    if y_pred.dtype == bool:
        return y_pred.astype(float)
    values, known = checked_labels(y_pred, None)
    return jnp.where(known > 0, values, y_pred.astype(float))


def as_sets(labels: Any) -> Array:
    """Whole label sets as bools."""
    labels = jnp.asarray(dense(labels))
    return labels if labels.dtype == bool else checked_labels(labels, None)[0] > 0


def weighted_labels(
    y_true: Any, output: Any, where: ArrayLike | None, sample_weight: ArrayLike | None
) -> tuple[Array, Array, Array, Array]:
    """Checked labels, outputs and mask ``[n, L]``, and row weights: 0 where no label is known."""
    label_names(y_true, output, where)
    output = jnp.asarray(dense(output), float)
    chex.assert_rank(output, 2)
    y_true, known = checked_labels(from_ids(y_true, output.shape[1]), where)
    chex.assert_equal_shape([y_true, output])
    return y_true, output, known, row_weights(sample_weight, known.any(1))


def row_weights(sample_weight: ArrayLike | None, counts: Array) -> Array:
    """The given weights, or ones, for the rows that count, and 0 for the others."""
    weights = jnp.ones(counts.shape) if sample_weight is None else jnp.asarray(sample_weight, float)
    chex.assert_equal_shape([weights, counts])
    return jnp.where(counts, weights, 0)


@jax.jit
def _split(y_true: Array, where: Array | None) -> tuple[Array, Array, Array]:
    values, known = known_labels(y_true, where)
    # Probabilities pass too, for soft labels and for gradients.
    is_plain = jnp.all(jnp.abs(values - 0.5) <= 0.5 + _ROUNDING)
    return jnp.where(values < 0, 0, values), known, is_plain


def _require_signs(labels: np.ndarray) -> None:
    others = labels[np.abs(labels) != 1]
    if others.any():
        worst = others[np.argmax(np.abs(others - 0.5))]
        raise ValueError(
            f"Labels must be 0 and 1, or -1 and +1, but these hold {worst:g}. To make labels of "
            "scores, compare them with a threshold."
        )
    if len(others):
        raise ValueError(
            "The labels hold both -1 and 0, so either may mean unknown. Write 0 for absent and NaN "
            "for unknown."
        )
