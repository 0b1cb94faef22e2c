"""Checks of users' features, weights and arguments, with errors that name the cause."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils.validation import validate_data

from mlemb._settings import COUNT, POSITIVE
from mlemb.data.conversions import as_frame
from mlemb.estimators.any_model import reads_text
from mlemb.functional import costs
from mlemb.networks.encoder import Encoder, as_encoder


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
    if sp.issparse(X) and not X.has_canonical_format:
        # Many operations of SciPy would sort the user's matrix in place.
        X = X.copy()
        X.sum_duplicates()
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
