"""From the cells of a column to its features, for each kind of column that a table can have."""

import warnings
import zlib
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from . import cells as read
from .terms import Entries, summed


@dataclass(frozen=True)
class Number:
    """A number. A missing one is the median, and is marked if the training rows had any."""

    name: str
    median: float
    marks_missing: bool
    decimal: str = "."
    unit: str = ""
    kind: ClassVar[str] = "number"

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        return [self.name] + [f"{self.name} (missing)"] * self.marks_missing

    def is_missing(self, cells: Any) -> np.ndarray:
        """Which cells hold no number."""
        return np.isnan(read.numbers(cells, self.decimal, self.unit))

    def dense(self, cells: Any) -> np.ndarray:
        """The features of each cell."""
        values = read.numbers(cells, self.decimal, self.unit)
        _warn_of_unread(self, cells, np.isnan(values))
        return _filled(values[:, None], self.median, self.marks_missing)


@dataclass(frozen=True)
class Vector:
    """The numbers of a list of fixed length, such as an embedding. Missing ones are the medians."""

    name: str
    medians: np.ndarray
    marks_missing: bool
    kind: ClassVar[str] = "vector"

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        names = [f"{self.name}[{i}]" for i in range(len(self.medians))]
        return names + [f"{self.name} (missing)"] * self.marks_missing

    def dense(self, cells: Any, index: Any = None) -> np.ndarray:
        """The features of each cell. An error names a row by the ``index``."""
        values = stacked(self.name, cells, len(self.medians), index)
        return _filled(values, self.medians, self.marks_missing)


@dataclass(frozen=True)
class Date:
    """A date: its year with a fraction, and its place on the circles of year, week and day."""

    name: str
    day_first: bool
    parts: list[str]
    medians: np.ndarray
    marks_missing: bool
    kind: ClassVar[str] = "date"

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        return [f"{self.name} ({part})" for part in self.parts + ["missing"] * self.marks_missing]

    def is_missing(self, cells: Any) -> np.ndarray:
        """Which cells hold no date."""
        return np.isnat(read.dates([*map(read.fold, cells)], self.day_first))

    def dense(self, cells: Any) -> np.ndarray:
        """The features of each cell."""
        times = read.dates([*map(read.fold, cells)], self.day_first)
        known = ~np.isnat(times)
        _warn_of_unread(self, cells, ~known)
        parts = date_parts(times[known])
        values = np.full((len(times), len(self.parts)), np.nan)
        values[known] = np.column_stack([parts[part] for part in self.parts])
        return _filled(values, self.medians, self.marks_missing)


@dataclass(frozen=True)
class Category:
    """One indicator a value. Rare values share one, which unseen values then join."""

    name: str
    values: list[str]
    has_other: bool
    n_buckets: int = 0
    kind: ClassVar[str] = "category"

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        names = [f"{self.name}={v}" if v else f"{self.name} (missing)" for v in self.values]
        return names + [f"{self.name} (other)"] * self.has_other

    def documents(self, cells: Any) -> list[list[str]]:
        """Each cell's terms."""
        return [[read.fold(cell)] for cell in cells]

    def entries(self, cells: Any) -> Entries:
        """The features of each cell."""
        known = count(self.documents(cells), self.values, self.n_buckets)
        if not self.has_other:
            return known
        columns = np.full(len(cells), len(self.values))
        columns[known.rows] = known.columns
        return Entries(np.arange(len(cells)), columns, np.ones(len(cells)))


@dataclass(frozen=True)
class Items:
    """One indicator for each item that the cells list."""

    name: str
    separator: str
    items: list[str]
    n_buckets: int = 0
    kind: ClassVar[str] = "list"

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        return [f"{self.name}={item}" for item in self.items]

    def documents(self, cells: Any) -> list[list[str]]:
        """Each cell's terms."""
        return [read.items(cell, self.separator) for cell in cells]

    def entries(self, cells: Any) -> Entries:
        """The features of each cell."""
        found = count(self.documents(cells), self.items, self.n_buckets)
        return found._replace(values=found.values.clip(max=1))


