"""From rows of text to named columns: finding the header among titles and empty rows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice, pairwise
from typing import Any

import numpy as np

from mlemb.data.errors import DataError, Option, check_cells, show, warn
from mlemb.data.options import Options
from mlemb.data.selection import MISSING, fold, unguarded

Row = tuple[int, list[str]]
"""A line number and the cells that start on that line. A blank row has none."""
_Placed = tuple[int, int, list[str]]
"""A line number, the position among all rows, and the cells."""

SAMPLE_ROWS = 100
_CELLS_AT_ONCE = 100_000
_NUMBER = re.compile(r"[-+]?[0-9]*+[.,]?+[0-9]*+(?<=[0-9])(?:[eE][-+]?[0-9]+)?")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_LEFT_OUT = (" and left out; ", Option("header"), " keeps it")
_INVISIBLE = " \t\n\r\x0b\x0c\xa0\u2007\u2009\u202f\u3000\u200b\u200e\u200f\ufeff"


@dataclass(frozen=True)
class Grid:
    """Named columns of text, or those of a DataFrame.

    ``lines`` numbers the rows for messages, and ``positions`` is as in ``Dataset``.
    """

    names: list[str]
    columns: list[Any]
    lines: Sequence[int] | np.ndarray
    separator: str | None = None
    frame: Any = None
    positions: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name, count in Counter(self.names).items():
            if count > 1:
                raise DataError(f"{count} columns are named {show(name)}; give each its own name")

    def only(self, positions: list[int]) -> "Grid":
        """The same rows with fewer columns."""
        names, columns = [self.names[i] for i in positions], [self.columns[i] for i in positions]
        frame = None if self.frame is None else self.frame.iloc[:, positions]
        return replace(self, names=names, columns=columns, frame=frame)

    def where(self, row: int, position: int) -> str:
        """The place of a cell, for a message."""
        unit = "line" if self.frame is None else "row"
        return f"{unit} {self.lines[row]}, column {show(self.names[position])}"


def tidy(rows: Iterable[Row]) -> Iterator[Row]:
    """Strips every cell. A row that is then empty is blank, but for a lone empty field."""
    for line, cells in rows:
        cells = [cell.strip(_INVISIBLE) for cell in cells]
        yield line, cells if any(cells) or len(cells) == 1 else []


def expected_names(options: Options) -> set[str]:
    """Folded column names that the caller's options suggest the header has."""
    labels, like = options.labels, options.like
    names = [*like.get("feature_names", ()), *options.tag_columns]
    if isinstance(labels, str):
        names += [labels, *labels.split(",")]
    elif isinstance(labels, list | tuple):
        names += map(str, labels)
    return {fold(name) for name in names if not _NUMBER.fullmatch(name)} - {""}


def make_grids(rows: Iterator[Row], options: Options, most: float) -> Iterator[Grid]:
    """Finds the header in tidy rows, and gathers those below in blocks of about ``most`` cells."""
    rows = dropwhile(lambda row: row[0] < (options.header or 0) or not any(row[1]), rows)
    filled = ((line, place, cells) for place, (line, cells) in enumerate(rows) if cells)
    first = list(islice(filled, SAMPLE_ROWS))
    if not (sample := [(line, cells) for line, _, cells in first if any(cells)]):
        raise DataError("there are no rows")
    expected, header, line = expected_names(options), [""] * len(sample[0][1]), 0
    if options.header != 0:
        line, header = sample[0 if options.header else _find_header(sample, expected)]
    start = max((place + 1 for at, place, _ in first if at <= line), default=0)
    body = _fitted(chain((row for row in first if row[0] > line), filled), header)
    names = [unguarded(" ".join(name.split())) or f"column {i}" for i, name in enumerate(header, 1)]
    for cells, numbers, is_first, is_last in _blocks(body, len(header), most):
        lines, places = np.array(numbers).T
        if options.header is None:
            rest = _within_margins(cells, lines, is_first, is_last)
            cells, lines, places = cells[rest], lines[rest], places[rest]
        is_used = (cells != "").any(0)
        keep = [i for i, name in enumerate(header) if name or is_used[i] or names[i] in expected]
        yield Grid(
            [names[i] for i in keep], [cells[:, i] for i in keep], lines, positions=places - start
        )


