"""Sums over all label sets of many rows, on the host, by dynamic programming over their size."""

from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

_TINY, _FEWEST_SUMMED = 1e-250, 24


def set_sums(
    p: np.ndarray,
    present: np.ndarray,
    n_others: np.ndarray,
    rest: float,
    log_sets: np.ndarray,
    size_weights: np.ndarray,
    sets: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The normalising constant of ``methods.mincost.joint``, and its slopes.

    Args:
        p: The probabilities of independent labels, shape ``(n, K)``.
        present: The labels that a row has for certain. Their ``p`` is 0.
        n_others: How many it has beyond the ``K`` for certain,
        rest: and how many more on average.
        log_sets: The log of each boosted set's extra mass, without its size's weight, ``(n, U)``.
        size_weights: Shape ``(S + 1,)``.
        sets: Shape ``(U, K)``.

    Returns:
        The constant's log, and the probabilities of each label, each size and each set's boost.
    """
    (n, width), counts = p.shape, np.arange(len(size_weights))
    # The likeliest labels are summed over one by one. The number of the others is Poisson.
    depth = min(np.count_nonzero(p, 1).max(), max(_FEWEST_SUMMED, 2 * len(counts)))
    first = np.argpartition(-p, min(depth, width - 1), 1)[:, :depth]
    likely = np.take_along_axis(p, first, 1).T
    mean = np.maximum(p.sum(1) - likely.sum(0), 0) + rest
    more = counts[:, None] - present.sum(1) - n_others
    before = [np.exp(xlogy(more.clip(0), mean) - mean - gammaln(more.clip(0) + 1)) * (more >= 0)]
    for each in likely:
        before.append(before[-1] * (1 - each))
        before[-1][1:] += before[-2][:-1] * each
    by_size = before.pop() * size_weights[:, None]
    # The mean size weight, given each count so far.
    later, with_label = np.tile(size_weights[:, None], n), np.empty_like(likely)
    for i in reversed(range(depth)):
        with_label[i] = np.einsum("cn,cn->n", before[i][:-1], shifted := later[1:] * likely[i])
        later *= 1 - likely[i]
        later[:-1] += shifted
    start: Any = before[0] if depth else by_size / size_weights[:, None]
    labels = p * np.einsum("cn,cn->n", start[:-1], later[1:])[:, None]
    np.put_along_axis(labels, first, with_label.T, 1)
    of_size = sets.sum(1)[:, None] == counts
    extra = np.exp(np.minimum(log_sets, 500)) * (of_size @ size_weights)
    total = by_size.sum(0)[:, None] + extra.sum(1, keepdims=True) + _TINY
    labels += present * by_size.sum(0)[:, None] + extra @ sets
    return np.log(total[:, 0]), labels / total, (by_size.T + extra @ of_size) / total, extra / total
