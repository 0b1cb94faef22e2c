"""An exported model in a service: from raw rows to the names of their labels."""

import json
import os
import re
from collections.abc import Iterable, Mapping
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
# Where Label Studio and Argilla keep a task's own cells.
_TOOL_PREFIX = re.compile(r"^(data|fields|metadata)\.")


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
        """The row's cells, by the encodings' names."""
        keys, names = self.about["keys"], self.about["column_names"]
        if hasattr(row, "keys"):
            found = _by_name(row, names)
            return {
                key: found[name] for key, name in zip(keys, names, strict=True) if name in found
            }
        if not isinstance(row, read.LISTS) and len(self.columns) == 1:
            return {self.columns[0].name: row}
        if not isinstance(row, read.LISTS) or len(row) != len(keys):
            raise ValueError(f"A row must be a dict with the columns {names}.")
        return dict(zip(keys, row, strict=True))

    def _cells(self, rows: list[Mapping[str, Any]]) -> dict[str, list]:
        """By column. One that the training file's reader took for numbers is read so again."""
        names = dict(zip(self.about["keys"], self.about["column_names"], strict=True))
        if absent := [names[c.name] for c in self.columns if any(c.name not in r for r in rows)]:
            raise ValueError(f"A row lacks columns that were used in training: {absent}.")
        cells = {c.name: [row[c.name] for row in rows] for c in self.columns}
        for key in cells.keys() & self.about["numeric_columns"]:
            cells[key] = [self._number(names[key], cell) for cell in cells[key]]
        return cells

    def _number(self, name: str, cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        if (word := cell.strip().lower()) in read.MISSING or word in read.YES_NO:
            return read.YES_NO.get(word)
        known, place = self.about["decimal"], f"{cell[:40]!r} in column {name!r}"
        usual = known or ("," if self.about["separator"] == ";" else ".")
        number, other = (read.read_number(word, m) for m in (usual, ".,".replace(usual, "")))
        if number is None and other is None:
            raise ValueError(f"{place} is not a number, unlike in training.")
        if not known and number is not None and other is not None and abs(other) < abs(number):
            raise ValueError(f"{place} may have a decimal mark or thousands. Pass it as a number.")
        return other if number is None else number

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

    def predict(self, rows: Iterable[Any]) -> list[list[str]]:
        """The names of each row's predicted labels; for the top k, of those among them."""
        if not (found := self.outputs(rows)):
            return []
        indices = found.get("indices", [np.arange(len(self.labels))] * len(found["labels"]))
        pairs = zip(indices, found["labels"], strict=True)
        return [[self.labels[i] for i in own[is_predicted]] for own, is_predicted in pairs]

    def outputs(self, rows: Iterable[Any]) -> dict[str, np.ndarray]:
        """``labels`` as bools, ``probabilities`` or ``scores``, and for the top k ``indices``."""
        if isinstance(rows, str | bytes) or hasattr(rows, "keys"):
            raise ValueError("Pass a list of rows, such as [row] or table.to_dict('records').")
        rows = list(rows)
        count = -(-len(rows) // _ROWS_AT_ONCE)
        blocks = (rows[i * len(rows) // count : (i + 1) * len(rows) // count] for i in range(count))
        parts = [self.session.run(None, self.encode(block)) for block in blocks]
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=False))


def _by_name(row: Mapping[Any, Any], names: list[str]) -> dict[str, Any]:
    """Those of the named cells that a row has. Names match as they do when a file is read."""
    own = _flat(row)
    if absent := [name for name in names if name not in own]:
        loose = {read.fold(_TOOL_PREFIX.sub("", name)): cell for name, cell in own.items()}
        loose |= {read.fold(name.lstrip("\ufeff")): cell for name, cell in own.items()}
        own |= {name: loose[read.fold(name)] for name in absent if read.fold(name) in loose}
    return own


def _flat(row: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, cell in row.items():
        name = f"{prefix}{key}"
        flat |= _flat(cell, f"{name}.") if isinstance(cell, Mapping) else {name: cell}
    return flat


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
