"""One fitted encoding for each kind of column, as plain values that a model file can hold."""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from mlemb.data.errors import show, warn
from mlemb.data.selection import MISSING
from mlemb.features import table_cells as cells
from mlemb.features import vocabulary
from mlemb.features.documents import as_strings
from mlemb.features.vocabulary import SHARED

# Up to this many categories or items, even one that occurs once gets its own feature.
_FEW = 20


@dataclass(frozen=True)
class Skipped:
    """A column that gives no feature: an identifier, a constant, or one that the user skips."""

    name: str
    kind: str
    note: str

    @property
    def features(self) -> list[str]:
        """None."""
        return []


@dataclass(frozen=True)
class Number:
    """A number. A missing one is the median, and is marked if the training rows had any."""

    name: str
    median: float
    marks_missing: bool
    decimal: str = "."
    unit: str = ""
    kind: ClassVar[str] = "number"

    @classmethod
    def fit(cls, name: str, column: pd.Series, decimal: str, unit: str) -> Self:
        """Learn the median."""
        values = cells.numbers(column, decimal, unit)
        if np.isnan(values).all():
            raise ValueError(f"Column {show(name)} is to be a number, but it holds none.")
        return cls(name, float(_middle(values)), bool(np.isnan(values).any()), decimal, unit)

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        return [self.name] + [f"{self.name} (missing)"] * self.marks_missing

    @property
    def note(self) -> str:
        """A remark for the report."""
        return f"missing values become {self.median:g}" if self.marks_missing else ""

    def encode(self, column: pd.Series) -> np.ndarray:
        """The features of each cell."""
        values = cells.numbers(column, self.decimal, self.unit)
        _warn_of_unread(self, column, np.isnan(values))
        return _filled(values[:, None], np.array([self.median]), self.marks_missing)


@dataclass(frozen=True)
class Vector:
    """The numbers of a list of fixed length, such as an embedding. Missing ones are the medians."""

    name: str
    medians: np.ndarray
    marks_missing: bool
    kind: ClassVar[str] = "vector"
    note: ClassVar[str] = ""

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> Self:
        """Learn the length and the medians."""
        first = next((v for v in map(cells.vector, column) if v is not None and len(v)), None)
        if first is None:
            raise ValueError(f"Column {show(name)} is to be a vector, but it holds none.")
        values = _stacked(name, column, len(first))
        return cls(name, np.array([*map(_middle, values.T)]), bool(np.isnan(values).all(1).any()))

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        names = [f"{self.name}[{i}]" for i in range(len(self.medians))]
        return names + [f"{self.name} (missing)"] * self.marks_missing

    def encode(self, column: pd.Series) -> np.ndarray:
        """The features of each cell."""
        values = _stacked(self.name, column, len(self.medians))
        missing = np.isnan(values)
        filled = np.where(missing, self.medians, values)
        return np.c_[filled, missing.all(1)] if self.marks_missing else filled


@dataclass(frozen=True)
class Date:
    """A date: its year with a fraction, and its place on the circles of year, week and day."""

    name: str
    day_first: bool
    parts: list[str]
    medians: np.ndarray
    marks_missing: bool
    kind: ClassVar[str] = "date"

    @classmethod
    def fit(cls, name: str, column: pd.Series, day_first: bool) -> Self:
        """Learn which parts of the dates vary, and their medians."""
        times = cells.dates(cells.texts(column), day_first)
        known = ~np.isnat(times)
        if not known.any():
            raise ValueError(f"Column {show(name)} is to be a date, but it holds none.")
        parts = _date_parts(times[known])
        kept = [part for part, values in parts.items() if part == "year" or np.ptp(values) > 0]
        medians = np.array([_middle(parts[part]) for part in kept])
        return cls(name, day_first, kept, medians, not known.all())

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        return [f"{self.name} ({part})" for part in self.parts + ["missing"] * self.marks_missing]

    @property
    def note(self) -> str:
        """A remark for the report."""
        return f"01/02/2003 is {'1 February' if self.day_first else 'January 2'}"

    def encode(self, column: pd.Series) -> np.ndarray:
        """The features of each cell."""
        times = cells.dates(cells.texts(column), self.day_first)
        known = ~np.isnat(times)
        _warn_of_unread(self, column, ~known)
        parts = _date_parts(times[known])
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

    @classmethod
    def fit(cls, name: str, column: pd.Series, min_count: int, max_features: int) -> Self:
        """Learn the values. A blank is one too."""
        counts = Counter(cells.texts(column))
        least = 1 if len(counts) <= _FEW else min_count
        values, n_buckets = vocabulary.choose(counts, least, max_features)
        has_other = min(counts.values()) < least or len(counts) > max_features
        return cls(name, values, has_other, n_buckets)

    def documents(self, column: pd.Series) -> list[list[str]]:
        """Each cell's terms."""
        return [[text] for text in cells.texts(column)]

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        names = [f"{self.name}={v}" if v else f"{self.name} (missing)" for v in self.values]
        return names + [f"{self.name} (other)"] * self.has_other

    @property
    def note(self) -> str:
        """A remark for the report."""
        return "rare values share one feature" if self.has_other else ""

    def encode(self, column: pd.Series) -> sp.csr_array:
        """The features of each cell."""
        known = vocabulary.count(self.documents(column), self.values, self.n_buckets)
        _warn_if_all_new(self, column, known, _FEW if self.has_other else 2)
        other = sp.csr_array(1 - known.sum(1)[:, None])
        return sp.hstack([known, other], "csr") if self.has_other else known


