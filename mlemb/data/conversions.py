"""Labels as Python programs hold them: lists of tags, and frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mlemb.data.grid import as_frame as as_frame
from mlemb.data.loading import load
from mlemb.serving.cells import LISTS


def from_tags(y: Any, names: Sequence[str] | None = None, advice: str = "") -> Any:
    """Lists of tags as a DataFrame of 0 and 1, with ``names`` as its columns. Else ``y`` itself.

    ``advice`` ends the warning about tags that are not among the names.
    """
    if not isinstance(y, list | tuple) and len(getattr(y, "shape", ())) != 1:
        return y
    rows = y.to_list() if hasattr(y, "to_list") else list(y)
    lists = [row for row in rows if isinstance(row, LISTS)]
    has_names = any(isinstance(tag, str) for row in lists for tag in row)
    has_sets = any(isinstance(row, set | frozenset) for row in lists)
    lengths = set(map(len, lists))
    are_ids = len(lengths) == 1 and _are_ids(lists, names)
    if not (has_names or has_sets or are_ids or len(lengths) > 1):
        return rows if lists else y
    like = None if names is None else {"label_names": list(names), "advice": advice}
    table = pd.DataFrame({"y": pd.Series(rows, dtype=object)})
    data = load(table, labels="y", like=like, label_form="tags" if are_ids else None)
    return label_frame(data.Y, data.label_names)


def _are_ids(rows: list[Any], names: Sequence[str] | None) -> bool:
    """Whether lists of one length hold label numbers, since they cannot be a 0/1 matrix."""
    are_numbers = all(isinstance(i, int | np.integer) and i >= 0 for row in rows for i in row)
    if not are_numbers or any(len(set(row)) < len(row) for row in rows):
        return False
    ids = {str(i) for row in rows for i in row}
    is_narrow = names is not None and len(rows[0]) != len(names) and ids <= set(map(str, names))
    return is_narrow or bool(ids - {"0", "1", "True", "False"})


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
