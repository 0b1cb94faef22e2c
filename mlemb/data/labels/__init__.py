"""From a table's cells to its labels: telling what the chosen columns hold, and reading them."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from operator import not_
from typing import Any

import numpy as np

from mlemb.data.dataset import as_labels, dense_labels, zero_labels
from mlemb.data.errors import DataError, Option, show, warn
from mlemb.data.grid import Grid
from mlemb.data.labels import indicators, tags
from mlemb.data.labels.tags import Read
from mlemb.data.options import Options
from mlemb.data.selection import MISSING, NUMBER, fold, locate

_LEVELS = re.compile(
    r"((.*(?:level|lvl|tier)|l)[ _]?\d\n)+|(.+)\nsub[ _-]?\3\n(.*\n)*", re.IGNORECASE
)
_MOST_ANSWERS = 50
_PADDING = {"-1", "-100"}


def read(grid: Grid, chosen: list[int], options: Options) -> Read:
    """The labels in the ``chosen`` columns."""
    names = [grid.names[i] for i in chosen]
    if not chosen:
        return Read(zero_labels(len(grid.lines), 0), [], {})
    if options.label_form == "questions":
        return _questions(grid, chosen, options)
    if len(chosen) == 1 and options.label_form != "levels":
        return _column(grid, chosen[0], options)
    columns = [grid.cells(i) for i in chosen]
    is_filled_up = options.minus_one is None and not _PADDING.isdisjoint(columns[-1])
    if is_filled_up and tags.are_padded(list(map(list, zip(*columns, strict=True))), options):
        columns = [["" if cell in _PADDING else cell for cell in cells] for cells in columns]

    def where(row: int, label: int) -> str:
        return grid.where(row, chosen[label])

    match _form(grid, names, columns, options):
        case "indicators":
            return Read(indicators.read(columns, where, options), names, {})
        case "questions":
            return _questions(grid, chosen, options)
        case "levels":
            paths = [_path(row) for row in zip(*columns, strict=True)]
            found = tags.read([paths], where, replace(options, label_form="tags"))
            found.layout.update(label_form="levels", more_tags=names)
        case _:
            are_ticked = not options.like and all(len({*cells, ""}) <= 2 for cells in columns)
            found = tags.read(columns, where, options, "" if are_ticked else None)
            found.layout.update(tag_column=names[0], more_tags=names[1:])
    return found


def _path(row: tuple[str, ...]) -> str:
    """The levels as one cell. Below the top, a mark such as ``NA`` is an empty level."""
    steps = list(filter(None, [row[0], *(step for step in row[1:] if fold(step) not in MISSING)]))
    return json.dumps({"taxonomy": [steps]}) if steps and row[0] != "?" else row[0]


def _column(grid: Grid, position: int, options: Options, known: Sequence[str] = ()) -> Read:
    """The labels of one column, which may hold the answers of several annotators."""
    name = grid.names[position]
    classes = grid.classes.get(name) or _trained_classes(grid, position, options)
    answers = grid.answers.get(name) or _named(grid.cells(position), classes)
    cells = [cell for each in answers for cell in each or "?"]
    rows = np.repeat(np.arange(len(answers)), [len(each) or 1 for each in answers])

    def where(row: int, _: int) -> str:
        return grid.where(rows[row], position)

    if not _holds_tags(name, set(cells), options):
        found = Read(indicators.read([cells], where, options), [name], {})
    else:
        is_exported = name in grid.answers or name in grid.classes
        form = options.label_form or ("tags" if is_exported else None)
        own = replace(options, labels=name, label_form=form)
        declared = known or grid.classes.get(name, ())
        found = tags.read([cells], where, own, grid.tag_separator, declared)
        if not found.names and not options.like:
            raise DataError(f"column {show(name)} holds no tags")
        has_scores = is_exported or "cell_form" in found.layout
        if options.threshold is not None and not (has_scores or options.like):
            problem = f" does not apply: {show(name)} holds no scores, such as a::0.9,b::0.4"
            raise DataError(Option("threshold"), problem)
        found.layout.update(tag_column=name, more_tags=[])
        if classes and not any(map(NUMBER.fullmatch, classes)):
            found.layout["has_classes"] = True
    return found if len(cells) == len(answers) else found._replace(Y=_vote(found.Y, rows, options))


def _trained_classes(grid: Grid, position: int, options: Options) -> list[str] | None:
    """The names of the training file's ``ClassLabel``, if the column has only numbers."""
    if not options.like.get("has_classes"):
        return None
    has_words = re.search(r"[^-\d\s,[\]]", "".join(grid.cells(position)))
    return None if has_words else options.like["label_names"]


