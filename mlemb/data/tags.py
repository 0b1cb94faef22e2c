"""Columns whose cells each hold a row's labels: as tags, as a vector, or as scores by tag."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

import numpy as np

from mlemb.data import cells, indicators, separators
from mlemb.data.dataset import dense_labels, listed_labels, numbered, zero_labels
from mlemb.data.errors import DataError, Option, check_labels_size, show, show_some, warn, within
from mlemb.data.indicators import Where
from mlemb.data.options import Options
from mlemb.data.selection import MISSING, fold, unguarded

Read = tuple[np.ndarray, list[str], dict[str, Any]]
"""The label matrix, the labels' names, and what a later file needs to know of the form."""


def read(columns: Sequence[Sequence[str]], where: Where, options: Options) -> Read:
    """Parses each distinct cell once, and lets the values decide the form."""
    places: dict[str, tuple[int, int]] = {}
    for i, column in enumerate(columns):
        for row, cell in enumerate(column):
            places.setdefault(cell, (row, i))
    blanks = _blanks(list(places), options)
    parsed: dict[str, Any] = {}
    for cell in (cell for cell in places if cell not in blanks):
        with within(where(*places[cell])):
            parsed[cell] = cells.parse(cell)
    if any(items is not None for items in parsed.values()) or all(c[0] == "{" for c in parsed):
        parsed |= {cell: cells.single(cell) for cell, items in parsed.items() if items is None}
    plain = {cell: where(*places[cell]) for cell, items in parsed.items() if items is None}
    separator = options.tag_separator or separators.guess(plain, options)
    parsed |= {cell: cells.split(cell, separator) for cell in plain}
    if len(columns) == 1 and _are_vectors(parsed, where, options):
        return _vectors(columns[0], parsed, where, options)
    if any(isinstance(items, dict) for items in parsed.values()):
        return _scores(columns[0], parsed, where, options)
    # Labels that will be lined up with a training file's are copied then, so spare the array.
    Y, names = _sets(columns, parsed, as_sparse="label_names" in options.like)
    # So many tags, of which most occur once, are rather identifiers or prose.
    check_labels_size(*Y.shape, is_sparse=bool(options.like) or Y.sum() >= 2 * len(names))
    _warn_of_punctuation(names, places, options)
    unknown = {"?", *blanks} if options.blank == "unknown" else {"?"}
    if unknown & places.keys():
        Y = dense_labels(Y).astype(float)
        Y[[unknown.issuperset(row) for row in zip(*columns, strict=True)]] = np.nan
    return Y, names, {"tag_separator": separator, "listed_labels": bool(names or parsed)}


def _blanks(distinct: list[str], options: Options) -> set[str]:
    """The cells that name no tag. ``NA`` may be North America, so only the caller makes it one."""
    known = set(map(fold, options.like.get("label_names", ())))
    words = {cell for cell in distinct if fold(cell) in MISSING - known} - {"", "?"}
    if words and options.blank is None and options.label_form is None:
        problem = f"{show_some(sorted(words))} may mean that a cell is empty; if so, pass "
        warn(
            problem, Option("blank", "no"), ", and if they are tags, ", Option("label_form", "tags")
        )
    return {"", "?", *(words if options.blank else ())}


def _warn_of_punctuation(names: list[str], distinct: Collection[str], options: Options) -> None:
    # A whole cell such as "-" has had its own warning.
    settled = {*options.like.get("label_names", ()), *MISSING.intersection(distinct)}
    marks = [name for name in names if separators.is_punctuation(name) and name not in settled]
    if marks and options.label_form is None:
        problem = f"{show_some(marks)} is read as a tag; if it separates tags, pass "
        warn(problem, Option("tag_separator"), ", and if it is one, ", Option("label_form", "tags"))


