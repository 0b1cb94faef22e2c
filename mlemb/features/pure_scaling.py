"""Fitted scaling as pure functions, for the program that predicts."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mlemb.functional._arrays import ratio
from mlemb.functional.sparse import Features, SparseRows, dense_floats

_KNOTS = 41
_HUGE = 1e18
# Rounding a value to float32 then moves it by at most 1.5e-5 deviations.
_MOST_AMPLIFIED = 256


class Scaling(struct.PyTreeNode, eq=False):
    """What ``Scaler.transform`` does, in the precision of JAX.

    Attributes:
        measured: The columns outside the bag, shape ``[m]``.
        mean: What is subtracted from each of them,
        factor: and what it is then multiplied by.
        ranked: Those of them that go by rank, and padding, shape ``[r]``.
        knots: For each of those, the start and the slope of each piece of its map, and the score
            at which the piece starts and ends, shape ``[4, r, pieces]``.
        source: Each measurement's place among the ``m`` values and then the ``r`` scores.
        place: Each column's place among the measurements, or ``m``. None without a bag.
        weights: What each column of the bag is multiplied by, and 0 for the others.
        is_amount: Which columns are amounts, or None if none is.
        length: The length of every row's words.
        tail: The size that no measurement exceeds.
        suits_float32: Whether float32 resolves every column, which it does not for epoch seconds.
    """

    measured: Any
    mean: Any
    factor: Any
    ranked: Any
    knots: Any
    source: Any
    place: Any
    weights: Any
    is_amount: Any
    length: Any
    tail: Any
    suits_float32: bool = struct.field(pytree_node=False)

    @classmethod
    def from_scaler(cls, scaler: Any) -> Self:
        """Lay a ``Scaler`` out in arrays, which are padded so that folds share a program."""
        measured, ranks = np.flatnonzero(~scaler.in_bag), scaler.ranks or {}
        m, room = len(measured), max(2 ** len(ranks).bit_length(), 8)
        place = np.where(scaler.in_bag, m, np.cumsum(~scaler.in_bag) - 1)
        ranked, knots, source = np.zeros(room, int), np.zeros((4, room, _KNOTS)), np.arange(m)
        for i, (column, (values, scores)) in enumerate(ranks.items()):
            ranked[i], source[place[column]] = place[column], m + i
            slopes = np.append(np.diff(scores) / np.diff(values), 0)
            knots[:, i, : len(values)] = values, slopes, scores, np.append(scores[1:], scores[-1])
        amplified = np.append(scaler.mean * scaler.factor, knots[0] * knots[1])
        steepest = max(scaler.factor.max(), knots[1].max())
        knots[1], factor = np.minimum(knots[1], _HUGE**2), np.minimum(scaler.factor, _HUGE**2)
        has_bag = m < len(place)
        return cls(
            *(measured, scaler.mean[measured], factor[measured], ranked, knots, source),
            place=place if has_bag else None,
            weights=factor * scaler.in_bag if has_bag else None,
            is_amount=scaler.is_amount if np.any(scaler.is_amount) else None,
            length=scaler.length,
            tail=scaler.tail,
            suits_float32=bool(np.abs(amplified).max() <= _MOST_AMPLIFIED and steepest < _HUGE),
        )

    def __call__(self, x: Features) -> Features:
        """Scale rows ``[n, p]``. Sparse ones stay sparse if there is a bag."""
        m = len(self.measured)
        if x.shape[1] != (p := m if self.place is None else len(self.place)):
            raise ValueError(f"The rows have {x.shape[1]} features, but the model has {p}.")
        if self.place is None:
            return self._standardised(dense_floats(x))
        if not isinstance(x, SparseRows):
            x = dense_floats(x)
            bag = self._bag(x, jnp.arange(p)[None])
            if not m:
                return bag
            standard = jnp.pad(self._standardised(x[:, self.measured]), [(0, 0), (0, 1)])
            return bag + standard[:, self.place]
        columns = jnp.asarray(x.indices, int)
        bag = self._bag(jnp.asarray(x.values, float), columns)
        if not m:
            return SparseRows(x.indices, bag, p)
        values = dense_floats(SparseRows(jnp.asarray(self.place)[columns], x.values, m + 1))[:, :m]
        columns = jnp.hstack([columns, jnp.broadcast_to(self.measured, values.shape)])
        return SparseRows(columns, jnp.hstack([bag, self._standardised(values)]), p)

    def _standardised(self, values: Array) -> Array:
        starts, slopes, lows, highs = self.knots[:, None]
        rises = _bounded(values[:, self.ranked, None] - starts, _HUGE**2) * slopes
        scores = lows[..., 0] + jnp.clip(rises, 0, highs - lows).sum(-1)
        values = jnp.hstack([values, scores])[:, self.source]
        z = _bounded((values - self.mean[None]) * self.factor[None], _HUGE)
        return z / jnp.sqrt(1 + (z / self.tail) ** 2)

    def _bag(self, values: Array, columns: Array) -> Array:
        values = _bounded(values * jnp.asarray(self.weights)[columns], _HUGE**2)
        is_amount = False if self.is_amount is None else jnp.asarray(self.is_amount)[columns]
        words = self.length * unit(jnp.where(is_amount, 0, values))
        if self.is_amount is None:
            return words
        return jnp.where(is_amount, jnp.arcsinh(values / self.tail) * self.tail, words)


class ColumnTokens(struct.PyTreeNode, eq=False):
    """Scales rows, and keeps the heaviest columns of each as tokens, in a row of length 1.

    Attributes:
        scale: The scaling.
        weights: What each column is then multiplied by.
        tokens: Each column's token, or -1.
        width: The most tokens of a row.
        n_tokens: The size of the table of tokens.
    """

    scale: Any
    weights: Any
    tokens: Any
    width: int = struct.field(pytree_node=False)
    n_tokens: int = struct.field(pytree_node=False)

    def __call__(self, x: Features) -> SparseRows:
        """The tokens of rows ``[n, p]``."""
        x = self.scale(x)
        if not isinstance(x, SparseRows):
            x = SparseRows(jnp.broadcast_to(jnp.arange(x.shape[1]), x.shape), x, x.shape[1])
        tokens = jnp.asarray(self.tokens)[x.indices]
        values = jnp.where(tokens < 0, 0, x.values * jnp.asarray(self.weights)[x.indices])
        kept = jax.lax.top_k(jnp.abs(values), min(self.width, values.shape[1]))[1]
        tokens, values = (jnp.take_along_axis(each, kept, 1) for each in (tokens, values))
        return SparseRows(jnp.maximum(tokens, 0), unit(values), self.n_tokens)


def as_floats(x: Features) -> Features:
    """Dense rows as floats, and sparse ones as they are."""
    return x if isinstance(x, SparseRows) else dense_floats(x)


def unit(rows: Array) -> Array:
    """Rows of length 1, or of zeros."""
    # Dividing by the largest first keeps the squares finite.
    rows = ratio(rows, jnp.abs(rows).max(1, keepdims=True))
    return rows / jnp.sqrt(jnp.maximum(jnp.sum(rows**2, 1, keepdims=True), 1))


def _bounded(values: Array, limit: float) -> Array:
    return jnp.clip(values, -limit, limit)