def _find_header(sample: list[Row], expected: set[str]) -> int:
    filled = [{i for i, cell in enumerate(cells) if cell} for _, cells in sample]
    # A title fills a cell or two; a header names most of the columns that the data use.
    used = set().union(*filled[len(filled) // 2 :])
    # A saved index leaves the first name blank.
    wide = [i for i, row in enumerate(filled) if 2 * len((row | {0}) & used) > len(used)] or [0]
    if len(used) == 2 and len(sample[wide[0]][1]) < 2:
        wide = wide[1:] or wide
    matches = [len(expected.intersection(map(fold, sample[i][1]))) for i in wide[:10]]
    first_full = next((i for i in wide if used - {0} <= filled[i]), wide[0])
    at = wide[0]
    if matches[0]:
        return at
    if any(matches) and _is_all_words(sample[wide[matches.index(max(matches))]][1]):
        return wide[matches.index(max(matches))]
    # A row of notes or of group headings leaves gaps that the header below it fills.
    below = chain.from_iterable(cells for _, cells in sample[first_full + 1 : first_full + 3])
    if _is_all_words(sample[first_full][1]) and not _is_all_words(below):
        at = first_full
    line, header = sample[at]
    body = [cells for _, cells in sample[at + 1 :] if cells != header]
    columns = zip(*body, strict=False)
    if body and (_looks_like_data(header, body[0]) or any(map(_holds_tags, header, columns))):
        without = "pass ", Option("header", 0), " if the file has no header"
        raise DataError(
            f"line {line} looks like data; ", *without, ", else ", Option("header", line)
        )
    return at


def _is_all_words(cells: Iterable[str]) -> bool:
    return not any(map(_NUMBER.fullmatch, cells))


def _looks_like_data(cells: list[str], below: list[str]) -> bool:
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    if not numbers or len(numbers) < sum(1 for cell in below if _NUMBER.fullmatch(cell)):
        return False
    # Years and column numbers are names.
    is_counting = len(numbers) > 1 and all(
        re.fullmatch(r"[0-9]{1,9} [0-9]{1,9}", f"{a} {b}") and int(b) == int(a) + 1
        for a, b in pairwise(numbers)
    )
    return not is_counting


def _holds_tags(name: str, column: Sequence[str]) -> bool:
    """Whether a would-be name is a list of numbers, or is made of the tags below it."""
    if re.fullmatch(r"\[?\d+(?:[,|;] ?\d+)+\]?", name):
        return True
    own, below = (set(re.findall(r"[^\s,|;'\"[\]]+", text)) for text in (name, " ".join(column)))
    whole = set(re.split(r"\s*[,|;'\"[\]]\s*", ",".join(column)))
    return len(below) > 1 and own <= below and bool(own & whole) and not _NUMBER.fullmatch(name)


def _fitted(rows: Iterable[_Placed], header: list[str]) -> Iterator[_Placed]:
    width = len(header)
    named = max((i + 1 for i, name in enumerate(header) if name), default=width)
    for line, place, cells in rows:
        # Files joined end to end repeat the header. An empty field is a row only in one column.
        if (cells == header and any(header)) or (cells == [""] and width > 1):
            continue
        if len(cells) < named or any(cells[width:]):
            problem = f"line {line} has {len(cells)} fields, but the header has {named}"
            advice = "; correct it, or set ", Option("separator"), " or ", Option("header")
            raise DataError(problem, *advice)
        yield line, place, cells if len(cells) == width else (cells + [""] * width)[:width]


def _blocks(rows: Iterator[_Placed], width: int, most: float) -> Iterator[tuple[Any, ...]]:
    """Cells, lines with positions, and whether it is the first block and the last (never short)."""
    size, is_first = max(_CELLS_AT_ONCE // width, 2 * SAMPLE_ROWS), True
    parts: list[np.ndarray] = []
    lines: list[tuple[int, int]] = []
    while part := list(islice(rows, size)):
        if len(lines) * width >= most and len(part) > SAMPLE_ROWS:
            yield np.concatenate(parts), lines, is_first, False
            parts, lines, is_first = [], [], False
        lines += [(line, place) for line, place, _ in part]
        check_cells(len(lines), width, "columns")
        # NumPy's strings take a quarter of the memory of Python's.
        parts.append(np.array([cells for _, _, cells in part], np.dtypes.StringDType()))
    if not lines:
        raise DataError("there are no rows below the header")
    yield np.concatenate(parts), lines, is_first, True


def _within_margins(cells: np.ndarray, lines: np.ndarray, top: bool, bottom: bool) -> slice:
    """All but a row of units under the header, and totals and notes under the table."""
    start, end = 0, len(lines)
    if top and end > 2 and any(cells[0]) and _is_units(cells[:SAMPLE_ROWS].tolist()):
        warn(f"line {lines[0]} is taken for a row of units", *_LEFT_OUT)
        start = 1
    while bottom and end - start > 2 and _is_footer(cells[start:end][-SAMPLE_ROWS:].tolist()):
        end -= 1
        warn(f"line {lines[end]} is taken for a total or a note", *_LEFT_OUT)
    return slice(start, end)


def _is_units(rows: list[list[str]]) -> bool:
    """Whether the first row has only dashes, or only words that stand above numbers."""
    if all(set(cell) <= set("-–—:") for cell in rows[0]):
        return True
    columns = [column for column in zip(*rows, strict=True) if column[0]]
    return (
        not any(fold(unit) in MISSING or re.match(r"\W*\d", unit) for unit, *_ in columns)
        and all(any(below) for _, *below in columns)
        and all(_NUMBER.fullmatch(cell) for _, *below in columns for cell in below if cell)
    )


def _is_footer(rows: list[list[str]]) -> bool:
    """Whether the last row is a total, or a lone phrase under rows that are mostly full."""
    first, *rest = list(filter(None, rows[-1])) or [""]
    if rest:
        return bool(_TOTAL.fullmatch(first)) and all(re.fullmatch(r"[\W\d]+", c) for c in rest)
    is_phrase = first == rows[-1][0] and " " in first
    lone = [sum(map(bool, row)) < 3 for row in rows]
    return is_phrase and not lone[0] and lone == sorted(lone)
