"""The table that ``formats`` reads from a file, and in which ``labels`` finds the labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mlemb.data.cells import as_text
from mlemb.data.errors import MAX_CHARACTERS, DataError, show


@dataclass
class Grid:
    """Named columns of text, or those of a ``frame``, which keep their types and index.

    Attributes:
        lines: Each row's number, for messages. ``positions`` is as in ``Dataset``.
        copies: A name that repeats gets a number, as in ``a (2)``. This maps it to the first.
        tool: The labelling tool that wrote the table, if one is known by its columns.
        bookkeeping: The tool's own columns, which are no features.
        doubtful: Those that may be a task's data, or else answers that the file does not mark.
        answers: For each of its questions and each row, a cell for every annotator.
        tag_separator: What it writes between tags, or ``""`` if plain text is always one tag.
        classes: For columns of label numbers, the labels' names.
    """

    names: list[str]
    columns: list[Any]
    lines: Sequence[int] | np.ndarray
    separator: str | None = None
    frame: Any = None
    positions: np.ndarray | None = None
    copies: dict[str, str] = field(default_factory=dict)
    tool: str | None = None
    bookkeeping: Sequence[str] = ()
    doubtful: Sequence[str] = ()
    answers: dict[str, list[list[str]]] = field(default_factory=dict)
    tag_separator: str | None = None
    classes: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        counts: Counter[str] = Counter()
        for i, name in enumerate(self.names):
            while counts[self.names[i]]:
                counts[name] += 1
                self.names[i] = f"{name} ({counts[name]})"
                self.copies[self.names[i]] = name
            counts[self.names[i]] = 1

    def cells(self, position: int) -> list[str]:
        """A column as text."""
        column = self.columns[position]
        if self.frame is None:
            return column.tolist()
        if column.dtype.kind not in "biuf":
            return list(map(as_text, column.tolist()))
        codes, values = column.factorize(use_na_sentinel=False)
        return np.array(list(map(as_text, values.tolist())), object)[codes].tolist()

    def column(self, name: str) -> list[str]:
        """The same by its name."""
        return self.cells(self.names.index(name))

    def rows(self, which: list[int]) -> "Grid":
        """The same columns with fewer rows."""
        if self.frame is not None:
            return as_grid(self.frame.iloc[which].reset_index(drop=True))
        columns, lines = [cells[which] for cells in self.columns], np.take(self.lines, which)
        return replace(self, columns=columns, lines=lines, positions=None)

    def where(self, row: int, position: int) -> str:
        """The place of a cell, for a message."""
        unit = "line" if self.frame is None else "row"
        return f"{unit} {self.lines[row]}, column {show(self.names[position])}"


def as_frame(X: Any) -> Any:
    """A polars or Arrow table, or a list of dicts, as a pandas DataFrame. Else ``X`` itself."""
    import pandas as pd

    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        return pd.DataFrame(list(X))
    if type(X).__name__ == "LazyFrame":
        raise DataError("X is a lazy frame, whose rows do not exist yet. Pass X.collect().")
    if type(X).__module__.startswith("polars") and hasattr(X, "columns"):
        # Unlike to_pandas, this needs no pyarrow.
        return pd.DataFrame(
            {c.name: c.to_list() if c.dtype.is_nested() else c.to_numpy() for c in X}
        )
    return X.to_pandas() if hasattr(X, "to_pandas") and hasattr(X, "columns") else X


def as_grid(frame: Any) -> Grid:
    """A DataFrame as a table."""
    if len(frame) == 0:
        raise DataError("there are no rows")
    names, columns = list(map(str, frame.columns)), [cells for _, cells in frame.items()]
    for name, cells in zip(names, columns, strict=True):
        texts = (cell for cell in cells if isinstance(cell, str)) if cells.dtype.kind == "O" else ()
        if max(map(len, texts), default=0) > MAX_CHARACTERS:
            limit = f"the limit of {MAX_CHARACTERS:,} characters"
            raise DataError(f"a cell of {show(name)} is beyond {limit}")
    return Grid(names, columns, range(1, len(frame) + 1), frame=frame)
