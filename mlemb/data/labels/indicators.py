"""Labels that are stated one by one: as yes and no, as marks, or as scores."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from mlemb.data.dataset import as_labels, zero_labels
from mlemb.data.errors import DataError, Option, show, warn
from mlemb.data.options import Options
from mlemb.data.selection import MISSING, TRUTH, fold
from mlemb.serving.cells import read_number

Where = Callable[[int, int], str]
"""Names the place of a cell for a message, from its row and its label's position."""

_NO_LABEL = ("; if the column is no label, leave it out with ", Option("drop"))
_MARKS = ("x", "×", "✓", "✔", "☑")
# REDCap and LimeSurvey write their boxes in words.
_BOXES = {"checked": 1.0, "unchecked": 0.0, "not selected": 0.0}
_WORDS = _BOXES | dict.fromkeys(_MARKS, 1.0)
_NUMERAL = re.compile(r"[-+−]?[\d.,]{1,30}(e[-+]?\d+)? ?%?")
_MEANINGS = {"no": 0.0, "yes": 1.0, "unknown": np.nan}


def value(cell: str) -> float | None:
    """The number that a cell states, NaN if it is blank, or None if it is another word."""
    if (word := fold(cell)) in MISSING:
        return np.nan
    if word.isalpha() or word in _WORDS:
        return _WORDS.get(word, TRUTH.get(word))
    return read_number(word.replace(",", "."), ".") if _NUMERAL.fullmatch(word) else None


def is_indicator(cells: Iterable[str], scores: bool = False) -> bool:
    """Whether cells hold only yes, no and unknown, or with ``scores`` anything from 0 to 1."""
    words = set(map(fold, set(cells))) - MISSING
    if "x" in words and words & {"y", "t", "f", "n"}:  # These are letters, not a tick and a yes.
        return False
    values = map(value, words)
    return all(v is not None and (v in (-1, 0, 1) or (scores and 0 < v < 1)) for v in values)


def is_mostly_indicator(cells: Sequence[str]) -> bool:
    """Whether yes and no make up most of a column's filled cells."""
    counts = Counter(filter(None, cells))
    return 2 * sum(n for cell, n in counts.items() if value(cell) in (0, 1)) > counts.total()


def read(columns: Sequence[Sequence[str]], where: Where, options: Options) -> np.ndarray:
    """The label matrix, from one column of cells for each label."""
    Y = zero_labels(len(columns[0]), len(columns)).astype(np.float16)
    values = {cell: value(cell) for cell in set().union(*columns)}
    # People who tick the labels that apply leave the others blank.
    stated = {fold(cell) for cell in values} - MISSING
    blank = options.blank or ("no" if stated and stated <= set(_MARKS) else None)
    meanings = {cell: _meaning(cell, values, blank, options) for cell in values}
    for i, cells in enumerate(columns):
        if (wrong := next((c for c in cells if isinstance(meanings[c], tuple)), None)) is not None:
            raise DataError(f"{where(cells.index(wrong), i)}: {show(wrong)} ", *meanings[wrong])
        Y[:, i] = [meanings[cell] for cell in cells]
    if "" in values and blank is None and (Y == 1).any() and not (Y == 0).any():
        problem = "every label is 1 or blank, and a blank counts as unknown; if it means no, pass "
        warn(problem, Option("blank", "no"))
    return as_labels(Y)


def _meaning(cell: str, values: dict[str, Any], blank: str | None, options: Options) -> Any:
    """1, 0 or NaN, or the rest of a message that says why the cell is none of them."""
    if (number := values[cell]) is None:
        forms = Option("label_form", "questions"), " or ", Option("label_form", "tags")
        problem = "is not 0/1, true/false, yes/no or blank; for columns of answers pass "
        return problem, *forms, *_NO_LABEL
    if np.isnan(number):
        return np.nan if cell == "?" else _MEANINGS[blank or "unknown"]
    if number == -1 and options.minus_one:
        return _MEANINGS[options.minus_one]
    if options.threshold is not None:
        return float(number >= options.threshold)
    if number == -1 and 0 in values.values():
        problem = "is unclear, since the labels have -1 as well as 0; say what it means, as in "
        padding = ", or if it pads lists of label numbers, pass ", Option("label_form", "tags")
        return problem, Option("minus_one", "unknown"), *padding
    if number not in (-1, 0, 1):
        problem = "is not 0/1; to say from which score a label applies, pass "
        answers = ", or for columns of answers ", Option("label_form", "questions")
        return problem, Option("threshold"), *answers, *_NO_LABEL
    return max(number, 0)
