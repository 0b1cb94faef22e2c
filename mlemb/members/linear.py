"""Logistic regression for all labels at once, as a member."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit, logit
from threadpoolctl import threadpool_limits

from mlemb.members.host import HostMember
from mlemb.members.rows import Sample

# In units of a row's squared length, from the strongest down.
_PENALTIES = 2 / 3.0 ** np.arange(9)
_INTERCEPT_PENALTY = 0.5
# The penalty is chosen on as many folds as hold this many labels.
_JUDGED_LABELS = 4000


class Linear(HostMember):
    """Ridge-penalised logistic regression, by L-BFGS. New rows get the mean of the folds' models.

    Attributes:
        coefficients: Shape ``(p + 1, L)``, with the intercepts last.
    """

    coefficients: Any = None

    def fit(self, seed: int, sample: Sample) -> Self:
        """The member of ``cross_fit``, whose folds choose its settings."""
        return self.cross_fit(seed, sample)[0]

    # NumPy and SciPy each bring a BLAS, and their waiting threads slow each other tenfold.
    @threadpool_limits.wrap(limits=1, user_api="blas")
    def cross_fit(self, seed: int, sample: Sample) -> tuple[Self, np.ndarray]:
        """Weaken the penalty until that stops helping held-out rows, then fit every fold."""
        (n, p), prior = sample.X.shape, sample.prior
        folds = sample.folds(seed, 10 if n < 200 else 5)
        start = np.vstack([np.zeros((p, len(prior))), logit(prior)]).astype(np.float32)
        if folds.max() == 0:
            return self.replace(coefficients=start), _logits(start, sample.X)
        sample = sample.replace(X=sample.X.astype(np.float32), weights=sample.effective_weights)
        squares = sample.X.multiply(sample.X) if sp.issparse(sample.X) else np.square(sample.X)
        length = max(float(squares.sum()) / n, 1e-12)

        def without(fold: int, penalty: float, guess: np.ndarray) -> np.ndarray:
            return _solve(sample.take(folds != fold), penalty * length, start, guess)

        count = int(
            np.clip(
                np.ceil((folds.max() + 1) * _JUDGED_LABELS / sample.labels.size), 1, folds.max() + 1
            )
        )
        models, least, chosen = [start] * count, np.inf, _PENALTIES[0]
        for penalty in _PENALTIES:
            tried = [without(fold, penalty, guess) for fold, guess in enumerate(models)]
            loss = sum(_loss(sample.take(folds == k), each)[0] for k, each in enumerate(tried))
            if loss > least:
                break
            models, least, chosen = tried, loss, penalty
        # A guess from another fold has seen this one's rows, and unfinished steps would keep that.
        models += [without(fold, chosen, start) for fold in range(count, folds.max() + 1)]
        evidence = np.empty(sample.labels.shape, np.float32)
        for fold, model in enumerate(models):
            evidence[folds == fold] = _logits(model, sample.X[folds == fold])
        return self.replace(coefficients=np.mean(models, 0)), evidence

    def evidence(self, X: Any) -> np.ndarray:
        """Log odds, shape ``(n, L)``."""
        return _logits(self.coefficients, X)


def _logits(coefficients: np.ndarray, X: Any) -> np.ndarray:
    return np.asarray(X @ coefficients[:-1] + coefficients[-1])


def _loss(sample: Sample, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
    """The weighted log loss of the known labels, and its slope in each logit."""
    logits, labels = _logits(coefficients, sample.X), sample.labels == 1
    weights = sample.weights[:, None] * ~np.isnan(sample.labels)
    slopes = expit(logits) - labels
    losses = -np.log1p(-np.minimum(np.abs(slopes), np.float32(1 - 1e-7)))
    return float(np.sum(weights * losses, dtype=float)), weights * slopes


def _solve(sample: Sample, penalty: float, start: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Minimise the loss plus a penalty on the distance from ``start``."""
    penalties = np.array([[penalty]] * (len(start) - 1) + [[_INTERCEPT_PENALTY]], np.float32)
    # Rare labels have a flat loss. Steps that are longer for them make all converge together.
    variance = expit(start[-1]) * expit(-start[-1])
    scale = 1 / np.sqrt(variance * sample.weights.sum() + penalty)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        move = scale * flat.reshape(start.shape).astype(np.float32)
        loss, slopes = _loss(sample, start + move)
        gradient = np.vstack([sample.X.T @ slopes, slopes.sum(0)]) + penalties * move
        return loss + float(np.vdot(move, penalties * move)) / 2, (scale * gradient).ravel().astype(
            float
        )

    options = {"maxiter": 25, "maxcor": 4, "ftol": 1e-4}
    found = minimize(
        objective, ((guess - start) / scale).ravel(), jac=True, method="L-BFGS-B", options=options
    )
    return start + scale * found.x.reshape(start.shape).astype(np.float32)
