"""Checks of users' data, with errors that name the cause."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils.validation import validate_data

from mlemb._settings import COUNT, POSITIVE
from mlemb.data.conversions import as_frame, from_sparse_frame
from mlemb.estimators.any_model import reads_text
from mlemb.functional import costs
from mlemb.networks.encoder import Encoder, as_encoder
from mlemb.training.data import as_labels

_MANY_LABELS, _MANY_CELLS, _MOST_DENSE_LABELS = 1024, 2**25, 2**31
_TAGS = (
    "or a list of tags a row, but it holds text. Make lists of it, as with "
    "[cell.split(',') for cell in y]."
)


def check_features(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Return finite features as a float array or CSR, and record or check their names."""
    name, X = type(estimator).__name__, as_frame(X)
    if text := _text_columns(X):
        encoder = f"TableEncoder({'keep_text=True' * reads_text(estimator)})"
        raise ValueError(
            f"{name} needs numbers, but X holds text, dates or lists in {text}. Put "
            f"mlemb.TableEncoder() before it: make_pipeline({encoder}, {name}())."
        )
    floats = [np.float64, np.float32]
    X = validate_data(
        estimator, X, reset=reset, accept_sparse="csr", dtype=floats, ensure_all_finite=False
    )
    values = X.data if sp.issparse(X) else X
    limit = np.finfo(np.float32).max
    if values.size and not -limit <= values.min() <= values.max() <= limit:
        first = np.flatnonzero(~(np.abs(values) <= limit))[0]
        value = values.flat[first]
        if sp.issparse(X):
            row, column = np.searchsorted(X.indptr, first, "right") - 1, X.indices[first]
        else:
            row, column = divmod(first, X.shape[1])
        what = "NaN" if np.isnan(value) else "infinity or a value too large for float32"
        advice = " mlemb.TableEncoder() fills in missing numbers." if np.isnan(value) else ""
        raise ValueError(f"X contains {what}, first in row {row}, column {column}.{advice}")
    return X


def _text_columns(X: Any) -> str:
    if hasattr(X, "select_dtypes"):
        suspects = X.select_dtypes(exclude=["number", "bool"])
        names = [name for name, column in suspects.items() if _has_text(np.asarray(column))]
        return "the columns " + ", ".join(map(repr, names[:5])) if names else ""
    is_plain = isinstance(X, np.ndarray | list)
    return "its cells" if is_plain and _has_text(np.asarray(X)) else ""


def _has_text(values: np.ndarray) -> bool:
    is_object = values.dtype == object
    return values.dtype.kind in "USM" or (
        is_object and any(isinstance(v, str | list | np.ndarray) for v in values.flat)
    )


