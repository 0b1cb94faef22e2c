"""Telling from a column's name and training cells what it holds."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from mlemb.data.errors import Option, show, show_some, warn
from mlemb.data.selection import MISSING
from mlemb.features import table_cells as cells
from mlemb.features.images import are_images

_NEARLY_ALL = 0.95
_ID_NAME = re.compile(r"(?:^|[\W_])(?i:id|uuid|guid)$|[a-z](?:Id|ID)$|^(?i:id)[_ ]")
_SERIAL_NAME = re.compile(
    r"(?:^|[\W_])(?:no|nr|number|code|key)\.?$|^(?:index|row|#|unnamed: \d+)$", re.IGNORECASE
)
# Each separator, and the share of cells that must have it. Names and titles have commas too.
_SEPARATORS = {"|": 0.05, ";": 0.05, ",": 0.2}
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
_WITH_UNIT = re.compile(r"[-+]?[\d.,]*\d ?((?:[^\W\d_]|°)[^\s.,]{0,11})")
_SAMPLE, _FEW_ROWS, _FEW_UNITS = 2000, 100, 4


def guess_kind(name: str, column: pd.Series, *, is_named: bool) -> str:
    """The kind of a column: one that a user may choose, ``"identifier"`` or ``"constant"``."""
    if column.dtype.kind in "biufm" or pd.api.types.infer_dtype(column) in _NUMBERS:
        return _kind_of_numbers(name, cells.numbers(column), is_named)
    if are_images(column.to_numpy()):
        return "image"
    if _are_vectors(column):
        return "vector"
    # Whether an identifier repeats shows only in all the rows.
    texts = (not _ID_NAME.search(name) and _long_texts(column)) or cells.texts(column)
    if len(set(texts)) == 1:
        return "constant"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if column.dtype == object and any(isinstance(cell, cells.LISTS) for cell in column):
        return "list"
    return _kind_of_text(name, [text for text in texts if text])


def _long_texts(column: pd.Series) -> list[str]:
    """A sample of a column of long and varied texts, which are slow to fold. Else nothing."""
    if len(column) <= _SAMPLE:
        return []
    sample = cells.texts(column.iloc[:: len(column) // _SAMPLE + 1])
    is_prose = np.mean([cells.length(text) for text in sample]) >= 4
    return sample if is_prose and 2 * len(set(sample)) > len(sample) else []


def _kind_of_numbers(name: str, values: np.ndarray, is_named: bool) -> str:
    known = values[~np.isnan(values)]
    n, n_distinct = len(known), len(np.unique(known))
    if n_distinct + (n < len(values)) == 1:
        return "constant"
    if not is_named or (known % 1).any():
        return "number"
    if _ID_NAME.search(name):
        return "identifier" if n_distinct >= _NEARLY_ALL * len(values) else "category"
    if n_distinct < len(values):
        return "number"
    # Measurements this crowded would have about n²/2span equal pairs. Row numbers have none, even
    # after shuffling and splitting.
    is_crowded = n * n / (2 * (np.ptp(known) + 1)) > 7
    is_counting = n >= 5 and known[0] in (0, 1) and (np.diff(known) == 1).all()
    return "identifier" if is_crowded or is_counting or _SERIAL_NAME.search(name) else "number"


def _kind_of_text(name: str, texts: list[str]) -> str:
    counts = Counter(texts)
    unrepeated = sum(count == 1 for count in counts.values()) / len(texts)
    if _ID_NAME.search(name):
        return "identifier" if unrepeated >= _NEARLY_ALL else "category"
    sample = _sample([text for text in texts if text not in MISSING])
    if not sample:
        return "category"
    if max(_share_of_dates(sample, day_first) for day_first in (False, True)) >= _NEARLY_ALL:
        return "date"
    if _are_measurements(sample) or _are_amounts(name, sample):
        return "number"
    if guess_separator(sample):
        return "list"
    length = np.mean([cells.length(text) for text in sample])
    if (length >= 4 and len(counts) > 20) or (length >= 1.5 and unrepeated > 0.8):
        return "text"
    return "identifier" if unrepeated >= _NEARLY_ALL else "category"


def _sample(texts: list[str]) -> list[str]:
    return texts[:: len(texts) // _SAMPLE + 1]


def _share_of_dates(texts: list[str], day_first: bool) -> float:
    return float(np.mean(~np.isnat(cells.dates(texts, day_first))))


def _are_measurements(texts: list[str]) -> bool:
    """Whether text is numbers. Digits alone are codes, which someone kept as text on purpose."""
    is_number = pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce").notna().to_numpy()
    numerals = [text for text, fits in zip(texts, is_number, strict=True) if fits]
    if is_number.mean() < 0.8 or any(re.match(r"0\d|\d{16}", text) for text in numerals):
        return False
    has_stray_words = not is_number.all() and len(set(numerals)) > 10
    has_codes = any(re.search(r"\d", text) for text in set(texts) - set(numerals))
    return any("." in text for text in numerals) or (has_stray_words and not has_codes)


def _are_amounts(name: str, texts: list[str]) -> bool:
    """Whether text is numbers as people write them: ``$1,200``, ``12%``, ``1,5`` or ``3 kg``."""
    units = Counter(match[1] for text in texts if (match := _WITH_UNIT.fullmatch(text)))
    is_mixed = max(units.values(), default=0) < 0.8 * len(texts) <= units.total()
    if is_mixed and len(units) <= _FEW_UNITS and len(set(texts)) > 20:
        problem = f"Column {show(name)} is no number, since it mixes {show_some(list(units))}. "
        warn(problem, "Convert it to one unit, or choose its kind with ", Option("kinds"))
        return False
    column = pd.Series(texts, dtype=object)
    read = max((~np.isnan(cells.numbers(column, mark, _unit(texts))) for mark in ".,"), key=np.sum)
    is_written = column.str.contains(r"\d") & ~column.str.fullmatch(r"[-+]?\d+")
    is_written &= ~column.str.match(r"0\d|\d{16}")
    return bool(read.mean() >= 0.8 and (read & is_written).any())


def _unit(texts: list[str]) -> str:
    units = Counter(match[1] for text in texts if (match := _WITH_UNIT.fullmatch(text)))
    return next((unit for unit, count in units.most_common(1) if 2 * count > len(texts)), "")


def guess_notation(name: str, column: pd.Series) -> tuple[str, str]:
    """The decimal mark and the unit of a column of numbers. Warns if no cell shows the mark."""
    texts = _sample(
        [cell for cell in map(cells.fold, column) if cell] if column.dtype.kind == "O" else []
    )
    sample, unit = pd.Series(texts, dtype=object), _unit(texts)
    point, comma = (cells.numbers(sample, mark, unit) for mark in ".,")
    if lead := np.isnan(point).sum() - np.isnan(comma).sum():
        return "," if lead > 0 else ".", unit
    # Dollars and pounds are written with a decimal point.
    if unclear := [
        text for text in sample[point > comma] if "," in text and not set(text) & set("$£")
    ]:
        warn(
            f"In column {show(name)}, the comma of {show(unclear[0])} is taken to group thousands."
        )
    return ".", unit


def _are_vectors(column: pd.Series) -> bool:
    """Whether cells are numbers of one length. Distinct whole numbers are a list of items."""
    first = [cells.vector(cell) for cell in column[~cells.is_blank(column)][:_FEW_ROWS]]
    found = [vector for vector in first if vector is not None]
    if not found or len(found) < _NEARLY_ALL * len(first):
        return False
    length, count = Counter(map(len, found)).most_common(1)[0]
    are_items = all(not (v % 1).any() and len(set(v)) == len(v) for v in found)
    return length > 1 and count >= 0.8 * len(found) and not are_items


def guess_separator(texts: list[str]) -> str | None:
    """What separates the items, if the cells are lists of short items that recur."""
    texts = _sample([text for text in texts if text])
    for separator, share in _SEPARATORS.items():
        if sum(separator in text for text in texts) <= share * len(texts):
            continue
        items = [item for text in texts for item in cells.items(text, separator)]
        recur = len(set(items)) < 0.9 * len(items)
        if recur and np.mean([cells.length(item) for item in items]) <= 3:
            return separator
    return None


def guess_day_first(name: str, texts: list[str]) -> bool:
    """Whether the day comes before the month. Warns if that matters and no cell shows it."""
    distinct = sorted(set(texts))
    by_day, by_month = (cells.dates(distinct, day_first) for day_first in (True, False))
    lead = np.isnat(by_month).sum() - np.isnat(by_day).sum()
    differing = np.flatnonzero(by_day.astype(np.int64) != by_month.astype(np.int64))
    if lead or not len(differing):
        return bool(lead > 0)
    example = distinct[differing[0]]
    day_first = "/" not in example
    taken = f"In column {show(name)}, {show(example)} is read with the "
    taken += f"{'day' if day_first else 'month'} first, but no date settles that. Choose with "
    warn(taken, Option("kinds", {name: "date:dmy"}), " or ", Option("kinds", {name: "date:mdy"}))
    return day_first
