"""Thresholds with a guaranteed precision or recall, by Learn-then-Test (Angelopoulos et al., 2021).

Both are a ratio of hits to a count of cells: of those accepted, or of those that are true. It is at
least ``target`` if a row's ``hits - target * count`` has a mean of at least 0. Rows are independent
while the cells of a row are not, so the test bets on one row after another (Waudby-Smith and
Ramdas, 2024). If the ratio is too low, the bettor's wealth reaches ``1 / risk`` with a probability
of at most ``risk``.

No test can rule out a rare row of unlimited weight. So no more than ``limit`` cells of a row are
accepted, and for recall a row with more true ones counts as that many. The worst row that could
come bounds the stake, so with few rows a precision is easier to prove if a row may have fewer
still. All this runs on the host, in float64, on rows in random order.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc, ndtr

_N_THRESHOLDS = 256
_PILOT_SHARE = 0.2
_LARGEST_STAKE = 0.9
_NEARLY = 0.97
# The exact test has this share of the risk, and starts where these shares of the rows have a cell.
_EXACT_SHARE, _EXACT_STARTS = 0.4, (0.12, 0.33)
_MOST_ACCEPTED = (64, 48, 32, 24, 16, 12, 8, 6, 4, 3, 2, 1)


class Finding(NamedTuple):
    """What the tests showed.

    Attributes:
        threshold: A proven threshold, or None.
        rows_needed: Without one, about how many rows a proof takes: infinity if none would.
        most: The threshold is proven for this many best cells of a row. None for a recall.
    """

    threshold: float | None
    rows_needed: float = np.inf
    most: int | None = None


def best_few(scores: np.ndarray, most: int | None) -> np.ndarray:
    """The scores, with minus infinity for all but each row's ``most`` best.

    A tie for the last place is left out as a whole, so that a child never stays without its parent.
    """
    if most is None or most >= scores.shape[1]:
        return scores
    return np.where(scores > np.partition(scores, -most - 1)[:, [-most - 1]], scores, -np.inf)


def for_precision(
    labels: np.ndarray, scores: np.ndarray, target: float, risk: float, limit: int
) -> Finding:
    """The lowest threshold found at which the cells that reach it have the target precision.

    Precision need not rise with the threshold, so the thresholds are tested in a fixed order, up to
    the first failure. Two tests share the risk, and the one that accepts more is taken.
    """

    def n_accepted(found: Finding) -> int:
        threshold = np.inf if found.threshold is None else found.threshold
        return int(np.sum(best_few(scores, found.most) >= threshold))

    by_bets = _by_betting(labels, scores, target, (1 - _EXACT_SHARE) * risk, limit)
    return max(by_bets, _of_best_cells(labels, scores, target, _EXACT_SHARE * risk), key=n_accepted)


def _of_best_cells(labels: np.ndarray, scores: np.ndarray, target: float, risk: float) -> Finding:
    """With one cell a row the hits are binomial, and that exact test needs far fewer rows."""
    best = best_few(scores, 1)
    is_tested = np.isfinite(best) & ~np.isnan(labels)
    grid = _spread(np.sort(best[is_tested]))[::-1]
    counts, hits = (
        _reaching(best[cells][None], grid)[0] for cells in (is_tested, is_tested & (labels == 1))
    )
    p_values, last, share = bdtrc(hits - 1, counts.astype(int), target), -1, 0.0
    for start in np.searchsorted(counts, len(labels) * np.array(_EXACT_STARTS)):
        share = share * (last >= start - 1) + risk / len(_EXACT_STARTS)
        if n_passed := _n_passed(p_values[start:], share):
            last = max(last, start + n_passed - 1)
    return Finding(float(grid[last]), most=1) if last >= 0 else Finding(None)


def _by_betting(
    labels: np.ndarray, scores: np.ndarray, target: float, risk: float, limit: int
) -> Finding:
    """The first rows are not tested, but choose how many cells of a row may be accepted.

    They also choose the order: down from the threshold that is easiest to prove. They may err, so
    half of the risk starts at a higher one, and joins the rest if it gets there.
    """
    n_pilot = int(np.ceil(_PILOT_SHARE * len(labels)))

    def outlook(most: int) -> float:
        pilot = labels[:n_pilot], best_few(scores[:n_pilot], most)
        _, gains, counts = _precision_gains(*pilot, n_pilot, target)
        return _expected_cells(gains, counts, len(labels) - n_pilot, target, risk, most)

    outlooks = {most: outlook(most) for most in (limit, *_MOST_ACCEPTED) if most <= limit}
    # The outlooks are noisy, so a row is held to fewer cells only for more than a slight gain.
    most = next(
        most for most, cells in outlooks.items() if cells >= _NEARLY * max(outlooks.values())
    )
    scores, limit = best_few(scores, most), most
    grid, gains, counts = _precision_gains(labels, scores, n_pilot, target)
    if not len(grid):
        return Finding(None, np.nan)
    # The variance is raised by that of a few cells, so that a lucky handful does not win.
    start = np.argmax(gains[:n_pilot].sum(0) / np.sqrt(counts[:n_pilot].sum(0) + 10))
    higher = np.searchsorted(cells := counts[:n_pilot].sum(0), cells[start] / 2)
    p_values = _p_values(gains[n_pilot:], counts[n_pilot:], target, risk, limit)
    n_above = _n_passed(p_values[higher:start], risk / 2)
    if n_below := _n_passed(p_values[start:], risk if higher + n_above == start else risk / 2):
        return Finding(float(grid[start + n_below - 1]), most=most)
    if n_above:
        return Finding(float(grid[higher + n_above - 1]), most=most)
    return Finding(None, _rows_needed(gains, target, risk, limit) / (1 - _PILOT_SHARE))


def for_recall(
    labels: np.ndarray, scores: np.ndarray, target: float, risk: float, limit: int
) -> Finding:
    """The highest threshold at which the cells that reach it have the target recall.

    Recall and the bettor's wealth both fall as the threshold rises, so all rows can serve both to
    choose the thresholds and to test them.
    """
    ranked = np.sort(scores[labels == 1])
    if not len(grid := _spread(ranked[: int((1 - target) * len(ranked)) + 1])):
        return Finding(None, np.nan)
    hits = _reaching(np.where(labels == 1, scores, -np.inf), grid)
    gains, counts = _capped(hits, np.sum(labels == 1, 1, keepdims=True), target, limit)
    if n_passed := _n_passed(_p_values(gains, counts, target, risk, limit), risk):
        return Finding(float(grid[n_passed - 1]))
    return Finding(None, _rows_needed(gains, target, risk, limit))


def _precision_gains(
    labels: np.ndarray, scores: np.ndarray, n_pilot: int, target: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Falling thresholds from the first rows, and each row's gain and count at each of them."""
    scores = np.where(np.isnan(labels), -np.inf, scores)
    ranked = np.sort(scores[:n_pilot][np.isfinite(scores[:n_pilot])])[::-1]
    # With more cells than this, the precision is hopelessly low.
    n_cells = int(1.5 * np.sum(labels[:n_pilot] == 1) / target) + 1
    grid = _spread(ranked[:n_cells])[::-1]
    hits = _reaching(np.where(labels == 1, scores, -np.inf), grid)
    return grid, hits - target * (counts := _reaching(scores, grid)), counts


