"""How likely each training label is, given its row's features and its row's other labels.

The features speak through out-of-fold probabilities ``p``. A logistic regression then adds what the
other labels of the row say beyond them:

    logit P(y_l = 1) = (1 + a) logit p_l + b[number of other labels] + c Σ_k r_k + Σ_k r_k W_kl

where ``r = y - p`` and ``k`` runs over the other labels. It is fitted in folds too, or a wrong
label would leak into its own score. This runs on the host, in float64.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

_N_FOLDS, _N_STEPS = 5, 40
_SLIPS, _UNSEEN = 0.03, 0.1
_MOST_CONDITIONS, _N_SIZES = 128, 3
_PAIR_PENALTY, _SHARED_PENALTY = 2.0, 5.0


def conditional_logits(labels: np.ndarray, p: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The log odds of each label ``(n, L)``, which is 0, 1 or NaN. The rows are in random order."""
    known, present = ~np.isnan(labels), labels == 1
    p = np.clip(p.astype(float), 1e-7, 1 - 1e-7)
    residuals, offsets = np.where(known, present - p, 0), logit(p)
    sizes = np.minimum(present.sum(1, keepdims=True) - present, _N_SIZES - 1)
    others = residuals.sum(1, keepdims=True) - residuals
    shared = np.dstack([offsets / 4, others, np.eye(_N_SIZES)[sizes]])
    # Of very many labels, those that the features explain least have the most to add.
    conditions = np.argsort(-np.square(residuals).sum(0))[:_MOST_CONDITIONS]
    is_other = conditions[:, None] != np.arange(labels.shape[1])
    counted, folds = known * weights[:, None], np.arange(len(labels)) % _N_FOLDS
    parts, logits = (offsets, shared, residuals[:, conditions]), np.empty_like(offsets)
    for fold in range(_N_FOLDS):
        rest = folds != fold
        flat = _fit([part[rest] for part in parts], present[rest], counted[rest], is_other)
        logits[~rest] = _logits(flat, *(part[~rest] for part in parts))
    return logits


def chances_of_error(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """How likely each given label is wrong, from its ``conditional_logits``.

    A rare label is unlikely in every row, even where it is right. So a 1 is weighed as a slip,
    whose rate follows the label's frequency, against what its row says and a share for what no
    feature shows. Slips that hit all labels alike show in the rarest.
    """
    counts, n = np.sum(labels == 1, 0), np.sum(~np.isnan(labels), 0) + 1
    odds, prior = np.exp(np.clip(logits, -30, 30)), (counts + 0.5) / n
    among_unlikely = np.nanmean(labels[logits <= np.median(logits)])
    noise = np.clip(np.min((counts - 2 * np.sqrt(counts)) / n), 0, among_unlikely)
    of_one = (noise + _SLIPS * prior) / (np.maximum(odds - noise, odds / 4) + _UNSEEN * prior)
    odds = np.where(labels == 1, of_one, (noise + _SLIPS) * odds)
    return odds / (1 + odds)


def _logits(
    flat: np.ndarray, offsets: np.ndarray, shared: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    common, pairs = np.split(flat, [shared.shape[2]])
    return offsets + shared @ common + residuals @ pairs.reshape(residuals.shape[1], -1)


def _fit(
    parts: list[np.ndarray], present: np.ndarray, counted: np.ndarray, is_other: np.ndarray
) -> np.ndarray:
    _, shared, residuals = parts
    penalties = np.repeat([_SHARED_PENALTY, _PAIR_PENALTY], [shared.shape[2], is_other.size])
    # Scaling each number by its curvature at the start lets a few steps suffice.
    variances = counted * expit(parts[0]) * expit(-parts[0])
    curvatures = np.tensordot(variances, shared**2), (residuals.T**2 @ variances).ravel()
    scales = (np.concatenate(curvatures) + penalties) ** -0.5

    def loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        z = _logits(flat := scaled * scales, *parts)
        loss = np.sum(counted * (np.logaddexp(0, z) - present * z)) + penalties @ flat**2 / 2
        errors = counted * (expit(z) - present)
        slopes = np.tensordot(errors, shared), (residuals.T @ errors * is_other).ravel()
        return loss, (np.concatenate(slopes) + penalties * flat) * scales

    start, options = np.zeros(len(scales)), {"maxiter": _N_STEPS, "ftol": 1e-6}
    return (
        scales * minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x
    )
