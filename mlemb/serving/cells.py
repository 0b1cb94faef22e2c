"""Reading a table's cells as text, numbers, dates, lists and words.

Model files store what these functions returned for the training rows, so a change in how they
fold or split text changes the predictions of saved models.
"""

import datetime
import re
import unicodedata
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

LISTS = (list, tuple, set, frozenset, np.ndarray)
_BLANKS = ("", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "<na>", "nan", "null", "none")
MISSING = frozenset([*_BLANKS, "\\n", "#n/a", "#div/0!", "#value!", "#num!", "#ref!"])
YES_NO = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

EXPONENT = r"(?:[eE][-+]?+[0-9]{1,3}+)?+"
# A leading zero or a sixteenth digit marks an identifier, which a float would damage.
WHOLE = r"(?:0|[1-9][0-9]{0,14}+)"
_UNIT = re.compile(r"^([-+(]?)[$€£¥₹]\s?|\s?[$€£¥₹%](?=\)?$)")
_NARROW = str.maketrans("０１２３４５６７８９．，＋－−", "0123456789.,+--")
# What R, NumPy and PyTorch print around a list, and NumPy around one of its items.
_CALL = re.compile(r"(?:c|list|array|tensor)\((\[.*\]|[^][]*?)(?:,\s*dtype=[\w.]+)?\)", re.DOTALL)
_ITEM = re.compile(r"""np\.\w+\(([^()]*)\)|['"]""")

# Thai, kana and Chinese characters are written without spaces between words.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
# The vowel signs of Indic scripts are parts of words, though \w leaves them out.
_WORD = rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff]){{2,}})"

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: i + 1 for i, name in enumerate(_NAMES.split()) for end in (3, 4, None)}
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]{1,2}(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"(?:[-/., ]{1,2}(\d{1,4}))?"
    r"(?:,?[t ](\d\d?):(\d\d)(?::\d\d(?:[.,]\d+)?)? ?([ap]m)? ?(?:z|utc|gmt|[-+]\d\d:?\d{0,2})?)?",
    re.ASCII,
)


