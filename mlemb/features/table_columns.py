"""Fitting each kind of column, as plain values that a model file can hold.

``mlemb.serving.columns`` has their fields, and makes their features.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mlemb.data.errors import show, warn
from mlemb.features import table_cells as cells
from mlemb.features import vocabulary
from mlemb.features.terms import as_csr
from mlemb.features.vocabulary import SHARED
from mlemb.serving import columns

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


class Number(columns.Number):
    """A column of numbers."""

    @classmethod
    def fit(cls, name: str, column: pd.Series, decimal: str, unit: str) -> Self:
        """Learn the median."""
        values = cells.numbers(column, decimal, unit)
        if np.isnan(values).all():
            raise ValueError(f"Column {show(name)} is to be a number, but it holds none.")
        return cls(name, float(_middle(values)), bool(np.isnan(values).any()), decimal, unit)

    @property
    def note(self) -> str:
        """A remark for the report."""
        return f"missing values become {self.median:g}" if self.marks_missing else ""

    def encode(self, column: pd.Series) -> np.ndarray:
        """The features of each cell."""
        return self.dense(cells.for_numbers(column))


class Vector(columns.Vector):
    """A column of vectors."""

    note = ""

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> Self:
        """Learn the length and the medians."""
        first = next((v for v in map(cells.vector, column) if v is not None and len(v)), None)
        if first is None:
            raise ValueError(f"Column {show(name)} is to be a vector, but it holds none.")
        values = columns.stacked(name, column, len(first), column.index)
        return cls(name, np.array([*map(_middle, values.T)]), bool(np.isnan(values).all(1).any()))

    def encode(self, column: pd.Series) -> np.ndarray:
        """The features of each cell."""
        return self.dense(column, column.index)


class Date(columns.Date):
    """A column of dates."""

    @classmethod
    def fit(cls, name: str, column: pd.Series, day_first: bool) -> Self:
        """Learn which parts of the dates vary, and their medians."""
        times = cells.dates(cells.texts(column), day_first)
        known = ~np.isnat(times)
        if not known.any():
            raise ValueError(f"Column {show(name)} is to be a date, but it holds none.")
        parts = columns.date_parts(times[known])
        kept = [part for part, values in parts.items() if part == "year" or np.ptp(values) > 0]
        medians = np.array([_middle(parts[part]) for part in kept])
        return cls(name, day_first, kept, medians, not known.all())

    @property
    def note(self) -> str:
        """A remark for the report."""
        return f"01/02/2003 is {'1 February' if self.day_first else 'January 2'}"

    def encode(self, column: pd.Series) -> np.ndarray:
        """The features of each cell."""
        return self.dense(column.tolist())


class Category(columns.Category):
    """A column of categories."""

    @classmethod
    def fit(cls, name: str, column: pd.Series, min_count: int, max_features: int) -> Self:
        """Learn the values. A blank is one too."""
        counts = Counter(cells.texts(column))
        least = 1 if len(counts) <= _FEW else min_count
        values, n_buckets = vocabulary.choose(counts, least, max_features)
        has_other = min(counts.values()) < least or len(counts) > max_features
        return cls(name, values, has_other, n_buckets)

    @property
    def note(self) -> str:
        """A remark for the report."""
        return "rare values share one feature" if self.has_other else ""

    def encode(self, column: pd.Series) -> sp.csr_array:
        """The features of each cell."""
        return _encoded(self, column, len(self.values), _FEW if self.has_other else 2)


class Items(columns.Items):
    """A column of lists."""

    @classmethod
    def fit(
        cls, name: str, column: pd.Series, separator: str, min_count: int, max_features: int
    ) -> Self:
        """Learn the items."""
        counts = Counter(item for cell in column for item in cells.items(cell, separator))
        least = 1 if len(counts) <= _FEW else min_count
        return cls(name, separator, *vocabulary.choose(counts, least, max_features))

    @property
    def note(self) -> str:
        """A remark for the report."""
        return f"split at {self.separator!r}"

    def encode(self, column: pd.Series) -> sp.csr_array:
        """The features of each cell."""
        return _encoded(self, column, len(self.items), _FEW)


class Text(columns.Text):
    """A column of texts, as words."""

    note = "tf-idf of words"

    @classmethod
    def fit(cls, name: str, column: pd.Series, min_count: int, max_features: int) -> Self:
        """Learn the words and their smoothed idf."""
        documents = cls.documents(column)
        counts = Counter(word for document in documents for word in set(document))
        words, n_buckets = vocabulary.choose(counts, min_count, max_features)
        rows = np.bincount(columns.count(documents, words, n_buckets).columns, None, len(words))
        return cls(name, words, np.log((len(documents) + 1) / (rows + 1)) + 1, n_buckets)

    def encode(self, column: pd.Series) -> sp.csr_array:
        """The features of each cell."""
        return _encoded(self, column, len(self.words), _FEW)


class RawText(columns.RawText):
    """A column of texts, for a model that reads them."""

    note = "kept as text"

    def encode(self, column: pd.Series) -> np.ndarray:
        """One string a cell."""
        return self.texts(column)


Encoded: TypeAlias = Number | Vector | Date | Category | Items | Text | RawText


def _middle(values: np.ndarray) -> float:
    """The mean of the ten middle values. The median itself would be one row's cell."""
    known = np.sort(values[~np.isnan(values)])
    middle = known[(skipped := max(len(known) - SHARED, 0) // 2) : len(known) - skipped]
    if len(middle) < 2:
        return float(f"{middle.sum():.1g}")
    return float(middle[0] + (middle - middle[0]).mean())


def _encoded(encoding: Any, column: pd.Series, n_terms: int, least: int) -> sp.csr_array:
    """A column whose type or spelling has changed would be zeros, so that gets a warning."""
    found, is_filled = encoding.entries(column.tolist()), ~cells.is_blank(column)
    n_filled, n_known = is_filled.sum(), np.sum(is_filled[found.rows] & (found.columns < n_terms))
    # A new value falls into a known bucket now and then.
    if n_filled >= least and n_known <= n_filled // 4 * bool(encoding.n_buckets):
        warn(
            f"Column {show(encoding.name)} holds next to nothing that it held in training, "
            f"but such as {show(column.iloc[is_filled.argmax()])}."
        )
    return as_csr(found, (len(column), len(encoding.features)))
