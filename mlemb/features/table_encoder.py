"""From a table as people keep it to a matrix of numbers."""

from collections import Counter
from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from mlemb._settings import COUNT, FLAG, Rule, check_settings, either
from mlemb.data.conversions import as_frame
from mlemb.data.errors import DataError, Option, show, show_some, suggest, warn
from mlemb.data.selection import locate
from mlemb.features import table_cells as cells
from mlemb.features.documents import Documents
from mlemb.features.table_columns import (
    Category,
    Date,
    Encoded,
    Items,
    Number,
    RawText,
    Skipped,
    Text,
    Vector,
)
from mlemb.features.table_guessing import (
    guess_day_first,
    guess_kind,
    guess_notation,
    guess_separator,
)

_KINDS = ("number", "vector", "category", "list", "text", "date", "date:dmy", "date:mdy", "skip")
_SKIPPED = {
    "identifier": "left out: it only tells the rows apart",
    "constant": "left out: the same in every row",
    "skip": "left out on request",
}
_WIDE = 100


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a table's numbers, categories, lists, text and dates into features.

    It tells each column's kind from the training rows, fills in missing numbers, and leaves out
    identifiers and constants. Later tables are matched by column name. It does not standardise,
    since the estimators do.

    Args:
        kinds: Overrides, from a column's name or position to ``"number"``, ``"vector"``,
            ``"category"``, ``"list"``, ``"text"``, ``"date"`` or ``"skip"``. ``"date:dmy"`` and
            ``"date:mdy"`` fix the order of day and month, and ``"list:/"`` the separator.
        min_count: A word needs this many training rows to get a feature. So does a category or an
            item, in a column that has more than 20.
        max_features: The most words, categories or items of one column; the frequent ones stay.
        sparse_output: Whether to return a CSR array. ``"auto"`` does if there are more than 100
            words, categories and items.
        keep_text: Pass text columns on as they are, for ``MinCostClassifier`` and
            ``DualEncoder``, which do better with them than with the tf-idf of their words. No
            other model takes that output.

    Attributes:
        columns_: Each column's fitted encoding. ``report`` summarises them.
        sparse_output_: Whether ``transform`` returns a CSR array.

    Example:
        >>> table = pd.DataFrame({"id": [1, 2, 3], "age": [30, None, 50], "pet": list("aAb")})
        >>> encoder = TableEncoder().fit(table)
        >>> encoder.get_feature_names_out().tolist()
        ['age', 'age (missing)', 'pet=a', 'pet=b']
        >>> encoder.transform(table)[1].tolist()
        [40.0, 1.0, 1.0, 0.0]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "kinds": either((lambda v: isinstance(v, Mapping), "a dict from column to kind"), None),
        "min_count": COUNT,
        "max_features": COUNT,
        "sparse_output": either(FLAG, "auto"),
        "keep_text": FLAG,
    }

    def __init__(
        self,
        kinds: Mapping[Any, str] | None = None,
        *,
        min_count: int = 2,
        max_features: int = 20_000,
        sparse_output: bool | str = "auto",
        keep_text: bool = False,
    ) -> None:
        self.kinds = kinds
        self.min_count = min_count
        self.max_features = max_features
        self.sparse_output = sparse_output
        self.keep_text = keep_text

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind and encoding. If that fails, an earlier fit stays as it was.

        Args:
            X: A pandas or polars DataFrame, a list of dicts, or a 2-D array, whose columns are
                then called ``x0``, ``x1``, ...
            y: Ignored.
        """
        check_settings(self, self._rules)
        table, given = _as_table(X)
        names = given or [f"x{i}" for i in range(table.shape[1])]
        _check_distinct(names)
        chosen, columns = self._chosen_kinds(names), []
        for i, name in enumerate(names):
            kind = chosen.get(i) or guess_kind(name, table.iloc[:, i], is_named=bool(given))
            columns.append(self._fit_column(name, table.iloc[:, i], kind))
        if not any(column.features for column in columns):
            found = ", ".join(f"{show(column.name)} ({column.kind})" for column in columns[:8])
            raise DataError(
                f"No column gives a feature in these {len(table):,} sample(s): {found}. ",
                Option("kinds"),
                " can say what a column holds.",
            )
        n_terms = sum(len(c.features) for c in columns if not isinstance(c, Number | Vector | Date))
        is_auto = self.sparse_output == "auto"
        self.sparse_output_ = n_terms > _WIDE if is_auto else bool(self.sparse_output)
        self.columns_, self.n_features_in_ = columns, len(names)
        if given:
            self.feature_names_in_ = np.array(given, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def transform(self, X: Any) -> Any:
        """Encode a table. Its columns may be in any order, and unused ones absent or added."""
        check_is_fitted(self)
        table, names = _as_table(X)
        used = self._match(table, names)
        blocks: list[Any] = []
        texts: list[np.ndarray] = []
        for column, i in used:
            (texts if isinstance(column, RawText) else blocks).append(
                column.encode(table.iloc[:, i])
            )
        _warn_of_blank_rows(table.iloc[:, [i for _, i in used]])
        matrix = self._joined(blocks or [np.zeros((len(table), 0))])
        return Documents(np.column_stack(texts), matrix) if texts else matrix

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Each feature's name, such as ``age``, ``city=oslo`` or ``review:good``."""
        check_is_fitted(self)
        seen = [column.name for column in self.columns_]
        names = seen if input_features is None else list(input_features)
        if len(names) != len(seen):
            raise ValueError(f"input_features should have length equal to {len(seen)}.")
        if hasattr(self, "feature_names_in_") and names != seen:
            raise ValueError("input_features is not equal to feature_names_in_.")
        features = [
            f"{name}{feature.removeprefix(column.name)}"
            for name, column in zip(names, self.columns_, strict=True)
            for feature in column.features
        ]
        return np.array(features, object)

    def report(self) -> pd.DataFrame:
        """A row for each ``column``: its ``kind``, its number of ``features``, and a ``note``."""
        check_is_fitted(self)
        rows = [(c.name, c.kind, len(c.features), c.note) for c in self.columns_]
        return pd.DataFrame(rows, columns=["column", "kind", "features", "note"])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _joined(self, blocks: list[Any]) -> Any:
        if self.sparse_output_:
            return sp.hstack([sp.csr_array(block) for block in blocks], "csr")
        return np.hstack([b if isinstance(b, np.ndarray) else b.toarray() for b in blocks])

    def _chosen_kinds(self, names: list[str]) -> dict[int, str]:
        """The user's kinds, by position."""
        chosen = {}
        for key, kind in (self.kinds or {}).items():
            if not isinstance(kind, str) or not (kind in _KINDS or kind.startswith("list:")):
                raise ValueError(
                    f"The kind of column {show(key)} must be one of {show_some(_KINDS)} or "
                    f"'list:' and a separator, but it is {show(kind)}."
                )
            position = locate([str(key)], names)[0]
            if position is None and isinstance(key, Integral) and 0 <= int(key) < len(names):
                position = int(key)
            if position is None:
                raise DataError(
                    Option("kinds"),
                    f" names the column {show(key)}{suggest(str(key), names)}, but the "
                    f"columns are {show_some(names)}.",
                )
            chosen[position] = kind
        return chosen

    def _fit_column(self, name: str, column: pd.Series, kind: str) -> Encoded | Skipped:
        kind, _, detail = kind.partition(":")
        if kind in _SKIPPED:
            return Skipped(name, kind, _SKIPPED[kind])
        if kind == "number":
            return Number.fit(name, column, *guess_notation(name, column))
        if kind == "vector":
            return Vector.fit(name, column)
        if kind == "date":
            day_first = detail == "dmy" if detail else guess_day_first(name, cells.texts(column))
            return Date.fit(name, column, day_first)
        if kind == "text" and self.keep_text:
            return RawText(name)
        limits = self.min_count, self.max_features
        if kind == "category":
            return Category.fit(name, column, *limits)
        fitted: Items | Text
        if kind == "list":
            texts = cells.texts(column)
            commonest = max(",;|", key=lambda mark: sum(mark in text for text in texts))
            fitted = Items.fit(name, column, detail or guess_separator(texts) or commonest, *limits)
        else:
            fitted = Text.fit(name, column, *limits)
        note = f"left out: nothing in it occurs in {self.min_count} rows"
        return fitted if fitted.features else Skipped(name, kind, note)

    def _match(self, table: pd.DataFrame, names: list[str] | None) -> list[tuple[Encoded, int]]:
        """The columns that give features, each with its position in this table."""
        used = [(c, i) for i, c in enumerate(self.columns_) if not isinstance(c, Skipped)]
        if names is None or not hasattr(self, "feature_names_in_"):
            if table.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"X has {table.shape[1]} features, but TableEncoder is expecting "
                    f"{self.n_features_in_} features as input."
                )
            return used
        wanted = {column.name for column, _ in used}
        _check_distinct([name for name in names if name in wanted])
        positions = locate([column.name for column in self.columns_], names)
        if absent := [column.name for column, i in used if positions[i] is None]:
            raise ValueError(
                f"The table lacks columns that were used in training: {show_some(absent)}"
                f"{suggest(absent[0], set(names) - wanted)}."
            )
        return [(column, at) for column, i in used if (at := positions[i]) is not None]


def _as_table(X: Any) -> tuple[pd.DataFrame, list[str] | None]:
    """The input as a DataFrame, and its column names if it has any."""
    if isinstance(X, pd.Series):
        raise ValueError("TableEncoder takes a table, but X is one column. Pass X.to_frame().")
    X = as_frame(X)
    if not isinstance(X, pd.DataFrame):
        # NumPy would turn the numbers in rows of mixed types into text.
        X = np.array(X, object) if isinstance(X, list | tuple) else X
        return pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False)), None
    if X.empty:
        raise ValueError(f"The table has {X.shape[0]} rows and {X.shape[1]} columns.")
    is_numbered = list(X.columns) == list(range(X.shape[1]))
    return X, None if is_numbered else [str(name) for name in X.columns]


def _warn_of_blank_rows(table: pd.DataFrame) -> None:
    rows = np.arange(len(table))
    for _, column in table.items():
        if not len(rows := rows[cells.is_blank(column.iloc[rows])]):
            return
    warn(
        f"{len(rows):,} row(s) are blank in every column that is used, the first of them row "
        f"{table.index[rows[0]]}. What is predicted for them rests on no evidence."
    )


def _check_distinct(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Columns are matched by name, but several are {show_some(repeated)}.")
