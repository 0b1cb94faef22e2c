"""Telling the words of wide, mostly-zero data from its amounts, and weighing both."""

from typing import Any

import numpy as np
import scipy.sparse as sp

_IDF_POWER = 0.5
# Columns whose typical amounts differ by less than this are taken to have one unit.
_SAME_UNIT = 10.0


def weigh(X: Any, shares: np.ndarray, filled: np.ndarray) -> tuple[np.ndarray, ...]:
    """Which columns are in the bag, which of them are amounts, and each one's factor.

    Args:
        X: Rows.
        shares: Row weights that sum to 1.
        filled: The weighted share of rows in which each column is not 0.
    """
    X = abs(sp.csr_array(X, dtype=float))
    X.eliminate_zeros()
    sizes, columns, weights = X.data, X.indices, np.repeat(shares, np.diff(X.indptr))
    typical = _medians(sizes, columns, weights, filled)

    def share(holds: np.ndarray) -> np.ndarray:
        """Of each column's values other than 0."""
        return np.bincount(columns, weights * holds, len(filled)) / np.maximum(filled, 1e-300)

    is_indicator = share(sizes == typical[columns]) > 0.95
    in_bag = (filled < 0.5) | is_indicator
    # One column has too few values to judge by: most counts of words are 1, and few amounts are.
    whole = in_bag & ~is_indicator & (share(sizes % 1 == 0) > 0.95)
    has_counts = filled @ (whole * share(sizes == 1)) > 0.2 * (filled @ whole)
    is_count = whole & has_counts & (typical <= 10)
    is_weight = in_bag & (typical <= 1)
    is_word = is_count | (is_weight & _is_normalised(X, is_weight, shares))
    # A column of one value is a word, unless it is a rare one among amounts.
    others = in_bag & ~is_word
    is_word |= is_indicator & (filled[others & is_indicator].sum() >= filled[others].sum() / 2)
    is_amount, factor = in_bag & ~is_word & (filled > 0), np.zeros(len(filled))

    words = in_bag & is_word & (filled > 0)
    usual, is_rare = sizes < 1000 * typical[columns], np.bincount(columns, None, len(filled)) < 10
    mean = share(sizes * usual)[words] / share(usual)[words]
    factor[words] = (1 - np.log(filled[words])) ** _IDF_POWER / _blurred(mean, filled[words])
    if is_amount.any():
        common = np.exp(np.average(np.log(typical), weights=filled * is_amount))
        # Among amounts, a column with few values or none is taken to be like the others.
        is_amount |= (filled == 0) & (filled[is_amount].sum() > filled[words].sum())
        own = np.where(is_rare, common, np.exp(share(np.log(sizes))))[is_amount]
        factor[is_amount] = 1 / np.clip(common, own / _SAME_UNIT, own * _SAME_UNIT)
    return in_bag, is_amount, factor


def _blurred(means: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """The mean of a few cells would give them away, so each is kept only to within a tenth."""
    common = np.exp(filled @ np.log(means) / (filled.sum() or 1))
    return common * 2 ** (np.round(4 * np.log2(means / common)) / 4)


def _is_normalised(X: sp.csr_array, columns: np.ndarray, shares: np.ndarray) -> bool:
    """Whether these columns are blocks of rows of length or sum 1, as tf-idf is."""
    totals = np.array([X @ columns, X.power(2) @ columns])
    return bool(np.max(np.isclose(totals, totals.round(), rtol=1e-3) @ shares) > 0.8)


def _medians(sizes: Any, columns: Any, weights: Any, filled: np.ndarray) -> np.ndarray:
    """The weighted median of each column's values other than 0. 1 for a column without any."""
    if not len(sizes):
        return np.ones(len(filled))
    order = np.lexsort((sizes, columns))
    middle = np.searchsorted(np.cumsum(weights[order]), np.cumsum(filled) - filled * 0.499999)
    return np.where(filled > 0, sizes[order[np.minimum(middle, len(order) - 1)]], 1)
