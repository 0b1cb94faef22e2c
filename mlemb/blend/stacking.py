"""Fitting the stack's logistic regressions, on the host: that takes less time than compiling."""

import numpy as np
from scipy.special import expit

from mlemb.methods.mincost.stack import Regression

_SHARED_PENALTY, _LABEL_PENALTY, _BIAS_PENALTY = 20.0, 30.0, 10.0
_NEWTON_STEPS, _STEP_SIZES, _CONVERGED = 8, (1.0, 0.3, 0.03), 1e-3
# The shared regression sees the true and the likely cells, and about so many of the others.
_LIKELY, _SAMPLED_CELLS = 0.05, 2**16
_MOST_OWN = 1024


def fit(
    scores: dict[str, np.ndarray], prior: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[Regression, np.ndarray, dict[str, float]]:
    """Fit to the members' out-of-fold evidence ``[n, L, E]``, with a weight for every cell.

    Returns:
        The regression, its log odds for each cell as if it had not seen that one, and each
        member's own log loss.
    """
    losses = {name: mean_loss(each.mean(-1), labels, weights) for name, each in scores.items()}
    columns = np.dstack(list(scores.values()))
    # Evidence that is the same in every row, as for a label without trees, does not count.
    mask = np.ptp(columns, axis=0) > 0
    mask |= ~mask.any(1, keepdims=True)
    regression, logits, pulls = _from(
        mask.any(0), Regression(prior, mask), columns, labels, weights
    )
    if mean_loss(logits, labels, weights) > min(losses.values()):
        # The penalty held it too near the members' mean. From the best one it can only gain.
        best = np.repeat(np.array([*losses.values()]), [a.shape[2] for a in scores.values()])
        start = best == best.min()
        regression, logits, pulls = _from(
            start, Regression(prior, mask | start), columns, labels, weights
        )
    # Taking off all of a cell's pull would turn its log odds against its label.
    return regression, logits - pulls / 2, losses


def mean_loss(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """The weighted mean log loss."""
    return float(np.sum(weights * _log_loss(logits, labels), dtype=float) / (weights.sum() or 1))


def _from(
    start: np.ndarray, blank: Regression, columns: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[Regression, np.ndarray, np.ndarray]:
    """With no data to say otherwise, the result is the mean of the columns of ``start``."""
    terms, own_terms = blank.terms(columns, np)
    shared = np.array([*start / start.sum(), 0, 1, 1, 0, 0], np.float32)
    logits = terms @ shared
    chances = np.clip(expit(logits) / _LIKELY + y, min(_SAMPLED_CELLS / y.size, 1), 1)
    cells = np.random.default_rng(0).random(y.shape, np.float32) < chances
    flat = (a[cells][None] for a in (terms, logits, y, weights / chances))
    moves, _, fitted = _logistic([_SHARED_PENALTY] * len(shared), *flat)
    logits, pulls = terms @ (shared := shared + moves[0]), np.zeros(y.shape, np.float32)
    pulls[cells] = fitted[0] * chances[cells]

    penalty = [_LABEL_PENALTY] * (len(start) + 1) + [_BIAS_PENALTY]
    own = np.zeros((len(blank.prior), len(penalty)), np.float32)
    frequent = np.argsort(-blank.prior, kind="stable")[:_MOST_OWN]
    by_label = (a.swapaxes(0, 1)[frequent] for a in (own_terms, logits, y, weights))
    own[frequent], logits.T[frequent], fitted = _logistic(penalty, *by_label)
    pulls.T[frequent] += fitted
    return blank.replace(shared=shared, own=own), logits, pulls


def _log_loss(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.maximum(logits, 0) - logits * labels + np.log1p(np.exp(-np.abs(logits)))


def _logistic(
    penalty: list[float], terms: np.ndarray, logits: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ridge-penalised logistic regressions by Newton's method, with a short line search.

    Each of m regressions has terms ``[n, d]``, and adds to its own log odds ``[n]``.

    Returns:
        The coefficients ``[m, d]``, the log odds with them ``[m, n]``, and about how far each
        cell has pulled its own.
    """

    def loss(w: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return np.sum(weights * _log_loss(logits, y), 1, float) + w**2 @ penalty / 2

    w = np.zeros((len(terms), len(penalty)), np.float32)
    least = loss(w, logits)
    for _ in range(_NEWTON_STEPS):
        p = expit(logits)
        hessian = terms.mT @ ((weights * p * (1 - p))[..., None] * terms) + np.diag(penalty)
        slope = terms.mT @ (weights * (y - p))[..., None] - (w * penalty)[..., None]
        move = np.linalg.solve(hessian, slope)[..., 0].astype(np.float32)
        shift, is_short = np.matmul(terms, move[..., None])[..., 0], abs(move).max(1) < _CONVERGED
        waiting = np.ones(len(w), bool)
        for size in _STEP_SIZES:
            tried = w + size * move, logits + size * shift
            found = loss(*tried)
            # What a short step gains is lost in the rounding of the loss.
            taken = waiting & (is_short | (found < least))
            w[taken], least[taken] = tried[0][taken], found[taken]
            logits, waiting = np.where(taken[:, None], tried[1], logits), waiting & ~taken
            if not waiting.any():
                break
        if np.all(is_short | waiting):
            break
    leverage = np.sum(terms @ np.linalg.inv(hessian).astype(np.float32) * terms, -1)
    return w, logits, leverage * weights * (y - expit(logits))
