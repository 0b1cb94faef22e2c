"""The forms of ``labels=``, and the spellings that names and truth values are known by."""

import fnmatch
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import TypeAlias

from mlemb.data.errors import DataError, Option, show, show_some, suggest
from mlemb.serving.cells import MISSING as MISSING

Labels: TypeAlias = str | int | re.Pattern[str] | os.PathLike[str] | Iterable[str]

NUMBER = re.compile(r"[-+]?[0-9]*+[.,]?+[0-9]*+(?<=[0-9])(?:[eE][-+]?[0-9]+)?")
_TRUE = ("1", "+1", "1.0", "true", "t", "yes", "y")
_FALSE = ("0", "-1", "0.0", "-1.0", "false", "f", "no", "n")
TRUTH = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0)


def fold(name: str) -> str:
    """A name without the differences of case and spacing that people do not mean."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def unguarded(text: str) -> str:
    """Text without the apostrophe that keeps a spreadsheet from taking it for a formula."""
    return re.sub(r"^'(?=[-=+@])", "", text)


def select(labels: Labels, names: Sequence[str]) -> list[int]:
    """The positions in ``names`` of the label columns."""
    if isinstance(labels, str):
        return _select_by_text(labels, names)
    if isinstance(labels, Integral) and not isinstance(labels, bool):
        return _select_by_count(int(labels), names)
    if isinstance(labels, re.Pattern):
        return _select_by_pattern(labels, labels.pattern, names)
    if isinstance(labels, Iterable):
        return _select_by_names([str(label) for label in labels], names)
    raise DataError(Option("labels"), f" takes names, a pattern or a count, not {show(labels)}")


def selector(chosen: list[str], names: list[str]) -> str:
    """The text for ``labels=`` that selects these columns."""
    for end, columns in (("last", names[-len(chosen) :]), ("first", names[: len(chosen)])):
        if len(chosen) > 1 and chosen == columns:
            return f"{end}:{len(chosen)}"
    # A comma would end the name, and "?" stands for any character.
    return ",".join(name.replace(",", "?") for name in chosen)


def locate(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """The position of each wanted name: the exact one, or the only one that folds to the same."""
    exact = {name: i for i, name in enumerate(names)}
    folded = defaultdict(list)
    for i, name in enumerate(names):
        folded[fold(name)].append(i)
    loose = {name: found[0] for name, found in folded.items() if len(found) == 1}
    return [exact.get(name, loose.get(fold(name))) for name in wanted]


def _select_by_text(text: str, names: Sequence[str]) -> list[int]:
    if not text:
        return []
    if locate([text], names) != [None]:
        return _select_by_names([text], names)
    if match := re.fullmatch(r"(first|last)[:= ]\s*([0-9]{1,9})", fold(text)):
        return _select_by_count(int(match[2]) * (1 if match[1] == "first" else -1), names)
    if re.fullmatch(r"-?[0-9]{1,9}", text):
        return _select_by_count(int(text), names)
    if text.startswith("re:"):
        try:
            return _select_by_pattern(re.compile(text[3:]), text, names)
        except re.error as error:
            raise DataError(f"{show(text)} is not a regular expression: {error}") from error
    parts = [part.strip() for part in text.split(",") if part.strip()]
    chosen = []
    for part, position in zip(parts, locate(parts, names), strict=True):
        if position is None and ("*" in part or "?" in part):
            pattern = re.compile(r"\A" + fnmatch.translate(part), re.IGNORECASE)
            chosen += _select_by_pattern(pattern, part, names)
        else:
            chosen += _select_by_names([part], names)
    return list(dict.fromkeys(chosen))


def _select_by_count(count: int, names: Sequence[str]) -> list[int]:
    if abs(count) > len(names):
        raise DataError(f"{abs(count):,} labels are asked for, but there are {len(names)} columns")
    return list(range(count) if count >= 0 else range(len(names) + count, len(names)))


def _select_by_pattern(pattern: re.Pattern[str], given: str, names: Sequence[str]) -> list[int]:
    chosen = [i for i, name in enumerate(names) if pattern.search(name)]
    if not chosen:
        raise DataError(f"no column matches {show(given)}; the columns are {show_some(names)}")
    return chosen


def _select_by_names(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    chosen = []
    for name, position in zip(wanted, locate(wanted, names), strict=True):
        if position is None:
            raise DataError(
                f"there is no column {show(name)}{suggest(name, names)}; "
                f"the columns are {show_some(names)}"
            )
        chosen.append(position)
    return list(dict.fromkeys(chosen))
