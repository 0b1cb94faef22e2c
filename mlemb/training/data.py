"""Training rows as one pytree."""

import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from flax import struct
from jax import Array

from mlemb.functional.sparse import Features, SparseRows


class TrainingData(struct.PyTreeNode):
    """Everything that a method knows about its rows. Every leaf has one entry a row.

    A method that needs more of each row, such as its neighbours' labels, declares that in a
    subclass, which its ``prepare`` makes with ``extend``.

    Attributes:
        features: Dense or sparse rows, shape ``[n, p]``, or the inputs of an encoder.
        labels: Bool labels, false where unknown, shape ``[n, L]``. For the dual encoder they may be
            each row's indices, as ``SparseRows``.
        known: Which labels are known, shape ``[n, L]``, or None if all are.
        weights: Row weights, shape ``[n]``. Padding is a row of weight 0.
        groups: A number that the rows of a group share, shape ``[n]``, or None.

    Example:
        >>> data = TrainingData.create(np.eye(2), [[1, 0], [np.nan, 1]])
        >>> data.known.tolist(), data.padded(3).weights.tolist()
        ([[True, True], [False, True]], [1.0, 1.0, 0.0])
    """

    features: Any
    labels: Any
    known: Any
    weights: Any
    groups: Any = None

    @classmethod
    def create(
        cls, X: Any, Y: Any, sample_weight: Any = None, *, raw: bool = False, soft: bool = False
    ) -> Self:
        """Gather arrays on the host. ``X`` may be SciPy sparse; NaN in ``Y`` means unknown.

        With ``raw``, ``X`` is for an encoder: an array of any rank and dtype, or a pytree of them.
        With ``soft``, labels may lie between 0 and 1, and then stay floats.
        """
        if isinstance(Y, SparseRows):
            return cls.create(X, Y.values, sample_weight, raw=raw).replace(labels=Y)
        features, labels = as_inputs(X) if raw else as_features(X), as_labels(Y)
        shape = (count_rows(features), "...") if raw else features.shape
        weights = np.ones(len(labels)) if sample_weight is None else np.asarray(sample_weight)
        if labels.ndim != 2 or not shape[:-1] == weights.shape == labels.shape[:1]:
            raise ValueError(
                "X, Y and the weights need shapes [n, p], [n, L] and [n], but they have "
                f"{shape}, {labels.shape} and {weights.shape}."
                + " For an encoder's inputs, pass raw=True."
                * (len(shape) > 2)
            )
        known = ~np.isnan(labels)
        is_soft = known & (labels != 0) & (labels != 1)
        if is_soft.any() and not (soft and np.all(np.abs(labels[is_soft] - 0.5) < 0.5)):
            raise ValueError("Labels must be 0, 1 or NaN for unknown.")
        labels = np.nan_to_num(labels).astype(np.float32) if is_soft.any() else labels == 1
        if not np.all(np.isfinite(weights) & (weights >= 0)):
            raise ValueError("Weights must be finite and not negative.")
        return cls(features, labels, None if known.all() else known, weights.astype("float32"))

    @classmethod
    def from_indices(
        cls, X: Any, indices: Any, n_labels: int, sample_weight: Any = None, *, raw: bool = False
    ) -> Self:
        """Like ``create``, from a list of label indices a row, in which -1 is padding.

        Example:
            >>> data = TrainingData.from_indices(np.eye(2), [[7, 2], []], n_labels=10**6)
            >>> data.labels.indices[0, :2].tolist(), data.n_labels
            ([2, 7], 1000000)
        """
        found = np.array([label for row in indices for label in row])
        if found.size and (
            found.dtype.kind not in "iu" or not -1 <= found.min() <= found.max() < n_labels
        ):
            raise ValueError(f"Label indices must be whole numbers from 0 to {n_labels - 1}.")
        rows = np.repeat(np.arange(len(indices)), [len(row) for row in indices])
        cells = rows[found >= 0], found[found >= 0].astype(int)
        Y = sp.csr_array((np.ones(len(cells[0]), bool), cells), (len(indices), n_labels))
        return cls.create(X, SparseRows.from_scipy(Y, multiple=4), sample_weight, raw=raw)

    @classmethod
    def extend(cls, data: "TrainingData", **fields: Any) -> Self:
        """The same rows as this subclass, with its own fields.

        Example:
            >>> class Timed(TrainingData):
            ...     times: Any = None
            >>> data = Timed.extend(TrainingData.create(np.eye(2), np.eye(2)), times=np.arange(2))
            >>> data.take([1]).times.tolist()
            [1]
        """
        return cls(data.features, data.labels, data.known, data.weights, data.groups, **fields)

    @property
    def n_rows(self) -> int:
        """The number of rows, padding included."""
        return int(self.weights.shape[-1])

    @property
    def n_labels(self) -> int:
        """The number of labels."""
        return int(self.labels.shape[-1])

    def label_totals(self) -> tuple[Array, Array]:
        """For each label, the weight of the rows that have it, and of those in which it is known.

        Example:
            >>> data = TrainingData.create(np.eye(2), [[1, 0], [np.nan, 1]], [2, 3])
            >>> [total.tolist() for total in data.label_totals()]
            [[2.0, 3.0], [2.0, 5.0]]
        """
        weights, y, zeros = jnp.asarray(self.weights, float), self.labels, jnp.zeros(self.n_labels)
        known = zeros + weights.sum() if self.known is None else weights @ self.known.astype(float)
        if isinstance(y, SparseRows):
            return zeros.at[y.indices].add(weights[:, None] * y.values), known
        return weights @ y.astype(float), known

    def take(self, rows: Any) -> Self:
        """Select rows by number, slice or mask."""
        return jax.tree.map(lambda leaf: leaf[rows], self)

    def padded(self, n_rows: int) -> Self:
        """Append rows of weight 0 on the host, up to ``n_rows``. They change no fit."""
        return pad_rows(self, n_rows)


