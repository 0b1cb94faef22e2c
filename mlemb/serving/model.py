"""An exported model in a service: from raw rows to the names of their labels."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import cells as read
from . import columns
from .terms import hashed_terms
from .tokenizer import Tokenizer

FORMAT = 1
BLOCK = 512
"""The terms of a row come in blocks of this many, so that a text may have any length."""
_ROWS_AT_ONCE = 64


class Encoder:
    """Makes an exported function's inputs of raw rows.

    Args:
        about: The export's description of itself.
    """

    def __init__(self, about: Mapping[str, Any]) -> None:
        if about.get("format", FORMAT + 1) > FORMAT:
            raise ValueError("This is no export of mlemb, or of a later one than this package.")
        self.about = about
        self.columns = [columns.KINDS[kind](**fields) for kind, fields in about["encodings"]]
        self.tokenizer = about["tokenizer"] and Tokenizer(**about["tokenizer"])

    def __call__(self, rows: Any) -> dict[str, np.ndarray]:
        """The inputs, by name and in their order.

        Args:
            rows: For a table, a dict from column to cell for each row. A text stands for a row of
                one column, and a list for one with all columns in their order.
        """
        if not self.columns:
            names = self.about["column_names"]
            rows = [[row[name] for name in names] if hasattr(row, "keys") else row for row in rows]
            features = np.asarray(rows, self.about["dtype"])
            if not np.isfinite(features).all():
                raise ValueError("The rows hold a value that is missing or too large for float32.")
            return {"features": features}
        cells = self._cells([self._named(row) for row in rows])
        found = self._numbers(cells, len(rows))
        texts = [c.texts(cells[c.name]) for c in self.columns if isinstance(c, columns.RawText)]
        if texts:
            found |= _terms(np.column_stack(texts), self.about["n_buckets"])
        if self.tokenizer:
            ids = self.tokenizer([*map(read.joined, zip(*texts, strict=True))])
            spare = [(0, 0), (0, self.tokenizer.max_tokens - ids.shape[1])]
            found["token_ids"] = np.pad(ids, spare, constant_values=self.tokenizer.pad_id)
        if likely := [c for c in self.columns if c.name in self.about["averaged_if_blank"]]:
            found["blanks"] = np.column_stack([_is_blank(c, cells[c.name]) for c in likely])
        return {name: found[name] for name in self.about["inputs"]}

    def _named(self, row: Any) -> Mapping[str, Any]:
        if hasattr(row, "keys"):
            return row
        if not isinstance(row, read.LISTS) and len(self.columns) == 1:
            return {self.columns[0].name: row}
        if not isinstance(row, read.LISTS) or len(row) != len(names := self.about["column_names"]):
            names = [column.name for column in self.columns]
            raise ValueError(f"A row must be a dict with the columns {names}.")
        return dict(zip(names, row, strict=True))

    def _cells(self, rows: list[Mapping[str, Any]]) -> dict[str, list]:
        """By column. One that the training file's reader took for numbers is read so again."""
        if absent := [c.name for c in self.columns if not all(c.name in row for row in rows)]:
            raise ValueError(f"A row lacks columns that were used in training: {absent}.")
        cells = {c.name: [row[c.name] for row in rows] for c in self.columns}
        for name in cells.keys() & self.about["numeric_columns"]:
            cells[name] = [_number(name, cell, self.about["decimal"]) for cell in cells[name]]
        return cells

    def _numbers(self, cells: dict[str, list], n: int) -> dict[str, np.ndarray]:
        blocks = [np.zeros((n, 0))]
        for column in self.columns:
            if hasattr(column, "dense"):
                blocks.append(column.dense(cells[column.name]))
            elif hasattr(column, "entries"):
                rows, places, values = column.entries(cells[column.name])
                blocks.append(np.zeros((n, len(column.features))))
                blocks[-1][rows, places] = values
        exact = np.hstack(blocks).clip(-3e38, 3e38)
        rounded = exact.astype(np.float32)
        return {"features": rounded, "remainders": (exact - rounded).astype(np.float32)}


class Model:
    """An ONNX file that ``mlemb.export`` wrote.

    Args:
        path: The file, or its bytes.
        **options: For ``onnxruntime.InferenceSession``, such as ``sess_options``.

    Attributes:
        labels: The labels' names.
    """

    def __init__(self, path: str | os.PathLike[str] | bytes, **options: Any) -> None:
        import onnxruntime

        self.session = onnxruntime.InferenceSession(path, **options)
        described = self.session.get_modelmeta().custom_metadata_map
        self.encode = Encoder({key: json.loads(value) for key, value in described.items()})
        self.labels: list[str] = self.encode.about["label_names"]

    def predict(self, rows: Sequence[Any]) -> list[list[str]]:
        """The names of each row's labels."""
        if not (found := self.outputs(rows)):
            return []
        indices = found.get("indices", [np.arange(len(self.labels))] * len(rows))
        pairs = zip(indices, found["labels"], strict=True)
        return [[self.labels[i] for i in own[is_predicted]] for own, is_predicted in pairs]

    def outputs(self, rows: Sequence[Any]) -> dict[str, np.ndarray]:
        """``labels`` as bools, ``probabilities`` or ``scores``, and for the top k ``indices``."""
        if isinstance(rows, str | bytes) or hasattr(rows, "keys"):
            raise ValueError("Pass a list of rows, such as [row] or table.to_dict('records').")
        parts = [
            self.session.run(None, self.encode(rows[start : start + _ROWS_AT_ONCE]))
            for start in range(0, len(rows), _ROWS_AT_ONCE)
        ]
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=False))


def _number(name: str, cell: Any, decimal: str) -> Any:
    if not isinstance(cell, str):
        return cell
    if (word := cell.strip().lower()) in read.MISSING:
        return None
    if (number := read.YES_NO.get(word, read.read_number(word, decimal))) is None:
        raise ValueError(f"{cell[:40]!r} in column {name!r} is not a number, unlike in training.")
    return number


def _is_blank(column: Any, cells: list) -> Any:
    if hasattr(column, "is_missing"):
        return column.is_missing(cells)
    return [not isinstance(cell, read.LISTS) and not read.fold(cell) for cell in cells]


def _terms(texts: np.ndarray, n_buckets: int) -> dict[str, np.ndarray]:
    rows, buckets, values = hashed_terms(texts, n_buckets)
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    shape = len(texts), places.max(initial=0) // BLOCK + 1, BLOCK
    terms, counts = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    terms[rows, *np.divmod(places, BLOCK)], counts[rows, *np.divmod(places, BLOCK)] = (
        buckets,
        values,
    )
    return {"terms": terms, "counts": counts}
