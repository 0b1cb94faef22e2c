"""Rows and labels as Python programs hold them: polars frames, dicts, and lists of tags."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mlemb.data.errors import DataError
from mlemb.data.loading import load

_LISTS = (list, tuple, set, frozenset, np.ndarray)


def as_frame(X: Any) -> Any:
    """A polars or Arrow table, or a list of dicts, as a pandas DataFrame. Else ``X`` itself."""
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        return pd.DataFrame(list(X))
    if type(X).__name__ == "LazyFrame":
        raise DataError("X is a lazy frame, whose rows do not exist yet. Pass X.collect().")
    if type(X).__module__.startswith("polars") and hasattr(X, "columns"):
        # Unlike to_pandas, this needs no pyarrow.
        return pd.DataFrame(
            {c.name: c.to_list() if c.dtype.is_nested() else c.to_numpy() for c in X}
        )
    return X.to_pandas() if hasattr(X, "to_pandas") and hasattr(X, "columns") else X


def from_tags(y: Any, names: Sequence[str] | None = None, advice: str = "") -> Any:
    """Lists of tags as a DataFrame of 0 and 1, with ``names`` as its columns. Else ``y`` itself.

    ``advice`` ends the warning about tags that are not among the names.
    """
    if not isinstance(y, list | tuple) and len(getattr(y, "shape", ())) != 1:
        return y
    rows = y.to_list() if hasattr(y, "to_list") else list(y)
    lists = [row for row in rows if isinstance(row, _LISTS)]
    has_names = any(isinstance(tag, str) for row in lists for tag in row)
    has_sets = any(isinstance(row, set | frozenset) for row in lists)
    lengths = set(map(len, lists))
    if not (has_names or has_sets or len(lengths) > 1 or (lengths == {0} and names is not None)):
        return rows if lists else y
    like = None if names is None else {"label_names": list(names), "advice": advice}
    data = load(pd.DataFrame({"y": pd.Series(rows, dtype=object)}), labels="y", like=like)
    return label_frame(data.Y, data.label_names)


def label_frame(Y: Any, names: Sequence[str]) -> pd.DataFrame:
    """Labels with their names. Sparse ones stay sparse."""
    make: Any = pd.DataFrame.sparse.from_spmatrix if sparse.issparse(Y) else pd.DataFrame
    return make(Y, columns=names)


def from_sparse_frame(y: Any) -> Any:
    """A DataFrame that leaves out the zeros of all columns as a SciPy matrix. Else ``y`` itself."""
    kinds = set(y.dtypes) if isinstance(y, pd.DataFrame) else set()
    are_sparse = all(isinstance(k, pd.SparseDtype) and k.fill_value is not pd.NA for k in kinds)
    return y.sparse.to_coo() if kinds and are_sparse and not any(k.fill_value for k in kinds) else y


def to_tags(Y: Any, names: Sequence[str]) -> list[list[str]]:
    """The names of each row's labels."""
    rows = sparse.csr_array(Y == 1).tolil().rows
    return [[names[i] for i in row] for row in rows]
