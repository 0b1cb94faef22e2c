"""Tables, from a file or in memory: parting the labels from the features.

pandas is imported where it is used, so that reading other formats does not wait for it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mlemb.data import numerals, tags
from mlemb.data.dataset import Dataset, as_labels
from mlemb.data.errors import DataError, check_cells, show, show_some
from mlemb.data.grid import Grid, check_distinct
from mlemb.data.options import Options
from mlemb.data.selection import locate, select

if TYPE_CHECKING:
    import pandas as pd

Cells = Callable[[int], Sequence[Any]]
"""Gives the cells of the column at a position, as text."""


def read_grid(grid: Grid, options: Options, separator: str | None = None) -> Dataset:
    """Reads a table of text. A column becomes numbers only if no cell of it would be damaged."""
    import pandas as pd

    names = grid.names

    def cells(position: int) -> list[str]:
        return grid.cells[:, position].tolist()

    chosen = _choose_labels(names, cells, options)
    Y, label_names, layout = _labels(chosen, names, cells, "line", grid.lines, options)
    rest = sorted(set(range(len(names))) - set(chosen))
    text = {
        *select(options.text_columns, names),
        *locate(options.like.get("text_columns", ()), names),
    }
    numeric = {
        names[i] for i in locate(options.like.get("numeric_columns", ()), names) if i is not None
    }
    # Semicolons are what spreadsheets write where the decimal mark is a comma.
    usual = {",": ","} if separator == ";" else {".": "."}
    if trained := options.like.get("decimal"):
        usual = (
            dict.fromkeys(".,", trained) if options.like.get("separator") == separator else usual
        )
    numbers, decimal = numerals.convert(
        grid,
        [i for i in rest if i not in text],
        numeric=numeric,
        decimal=options.decimal,
        usual=usual,
    )
    columns = {
        names[i]: numbers[names[i]] if names[i] in numbers else _text_column(cells(i)) for i in rest
    }
    X = pd.DataFrame(columns, index=pd.RangeIndex(len(Y)))
    layout |= {"decimal": decimal, "separator": separator, **_column_kinds(X)}
    return Dataset(X, Y, list(columns), label_names, layout=layout)


def read_frame(frame: pd.DataFrame, options: Options) -> Dataset:
    """Reads a DataFrame, whose feature columns keep their types and index."""
    names = [str(name) for name in frame.columns]
    check_distinct(names)
    if len(frame) == 0:
        raise DataError("there are no rows")

    def cells(position: int) -> list[Any]:
        column = frame.iloc[:, position]
        if column.dtype.kind not in "biuf":
            return [_as_text(value) for value in column.tolist()]
        codes, values = column.factorize(use_na_sentinel=False)
        return np.array([_as_text(value) for value in values.tolist()], object)[codes].tolist()

    chosen = _choose_labels(names, cells, options)
    rows = range(1, len(frame) + 1)
    Y, label_names, layout = _labels(chosen, names, cells, "row", rows, options)
    rest = sorted(set(range(len(names))) - set(chosen))
    X = frame.iloc[:, rest].set_axis([names[i] for i in rest], axis=1)
    return Dataset(X, Y, list(X.columns), label_names, layout=layout | _column_kinds(X))


def _text_column(cells: list[str]) -> pd.Series:
    import pandas as pd

    text = pd.Series(cells)
    return text.mask(text == "")


def _column_kinds(X: pd.DataFrame) -> dict[str, list[str]]:
    """What a later file must agree with. A column that is empty here is left free."""
    import pandas as pd

    filled = [name for name, is_filled in X.notna().any().items() if is_filled]
    is_numeric = X.dtypes.map(pd.api.types.is_numeric_dtype)
    return {
        "numeric_columns": [name for name in filled if is_numeric[name]],
        "text_columns": [name for name in filled if not is_numeric[name]],
    }


def _as_text(value: Any) -> str | tuple[str, ...]:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, int):
        return str(value)
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return tuple(str(_as_text(item)) for item in value)
    import pandas as pd

    return "" if pd.isna(value) else str(value).removesuffix(".0")


def _choose_labels(names: list[str], cells: Cells, options: Options) -> list[int]:
    chosen = options.training_labels_in(names)
    if chosen is not None:
        return chosen
    if options.labels is not None:
        return select(options.labels, names)
    binary = [i for i in range(len(names)) if tags.is_indicator(cells(i))]
    hint = f"the columns are {show_some(names, 20)}"
    if len(binary) > 1:
        hint = f"these look like indicators: {show_some([names[i] for i in binary])}"
        for end, start in (("first", 0), ("last", len(names) - len(binary))):
            if binary == list(range(start, start + len(binary))):
                hint = f"labels='{end}:{len(binary)}' would take those that look like indicators"
    raise DataError(f"say which columns hold the labels with labels=; {hint}")


def _labels(
    chosen: list[int],
    names: list[str],
    cells: Cells,
    unit: str,
    numbers: Sequence[int],
    options: Options,
) -> tuple[np.ndarray, list[str], dict[str, Any]]:
    """The labels, their names and their layout. Messages place a row by ``unit`` and number."""

    def where(position: int) -> tags.Where:
        return lambda row: f"{unit} {numbers[row]}, column {show(names[position])}"

    rows = len(numbers)
    if not chosen or options.skips_labels:
        return as_labels(np.zeros((rows, 0))), [], {}
    if len(chosen) == 1 and _holds_tags(names[chosen[0]], cells(chosen[0]), options):
        Y, label_names, separator = tags.read_tags(cells(chosen[0]), where(chosen[0]), options)
        if not label_names and not options.like:
            raise DataError(f"column {show(names[chosen[0]])} holds no tags")
        layout = {"tag_column": names[chosen[0]], "tag_separator": separator}
        return Y, label_names, layout | {"listed_labels": bool(label_names)}
    check_cells(rows, len(chosen), "labels")
    Y = np.column_stack([tags.read_indicator(cells(i), where(i)) for i in chosen])
    return as_labels(Y), [names[i] for i in chosen], {}


def _holds_tags(name: str, cells: Sequence[Any], options: Options) -> bool:
    if options.follows_training_labels:
        return locate([options.like.get("tag_column") or ""], [name]) == [0]
    return options.tag_separator is not None or not tags.is_indicator(cells)