def check_labels(
    y: Any, *, name: str = "y", n_labels: int | None = None, sparse: bool = False
) -> Any:
    """Return a 2-D array of 0, 1 and NaN, in the dtype that it came in where that is numeric.

    With ``sparse``, very many labels that are all known come back as a CSR matrix.
    """
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = from_sparse_frame(y)
    if sparse and sp.issparse(y) and _are_very_many(y.shape):
        labels = sp.csr_array(y, copy=True)
        labels.sum_duplicates()
        labels.eliminate_zeros()
        if np.all(labels.data == 1):
            return _with_width(labels, name, n_labels)
    if sp.issparse(y) and math.prod(y.shape) > _MOST_DENSE_LABELS:
        raise ValueError(
            f"{name} has {y.shape[0]:,} rows of {y.shape[1]:,} labels, more than the limit of "
            f"{_MOST_DENSE_LABELS:,} cells. Only MinCostClassifier's default blend takes so many, "
            "outside Triage, and only if each is 0 or 1."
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
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        value = labels[row, column]
        kind = "continuous value" if np.isfinite(value) and value % 1 else "value"
        hint = f" For labels of -1 and +1, pass {name} > 0." if value == -1 else ""
        raise ValueError(
            f"{expected}, but row {row}, column {column} has the {kind} {value}.{hint}"
        )
    if sparse and _are_very_many(labels.shape) and not np.isnan(labels).any():
        # SciPy has no float16.
        labels = sp.csr_array(labels.astype(np.float32) if labels.dtype == np.float16 else labels)
    return _with_width(labels, name, n_labels)


def _are_very_many(shape: tuple[int, ...]) -> bool:
    """Whether labels of this shape call for members that take them sparse."""
    return len(shape) == 2 and shape[1] > _MANY_LABELS and math.prod(shape) > _MANY_CELLS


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


def check_count(value: Any, name: str) -> int:
    """Return a whole number of at least 1."""
    if not COUNT[0](value):
        raise ValueError(f"{name} must be {COUNT[1]}, but it is {value!r}.")
    return int(value)


def check_names(given: Any, own: Any, count: int, name: str) -> list[str]:
    """Return so many names: those given, or else the data's own, or else numbers."""
    names = next(names for names in (given, own, range(count)) if names is not None)
    if isinstance(names, str | Mapping | set):
        raise ValueError(f"{name} must be a list of names, but it is a {type(names).__name__}.")
    if len(names) != count:
        raise ValueError(f"{name} must hold {count} names, but it holds {len(names)}.")
    return list(map(str, names))


def check_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """Return a number for each row's group. A row without one is a group of its own."""
    if groups is None:
        return None
    if (values := np.asarray(groups, object)).shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups has shape {values.shape}, but there are {n_rows} rows.")
    numbers = pd.factorize(values.ravel())[0]
    return np.where(numbers < 0, n_rows + np.arange(n_rows), numbers)


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return one finite, non-negative weight a row."""
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, float)
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {n_rows} rows.")
    if not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError("sample_weight must be finite and not negative.")
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    if not 1e-15 <= weights.max() <= 1e15:
        raise ValueError(
            f"The largest sample_weight is {weights.max():g}, too far from 1 for float32. "
            "Divide the weights by their mean."
        )
    return np.broadcast_to(weights, n_rows)


def check_encoder(encoder: Any) -> Encoder | None:
    """Wrap a bare module, and check an encoder's own settings."""
    if encoder is None:
        return None
    encoder = as_encoder(encoder)
    if encoder.learning_rate is None:
        return encoder
    if not POSITIVE[0](rate := np.asarray(encoder.learning_rate).item()):
        raise ValueError(
            f"The encoder's learning_rate must be None or above 0, but it is {rate!r}. To keep its "
            "weights, set frozen=True."
        )
    return encoder.replace(learning_rate=float(rate))


def check_cost(cost: costs.CostLike, labels: np.ndarray, names: Any = None) -> costs.Cost:
    """Resolve a cost, and try it on some of the label sets that it will meet."""
    resolved = costs.get(cost)
    if isinstance(resolved, costs.FBeta) and not POSITIVE[0](np.asarray(resolved.beta).item()):
        raise ValueError(f"FBeta's beta must be above 0, but it is {resolved.beta!r}.")
    if isinstance(resolved, costs.CountCost):
        return resolved
    if isinstance(resolved, costs.Prices):
        resolved = resolved.for_labels(labels.shape[1], names)
        prices = np.asarray(resolved.per_label(labels.shape[1:]))
        if not np.all(np.isfinite(prices) & (prices >= 0)):
            raise ValueError("Prices must be finite and not negative.")
        return resolved
    by_size = np.argsort((labels == 1).sum(1), kind="stable")
    probes = labels[by_size[np.linspace(0, len(labels) - 1, 64).astype(int)]] == 1
    try:
        resolved = resolved.for_labels(labels.shape[1], names)
        matrix = np.asarray(costs.cost_matrix(resolved, probes, probes))
    except TypeError as error:
        raise ValueError(
            "The cost must be a JAX function of one true and one predicted label vector, written "
            f"with jax.numpy and without Python `if` on their values: {str(error).splitlines()[0]}"
        ) from error
    if not np.all(fine := np.isfinite(matrix) & (matrix >= 0)):
        i, j = np.argwhere(~fine)[0]
        raise ValueError(
            f"A cost must be finite and not negative, but it is {matrix[i, j]} when the true "
            f"labels are {np.flatnonzero(probes[i]).tolist()} and the predicted ones "
            f"{np.flatnonzero(probes[j]).tolist()}."
        )
    return jax.device_get(resolved)
