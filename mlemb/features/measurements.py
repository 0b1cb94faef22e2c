"""The centre and the spread of measured columns, in spite of wild values and heavy tails."""

import numpy as np
from scipy.special import ndtr, ndtri

_QUANTILE_ROWS, _WINDOW = 8192, 10
# A value this many times the range of the others away from them is a mistake, or a code.
_WILD = 20
# A Gaussian's deviation is 0.39 times the range between its deciles, and an exponential's 0.46.
_HEAVY = 0.5


def fit(values: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict]:
    """Each column's mean and inverse deviation, and the tables of those that go by rank.

    The mean and the deviation of such a column are those of its normal scores.
    """
    some = slice(None, None, -(-len(values) // _QUANTILE_ROWS))
    levels = [0.01, 0.1, 0.5, 0.9, 0.99]
    low, first, middle, last, high = _quantiles(values[some], shares[some], levels)
    values = _without_wild(values, low, high)
    is_heavy = (_moments(values, shares)[1] > _HEAVY * (last - first)) & (last > first)
    is_heavy &= len(values) >= 3 * _WINDOW
    ranks = {int(i): _normal_scores(values[:, i], shares) for i in np.flatnonzero(is_heavy)}
    for i, table in ranks.items():
        values[:, i] = np.interp(values[:, i], *table)
    mean, deviation = _moments(values, shares)
    varies = (np.ptp(values, axis=0) > 0) & (deviation > 0)
    # Where only a few cells differ from the rest, the moments would give those away.
    is_few = (np.sum(values != middle, 0) < _WINDOW) & (len(values) >= 5 * _WINDOW)
    mean = np.where(is_few, middle, mean)
    deviation = np.where(is_few, np.ldexp(1.0, np.frexp(deviation)[1]), deviation)
    return mean, varies / np.where(varies, deviation, 1), ranks


def _without_wild(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Move wild values to the edge of the others, which are those between ``low`` and ``high``."""
    if len(values) < 8:
        return values.copy()
    # Of a few rows, the first percentile is the least value, which may be the wild one.
    second, last_but_one = np.partition(values, [1, -2], 0)[[1, -2]]
    low, high = np.where(
        low < high,
        [np.maximum(low, second), np.minimum(high, last_but_one)],
        [second, last_but_one],
    )
    reach = np.where(low < high, _WILD * (high - low), np.inf)
    return np.where(
        (values < low - reach) | (values > high + reach), np.clip(values, low, high), values
    )


def _normal_scores(column: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Knots along a column, over where a Gaussian has the same share below it."""
    # Of many rows, even the last thousandth must stay apart: it may hold a rare label.
    reach = 3 if len(column) <= 2048 else 5
    # A knot is the mean of ten neighbouring values, so that a model's file holds no cell.
    margin = _WINDOW / 2 / len(column)
    levels = np.clip(ndtr(np.linspace(-reach, reach, 8 * reach + 1)), margin, 1 - margin)
    near = _quantiles(column, shares, levels + margin * np.linspace(-0.9, 0.9, _WINDOW)[:, None])
    knots = np.unique(near[0] + (near - near[0]).mean(0))
    below = (np.sign(knots[:, None] - column) + 1) @ shares / (2 * shares.sum())
    return np.array([knots, ndtri(below)])


def _moments(values: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = shares @ values
    return mean, np.sqrt(shares @ (values - mean) ** 2)


def _quantiles(values: np.ndarray, shares: np.ndarray, levels: np.ndarray | list) -> np.ndarray:
    # Without the nudge, rounding would decide where a level falls exactly between two rows.
    weights = None if np.ptp(shares) == 0 else shares
    return np.quantile(values, np.add(levels, 1e-9), 0, method="inverted_cdf", weights=weights)
