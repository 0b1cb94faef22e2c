"""From a table to a data set: parting the labels from the features."""

import re
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

from mlemb.data import labels
from mlemb.data.dataset import Dataset
from mlemb.data.errors import DataError, Option, show, show_some, warn, within
from mlemb.data.formats import numerals
from mlemb.data.grid import Grid
from mlemb.data.labels import keys
from mlemb.data.labels.hierarchies import checked_rules
from mlemb.data.labels.indicators import is_indicator
from mlemb.data.options import Options
from mlemb.data.selection import locate, selector


def read_table(grid: Grid, options: Options) -> Dataset:
    """A table with its own labels."""
    chosen = _label_columns(grid, options)
    grid = replace(grid, copies=_numbered_slots(grid, chosen, options) | grid.copies)
    chosen = _with_copies(grid, chosen, options)
    is_keyed = options.key and (not options.like or locate([options.key], grid.names) != [None])
    if is_keyed:
        grid, chosen = keys.with_values(grid, chosen, options)
    found = labels.read(grid, [] if options.skips_labels else chosen, options)
    rest = sorted(set(options.features(grid.names, [*grid.bookkeeping, *grid.answers])) - {*chosen})
    names, taken = [grid.names[i] for i in rest], {*rest, *chosen}
    doubtful = [name for name in names if name in grid.doubtful]
    if doubtful and len(names) > 1 and not (options.like or options.columns or options.drop):
        problem = f"the export does not say if {show_some(doubtful)} came with the tasks; if so, "
        choice = Option("columns", selector(names, [])), ", and if annotators filled it in, "
        warn(problem, "pass ", *choice, Option("drop", selector(doubtful, [])))
    if grid.frame is None:
        X, decimal = numerals.typed(grid, rest, options)
    else:
        X, decimal = grid.frame.iloc[:, rest].set_axis(names, axis=1), None
    layout = found.layout | _column_kinds(X) | {"decimal": decimal, "separator": grid.separator}
    layout["left_out"] = [name for i, name in enumerate(grid.names) if i not in taken]
    layout |= {"is_fasttext": True} if grid.tool == "fastText" else {}
    data = Dataset(X, found.Y, names, found.names, layout=layout, positions=grid.positions)
    data = replace(data, rules=checked_rules(found.implies))
    if is_keyed:
        return keys.merged(data, keys.read(grid, str(options.key)))
    if layout.get("listed_labels") and not (options.like or options.label_form or grid.tool):
        keys.warn_if_long(data)
    return data


def read_joined(grid: Grid, other: Grid, name: str, options: Options) -> Dataset:
    """A table whose labels are all the columns of a second one, but for its key and an index."""
    both = grid.names + other.names
    dropped = [*(both[i] for i in options.dropped(both)), *options.like.get("left_out", ())]
    own = replace(options, labels=[], key=None, drop=[n for n in grid.names if n in dropped])
    data, index = read_table(grid, own), r"Unnamed: 0(\.\d+)*|__index_level_0__"
    index += "|column 1" * (options.header != 0)
    named = [each for each in other.names if not re.fullmatch(index, each)]
    shared = [each for each in named if locate([each], grid.names) != [None]]
    shared = shared or [each for each in other.names if each in grid.names]
    if options.key is None and len(shared) != 1:
        problem = f"the files share the columns {show_some(shared) or '(none)'}; name one in both"
        raise DataError(problem, " with ", Option("key"))
    key = options.key or shared[0]
    chosen = [each for each in named if each not in dropped and locate([key], [each]) == [None]]
    own = replace(options, labels=chosen, columns=[], drop=[], key=key, text_columns=())
    with within(name):
        labelled = read_table(other, own)
    data.layout["left_out"] += [each for each in other.names if each in dropped]
    return keys.joined(data, keys.read(grid, key), labelled, keys.read(other, key), options)


def _label_columns(grid: Grid, options: Options) -> list[int]:
    if (named := options.label_columns(grid.names)) is None:
        named = [grid.names.index(question) for question in grid.answers]
        if len(named) != 1:
            raise _ask(grid)
    dropped = options.dropped(grid.names)
    return [i for i in named if i not in dropped]


def _numbered_slots(grid: Grid, chosen: list[int], options: Options) -> dict[str, str]:
    """The copies of a column of tags ``t`` that pandas named ``t.1``, ``t.2`` and so on.

    A survey names a follow-up question so too, but its answers are no tags of the first.
    """
    if not chosen:
        return {}
    first, features = grid.names[chosen[0]], options.like.get("feature_names", ())
    numbered = (f"{first}.{k}" for k in count(1))
    names = list(takewhile(lambda name: name in grid.names and name not in features, numbered))
    if not names or is_indicator(tags := set(grid.column(first)), scores=True):
        return {}
    further = [set(grid.column(name)) for name in names]
    are_slots = all("" in cells for cells in further) and (tags - {""}) & set().union(*further)
    is_trained = names[0] in options.tag_columns and options.like.get("label_form") != "questions"
    return dict.fromkeys(names, first) if are_slots or is_trained else {}


def _with_copies(grid: Grid, chosen: list[int], options: Options) -> list[int]:
    """Further columns of the same name are slots for tags."""
    places, dropped = {name: i for i, name in enumerate(grid.names)}, options.dropped(grid.names)
    for copy, first in grid.copies.items():
        pair = {places[copy], places[first]}
        if pair.isdisjoint(chosen) or pair & dropped:
            continue
        has_tags = not is_indicator(grid.column(first), scores=True)
        if not (has_tags and (options.like or "" in grid.column(copy))):
            problem = f"2 columns are named {show(first)}; give each its own name, or pass "
            raise DataError(problem, Option("drop", selector([copy], [])))
        chosen = sorted({*chosen, *pair})
    return chosen


def _ask(grid: Grid) -> DataError:
    columns = {name: set(grid.cells(i)) for i, name in enumerate(grid.names)}
    binary = [name for name, cells in columns.items() if len(cells) > 1 and is_indicator(cells)]
    ask = "say which columns hold the labels with ", Option("labels")
    if not grid.answers and len(binary) < 2:
        return DataError(*ask, f"; the columns are {show_some(grid.names, 20)}")
    likely = Option(
        "labels", selector(list(grid.answers) or binary, [] if grid.answers else grid.names)
    )
    kind = "all the questions" if grid.answers else "those that look like indicators"
    return DataError(*ask, "; ", likely, f" would take {kind}")


def _column_kinds(X: Any) -> dict[str, list[str]]:
    """What a later file must agree with. A column that is empty here is left free."""
    from pandas.api.types import is_numeric_dtype

    filled = [name for name, is_filled in X.notna().any().items() if is_filled]
    is_numeric = X.dtypes.map(is_numeric_dtype)
    return {
        "numeric_columns": [name for name in filled if is_numeric[name]],
        "text_columns": [name for name in filled if not is_numeric[name]],
    }
