"""Tables, from a file or in memory: parting the labels from the features.

pandas is imported where it is used, so that reading other formats does not wait for it.
"""

from __future__ import annotations

import re
from operator import not_
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from mlemb.data import indicators, keys, numerals, tags
from mlemb.data.cells import as_text
from mlemb.data.dataset import Dataset, zero_labels
from mlemb.data.errors import MAX_CHARACTERS, DataError, Option, show, show_some
from mlemb.data.grid import Grid
from mlemb.data.options import Options
from mlemb.data.selection import locate, select, selector

if TYPE_CHECKING:
    import pandas as pd


def as_grid(frame: pd.DataFrame) -> Grid:
    """A DataFrame, whose feature columns will keep their types and index."""
    if len(frame) == 0:
        raise DataError("there are no rows")
    names, columns = list(map(str, frame.columns)), [cells for _, cells in frame.items()]
    for name, cells in zip(names, columns, strict=True):
        if cells.dtype.kind == "O" and any(
            isinstance(c, str) and len(c) > MAX_CHARACTERS for c in cells
        ):
            raise DataError(
                f"a cell of {show(name)} is beyond the limit of {MAX_CHARACTERS:,} characters"
            )
    return Grid(names, columns, range(1, len(frame) + 1), frame=frame.set_axis(names, axis=1))


def read_table(grid: Grid, options: Options) -> Dataset:
    """Parts the labels from the features."""
    chosen = options.training_labels_in(grid.names)
    if chosen is None:
        chosen = select(_ask(grid) if options.labels is None else options.labels, grid.names)
    dropped = options.dropped(grid.names)
    chosen = [i for i in chosen if i not in dropped]
    Y, label_names, layout = _labels(grid, [] if options.skips_labels else chosen, options)
    rest = sorted(set(options.features(grid.names)) - set(chosen))
    taken = {*rest, *chosen}
    layout["left_out"] = [name for i, name in enumerate(grid.names) if i not in taken]
    X, decimal = (
        _typed(grid, rest, options) if grid.frame is None else (grid.frame.iloc[:, rest], None)
    )
    layout |= {"decimal": decimal, "separator": grid.separator, **_column_kinds(X)}
    data = Dataset(X, Y, list(X.columns), label_names, layout=layout, positions=grid.positions)
    if options.key is not None and (
        not options.like or locate([options.key], grid.names) != [None]
    ):
        return keys.merged(data, options.key)
    if layout.get("listed_labels") and not options.like and not options.label_form:
        keys.warn_if_long(data)
    return data


def _typed(grid: Grid, rest: list[int], options: Options) -> tuple[pd.DataFrame, str | None]:
    """Columns of text, as numbers wherever no cell would be damaged, and the decimal mark."""
    import pandas as pd

    names, like = grid.names, options.like
    text = {*select(options.text_columns, names), *locate(like.get("text_columns", ()), names)}
    numeric = {names[i] for i in locate(like.get("numeric_columns", ()), names) if i is not None}
    # Semicolons are what spreadsheets write where the decimal mark is a comma.
    usual = {",": ","} if grid.separator == ";" else {".": "."}
    if like.get("decimal") and like.get("separator") == grid.separator:
        usual = dict.fromkeys(".,", like["decimal"])
    tried = [i for i in rest if i not in text]
    numbers, decimal = numerals.convert(
        grid, tried, numeric=numeric, decimal=options.decimal, usual=usual
    )
    columns = {names[i]: _series(numbers.get(names[i], grid.columns[i])) for i in rest}
    return pd.DataFrame(columns, range(len(grid.lines))), decimal


def _series(cells: np.ndarray) -> np.ndarray | list[Any]:
    return cells if cells.dtype.kind in "if" else [cell or np.nan for cell in cells.tolist()]


def _column_kinds(X: pd.DataFrame) -> dict[str, list[str]]:
    """What a later file must agree with. A column that is empty here is left free."""
    import pandas as pd

    filled = [name for name, is_filled in X.notna().any().items() if is_filled]
    is_numeric = X.dtypes.map(pd.api.types.is_numeric_dtype)
    return {
        "numeric_columns": [name for name in filled if is_numeric[name]],
        "text_columns": [name for name in filled if not is_numeric[name]],
    }


def _cells(grid: Grid, position: int) -> list[str]:
    column = grid.columns[position]
    if grid.frame is None:
        return column.tolist()
    if column.dtype.kind not in "biuf":
        return list(map(as_text, column.tolist()))
    codes, values = column.factorize(use_na_sentinel=False)
    return np.array(list(map(as_text, values.tolist())), object)[codes].tolist()


def _ask(grid: Grid) -> NoReturn:
    columns = {name: set(_cells(grid, i)) for i, name in enumerate(grid.names)}
    binary = [name for name, c in columns.items() if len(c) > 1 and indicators.is_indicator(c)]
    ask = "say which columns hold the labels with ", Option("labels")
    if len(binary) < 2:
        raise DataError(*ask, f"; the columns are {show_some(grid.names, 20)}")
    likely = Option("labels", selector(binary, grid.names))
    raise DataError(*ask, "; ", likely, " would take those that look like indicators")


def _labels(grid: Grid, chosen: list[int], options: Options) -> tags.Read:
    names, columns = [grid.names[i] for i in chosen], [_cells(grid, i) for i in chosen]

    def where(row: int, label: int) -> str:
        return grid.where(row, chosen[label])

    if not chosen:
        return zero_labels(len(grid.lines), 0), [], {}
    if not _hold_tags(names, columns, options):
        return indicators.read(columns, where, options), names, {}
    Y, label_names, layout = tags.read(columns, where, options)
    if not label_names and not options.like:
        raise DataError(f"column {show(names[0])} holds no tags")
    return Y, label_names, layout | {"tag_column": names[0], "more_tags": names[1:]}


def _hold_tags(names: list[str], columns: list[list[str]], options: Options) -> bool:
    """Whether the cells name labels, or else each column is one."""
    if options.follows_training_labels:
        return None not in locate(names, options.tag_columns)
    if options.label_form or (options.tag_separator and len(names) == 1):
        return True
    filled = [values for column in columns if (values := set(column) - {""})]
    # A lone column with 0,1 holds two labels, and not a tenth.
    scores = len(names) > 1 or not any("," in cell for cell in columns[0])
    if any(indicators.is_indicator(values, scores) for values in filled) or not filled:
        return False
    if options.threshold is not None and None not in map(indicators.value, set().union(*filled)):
        return False
    return len(names) == 1 or _are_slots(names, columns, filled)


def _are_slots(names: list[str], columns: list[list[str]], filled: list[set[str]]) -> bool:
    """Whether columns such as tag1 and tag2 share out tags, unlike answers to several questions."""
    rows, values = list(zip(*columns, strict=True)), set().union(*filled)
    if sum(len(set(row) - {""}) < sum(map(bool, row)) for row in rows) > len(rows) // 20:
        return False
    is_padded = "" in columns[-1] and all(sorted(row, key=not_) == list(row) for row in rows)
    are_numbered = len({re.sub(r"\d+", "", name) for name in names}) == 1
    if None not in map(indicators.value, values):  # Numbers may as well be ratings.
        return are_numbered and is_padded
    are_shared = len(values) < sum(map(len, filled))
    are_ticked = max(map(len, filled)) == 1  # As a form writes the answers that were ticked.
    return are_ticked or (is_padded and are_shared) or (are_numbered and len(values) > len(names))