def _expected_cells(
    gains: np.ndarray, counts: np.ndarray, n_tested: int, target: float, risk: float, limit: int
) -> float:
    """The most that a threshold is worth: its cells a row, times its chance to pass the test.

    The log of the wealth grows by about ``stake * gain - stake**2 * variance / 2`` a row.
    """
    n, variances = max(n_tested, 1), _variances(counts, target).mean(0)
    stakes = _stakes(variances, n, target, risk, limit)
    needed = -np.log(risk) / (n * stakes) + stakes * variances / 2
    chances = ndtr((gains.mean(0) - needed) / np.sqrt(variances * (1 / len(gains) + 1 / n)))
    return float(np.max(counts.mean(0) * chances, initial=0))


def _spread(ranked: np.ndarray) -> np.ndarray:
    """Evenly spaced ones of sorted scores, in rising order."""
    count = min(len(ranked), _N_THRESHOLDS)
    return np.unique(ranked[np.linspace(0, len(ranked) - 1, count).astype(int)])


def _reaching(scores: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """How many scores of each row reach each threshold, shape ``(n, T)``."""
    rising = np.sort(grid)
    counts = np.zeros((len(scores), len(grid) + 1))
    rows, columns = np.nonzero(scores >= rising.min(initial=np.inf))
    np.add.at(counts, (rows, np.searchsorted(rising, scores[rows, columns], "right")), 1)
    return counts[:, ::-1].cumsum(1)[:, ::-1][:, 1 + np.searchsorted(rising, grid)]


def _capped(
    hits: np.ndarray, counts: np.ndarray, target: float, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's gain, which is at least ``-target * limit``, and its capped count."""
    weights = limit / np.maximum(counts, limit)
    return weights * (hits - target * counts), weights * counts


def _n_passed(p_values: np.ndarray, risk: float) -> int:
    return int(np.cumprod(p_values <= risk).sum())


def _p_values(
    gains: np.ndarray, counts: np.ndarray, target: float, risk: float, limit: int
) -> np.ndarray:
    """For each threshold, one over the greatest wealth from betting on the rows in turn.

    A stake may depend on the earlier rows alone.
    """
    spreads, seen = _variances(counts, target), np.arange(1, len(gains) + 1)[:, None]
    variances = (spreads.cumsum(0) - spreads + target * (1 - target) * limit) / seen
    stakes = _stakes(variances, max(len(gains), 1), target, risk, limit)
    return np.exp(-np.log1p(stakes * gains).cumsum(0).max(0, initial=0))


def _variances(counts: np.ndarray, target: float) -> np.ndarray:
    """Of each row's gain, if the target were just met and its cells were mildly correlated."""
    return target * (1 - target) * counts * (0.8 + 0.2 * counts)


def _stakes(variances: np.ndarray, n: int, target: float, risk: float, limit: int) -> np.ndarray:
    """The best stakes for ``n`` rows, as far as the worst row would leave some wealth."""
    best = np.sqrt(-2 * np.log(risk) / (n * variances))
    return np.minimum(best, _LARGEST_STAKE / (target * limit))


def _rows_needed(gains: np.ndarray, target: float, risk: float, limit: int) -> float:
    """How many rows like these the best threshold and stake would take."""
    stakes = _LARGEST_STAKE / (target * limit) / 2.0 ** np.arange(8)
    growth = max(np.log1p(stake * gains).mean(0).max() for stake in stakes)
    return max(-np.log(risk) / growth, 1.5 * len(gains)) if growth > 0 else np.inf