@dataclass(frozen=True)
class Items:
    """One indicator for each item that the cells list."""

    name: str
    separator: str
    items: list[str]
    n_buckets: int = 0
    kind: ClassVar[str] = "list"

    @classmethod
    def fit(
        cls, name: str, column: pd.Series, separator: str, min_count: int, max_features: int
    ) -> Self:
        """Learn the items."""
        counts = Counter(item for cell in column for item in cells.items(cell, separator))
        least = 1 if len(counts) <= _FEW else min_count
        return cls(name, separator, *vocabulary.choose(counts, least, max_features))

    def documents(self, column: pd.Series) -> list[list[str]]:
        """Each cell's terms."""
        return [cells.items(cell, self.separator) for cell in column]

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        return [f"{self.name}={item}" for item in self.items]

    @property
    def note(self) -> str:
        """A remark for the report."""
        return f"split at {self.separator!r}"

    def encode(self, column: pd.Series) -> sp.csr_array:
        """The features of each cell."""
        known = vocabulary.count(self.documents(column), self.items, self.n_buckets).minimum(1)
        _warn_if_all_new(self, column, known, _FEW)
        return known


@dataclass(frozen=True)
class Text:
    """The tf-idf of each word, with logarithmic counts and rows of length 1."""

    name: str
    words: list[str]
    idf: np.ndarray
    n_buckets: int = 0
    kind: ClassVar[str] = "text"
    note: ClassVar[str] = "tf-idf of words"

    @classmethod
    def fit(cls, name: str, column: pd.Series, min_count: int, max_features: int) -> Self:
        """Learn the words and their idf."""
        documents = cls.documents(column)
        counts = Counter(word for document in documents for word in set(document))
        words, n_buckets = vocabulary.choose(counts, min_count, max_features)
        found = vocabulary.count(documents, words, n_buckets)
        return cls(
            name, words, TfidfTransformer().fit(found).idf_ if words else np.zeros(0), n_buckets
        )

    @staticmethod
    def documents(column: pd.Series) -> list[list[str]]:
        """Each cell's terms."""
        return [cells.words(text) for text in cells.texts(column)]

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        return [f"{self.name}:{word}" for word in self.words]

    def encode(self, column: pd.Series) -> sp.csr_array:
        """The features of each cell."""
        weights = vocabulary.count(self.documents(column), self.words, self.n_buckets)
        _warn_if_all_new(self, column, weights, _FEW)
        weights.data = (1 + np.log(weights.data)) * self.idf[weights.indices]
        return normalize(weights)


@dataclass(frozen=True)
class RawText:
    """Text that is passed on as it is."""

    name: str
    kind: ClassVar[str] = "text"
    note: ClassVar[str] = "kept as text"

    @property
    def features(self) -> list[str]:
        """The text itself."""
        return [self.name]

    def encode(self, column: pd.Series) -> np.ndarray:
        """One string a cell."""
        return as_strings(
            [", ".join(map(str, c)) if isinstance(c, cells.LISTS) else c for c in column]
        )


Encoded: TypeAlias = Number | Vector | Date | Category | Items | Text | RawText


def _middle(values: np.ndarray) -> float:
    """The mean of the ten middle values. The median itself would be one row's cell."""
    known = np.sort(values[~np.isnan(values)])
    middle = known[(skipped := max(len(known) - SHARED, 0) // 2) : len(known) - skipped]
    if len(middle) < 2:
        return float(f"{middle.sum():.1g}")
    return float(middle[0] + (middle - middle[0]).mean())


def _filled(values: np.ndarray, medians: np.ndarray, marks_missing: bool) -> np.ndarray:
    missing = np.isnan(values[:, :1])
    filled = np.where(missing, medians, values)
    return np.hstack([filled, missing]) if marks_missing else filled


def _stacked(name: str, column: pd.Series, length: int) -> np.ndarray:
    values = np.full((len(column), length), np.nan)
    for row, cell in enumerate(column):
        if (vector := cells.vector(cell)) is not None and len(vector) == length:
            values[row] = vector
        elif cells.fold(cell) not in (*MISSING, "[]"):
            raise ValueError(
                f"Column {show(name)} holds vectors of {length} numbers, but row "
                f"{column.index[row]} has {show(cell)}."
            )
    return np.where(np.isfinite(values), values, np.nan)


def _date_parts(times: np.ndarray) -> dict[str, np.ndarray]:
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


def _warn_of_unread(encoding: Number | Date, column: pd.Series, failed: np.ndarray) -> None:
    unread = cells.unread(column, failed)
    if len(unread) > 1 and failed.all():
        raise ValueError(
            f"Column {show(encoding.name)} was a {encoding.kind} in training, but here it holds "
            f"only text such as {show(unread[0])}."
        )
    if unread:
        warnings.warn(
            f"Column {show(encoding.name)} is taken for a {encoding.kind}, but {len(unread):,} of "
            f"its {len(column):,} cells hold none, such as {show(unread[0])}. They count as "
            "missing.",
            stacklevel=2,
        )


def _warn_if_all_new(
    encoding: Category | Items | Text, column: pd.Series, known: sp.csr_array, least: int
) -> None:
    """A column whose type or spelling has changed would otherwise be zeros, without a word."""
    filled = np.flatnonzero(~cells.is_blank(column))
    # A new value falls into a known bucket now and then.
    if len(filled) >= least and known[filled].nnz <= len(filled) // 4 * bool(encoding.n_buckets):
        example = show(column.iloc[filled[0]])
        warn(
            f"Column {show(encoding.name)} holds next to nothing that it held in training, "
            f"but such as {example}."
        )
