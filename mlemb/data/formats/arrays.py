"""Files of named arrays: MATLAB's ``.mat`` and NumPy's ``.npz``."""

import io
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from mlemb.data.dataset import Dataset, as_labels, binary, listed_labels, numbered, stacked
from mlemb.data.errors import DataError, check_columns, check_labels_size, parsing, show, show_some
from mlemb.data.formats.matlab import read_matrices
from mlemb.data.options import Options

_FEATURES = ("data", "x", "features")
_LABELS = ("target", "targets", "y", "labels", "label")
_PART = "^({0})_?|_?({0})$"


def read_npz(content: bytes, options: Options) -> Dataset:
    """Reads an archive written by ``numpy.savez``. Pickled objects in it are refused."""
    with parsing("npz"), np.load(io.BytesIO(content), allow_pickle=False) as archive:
        if {"format", "shape", "data"} <= set(archive):
            raise DataError("the file is one SciPy sparse matrix, not features and labels")
        arrays = {key: np.asarray(archive[key]) if _is_wanted(key) else None for key in archive}
    return _from_parts(arrays, options, rows_first=True)


def read_mat(content: bytes, options: Options) -> Dataset:
    """Reads a MATLAB file of version 5 to 7."""
    arrays = read_matrices(content, lambda key: _is_wanted(key) and not key.endswith("_names"))
    return _from_parts(
        {k: v for k, v in arrays.items() if not k.endswith("_names")}, options, False
    )


def _is_wanted(key: str) -> bool:
    name = re.sub(_PART.format("train|test"), "", key.lower())
    return name in (*_FEATURES, *_LABELS, "feature_names", "label_names")


def _from_parts(arrays: Mapping[str, Any], options: Options, rows_first: bool) -> Dataset:
    """One set, or a training and a test set with names such as ``train_data`` or ``X_test``."""
    train, test = (
        {re.sub(_PART.format(part), "", key.lower()): array for key, array in arrays.items()}
        for part in ("train", "test")
    )
    if [_pick(each, _FEATURES) is None for each in (arrays, train, test)] != [True, False, False]:
        return _from_arrays(arrays, options, rows_first)
    return stacked(
        _from_arrays(train, options, rows_first), _from_arrays(test, options, rows_first)
    )


def _from_arrays(arrays: Mapping[str, Any], options: Options, rows_first: bool) -> Dataset:
    options.refuse_labels("the labels are the array 'target' or 'Y'")
    X, Y = _pick(arrays, _FEATURES), _pick(arrays, _LABELS)
    if X is None or (Y is None and options.labels is None and not options.like):
        raise DataError(
            f"expected arrays 'data' and 'target', or 'X' and 'Y', not {show_some(list(arrays))}"
        )
    if Y is None:
        width = options.like.get("n_features")
        X = X.T if X.shape[0] == width != X.shape[1] else X
        Y = np.zeros((X.shape[0], 0))
    elif not (rows_first and X.shape[0] == Y.shape[0]):
        X, Y = _orient(X, Y)
    check_columns(X.shape[1], "features")
    check_labels_size(*Y.shape, is_sparse=sparse.issparse(Y))
    X = sparse.csr_matrix(X, dtype=float) if sparse.issparse(X) else np.ascontiguousarray(X, float)
    features = _names(arrays, "feature_names", X.shape[1])
    labels = _names(arrays, "label_names", Y.shape[1]) if Y.shape[1] else None
    return Dataset(
        X,
        _labels(Y),
        features or numbered("x", X.shape[1]),
        labels or numbered("", Y.shape[1]),
        layout={"unnamed_features": not features, "unnamed_labels": not labels},
    )


def _labels(Y: Any) -> Any:
    if sparse.issparse(Y) and np.isin(Y.data, (0, 1)).all():
        rows, columns = Y.nonzero()
        return listed_labels(rows, columns, Y.shape)
    check_labels_size(*Y.shape)
    return as_labels(binary(Y.toarray() if sparse.issparse(Y) else Y))


def _pick(arrays: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    keys = {key.lower(): key for key in arrays}
    key = next((keys[name] for name in names if name in keys), None)
    if key is None:
        return None
    array = arrays[key]
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or 0 in array.shape:
        raise DataError(
            f"{show(key)} must be a matrix of numbers, not {array.dtype} of shape {array.shape}"
        )
    return array[:, None] if array.ndim == 1 else array


def _orient(X: Any, Y: Any) -> tuple[Any, Any]:
    """Turns both so that rows come first. Rows are the longest axis that the two share."""
    rows = max(set(X.shape) & set(Y.shape), default=None)
    if rows is None:
        raise DataError(f"features {X.shape} and labels {Y.shape} share no number of rows")
    if Y.shape == (rows, rows) and rows > 1:
        raise DataError(
            f"the labels are {rows} x {rows}, so their rows cannot be told from their columns; "
            "save them in an .npz file, where rows come first"
        )
    return (X if X.shape[0] == rows else X.T), (Y if Y.shape[0] == rows else Y.T)


def _names(arrays: Mapping[str, Any], key: str, count: int) -> list[str] | None:
    names = arrays.get(key)
    if names is None:
        return None
    if names.shape != (count,):
        raise DataError(f"{key} has shape {names.shape}, but there are {count} columns")
    with parsing("npz"):
        return names.astype(str).tolist()
