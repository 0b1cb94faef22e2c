"""Finding the column that says to whom or to what each row belongs."""

import re
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mlemb.data.conversions import from_tags
from mlemb.features import table_cells as cells

_OWNER = re.compile(
    r"(customer|client|user|patient|person|member|account|subject|participant|respondent|student"
    r"|employee|author|speaker|session|conversation|document|e?mail)[\W_]?(id|no|nr|name|key)?$",
    re.IGNORECASE,
)
_FEWEST_GROUPS, _FEWEST_PAIRS, _MOST_PAIRS, _MOST_ROWS_EACH = 16, 30, 4096, 32


def find(columns: dict[str, pd.Series], kinds: dict[str, str], y: Any) -> str | None:
    """Of the guessed ``kinds``, a column with whose value a row's labels leak, if there is one.

    The rows of a customer are alike in their other columns too. Those of a shop or a postcode
    share at most a leaning in their labels, and that is worth learning.
    """
    for name, kind in kinds.items():
        is_owner = bool(_OWNER.search(name))
        if kind != "category" and not (is_owner and kind in ("number", "text")):
            continue
        codes = numbered(columns[name])
        order = np.argsort(codes, kind="stable")
        at = np.flatnonzero(np.diff(codes[order]) == 0)
        if codes.max() < _FEWEST_GROUPS or len(at) < _FEWEST_PAIRS or y is None:
            continue
        at = at[:: -(-len(at) // _MOST_PAIRS)]
        pairs = order[at], order[at + 1], np.random.default_rng(0).permutation(order[at + 1])
        labels = _label_gaps(y, *pairs)
        if not is_owner and (labels > 0.35 or len(codes) > _MOST_ROWS_EACH * codes.max()):
            continue
        gaps = [_gaps(column, *pairs) for other, column in columns.items() if other != name]
        if (is_owner and labels < 0.85) or np.median([*filter(np.isfinite, gaps), 1]) < 0.75:
            return name
    return None


def numbered(column: pd.Series) -> np.ndarray:
    """A number for each cell's value. A blank cell gets one of its own."""
    codes, values = pd.factorize(np.array([text or None for text in cells.texts(column)], object))
    return np.where(codes < 0, len(values) + np.cumsum(codes < 0) - 1, codes)


def _gaps(column: pd.Series, first: Any, second: Any, any_other: Any) -> float:
    """How much the rows of a pair differ, over how much any two rows do."""
    is_number = column.dtype.kind in "iuf"
    values = column.rank().fillna(0).to_numpy(float) if is_number else numbered(column)
    near, far = (
        np.sum((values[first] - values[rows]) ** 2 if is_number else values[first] != values[rows])
        for rows in (second, any_other)
    )
    return near / far if near < 2 * far and (is_number or near < len(first)) else np.nan


def _label_gaps(y: Any, first: Any, second: Any, any_other: Any) -> float:
    y = from_tags(y)
    y = y.tocsr() if sp.issparse(y) else pd.DataFrame(y).eq(1).fillna(False).to_numpy(bool)
    near, far = ((y[first] != y[rows]).sum() for rows in (second, any_other))
    return near / far if far else 1.0
