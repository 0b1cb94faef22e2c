"""From rows of text to named columns, without empty rows, units and totals."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice
from typing import Any

import numpy as np

from mlemb.data.errors import DataError, Option, check_cells, warn
from mlemb.data.formats import headers
from mlemb.data.formats.headers import Row
from mlemb.data.grid import Grid
from mlemb.data.labels.indicators import value
from mlemb.data.options import Options
from mlemb.data.selection import MISSING, NUMBER, fold, unguarded

_Placed = tuple[int, int, list[str]]
"""A line number, the position among all rows, and the cells."""

SAMPLE_ROWS = 100
_CELLS_AT_ONCE = 100_000
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_LEFT_OUT = (" and left out; ", Option("header"), " keeps it")
_INVISIBLE = " \t\n\r\x0b\x0c\xa0\u2007\u2009\u202f\u3000\u200b\u200e\u200f\ufeff"


def tidy(rows: Iterable[Row]) -> Iterator[Row]:
    """Strips every cell. A row that is then empty is blank, but for a lone empty field."""
    for line, cells in rows:
        cells = [cell.strip(_INVISIBLE) for cell in cells]
        yield line, cells if any(cells) or len(cells) == 1 else []


def make_grids(rows: Iterator[Row], options: Options, most: float) -> Iterator[Grid]:
    """Finds the header in tidy rows, and gathers those below in blocks of about ``most`` cells."""
    rows = dropwhile(lambda row: row[0] < (options.header or 0) or not any(row[1]), rows)
    filled = ((line, place, cells) for place, (line, cells) in enumerate(rows) if cells)
    first = list(islice(filled, SAMPLE_ROWS))
    if not (sample := [(line, cells) for line, _, cells in first if any(cells)]):
        raise DataError("there are no rows")
    (line, header), expected = headers.find(sample, options), options.expected_names
    start = max((place + 1 for at, place, _ in first if at <= line), default=0)
    names = [unguarded(" ".join(name.split())) or f"column {i}" for i, name in enumerate(header, 1)]
    body = _fitted([row for row in first if row[0] > line], filled, header, names, options)
    for cells, numbers, is_first, is_last in _blocks(body, len(header), most):
        lines, places = np.array(numbers).T
        if options.header is None:
            rest = _within_margins(cells, lines, is_first, is_last)
            cells, lines, places = cells[rest], lines[rest], places[rest]
        is_used = (cells != "").any(0)
        is_used |= [fold(name) in expected for name in names]
        keep = [i for i, name in enumerate(header) if headers.is_name(name) or is_used[i]]
        columns = [cells[:, i] for i in keep]
        yield Grid([names[i] for i in keep], columns, lines, positions=places - start)


def _fitted(
    first: list[_Placed],
    rest: Iterable[_Placed],
    header: list[str],
    names: list[str],
    options: Options,
) -> Iterator[_Placed]:
    """Rows of the header's width. Tags that go on past the last name become a list there."""
    width = len(header)
    named = max((i + 1 for i, name in enumerate(header) if headers.is_name(name)), default=width)
    ends_in_tags = False
    with suppress(DataError):  # The labels may be in another file.
        ends_in_tags = options.label_columns(names[:named]) in (None, [], [named - 1])
    tails = [list(filter(None, cells[named - 1 :])) for *_, cells in first]
    first_tags = {tail[0] for tail in tails if tail and value(tail[0]) is None}
    alone = first_tags & {tail[0] for tail in tails if len(tail) == 1}

    def goes_on(cells: list[str]) -> bool:
        """A note in an unnamed column, or an unquoted separator in a text, gives no such tags."""
        if not ends_in_tags or len(tail := list(filter(None, cells[named - 1 :]))) < 2:
            return False
        if not any(cells[width:]):  # A spreadsheet has padded the header.
            return options.label_form == "tags" or not first_tags.isdisjoint(tail[1:])
        are_words = len(tail) > 2 and all(" " not in tag and value(tag) is None for tag in tail)
        return tail[0] in alone or are_words or options.label_form == "tags"

    is_ragged = any(goes_on(cells) for *_, cells in first)
    for line, place, cells in chain(first, rest):
        # Files joined end to end repeat the header. An empty field is a row only in one column.
        if (cells == header and any(header)) or (cells == [""] and width > 1):
            continue
        if any(cells[named:]) and (is_ragged := is_ragged or goes_on(cells)):
            cells = [*cells[: named - 1], json.dumps(list(filter(None, cells[named - 1 :])))]
        if len(cells) < named - is_ragged or any(cells[width:]):
            problem = f"line {line} has {len(cells)} fields, but the header has {named}"
            advice = ["; correct it, or set ", Option("separator"), " or ", Option("header")]
            if ends_in_tags and len(cells) > named:
                advice += ["; if the last fields are all tags, pass ", Option("label_form", "tags")]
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
        and all(NUMBER.fullmatch(cell) for _, *below in columns for cell in below if cell)
    )


def _is_footer(rows: list[list[str]]) -> bool:
    """Whether the last row is a total, or a lone phrase under rows that are mostly full."""
    first, *rest = list(filter(None, rows[-1])) or [""]
    if rest:
        return bool(_TOTAL.fullmatch(first)) and all(re.fullmatch(r"[\W\d]+", c) for c in rest)
    is_phrase = first == rows[-1][0] and " " in first
    lone = [sum(map(bool, row)) < 3 for row in rows]
    return is_phrase and not lone[0] and lone == sorted(lone)
