"""Rows that a key ties together: long tables of one row a tag, and labels in a second file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from mlemb.data import indicators
from mlemb.data.cells import as_text
from mlemb.data.dataset import Dataset, as_labels, dense_labels
from mlemb.data.errors import DataError, Option, show, show_some, warn
from mlemb.data.options import Options
from mlemb.data.selection import locate, select


def merged(data: Dataset, key: str) -> Dataset:
    """One row for each value of the key, with the tags of all its rows."""
    (position,) = select([key], data.feature_names)
    keys = data.X.iloc[:, position]
    if keys.isna().any():
        raise DataError(f"the key {show(key)} is blank in row {keys.isna().argmax() + 1}")
    groups = keys.map(as_text).factorize()[0]
    firsts = np.unique(groups, return_index=True)[1]
    columns = {name: cells.map(as_text).to_numpy() for name, cells in data.X.items()}
    given = dense_labels(data.Y)
    Y = given[firsts]
    np.fmax.at(Y, groups, given)
    if not data.layout.get("listed_labels"):
        columns["the labels"] = np.unique(np.nan_to_num(given, nan=2), axis=0, return_inverse=True)[
            1
        ]
    for name, cells in columns.items():
        if (differs := cells != cells[firsts][groups]).any():
            raise DataError(
                f"the rows of {show(keys.iloc[differs.argmax()])} differ in {show(name)}"
            )
    X = data.X.iloc[firsts].reset_index(drop=True)
    return replace(data, X=X, Y=as_labels(Y), positions=None)


def warn_if_long(data: Dataset) -> None:
    """Warns if each row has one tag, and a column repeats but never with the same tag."""
    if not data.Y.shape[1] or (data.Y.sum(1) > 1).any():
        return
    for i, (name, cells) in enumerate(data.X.items()):
        if i == 0 or re.search(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$", name):
            keys = cells.map(as_text).factorize()[0]
            pairs = keys * data.Y.shape[1] + data.Y.argmax(1)
            if keys.max() + 1 <= 0.8 * len(keys) and len(set(pairs)) >= 0.95 * len(keys):
                problem = "each row has one tag; if rows are one item with several, pass "
                return warn(problem, Option("key", name))


def shared_key(ours: list[str], theirs: list[str], options: Options) -> str:
    """The name, among ``theirs``, of the column on which two tables are joined."""
    if options.key is not None:
        return theirs[select([options.key], theirs)[0]]
    shared = [name for name, at in zip(theirs, locate(theirs, ours), strict=True) if at is not None]
    shared = _without_index(shared, options)
    if len(shared) != 1:
        problem = (
            f"the files share the columns {show_some(shared) or '(none)'}; name one in both with "
        )
        raise DataError(problem, Option("key"))
    return shared[0]


@contextmanager
def label_columns(names: list[str], key: str, options: Options) -> Iterator[list[str]]:
    """The label columns of a second file. An error in reading them says how they were chosen."""
    chosen = _without_index([name for name in names if name != key], options)
    try:
        yield chosen
    except DataError as error:
        if not {Option("labels"), Option("threshold")} & {*error.args}:
            raise
        # Here labels= names the file, so it cannot choose among the columns.
        problem = takewhile(lambda part: part != indicators.CHOOSE, error.args)
        ending = "" if indicators.CHOOSE in error.args else "; "
        raise DataError(
            *problem,
            f"{ending}all columns but the key {show(key)} are taken as labels "
            f"({show_some(chosen, 20)}), so remove any others from this file",
        ) from None


def _without_index(names: list[str], options: Options) -> list[str]:
    """Leaves out the unnamed row numbers that pandas and R save, unless they are all there is."""
    index = r"Unnamed: 0(\.\d+)*|__index_level_0__" + "|column 1" * (options.header != 0)
    return [name for name in names if not re.fullmatch(index, name)] or names


def joined(data: Dataset, labelled: Dataset, options: Options) -> Dataset:
    """Gives each row the labels of its key, which is the only feature of ``labelled``."""
    (key,) = labelled.feature_names
    rows: dict[str, Any] = {as_text(value): i for i, value in enumerate(labelled.X[key])}
    keys = [as_text(value) for value in data.X.iloc[:, select([key], data.feature_names)[0]]]
    if unused := sorted(rows.keys() - set(keys)):
        if len(unused) == len(rows):
            raise DataError(f"no {show(key)} is in both files: {show(keys[0])}, {show(unused[0])}")
        warn(f"labels of keys that have no row are left out: {show_some(unused)}")
    if (absent := [each for each in keys if each not in rows]) and options.blank is None:
        warn(
            f"the labels of {show_some(absent)} are unknown; if none apply, pass ",
            Option("blank", "no"),
        )
    Y = dense_labels(labelled.Y)[[rows.get(each, 0) for each in keys]]
    if absent:
        Y = np.where([[each in rows] for each in keys], Y, 0 if options.blank == "no" else np.nan)
    layout = labelled.layout | data.layout | {"key": None}
    return replace(data, Y=as_labels(Y), label_names=labelled.label_names, layout=layout)
