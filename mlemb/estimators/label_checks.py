"""Checks of users' labels, with errors and warnings that name the cause."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from mlemb.blend.plan import are_very_many
from mlemb.data.conversions import from_sparse_frame
from mlemb.data.errors import show_some
from mlemb.members.rows import in_parts
from mlemb.rules import Graph
from mlemb.training.data import as_labels

_MOST_DENSE_LABELS = 2**31
_TAGS = (
    "or a list of tags a row, but it holds text. Make lists of it, as with "
    "[cell.split(',') for cell in y]."
)


def check_labels(
    y: Any,
    *,
    name: str = "y",
    n_labels: int | None = None,
    sparse: bool = False,
    soft: bool = False,
) -> Any:
    """Return a 2-D array of 0, 1 and NaN, in the dtype that it came in where that is numeric.

    With ``sparse``, very many labels that are all known come back as a CSR matrix. With
    ``soft``, any value from 0 to 1 will do.
    """
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = from_sparse_frame(y)
    if sparse and sp.issparse(y) and are_very_many(y.shape):
        labels = sp.csr_array(y, copy=True)
        labels.sum_duplicates()
        labels.eliminate_zeros()
        if np.all(labels.data == 1):
            return _with_width(labels, name, n_labels)
    if sp.issparse(y) and math.prod(y.shape) > _MOST_DENSE_LABELS:
        raise ValueError(
            f"{name} has {y.shape[0]:,} rows of {y.shape[1]:,} labels, more than the limit of "
            f"{_MOST_DENSE_LABELS:,} cells. Only MinCostClassifier's default blend and "
            "DualEncoder take so many, outside Triage, and only if each is 0 or 1."
        )
    if hasattr(y, "isna") and np.asarray(y).dtype == object:
        y = y.astype(object).where(y.notna(), np.nan)
    expected = f"{name} must be a matrix of 0 and 1, one column a label, with NaN for unknown"
    try:
        labels = as_labels(y)
        labels = labels.astype(float) if labels.dtype == object else labels
    except (TypeError, ValueError):
        raise ValueError(f"{expected}, {_TAGS}") from None
    if labels.dtype.kind in "US":
        raise ValueError(f"Unknown label type: {expected}, {_TAGS}")
    if labels.dtype.kind not in "biuf":
        raise ValueError(f"Unknown label type: {expected}, but its dtype is {labels.dtype}.")
    if labels.ndim != 2 or labels.shape[1] == 0:
        hint = _hint_for_vector(labels, name) if labels.ndim == 1 else ""
        raise ValueError(f"{expected}, but its shape is {labels.shape}.{hint}")
    wrong = (labels != 0) & (labels != 1) & ~np.isnan(labels)
    wrong &= ~((labels > 0) & (labels < 1) & soft)
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        value = labels[row, column]
        kind = "continuous value" if np.isfinite(value) and value % 1 else "value"
        hint = f" For labels of -1 and +1, pass {name} > 0." if value == -1 else ""
        hint = " BinaryRelevance takes soft labels." if 0 < value < 1 else hint
        raise ValueError(
            f"{expected}, but row {row}, column {column} has the {kind} {value}.{hint}"
        )
    if sparse and are_very_many(labels.shape) and not np.isnan(labels).any():
        # SciPy has no float16.
        labels = sp.csr_array(labels.astype(np.float32) if labels.dtype == np.float16 else labels)
    return _with_width(labels, name, n_labels)


def _with_width(labels: Any, name: str, n_labels: int | None) -> Any:
    if n_labels is not None and labels.shape[1] != n_labels:
        raise ValueError(f"{name} has {labels.shape[1]} labels, but the model has {n_labels}.")
    return labels


def _hint_for_vector(values: np.ndarray, name: str) -> str:
    values = values[np.isfinite(values)]
    if np.isin(values, (0, 1)).all():
        return f" For one label, pass {name}.reshape(-1, 1)."
    if np.any(values % 1):
        return " It holds continuous values, which call for a regressor."
    return " For one class a row, use scikit-learn's LabelBinarizer."


def check_label_sets(y: Any, *, name: str, n_labels: int) -> np.ndarray:
    """Return at least one fully known label set, as bools."""
    labels = check_labels(y, name=name, n_labels=n_labels)
    if not len(labels) or np.isnan(labels).any():
        raise ValueError(f"{name} must hold at least one label set, and no unknown label (NaN).")
    return labels == 1


def check_classes(classes: Any) -> list[str]:
    """Return the names of ``classes=``. A set has no order of its own, so it is sorted."""
    if isinstance(classes, str):
        raise ValueError(f"classes must be a list of names, but it is the string {classes!r}.")
    names = list(dict.fromkeys(map(str, classes)))
    return sorted(names) if isinstance(classes, set | frozenset) else names


def check_order(given: Sequence[Any], seen: Sequence[str]) -> None:
    """Refuse a table of labels that has other columns than in training."""
    for new, old in zip(map(str, given), seen, strict=False):
        if new != old:
            raise ValueError(
                "The labels must have the same names as in fit, in the same order, but "
                f"{new!r} stands where {old!r} did."
            )


def known_labels(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Which labels are known in rows that have weight. There must be some."""
    known = ~np.isnan(labels) & (weights > 0)[:, None]
    if not known.any():
        raise ValueError("No label is known: y is NaN in every row that has weight.")
    return known


def check_some_absent(labels: np.ndarray, names: Sequence[str]) -> None:
    """A label that is only ever 1 or unknown would be predicted for every row."""
    never_absent = ~np.any(labels == 0, 0)
    suspects = never_absent & np.isnan(labels).any(0)
    advice = "If a blank means that the label is absent, write 0 for it."
    if suspects.any() and never_absent.all():
        raise ValueError(f"Every label is 1 or unknown (NaN), and none is ever 0. {advice}")
    if suspects.any():
        warnings.warn(
            f"These labels are only 1 or unknown (NaN), so they will be predicted for every "
            f"row: {show_some(np.array(names)[suspects].tolist())}. {advice}",
            stacklevel=6,
        )


def warn_of_broken_rules(labels: Any, graph: Graph) -> None:
    """Training rows may break the rules, which only predictions must obey."""
    allowed = in_parts(lambda part: graph.allows(as_labels(part)), labels, labels.shape[1])
    if len(broken := np.flatnonzero(~allowed)):
        warnings.warn(
            f"{len(broken):,} of {len(allowed):,} training rows break a rule, first row "
            f"{broken[0]} (counted from 0). They are learned as they are. rules.allows(y) "
            "finds them, and rules.complete(y) adds missing parents.",
            stacklevel=5,
        )
