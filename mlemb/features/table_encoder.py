"""From a table as people keep it to a matrix of numbers."""

import warnings
from collections import Counter
from collections.abc import Mapping
from itertools import chain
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
from mlemb.features import table_groups, vocabulary
from mlemb.features.documents import Documents
from mlemb.features.images import Images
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
from mlemb.features.table_notes import Notes, with_notes
from mlemb.features.vocabulary import SHARED

_KINDS = (
    "number",
    "vector",
    "category",
    "list",
    "text",
    "image",
    "date",
    "date:dmy",
    "date:mdy",
    "group",
    "skip",
)
_SKIPPED = {
    "identifier": "left out: it only tells the rows apart",
    "constant": "left out: the same in every row",
    "group": "left out: the rows of each value are held out together",
    "skip": "left out on request",
}
_KEEP_IMAGES = ". In Python, that takes TableEncoder(keep_images=True) before the model."
_WIDE, _RARELY, _N_STAND_INS, _SAMPLED = 100, 0.05, 16, 2**16


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a table's numbers, categories, lists, text and dates into features.

    It tells each column's kind from the training rows, fills in missing numbers, and leaves out
    identifiers and constants. Later tables are matched by column name. It does not standardise,
    since the estimators do.

    Args:
        kinds: Overrides, from a column's name or position to ``"number"``, ``"vector"``,
            ``"category"``, ``"list"``, ``"text"``, ``"image"``, ``"date"``, ``"skip"``, or
            ``"group"`` for a column that says whose row it is. ``"date:dmy"`` and ``"date:mdy"``
            fix the order of day and month, and ``"list:/"`` the separator.
        min_count: A word needs this many training rows to get a feature. So does a category or an
            item, in a column that has more than 20.
        max_features: The most words, categories or items of one column; the frequent ones stay.
        sparse_output: Whether to return a CSR array. ``"auto"`` does if there are more than 100
            words, categories and items.
        keep_text: Pass text columns on as they are, for ``MinCostClassifier`` and
            ``DualEncoder``, which do better with them than with the tf-idf of their words. No
            other model takes that output.
        keep_images: Pass columns of images or of their files on, for a model with an
            ``image_model``. File names are relative to the table's ``attrs["folder"]``, which
            ``mlemb.data.load`` sets, or else to the working directory.

    Attributes:
        columns_: Each column's fitted encoding. ``report`` summarises them.
        rarely_blank_: For each column that was, the features of some likely values, or None.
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
        "keep_images": FLAG,
    }

    def __init__(
        self,
        kinds: Mapping[Any, str] | None = None,
        *,
        min_count: int = 2,
        max_features: int = 20_000,
        sparse_output: bool | str = "auto",
        keep_text: bool = False,
        keep_images: bool = False,
    ) -> None:
        self.kinds = kinds
        self.min_count = min_count
        self.max_features = max_features
        self.sparse_output = sparse_output
        self.keep_text = keep_text
        self.keep_images = keep_images

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind and encoding. If that fails, an earlier fit stays as it was.

        Args:
            X: A pandas or polars DataFrame, a list of dicts, or a 2-D array, whose columns are
                then called ``x0``, ``x1``, ...
            y: The labels, which help to find a column of groups.
        """
        check_settings(self, self._rules)
        table, given = _as_table(X)
        names = given or [f"x{i}" for i in range(table.shape[1])]
        _check_distinct(names)
        chosen, by_name = (
            self._chosen_kinds(names),
            {n: table.iloc[:, i] for i, n in enumerate(names)},
        )
        guessed = {
            name: guess_kind(name, by_name[name], is_named=bool(given))
            for i, name in enumerate(names)
            if i not in chosen
        }
        kinds = {name: chosen.get(i) or guessed[name] for i, name in enumerate(names)}
        used = {name: by_name[name] for name in names if kinds[name] not in (*_SKIPPED, "image")}
        images = [name for name in names if kinds[name] == "image"]
        may_group = len(used) + len(images) * self.keep_images > 1 and "group" not in kinds.values()
        if may_group and (found := table_groups.find(used, guessed, y)):
            kinds[found] = "group"
            warn(
                f"Column {show(found)} says whose row it is. It is no feature, and the rows of "
                "each value are held out together. To learn from it instead, use ",
                Option("kinds", {found: guessed[found]}),
            )
        columns = [self._fit_column(name, by_name[name], kinds[name]) for name in names]
        has_features = any(column.features for column in columns)
        if images and not self.keep_images:
            problem = f"Column {show(images[0])} holds images, which give no feature without "
            advice = problem, Option("image_model", "facebook/dinov2-small"), _KEEP_IMAGES
            if not has_features:
                raise DataError(*advice)
            warn(*advice)
        if not has_features:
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
        self.rarely_blank_ = {
            each.name: _stand_ins(each, by_name[each.name])
            for each in columns
            if not isinstance(each, Skipped)
            and _is_missing(each, by_name[each.name]).mean() < _RARELY
        }
        # A file holds the public attributes alone.
        self._rare = {each.name: _rare_names(each, by_name[each.name]) for each in columns}
        if given:
            self.feature_names_in_ = np.array(given, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit and encode. An mlemb estimator that takes the result gets the rows' groups too."""
        found = self.fit(X, y).transform(X)
        places = [i for i, column in enumerate(self.columns_) if column.kind == "group"]
        if not places:
            return found
        return with_notes(found, Notes(table_groups.numbered(_as_table(X)[0].iloc[:, places[0]])))

    def transform(self, X: Any) -> Any:
        """Encode a table. Its columns may be in any order, and unused ones absent or added."""
        check_is_fitted(self)
        table, names = _as_table(X)
        used, likely = self._match(table, names), vars(self).get("rarely_blank_", {})
        blocks = [column.encode(table.iloc[:, i]) for column, i in used]
        _warn_of_blank_rows(table.iloc[:, [i for _, i in used]])
        blank = {
            place: _is_missing(column, table.iloc[:, i])
            for place, (column, i) in enumerate(used)
            if likely.get(column.name) is not None
        }
        if not len(rows := np.flatnonzero(np.any([*blank.values()], 0))):
            return self._joined(blocks, table.index)

        def filled(place: int, draw: int) -> Any:
            if place not in blank or not (is_blank := blank[place][rows, None]).any():
                return blocks[place][rows]
            # Each column goes through its values in an order of its own.
            values = np.random.default_rng(place).permutation(likely[used[place][0].name])
            return blocks[place][rows] * ~is_blank + sp.csr_array(is_blank * values[draw])

        each = [[filled(place, k) for place in range(len(used))] for k in range(_N_STAND_INS)]
        return with_notes(
            self._joined(blocks, table.index), Notes(None, rows, [*map(self._joined, each)])
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Each feature's name, such as ``age``, ``city=oslo`` or ``review:good``.

        After loading, a value that fewer than ten rows had is only a number, as in ``city=#71``.
        """
        check_is_fitted(self)
        seen = [column.name for column in self.columns_]
        names = seen if input_features is None else list(input_features)
        if len(names) != len(seen):
            raise ValueError(f"input_features should have length equal to {len(seen)}.")
        if hasattr(self, "feature_names_in_") and names != seen:
            raise ValueError("input_features is not equal to feature_names_in_.")
        rare = vars(self).get("_rare", {})
        features = [
            f"{name}{rare.get(column.name, {}).get(end, end)}"
            for name, column in zip(names, self.columns_, strict=True)
            for end in (feature.removeprefix(column.name) for feature in column.features)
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

    def _joined(self, blocks: list[Any], index: Any = None) -> Any:
        texts, n = [block for block in blocks if block.ndim == 1], blocks[0].shape[0]
        images = [block for block in blocks if block.ndim == 2 and block.dtype == object]
        blocks = [block for block in blocks if block.dtype != object] or [np.zeros((n, 0))]
        if self.sparse_output_:
            matrix = sp.hstack([sp.csr_array(block) for block in blocks], "csr")
        else:
            matrix = np.hstack([b if isinstance(b, np.ndarray) else b.toarray() for b in blocks])
        if not (texts or images):
            return matrix
        strings = np.column_stack(texts) if texts else np.empty((n, 0), object)
        return Documents(strings, matrix, np.hstack(images) if images else None, index)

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

    def _fit_column(self, name: str, column: pd.Series, kind: str) -> Any:
        kind, _, detail = kind.partition(":")
        if kind in _SKIPPED:
            return Skipped(name, kind, _SKIPPED[kind])
        if kind == "image":
            note = "left out: it needs an image model"
            return Images(name) if self.keep_images else Skipped(name, kind, note)
        if kind in ("number", "date") and _has_few_odd_cells(column):
            kind = "category"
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


def _has_few_odd_cells(column: pd.Series) -> bool:
    """Whether all but a few cells are equal. As numbers, those few could be read from a file."""
    if len(column) < 5 * SHARED or column.iloc[: 5 * SHARED].astype(str).nunique() > SHARED:
        return False
    counts = Counter(cells.texts(column))
    return len(column) - max(counts.values()) < SHARED and not counts.keys() <= {"0", "1"}


def _is_missing(encoding: Encoded, column: pd.Series) -> np.ndarray:
    if isinstance(encoding, Number | Date) and column.dtype.kind == "O":
        return encoding.is_missing(column.tolist())
    return cells.is_blank(column)


def _stand_ins(encoding: Encoded, column: pd.Series) -> np.ndarray | None:
    """The features of evenly spread values. Numbers are means of ten rows or more."""
    if not isinstance(encoding, Number | Vector | Date | Category):
        return None
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = encoding.encode(column[~cells.is_blank(column)][:_SAMPLED])
    n, places = found.shape[0], (np.arange(_N_STAND_INS) + 0.5) / _N_STAND_INS
    if sp.issparse(found):
        return found[np.argsort(found.argmax(1))[(n * places).astype(int)]].toarray()
    parts = np.array_split(found[np.argsort(found[:, 0])], np.clip(n // SHARED, 1, _N_STAND_INS))
    means = np.array([parts[int(at * len(parts))].mean(0) for at in places])
    return means if n >= SHARED else None


def _rare_names(encoding: Any, column: pd.Series) -> dict[str, str]:
    """For the ends of the features' names that are buckets, what they stood for in training."""
    if not getattr(encoding, "n_buckets", 0):
        return {}
    mark, terms = ":" if isinstance(encoding, Text) else "=", encoding.features
    counts = Counter(chain.from_iterable(encoding.documents(column)))
    terms = [term.removeprefix(encoding.name + mark) for term in terms]
    names = vocabulary.rare_names(counts, terms, encoding.n_buckets)
    return {mark + bucket: mark + name for bucket, name in names.items()}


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
