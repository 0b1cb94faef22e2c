"""Feature scaling, chosen by what the features hold and not by their container."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import scipy.sparse as sp
from jax.tree_util import Partial

from mlemb.features import bags, measurements
from mlemb.features.pure_scaling import Scaling, as_floats

_BAG_DENSITY = 0.2
_BAG_COLUMNS = 32
_FEW_ROWS = 8


class Features(Protocol):
    """The first part of a fit: a dataclass that has learned from the rows, but not their labels.

    It may also have ``as_function()``, which gives ``transform`` as a callable pytree for JAX.
    """

    def transform(self, X: Any) -> Any:
        """From checked rows to what the members take: an array or a CSR matrix."""


@dataclass(frozen=True)
class Unscaled:
    """The user's features as they are."""

    def transform(self, X: Any) -> Any:
        """Refuse features whose squares overflow, which would make all rows equally far apart."""
        values = X.data if sp.issparse(X) else X
        if (largest := max(values.max(initial=0), -values.min(initial=0))) > 1e15:
            raise ValueError(
                f"X holds values of size {largest:g}, too large to use unscaled. Rescale them, or "
                "fit with scale=True."
            )
        return X

    def as_function(self) -> Partial:
        """The same in JAX, without the check."""
        return Partial(as_floats)


@dataclass(frozen=True)
class Scaler:
    """Standardises measurements, and weighs mostly-zero columns as a bag of words or of amounts.

    A measurement is centred, divided by its deviation and softly clipped; one with heavy tails is
    first replaced by its rank. Where the data are wide and mostly zero, the other columns form the
    bag, in which zeros stay zero. Its words are weighted by a mild idf, and brought to one length
    in each row. Its amounts keep their size.

    Attributes:
        in_bag: Which columns are in the bag.
        mean: What is subtracted from each measurement.
        factor: What each column is multiplied by; 0 for one that never varied.
        length: The length of every row's words.
        tail: The number of deviations that no measurement exceeds after soft clipping.
        ranks: For each measurement with heavy tails, some of its values and their normal scores.
        is_amount: Which columns of the bag are amounts.
        expects_empty: Whether rows of zeros were seen in training. If not, they get a warning.
    """

    in_bag: np.ndarray
    mean: np.ndarray
    factor: np.ndarray
    length: float
    tail: float = 4.0
    ranks: dict[int, np.ndarray] | None = None
    is_amount: Any = False
    expects_empty: bool = True

    @classmethod
    def fit(cls, X: Any, weights: np.ndarray) -> Self:
        """Learn the scaling from a float array or CSR matrix."""
        shares, p = weights / weights.sum(), X.shape[1]
        filled = np.asarray((X != 0).T @ shares)
        (in_bag, is_amount), (mean, factor) = np.zeros((2, p), bool), np.zeros((2, p))
        if p >= _BAG_COLUMNS and filled.mean() < _BAG_DENSITY:
            in_bag, is_amount, factor = bags.weigh(X, shares, filled)
        ranks: dict[int, np.ndarray] = {}
        for columns in _chunks(np.flatnonzero(~in_bag), X.shape[0]):
            mean[columns], factor[columns], found = measurements.fit(_dense(X[:, columns]), shares)
            ranks |= {int(columns[i]): table for i, table in found.items()}
        length = float(np.sqrt(filled[in_bag & ~is_amount].sum()))
        expects_empty = not in_bag.any() or len(_empty_rows(X)) > 0
        return cls(
            in_bag,
            mean,
            factor,
            length,
            ranks=ranks,
            is_amount=is_amount,
            expects_empty=expects_empty,
        )

    def transform(self, X: Any) -> Any:
        """Scale to float32: CSR if there is a bag, and otherwise an array."""
        measured = np.flatnonzero(~self.in_bag)
        standard = np.empty((X.shape[0], len(measured)), np.float32)
        size = max(1, 2**20 // max(len(measured), 1))
        for start in range(0, X.shape[0] if len(measured) else 0, size):
            standard[start : start + size] = self._standardised(X[start : start + size], measured)
        if not self.in_bag.any():
            return standard
        self.warn_of_blank_rows(X)
        bag = self._bag(X)
        if not len(measured):
            return bag
        rest = sp.csr_array(standard)
        columns = measured.astype(rest.indices.dtype)[rest.indices]
        return bag + sp.csr_array((rest.data, columns, rest.indptr), X.shape)

    def as_function(self) -> Scaling:
        """``transform`` in JAX, for dense rows and ``SparseRows``."""
        return Scaling.from_scaler(self)

    def warn_of_blank_rows(self, X: Any) -> None:
        """Warn of rows of zeros, unless training had one."""
        if not self.expects_empty and len(empty := _empty_rows(X)):
            warnings.warn(
                f"{len(empty):,} row(s) are blank, first row {empty[0]}. No training row was, so "
                "their predictions and expected costs mean little.",
                stacklevel=3,
            )

    def _bag(self, X: Any) -> sp.csr_array:
        X = sp.csr_array(X, dtype=float, copy=True)
        X.sum_duplicates()
        rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
        values = X.data * (self.factor * self.in_bag)[X.indices]
        is_amount = np.broadcast_to(self.is_amount, X.shape[1])[X.indices]
        norms = np.sqrt(np.bincount(rows, np.where(is_amount, 0, values) ** 2))
        words = values * (self.length / np.where(norms > 0, norms, 1))[rows]
        amounts = np.arcsinh(values / self.tail) * self.tail
        X.data = np.where(is_amount, amounts, words).astype(np.float32)
        X.eliminate_zeros()
        return X

    def _standardised(self, X: Any, measured: np.ndarray) -> np.ndarray:
        values = _dense(X[:, measured])
        for column, table in (self.ranks or {}).items():
            at = np.searchsorted(measured, column)
            values[:, at] = np.interp(values[:, at], *table)
        z = (values - self.mean[measured]) * self.factor[measured]
        return z / np.hypot(1, z / self.tail)


def for_later_rows(scaler: Scaler, n_rows: int) -> Scaler:
    """A column that the first batch shows as constant may vary later, so it must not be dropped."""
    if n_rows < _FEW_ROWS:
        warnings.warn(
            f"The first batch sets the scaling for good, and has only {n_rows} rows. Begin with a "
            "larger one, or scale the features yourself and set scale=False.",
            stacklevel=4,
        )
    return replace(scaler, factor=np.where(scaler.factor > 0, scaler.factor, 1))


def _empty_rows(X: Any) -> np.ndarray:
    return np.flatnonzero(np.asarray((X != 0).sum(1)).ravel() == 0)


def _chunks(columns: np.ndarray, n_rows: int) -> list[np.ndarray]:
    """Groups of columns small enough to copy as float64."""
    size = max(1, 2**23 // max(n_rows, 1))
    return [columns[i : i + size] for i in range(0, len(columns), size)]


def _dense(X: Any) -> np.ndarray:
    return np.asarray(X.toarray() if sp.issparse(X) else X, float)