def _are_vectors(parsed: dict[str, Any], where: Where, options: Options) -> bool:
    """Whether the cells have a place for each label. Label numbers do not repeat in a cell."""
    if options.label_form or not parsed:
        return options.label_form == "vector"
    rows, is_listed = list(parsed.values()), options.like.get("listed_labels")
    are_bits = all(re.fullmatch("[01]+", cell) for cell in parsed) and not is_listed
    if are_bits and any(len(cell) > 2 or cell.startswith(("00", "01")) for cell in parsed):
        problem = f"{show(max(parsed, key=len))} may be a code or a digit for each label; pass "
        choice = Option("label_form", "tags"), " or ", Option("label_form", "vector")
        raise DataError(f"{where(0, 0)}: {problem}", *choice)
    items = set(chain(*rows))
    if any(isinstance(row, dict) for row in rows) or None in map(indicators.value, items):
        return False
    repeats = [len(set(row)) < len(row) for row in rows if len(row) > 1]
    is_even = len(set(map(len, rows))) == 1 and len(rows[0]) > 1 and not is_listed
    if indicators.is_indicator(items, scores=True):
        return is_even or any(repeats)
    return 2 * sum(repeats) > len(repeats)


def _vectors(column: Sequence[str], parsed: dict[str, Any], where: Where, options: Options) -> Read:
    if all(re.fullmatch("[01]+", cell) for cell in parsed):
        # A spreadsheet drops the leading zeros.
        width = max([len(options.like.get("label_names", ())), *map(len, parsed)])
        parsed = {cell: list(cell.zfill(width)) for cell in parsed}
    width = len(next(iter(parsed.values()), "?"))
    for cell, items in parsed.items():
        if len(items) != width:
            problem = f"{len(items)} values, where another vector has {width}; for tags, pass "
            raise DataError(
                f"{where(column.index(cell), 0)}: {problem}", Option("label_form", "tags")
            )
    columns = list(zip(*(parsed.get(cell, "?" * width) for cell in column), strict=True))
    Y = indicators.read(columns, lambda row, _: where(row, 0), options)
    return Y, numbered("", width), {"unnamed_labels": True, "cell_form": "vector"}


def _scores(column: Sequence[str], parsed: dict[str, Any], where: Where, options: Options) -> Read:
    rows = {c: v if isinstance(v, dict) else dict.fromkeys(v, "1") for c, v in parsed.items()}
    names = sorted(set().union(*rows.values()), key=fold)
    check_labels_size(len(column), len(names))
    # A writer that states its noes, as spaCy does, leaves out only what it does not know.
    states_noes = any(indicators.value(s) == 0 for row in rows.values() for s in row.values())
    absent = "" if states_noes else "0"
    if not names:
        return zero_labels(len(column), 0), [], {"listed_labels": True}
    columns = [
        [rows.get(cell, {name: cell}).get(name, absent) for cell in column] for name in names
    ]
    Y = indicators.read(columns, lambda row, _: where(row, 0), options)
    return Y, names, {"cell_form": "scores", "listed_labels": not states_noes}


def _sets(
    columns: Sequence[Sequence[str]], parsed: dict[str, Any], as_sparse: bool
) -> tuple[Any, list[str]]:
    """Tags that differ in case or spacing are one label, named by its commonest spelling."""
    spellings = {
        tag: unicodedata.normalize("NFC", " ".join(unguarded(tag).split()))
        for tag in set(chain(*parsed.values()))
    }
    tidy = {cell: [spellings[tag] for tag in tags if tag] for cell, tags in parsed.items()}
    counts = Counter(chain.from_iterable(tidy.get(cell, ()) for cell in chain(*columns)))
    names: dict[str, str] = {}
    for spelling in sorted(counts, key=lambda tag: (-counts[tag], tag)):
        names.setdefault(fold(spelling), spelling)
    positions = {key: i for i, key in enumerate(sorted(names))}
    places = {spelling: positions[fold(spelling)] for spelling in counts}
    lists = [tidy.get(cell, []) for cell in chain(*columns)]
    rows = np.repeat(np.tile(np.arange(len(columns[0])), len(columns)), list(map(len, lists)))
    chosen = [places[tag] for tag in chain(*lists)]
    Y = listed_labels(rows, chosen, (len(columns[0]), len(positions)), as_sparse=as_sparse)
    return Y, [names[key] for key in positions]
