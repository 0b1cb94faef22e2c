"""Reading the columns of a DataFrame. ``mlemb.serving.cells`` reads each of their cells."""

from typing import Any

import numpy as np
import pandas as pd

from mlemb.serving import cells
from mlemb.serving.cells import LISTS, dates, fold, items, length, vector

__all__ = ["LISTS", "dates", "fold", "is_blank", "items", "length", "numbers", "texts", "vector"]


def texts(column: pd.Series) -> list[str]:
    """Every cell, folded."""
    return [fold(cell) for cell in column.tolist()]


def for_numbers(column: pd.Series) -> Any:
    """The cells, as an array of floats if they all are numbers."""
    is_numeric = column.dtype.kind in "biuf"
    return column.to_numpy(float, na_value=np.nan) if is_numeric else column.tolist()


def numbers(column: pd.Series, decimal: str = ".", unit: str = "") -> np.ndarray:
    """A column as floats, with NaN wherever it holds no finite number. Durations are seconds."""
    return cells.numbers(for_numbers(column), decimal, unit)


def is_blank(column: pd.Series) -> np.ndarray:
    """Which cells are missing or only spaces."""
    if column.dtype.kind != "O":
        return column.isna().to_numpy()
    empty = [isinstance(cell, str) and not cell.strip() for cell in column.tolist()]
    return column.isna().to_numpy() | np.array(empty, bool)
