"""Columns of text that hold numbers, in the ways that people write them."""

import re
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from mlemb.data.errors import DataError, Option, show, warn
from mlemb.data.grid import Grid
from mlemb.data.options import Options
from mlemb.data.selection import MISSING, locate, select
from mlemb.serving.cells import EXPONENT, WHOLE, read_number

_PLAIN_COLUMN = re.compile(rf"(?:(?:-?+{WHOLE}(?:\.[0-9]++)?+{EXPONENT})?+\n)*+")
_AS_TEXT = ("; correct it, or name the column in ", Option("text_columns"))
_YES_NO = ({"true": 1.0, "false": 0.0}, {"yes": 1.0, "no": 0.0})


@dataclass
class _Column:
    """A column's numbers under each decimal mark that fits, and a cell where the mark matters."""

    readings: dict[str, np.ndarray]
    example: str = ""


def typed(grid: Grid, positions: list[int], options: Options) -> tuple[Any, str | None]:
    """A DataFrame with numbers wherever no cell would be damaged, and the decimal mark if any."""
    import pandas as pd

    names, like, marks = grid.names, options.like, options.decimal or ".,"
    text = {*select(options.text_columns, names), *locate(like.get("text_columns", ()), names)}
    numeric = set(locate(like.get("numeric_columns", ()), names))
    tried = {i: _try_column(grid, i, marks, i in numeric) for i in positions if i not in text}
    # The mark to assume for a value such as 1.234. Semicolons go with decimal commas.
    usual = {",": ","} if grid.separator == ";" else {".": "."}
    if like.get("decimal") and like.get("separator") == grid.separator:
        usual = dict.fromkeys(".,", like["decimal"])
    decimal = options.decimal or _settle([c for c in tried.values() if c and c.example], usual)
    columns = {
        names[i]: column.readings[decimal or "."]
        if (column := tried.get(i))
        else [cell or np.nan for cell in grid.cells(i)]
        for i in positions
    }
    return pd.DataFrame(columns, range(len(grid.lines))), decimal


def _try_column(grid: Grid, position: int, marks: str, required: bool) -> _Column | None:
    cells = grid.cells(position)

    def where(cell: str) -> str:
        return f"{show(cell)} in {grid.where(cells.index(cell), position)}"

    if (values := _plain_numbers(cells)) is not None:
        pointed = (cell for cell in cells if "." in cell)
        if not any("." in cell for cell in cells):
            return _Column(dict.fromkeys(marks, values))
        if "." in marks and (
            proof := next((c for c in pointed if read_number(c, ",") is None), None)
        ):
            return _Column({".": values}, where(proof))

    distinct = [cell for cell in dict.fromkeys(cells) if cell.lower() not in MISSING]
    words = {cell.lower() for cell in distinct}
    for truth in _YES_NO:
        if words == set(truth) or (required and words <= set(truth)):
            values = _spread({cell: truth[cell.lower()] for cell in distinct}, cells)
            return _Column(dict.fromkeys(marks, values))
    if not required and all(
        read_number(cell, mark) is None for cell in distinct[:20] for mark in marks
    ):
        return None

    tables = {mark: {cell: read_number(cell, mark) for cell in distinct} for mark in marks}
    misfits = {m: [cell for cell in distinct if tables[m][cell] is None] for m in marks}
    if readings := {mark: _spread(tables[mark], cells) for mark in marks if not misfits[mark]}:
        differing = (cell for cell in distinct if len({tables[m][cell] for m in marks}) > 1)
        example = next(chain(*misfits.values(), differing), None)
        return _Column(readings, where(example) if example else "")
    strays = [cell for cell in distinct if all(tables[mark][cell] is None for mark in marks)]
    if not strays:
        raise _two_marks(where(misfits[","][0]), where(misfits["."][0]))
    if required:
        raise DataError(f"{where(strays[0])} is not a number, unlike in the training data")
    if 5 * sum(map(set(strays).__contains__, cells)) <= len(cells) and not strays[0].isdigit():
        warn(f"{where(strays[0])} is not a number, so the whole column is read as text", *_AS_TEXT)
    return None


def _plain_numbers(cells: list[str]) -> np.ndarray | None:
    """The common case, checked in one pass: blanks and numbers as programs write them."""
    joined = "\n".join(cells) + "\n"
    if joined.count("\n") != len(cells) or not _PLAIN_COLUMN.fullmatch(joined):
        return None
    values = np.array([cell or "nan" for cell in cells], float)
    return values.astype(np.int64) if all(cells) and not re.search("[.eE]", joined) else values


def _spread(table: dict[str, float] | dict[str, float | None], cells: list[str]) -> np.ndarray:
    return np.array([table.get(cell, np.nan) for cell in cells], float)


def _settle(columns: list[_Column], usual: dict[str, str]) -> str | None:
    """The table's decimal mark, from the columns in which it matters."""
    proofs = {
        mark: c.example for c in reversed(columns) for mark in c.readings if len(c.readings) == 1
    }
    if len(proofs) == 2:
        raise _two_marks(proofs["."], proofs[","])
    if proofs or not columns:
        return next(iter(proofs), None)
    assumed = set()
    for column in columns:
        # Taking a mark for the decimal one gives the smaller numbers.
        point, comma = (np.nansum(np.abs(column.readings[mark])) for mark in ".,")
        assumed.add(usual.get("." if point < comma else ","))
        if None in assumed:
            problem = f"{column.example} may have a decimal mark or grouped thousands"
            raise DataError(problem, "; choose '.' or ',' with ", Option("decimal"))
    return assumed.pop()


def _two_marks(point: str, comma: str) -> DataError:
    problem = f"{point} has a decimal point, but {comma} a decimal comma; choose with "
    return DataError(problem, Option("decimal"), *_AS_TEXT)
