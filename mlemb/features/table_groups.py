"""Finding the column that says to whom or to what each row belongs."""

import re
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mlemb.data.conversions import from_tags
from mlemb.features import table_cells as cells

_PEOPLE = "customer|client|user|patient|person|member|participant|respondent|student|employee"
_THINGS = "account|subject|author|speaker|session|conversation|document"
_NUMBER = r"[\W_]?(id|no|nr|num|number|code|key)"
_OWNER = re.compile(rf"({_PEOPLE})({_NUMBER}|[\W_]?name)?|({_THINGS}){_NUMBER}", re.IGNORECASE)
_FEWEST_GROUPS, _FEWEST_PAIRS, _MOST_PAIRS, _MOST_ROWS_EACH = 16, 30, 4096, 32


def find(columns: dict[str, pd.Series], kinds: dict[str, str], y: Any) -> str | None:
    """Of the guessed ``kinds``, a column with whose value a row's labels leak, if there is one.

    The rows of a customer are alike in their other columns too. Those of a shop or a postcode
    share at most a leaning in their labels, and that is worth learning.
    """
    matrix = cache(partial(_as_matrix, y))
    for name, kind in kinds.items():
        column, is_owner = columns.get(name), bool(_OWNER.fullmatch(name))
        is_number = column is not None and kind == "number" and column.dtype.kind in "iu"
        if column is None or not (kind == "category" or is_number or is_owner):
            continue
        codes = np.unique(column, return_inverse=True)[1] if is_number else numbered(column)
        order = np.argsort(codes, kind="stable")
        at = np.flatnonzero(np.diff(codes[order]) == 0)
        is_common = not is_owner and len(codes) > _MOST_ROWS_EACH * codes.max()
        if codes.max() < _FEWEST_GROUPS or len(at) < _FEWEST_PAIRS or is_common or y is None:
            continue
        at = at[:: -(-len(at) // _MOST_PAIRS)]
        pairs = order[at], order[at + 1], np.random.default_rng(0).permutation(order[at + 1])
        labels = _label_gaps(matrix(), *pairs)
        if not is_owner and labels > 0.35:
            continue
        # Of a measurement, and not of an id, the rows with the next value are alike too.
        ends = np.flatnonzero(np.diff(codes[order]))
        steps = order[ends], order[ends + 1], np.random.default_rng(0).permutation(order[ends])
        if is_number and not is_owner and _label_gaps(matrix(), *steps) < 0.8:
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


def _as_matrix(y: Any) -> Any:
    y = from_tags(y)
    return y.tocsr() if sp.issparse(y) else pd.DataFrame(y).eq(1).fillna(False).to_numpy(bool)


def _label_gaps(y: Any, first: Any, second: Any, any_other: Any) -> float:
    near, far = ((y[first] != y[rows]).sum() for rows in (second, any_other))
    return near / far if far else 1.0