def _named(cells: list[str], classes: list[str] | None) -> list[list[str]]:
    """Each cell as one answer. Numbers of ``classes`` become their names, and -1 no answer."""
    if classes is None:
        return [[cell] for cell in cells]
    rows = [[int(i) for i in re.findall(r"(?<![-\d])\d+", cell)] for cell in cells]
    if any(len(set(row)) < len(row) for row in rows):  # A place for each label, then.
        rows = [np.flatnonzero(row).tolist() for row in rows]
    if (last := max(chain([0], *rows))) >= len(classes):
        raise DataError(f"label {last} occurs, but the file names only {len(classes)}")
    named = (json.dumps([classes[i] for i in row]) for row in rows)
    return [[] if cell in ("", "-1") else [each] for cell, each in zip(cells, named, strict=True)]


def _vote(Y: np.ndarray, rows: np.ndarray, options: Options) -> np.ndarray:
    """The majority of each row's annotators, or those labels that a share of them chose."""
    starts, votes = np.flatnonzero(np.diff(rows, prepend=-1)), dense_labels(Y)
    yes, no = (np.add.reduceat(votes == answer, starts, dtype=int) for answer in (1, 0))
    if options.threshold is not None:
        shares = yes / np.maximum(yes + no, 1)
        return as_labels(np.where(yes + no, shares >= options.threshold, np.nan))
    if disputed := (yes * no).any(1).sum():
        problem = f"annotators disagree on {disputed:,} rows; the majority decides, and a tie is "
        warn(problem, "unknown; for a share of them to suffice, pass ", Option("threshold", 0.5))
    return as_labels(np.where(yes == no, np.nan, yes > no))


def _questions(grid: Grid, chosen: list[int], options: Options) -> Read:
    """Each column's own labels, named as in ``urgency=high``. One of yes and no is one label."""
    parts, names, implies = [], [], []
    layout: dict[str, Any] = {"label_form": "questions", "more_tags": [], "paths": {}}
    trained = options.like.get("label_names", [])
    for i in chosen:
        (at,) = locate([grid.names[i]], options.tag_columns)
        name = grid.names[i] if at is None else options.tag_columns[at]
        known = [each.removeprefix(f"{name}=") for each in trained if each.startswith(f"{name}=")]
        like = {"label_names": known, "paths": options.like.get("paths")}
        like |= {"tag_column": name} if known else {}
        own = replace(options, label_form=None, labels=None, like=like if trained else {})
        found = _column(grid, i, own, known)
        prefix = f"{name}=" if found.layout else ""
        parts.append(dense_labels(found.Y))
        names += [prefix + each for each in found.names]
        implies += [(prefix + child, prefix + parent) for child, parent in found.implies]
        layout["paths"] |= found.layout.get("paths", {})
        layout["more_tags"].append(name)
    layout["listed_labels"] = len(chosen) >= len(options.tag_columns)
    return Read(as_labels(np.hstack(parts)), names, layout, implies)