def as_features(X: Any) -> Features:
    """Convert a SciPy sparse matrix to ``SparseRows``, and other arrays to float32."""
    if isinstance(X, SparseRows):
        return X
    return SparseRows.from_scipy(X) if hasattr(X, "tocsr") else np.asarray(X, np.float32)


def as_inputs(X: Any) -> Any:
    """Convert an encoder's inputs to NumPy arrays in the same dicts and tuples. A list is rows."""

    def convert(path: Any, leaf: Any) -> Any:
        name = f"X{jax.tree_util.keystr(path)}"
        if hasattr(leaf, "tocsr"):
            raise ValueError(f"An encoder takes dense arrays: pass {name}.toarray().")
        try:
            array = np.asarray(leaf)
        except ValueError:
            raise ValueError(f"The rows of {name} differ in shape. Pad them to one.") from None
        if array.dtype.kind in "OUSMm" or not array.ndim or not len(array):
            raise ValueError(
                f"An encoder takes arrays of numbers whose first axis is the rows, but {name} has "
                f"dtype {array.dtype} and shape {array.shape}."
            )
        with np.errstate(over="ignore"):
            narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        kept = narrow == array if array.dtype.kind in "iu" else np.isfinite(narrow)
        if not kept.all():
            raise ValueError(
                f"{name} contains NaN, infinity or a value too large for {narrow.dtype}, first in "
                f"row {np.argwhere(~kept)[0, 0]}."
            )
        return narrow

    # A tokenizer's output is a Mapping but no pytree.
    X = dict(X) if isinstance(X, Mapping) else X
    inputs = jax.tree.map_with_path(convert, X, is_leaf=lambda node: isinstance(node, list))
    if len({len(leaf) for leaf in jax.tree.leaves(inputs)}) != 1:
        lengths = jax.tree.map(len, inputs)
        raise ValueError(f"The arrays of X must have one number of rows, but they have {lengths}.")
    return inputs


def count_rows(X: Any) -> int:
    """The number of rows of an array, a sparse matrix or a pytree of arrays."""
    return int(jax.tree.leaves(X)[0].shape[0])


def as_labels(Y: Any) -> np.ndarray:
    """Convert labels to a plain array. Entries that a NumPy mask hides become NaN."""
    if np.ma.is_masked(Y):
        return np.asarray(Y.astype(float).filled(np.nan))
    return np.asarray(Y.toarray() if hasattr(Y, "toarray") else Y)


def pad_rows(rows: Any, n_rows: int) -> Any:
    """Append zeros to the first axis of every leaf, on the host."""

    def pad(leaf: Any) -> np.ndarray:
        if len(leaf) > n_rows:
            raise ValueError(f"Cannot pad {len(leaf)} rows to {n_rows}.")
        if len(leaf) == n_rows:
            return np.asarray(leaf)
        padded = _aligned_zeros((n_rows, *leaf.shape[1:]), leaf.dtype)
        padded[: len(leaf)] = leaf
        return padded

    return jax.tree.map(pad, rows)


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """On a CPU, JAX uses an array that starts at a multiple of 64 bytes without copying it."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.zeros(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)


def bucket(n: int) -> int:
    """Round up by less than an eighth, so that inputs of similar size share a compiled program."""
    step = max(16, 2 ** (int(n).bit_length() - 4))
    return -(-n // step) * step