def _grammar(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{group} '’\xa0\u2009\u202f][0-9]{{3}}){{1,4}}|{WHOLE})"
    return re.compile(rf"[-+]?(?:{whole}(?:[{decimal}][0-9]*+)?|[{decimal}][0-9]++){EXPONENT}")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def is_absent(cell: Any) -> bool:
    """Whether a single value is None, NaN, or one of the missing values of pandas."""
    try:
        return cell is None or bool(cell != cell)
    except TypeError:  # pandas.NA is neither true nor false.
        return True


def fold(cell: Any) -> str:
    """A cell as text, without differences of case and spacing. A missing one is empty."""
    if isinstance(cell, LISTS):
        return ", ".join(items(cell, ""))
    if not isinstance(cell, str):
        if is_absent(cell):
            return ""
        # One blank turns a column of integers into floats, and 7 must stay the same category.
        cell = int(cell) if isinstance(cell, float | np.floating) and cell.is_integer() else cell
    return " ".join(unicodedata.normalize("NFKC", str(cell)).casefold().split())


def as_strings(cells: Any) -> np.ndarray:
    """Cells as the texts that they are. A missing one is empty, and a number is written out."""
    found = np.empty(len(cells), object)
    for row, cell in enumerate(cells):
        if isinstance(cell, bytes) or (hasattr(cell, "__len__") and not isinstance(cell, str)):
            raise ValueError(f"A text must be a string, but row {row} is {type(cell).__name__}.")
        found[row] = "" if is_absent(cell) else str(cell).strip()
    return found


def whole_characters(text: str) -> str:
    """Text that was cut inside an emoji holds half a character, which UTF-8 cannot. Mark it."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def joined(texts: Any) -> str:
    """The texts of a row as one, with a line for each."""
    return "\n".join(filter(None, texts))


def items(cell: Any, separator: str) -> list[str]:
    """The distinct items of a list, or of text such as ``a, b`` or ``['a', 'b']``."""
    if isinstance(cell, LISTS):
        return sorted({fold(item) for item in cell} - {""})
    text = fold(cell)
    if text[:1] + text[-1:] == "[]":
        text = text[1:-1]
    return sorted({item.strip(" '\"") for item in text.split(separator)} - {""})


def words(text: str) -> list[str]:
    """The words of folded text. In a script without spaces, each pair of characters is one."""
    found = []
    for run, word in re.findall(_WORD, text):
        found += [word] if word else [a + b for a, b in pairwise(run)] or [run]
    return found


def length(text: str) -> int:
    """About how many words folded text has. A code such as ``a-17-x`` is one."""
    return max(text.count(" ") + 1, len(re.findall(f"[{_UNSPACED}]{{2}}", text)))


def read_number(cell: str, decimal: str) -> float | None:
    """The number in a cell, given the decimal mark, or None if it holds none."""
    text = _UNIT.sub(r"\1", cell.translate(_NARROW), count=1)
    if text[:1] + text[-1:] == "()":  # Accountants' minus signs.
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if not _GRAMMARS[decimal].fullmatch(text):
        return float(text) if text.lower() in ("inf", "-inf", "infinity", "-infinity") else None
    number = float(re.sub(rf"[^-+0-9eE{decimal}]", "", text).replace(",", "."))
    return number / 100 if "%" in cell else number


def numbers(cells: Any, decimal: str = ".", unit: str = "") -> np.ndarray:
    """Cells as floats, with NaN wherever they hold no finite number. Durations are seconds."""
    if not (isinstance(cells, np.ndarray) and cells.dtype == float):
        cells = np.array([_number(cell, decimal, unit) for cell in cells], float)
    return np.where(np.isfinite(cells), cells, np.nan)


def _number(cell: Any, decimal: str, unit: str) -> float | None:
    if isinstance(cell, str):
        cell = fold(cell).removesuffix(unit).strip()
        if (number := YES_NO.get(cell, read_number(cell, decimal))) is not None:
            return number
    with suppress(TypeError, ValueError, OverflowError):
        return cell.total_seconds() if isinstance(cell, datetime.timedelta) else float(cell)
    return None


def vector(cell: Any) -> np.ndarray | None:
    """The numbers in a list or an array, or in text that prints one. None for anything else."""
    with suppress(TypeError, ValueError):
        if isinstance(cell, str):
            if call := _CALL.fullmatch(cell):
                cell = call[1] if call[1].startswith("[") else f"[{call[1]}]"
            ends, inner = cell[:1] + cell[-1:], _ITEM.sub(r"\1", cell[1:-1]).removesuffix(",")
            if ends in ("[]", "{}") or (ends == "()" and "," in cell):
                return np.array(inner.split("," if "," in inner else None), float)
        has_text = isinstance(cell, list | tuple) and any(isinstance(v, str) for v in cell)
        if isinstance(cell, list | tuple | np.ndarray) and np.ndim(cell) == 1 and not has_text:
            return np.asarray(cell, float)
    return None


def dates(cells: list[str], day_first: bool) -> np.ndarray:
    """Folded cells as local times to the minute, with NaT wherever they hold no date."""
    read = {text: _date(text, day_first) for text in set(cells)}
    return np.array([read[text] for text in cells], "datetime64[m]")


def _date(text: str, day_first: bool) -> datetime.datetime | None:
    if not (match := _DATE.fullmatch(text)):
        return None
    first, second, third, hours, minutes, half = match.groups("")
    if not third:
        year, month = (first, second) if first.isdigit() and len(first) == 4 else (second, first)
        day = "1"
        if len(year) != 4 or (month.isdigit() and (len(month) != 2 or text[4:5] == ".")):
            return None
    elif first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif second.isalpha() or (day_first and first.isdigit()):
        day, month, year = first, second, third
    else:
        month, day, year = first, second, third
    if len(year) == 2 and year.isdigit():
        year = str(1969 + (int(year) - 69) % 100)
    hour = int(hours) % 12 + 12 * (half == "pm") if half else int(hours or 0)
    with suppress(ValueError):
        parts = int(year), _MONTHS.get(month) or int(month), int(day), hour, int(minutes or 0)
        return datetime.datetime(*parts) if len(year) == 4 else None
    return None