@dataclass(frozen=True)
class Text:
    """The tf-idf of each word, with logarithmic counts and rows of length 1."""

    name: str
    words: list[str]
    idf: np.ndarray
    n_buckets: int = 0
    kind: ClassVar[str] = "text"

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        return [f"{self.name}:{word}" for word in self.words]

    @staticmethod
    def documents(cells: Any) -> list[list[str]]:
        """Each cell's terms."""
        return [read.words(read.fold(cell)) for cell in cells]

    def entries(self, cells: Any) -> Entries:
        """The features of each cell."""
        rows, words, counts = count(self.documents(cells), self.words, self.n_buckets)
        values = (1 + np.log(counts)) * np.take(self.idf, words)
        return Entries(rows, words, values / np.sqrt(np.bincount(rows, values**2))[rows])


@dataclass(frozen=True)
class RawText:
    """Text that is passed on as it is."""

    name: str
    kind: ClassVar[str] = "text"

    @property
    def features(self) -> list[str]:
        """The text itself."""
        return [self.name]

    def texts(self, cells: Any) -> np.ndarray:
        """One string a cell."""
        return read.as_strings(
            [", ".join(map(str, c)) if isinstance(c, read.LISTS) else c for c in cells]
        )


KINDS = {each.__name__: each for each in (Number, Vector, Date, Category, Items, Text, RawText)}


def count(documents: list[list[str]], terms: list[str], n_buckets: int) -> Entries:
    """How often each document has each of the terms, of which the rare ones are buckets."""
    places = {term: place for place, term in enumerate(terms)}

    def place(term: str) -> int:
        is_rare = term and n_buckets and term not in places
        return places.get(bucket(term, n_buckets) if is_rare else term, -1)

    rows = np.repeat(np.arange(len(documents)), [len(each) for each in documents])
    columns = np.array([place(term) for each in documents for term in each], int)
    return summed(rows[columns >= 0], columns[columns >= 0], None, len(terms))


def bucket(term: str, n_buckets: int) -> str:
    """What stands for a rare term: ``#`` and a number, which other terms share."""
    return f"#{checksum(term) % n_buckets}"


def checksum(term: str) -> int:
    """The hash from which a term's bucket comes."""
    return zlib.crc32(term.encode(errors="replace"))


def stacked(name: str, cells: Any, length: int, index: Any = None) -> np.ndarray:
    """The vectors in some cells, with NaN for what is missing."""
    values = np.full((len(cells), length), np.nan)
    for row, cell in enumerate(cells):
        if (vector := read.vector(cell)) is not None and len(vector) == length:
            values[row] = vector
        elif read.fold(cell) not in (*read.MISSING, "[]"):
            raise ValueError(
                f"Column {name!r} holds vectors of {length} numbers, but row "
                f"{row if index is None else index[row]} has {str(cell)[:40]!r}."
            )
    return np.where(np.isfinite(values), values, np.nan)


def date_parts(times: np.ndarray) -> dict[str, np.ndarray]:
    """Every feature that times can give, by name."""
    minutes = times.astype(np.int64)
    turns = {
        "month": times.astype("datetime64[M]").astype(np.int64) % 12 / 12,
        "weekday": minutes // 1440 % 7 / 7,
        "hour": minutes % 1440 / 1440,
    }
    parts = {"year": 1970 + minutes / (1440 * 365.2425)}
    for circle, turn in turns.items():
        # Without rounding, sin(pi) would differ from sin(0), and scaling would blow that up.
        parts[f"{circle} sin"] = np.sin(2 * np.pi * turn).round(12)
        parts[f"{circle} cos"] = np.cos(2 * np.pi * turn).round(12)
    return parts


def _filled(values: np.ndarray, medians: Any, marks_missing: bool) -> np.ndarray:
    missing = np.isnan(values)
    filled = np.where(missing, medians, values)
    return np.c_[filled, missing.all(1)] if marks_missing else filled


def _warn_of_unread(encoding: Number | Date, cells: Any, failed: np.ndarray) -> None:
    texts = (read.fold(cells[row]) for row in np.flatnonzero(failed))
    unread = [text[:40] for text in texts if text not in read.MISSING]
    if len(unread) > 1 and failed.all():
        raise ValueError(
            f"Column {encoding.name!r} was a {encoding.kind} in training, but here it holds only "
            f"text such as {unread[0]!r}."
        )
    if unread:
        warnings.warn(
            f"Column {encoding.name!r} is taken for a {encoding.kind}, but {len(unread):,} of its "
            f"{len(cells):,} cells hold none, such as {unread[0]!r}. They count as missing.",
            stacklevel=2,
        )
