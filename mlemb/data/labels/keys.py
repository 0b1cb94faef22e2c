"""Rows that a key ties together: long tables of one row a tag, and labels in a second file."""

import json
import re
from dataclasses import replace

import numpy as np

from mlemb.data.cells import SCORES, as_text
from mlemb.data.dataset import Dataset, as_labels, dense_labels
from mlemb.data.errors import DataError, Option, show, show_some, warn
from mlemb.data.grid import Grid
from mlemb.data.labels.indicators import is_indicator, value
from mlemb.data.options import Options
from mlemb.data.selection import fold, select, selector

_VALUES = (*SCORES, "relevance")


def read(grid: Grid, key: str) -> list[str]:
    """Each row's key. A column of floats writes 1.0 for the 1 of another."""
    return [cell.removesuffix(".0") for cell in grid.cells(select([key], grid.names)[0])]


def with_values(grid: Grid, chosen: list[int], options: Options) -> tuple[Grid, list[int]]:
    """A long table may say in a column whether each row's tag applies, as a melted one does."""
    if len(chosen) > 2:
        return grid, chosen
    keys, dropped = read(grid, str(options.key)), options.dropped(grid.names)
    n_keys, columns = len(set(keys)), {at: grid.cells(at) for at in chosen}
    for i, name in enumerate(grid.names):
        if len(rest := [at for at in chosen if at != i]) != 1 or i in dropped:
            continue
        if None in map(value, set(values := grid.cells(i))):
            continue
        tags = columns[rest[0]]
        is_complete = len(keys) == n_keys * len(set(tags)) and is_indicator(values, scores=True)
        is_meant = is_complete or fold(name) in _VALUES
        if is_meant and not is_indicator(tags) and len({*zip(keys, values, strict=True)}) > n_keys:
            pairs = zip(tags, values, strict=True)
            cells = [[tag and json.dumps([{"name": tag, "score": score}])] for tag, score in pairs]
            answers = grid.answers | {grid.names[rest[0]]: cells}
            return replace(grid, answers=answers, bookkeeping=[*grid.bookkeeping, name]), rest
    return grid, chosen


def merged(data: Dataset, keys: list[str]) -> Dataset:
    """One row for each key, with the tags of all its rows. Later ones may leave the rest blank."""
    columns = {name: cells.map(as_text).to_numpy() for name, cells in data.X.items()}
    for row in _further_tags(data):
        keys[row] = keys[row] or keys[row - 1]
    if "" in keys:
        raise DataError(f"the key is blank in row {keys.index('') + 1}")
    numbers = {key: i for i, key in enumerate(dict.fromkeys(keys))}
    groups = np.array([numbers[key] for key in keys])
    firsts, given = np.unique(groups, return_index=True)[1], dense_labels(data.Y)
    differs = {name: (c != c[firsts][groups]) & (c != "") for name, c in columns.items()}
    if names := [name for name, rows in differs.items() if rows.any()]:
        problem = f"the rows of {show(keys[differs[names[0]].argmax()])} differ in {show(names[0])}"
        raise DataError(f"{problem}; pass ", Option("drop", selector(names, [])), " to do without")
    Y = given[firsts]
    np.fmax.at(Y, groups, given)
    if not data.layout.get("listed_labels") and (rows := (given < Y[groups]).any(1)).any():
        raise DataError(f"the rows of {show(keys[rows.argmax()])} differ in their labels")
    return replace(
        data, X=data.X.iloc[firsts].reset_index(drop=True), Y=as_labels(Y), positions=None
    )


def _further_tags(data: Dataset) -> np.ndarray:
    """The rows below the first that have features, but all of them blank."""
    return 1 + np.flatnonzero(data.X.isna().all(axis=1)[1:] & (data.X.shape[1] > 0))


def warn_if_long(data: Dataset) -> None:
    """Warns if each row has one tag, and a column repeats but seldom with the same tag."""
    if not data.Y.shape[1] or (data.Y.sum(1) > 1).any():
        return
    problem = "each row has one tag; if rows are one item with several, pass "
    if len(_further_tags(data)) > data.Y.shape[0] / 10:
        return warn(problem, Option("key", data.feature_names[0]))
    items = {}
    for i, (name, cells) in enumerate(data.X.items()):
        if i == 0 or re.search(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$", name):
            keys = cells.map(as_text).factorize()[0]
            pairs = len(set(keys * data.Y.shape[1] + data.Y.argmax(1)))
            if keys.max() + 1 <= 0.8 * pairs and pairs >= 0.7 * len(keys):
                items[name] = keys.max()
    if items:  # Of a patient and a stay, the stay.
        warn(problem, Option("key", max(items, key=items.__getitem__)))


def joined(
    data: Dataset, ours: list[str], other: Dataset, theirs: list[str], options: Options
) -> Dataset:
    """Gives each row the labels that ``other``, with its rows merged, has for its key."""
    rows = {key: i for i, key in enumerate(dict.fromkeys(theirs))}
    if unused := sorted(rows.keys() - set(ours)):
        if len(unused) == len(rows):
            raise DataError(f"no key is in both files: {show(ours[0])}, {show(unused[0])}")
        warn(f"labels of keys that have no row are left out: {show_some(unused)}")
    if (absent := [key for key in ours if key not in rows]) and options.blank is None:
        problem = f"the labels of {show_some(absent)} are unknown; if none apply, pass "
        warn(problem, Option("blank", "no"))
    Y = dense_labels(other.Y)[[rows.get(key, 0) for key in ours]]
    if absent:
        Y = np.where([[key in rows] for key in ours], Y, 0 if options.blank == "no" else np.nan)
    layout = other.layout | data.layout | {"key": None}
    return replace(
        other,
        X=data.X,
        feature_names=data.feature_names,
        Y=as_labels(Y),
        layout=layout,
        positions=data.positions,
    )
