"""What every reader returns."""

from dataclasses import dataclass, field, replace
from html import escape
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mlemb.data.errors import MAX_LABEL_CELLS, DataError, check_labels_size, show_some
from mlemb.rules import Rules

_MOST_INT32_CELLS = 2**27
_SHOWN_ROWS, _SHOWN_FEATURES, _SHOWN_CHARACTERS = 5, 8, 60


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Features and labels, with their names.

    Attributes:
        X: Features, shape ``[n, p]``: a DataFrame for a table, a CSR matrix for a sparse file,
            otherwise a float array. Missing values are NaN.
        Y: Labels, shape ``[n, L]``: 0/1 integers, or floats with NaN if some are unknown.
            Past 500 million cells, a CSR matrix.
        feature_names: The names of the columns of ``X``.
        label_names: The names of the columns of ``Y``.
        name: The catalogue name, or the file's name without its extensions.
        n_train: For a set published as a training and a test file, the number of leading rows
            that came from the training file. Otherwise None.
        layout: How the source was read, as plain JSON values. Passing it to ``load`` as ``like``
            lines another file up with this one.
        rules: The hierarchy of a Clus file or of nested Mulan labels, as ``mlemb.Rules``, or None.
        positions: For a table in a file, each row's position below the header, from 0. Blank rows
            and others that were left out count. Otherwise None.
    """

    X: Any
    Y: Any
    feature_names: list[str]
    label_names: list[str]
    name: str = ""
    n_train: int | None = None
    layout: dict[str, Any] = field(default_factory=dict)
    rules: Rules | None = None
    positions: np.ndarray | None = None

    def __repr__(self) -> str:
        rows, features = self.X.shape
        return (
            f"<Dataset {self.name!r}: {rows} rows, {features} features, {self.Y.shape[1]} labels>"
        )

    def _repr_html_(self) -> str:
        """A notebook's view: the size, and the first rows with their labels by name."""
        import pandas as pd

        n, p = _SHOWN_ROWS, _SHOWN_FEATURES
        X = self.X.iloc[:n, :p] if isinstance(self.X, pd.DataFrame) else self.X[:n, :p]
        values = X.toarray() if sparse.issparse(X) else np.asarray(X)
        table = pd.DataFrame(values, columns=self.feature_names[:p])
        if self.X.shape[1] > p:
            table.insert(p, "…", "…", allow_duplicates=True)
        names = np.array(self.label_names, object)
        labels = [", ".join(names[row == 1]) for row in dense_labels(self.Y[:n])]
        table.insert(0, "labels", labels, allow_duplicates=True)
        # The classes keep a notebook from reading dollar signs as a formula.
        shown = table.map(_shortened).to_html(classes="tex2jax_ignore mathjax_ignore", border=0)
        return f'<p class="tex2jax_ignore mathjax_ignore">{escape(repr(self)[1:-1])}</p>\n{shown}'


def _shortened(cell: Any) -> str:
    text = f"{cell:.6g}" if isinstance(cell, float) else str(cell)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 1]}…"


def zero_labels(rows: int, labels: int) -> np.ndarray:
    """An empty label matrix. Counts such as ``Y.T @ Y`` overflow int8, so that is a last resort."""
    check_labels_size(rows, labels)
    return np.zeros((rows, labels), np.int32 if rows * labels <= _MOST_INT32_CELLS else np.int8)


def listed_labels(
    rows: ArrayLike, columns: ArrayLike, shape: tuple[int, int], *, as_sparse: bool = False
) -> Any:
    """Labels that are 1 in these cells: a CSR matrix on request, or if too many for an array."""
    rows, columns = np.asarray(rows, int), np.asarray(columns, int)
    if shape[0] * shape[1] <= MAX_LABEL_CELLS and not as_sparse:
        Y = zero_labels(*shape)
        Y[rows, columns] = 1
        return Y
    check_labels_size(*shape, is_sparse=True)
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape).astype(np.int32)


def dense_labels(Y: Any) -> np.ndarray:
    """A data set's labels as an array, or the error that they are too many for one."""
    if not sparse.issparse(Y):
        return Y
    check_labels_size(*Y.shape)
    return as_labels(Y.toarray())


def as_labels(values: ArrayLike) -> np.ndarray:
    """A matrix of 0, 1 and NaN in the type that ``Dataset.Y`` promises."""
    values = np.asarray(values)
    if values.dtype.kind == "f" and np.isnan(values).any():
        return np.ascontiguousarray(values, float)
    labels = zero_labels(*values.shape)
    labels[:] = values
    return labels


def binary(Y: np.ndarray) -> np.ndarray:
    """Labels of 0/1 or of -1/+1 as 0/1, with NaN for unknown."""
    values = np.unique(Y[~np.isnan(Y)]).tolist()
    if not (set(values) <= {0, 1} or set(values) <= {-1, 1}):
        raise DataError(f"labels must be 0/1 or -1/+1, but they hold {show_some(values)}")
    return np.maximum(Y, 0)


def present_and_unknown(Y: Any) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Boolean matrices of the present and of the unknown entries of a user's label matrix."""
    if not sparse.issparse(Y):
        Y = np.asarray(Y)
        if Y.dtype.kind not in "biuf" or Y.dtype == np.float16:
            import pandas as pd

            try:
                Y = np.where(pd.isna(Y), np.nan, Y).astype(float)
            except (TypeError, ValueError) as error:
                raise DataError(f"labels must be 0, 1 or NaN: {error}") from error
    if Y.ndim != 2:
        raise DataError(f"labels must be a matrix of shape (rows, labels), not {Y.shape}")
    Y = sparse.csr_matrix(Y)
    is_unknown = np.isnan(Y.data)
    if (wrong := Y.data[(Y.data != 0) & (Y.data != 1) & ~is_unknown]).size:
        raise DataError(f"labels must be 0, 1 or NaN, not {wrong[0]}")
    unknown = sparse.csr_matrix((is_unknown, Y.indices, Y.indptr), Y.shape, copy=True)
    unknown.eliminate_zeros()
    return Y == 1, unknown


def has_known(Y: Any) -> bool:
    """Whether any of a data set's labels is known."""
    return sparse.issparse(Y) or not np.isnan(Y).all()


def stacked(train: Dataset, test: Dataset) -> Dataset:
    """The rows of two sets with the same columns, the training rows first."""
    if (train.X.shape[1], train.Y.shape[1]) != (test.X.shape[1], test.Y.shape[1]):
        raise DataError("the test rows do not have the features and labels of the training rows")
    X, Y = _rows_of_both(train.X, test.X), _rows_of_both(train.Y, test.Y)
    return replace(train, X=X, Y=Y, n_train=train.Y.shape[0], positions=None)


def _rows_of_both(first: Any, second: Any) -> Any:
    if hasattr(first, "columns"):
        import pandas as pd

        return pd.concat([first, second], ignore_index=True)
    if sparse.issparse(first) or sparse.issparse(second):
        kind = type(first if sparse.issparse(first) else second)
        return sparse.vstack([kind(first), kind(second)], "csr")
    return np.concatenate([first, second])


def numbered(prefix: str, count: int, start: int = 0) -> list[str]:
    """Names for columns that have none."""
    return [f"{prefix}{i}" for i in range(start, start + count)]