def _holds_tags(name: str, cells: set[str], options: Options) -> bool:
    """Whether the cells of a lone column name labels, or else it is one."""
    if options.follows_training_labels:
        return locate([name], options.tag_columns) != [None]
    if options.label_form or options.tag_separator:
        return True
    # A lone column with 0,1 holds two labels, and not a tenth.
    is_scored = options.threshold is not None and None not in map(indicators.value, cells)
    return not (is_scored or indicators.is_indicator(cells, not any("," in c for c in cells)))


def _form(grid: Grid, names: list[str], columns: list[list[str]], options: Options) -> str:
    """Whether the columns are ``indicators``, slots for ``tags``, ``levels`` or ``questions``."""
    if not options.label_form and len({grid.copies.get(name, name) for name in names}) == 1:
        return "tags"  # As Jira writes a column for each of a row's tags.
    if options.follows_training_labels and None in locate(names, options.tag_columns):
        return "indicators"
    if options.follows_training_labels or options.label_form:
        return options.label_form or "tags"
    if any(name in grid.answers or len(grid.classes.get(name, ())) > 2 for name in names):
        return "questions"
    filled = [values for column in columns if (values := set(column) - {""})]
    values, rows = set().union(*filled), list(zip(*columns, strict=True))
    are_numbers = None not in map(indicators.value, values)
    is_scored = are_numbers and options.threshold is not None
    stated = [each for each in filled if not MISSING.issuperset(map(fold, each))]
    if is_scored or not stated or any(indicators.is_indicator(each, True) for each in stated):
        return "indicators"
    if any(map(indicators.is_mostly_indicator, columns)) and not are_numbers:
        return "indicators"  # Which names the stray cell.
    is_packed = all(sorted(row, key=not_) == list(row) for row in rows)
    are_named = _LEVELS.fullmatch("\n".join([*names, ""]))
    if is_packed and (are_named or (not are_numbers and _is_tree(rows))):
        return "tags" if any(_has_several(set(cells), options) for cells in columns) else "levels"
    repeats = sum(len(set(row) - {""}) < sum(map(bool, row)) for row in rows) > len(rows) // 20
    is_padded, are_shared = is_packed and "" in columns[-1], len(values) < sum(map(len, filled))
    are_numbered = len({re.sub(r"\d+", "", name) for name in names}) == 1
    if are_numbers:  # They may as well be ratings.
        return "tags" if are_numbered and is_padded and not repeats else "indicators"
    are_ticked = max(map(len, filled)) == 1  # As a form writes the answers that were ticked.
    are_slots = are_numbered and (is_padded or len(values) > len(names))
    if (are_ticked or are_slots or (is_padded and are_shared)) and not repeats:
        return "tags"
    is_prose = max(map(len, filled)) > max(_MOST_ANSWERS, len(rows) / 2)
    is_unclear = (are_shared or are_numbered) and not repeats
    return "indicators" if is_prose or is_unclear else "questions"  # The first will refuse them.


def _has_several(cells: set[str], options: Options) -> bool:
    """Whether a level's cells are lists, or join words that also stand alone."""
    mark = re.escape(options.tag_separator) if options.tag_separator else "[,|;]"
    pieces = [re.split(rf"\s*{mark}\s*", cell) for cell in cells]
    is_list = any(re.match(r"""\[["']""", cell) for cell in cells)
    return is_list or any(len(each) > 1 and cells.issuperset(each) for each in pieces)


def _is_tree(rows: list[tuple[str, ...]]) -> bool:
    """Whether rows recur as paths that branch, in which nearly every word has one parent."""
    paths = [{row[: i + 1] for row in rows if row[i]} for i in range(len(rows[0]))]
    words = [{path[-1] for path in level} for level in paths]
    are_apart = 5 * len(words[0].intersection(chain(*words[1:]))) <= len(words[0])
    has_parents = all(len(a) < 1.5 * len(b) for a, b in zip(paths, words, strict=True) if a)
    return are_apart and has_parents and 1 < len(paths[0]) < len(paths[1]) <= len(rows) / 2
