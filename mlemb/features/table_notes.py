"""What a table says beyond its features. It travels with them, to a pipeline's next step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Notes(NamedTuple):
    """Selecting rows drops the notes, since they go by position.

    Attributes:
        groups: For training rows that belong together, a number that they share.
        blank_rows: The rows in which a column is blank that hardly ever was in training.
        stand_ins: The features of those rows, several times over, with likely values in place.
    """

    groups: Any = None
    blank_rows: Any = None
    stand_ins: Sequence[Any] = ()


class _Array(np.ndarray):
    """An array that can have attributes."""


def with_notes(X: Any, notes: Notes) -> Any:
    """A new array, sparse matrix or ``Documents``, with its notes."""
    X = X.view(_Array) if isinstance(X, np.ndarray) else X
    vars(X)["_table_notes"] = notes
    return X


def notes_of(X: Any) -> Notes:
    """Those of anything, which are empty unless a ``TableEncoder`` made it."""
    return getattr(X, "__dict__", {}).get("_table_notes", Notes())
