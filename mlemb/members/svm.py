"""Linear support vector machines on n-grams, as a member."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from joblib import cpu_count
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC
from sklearn.utils.parallel import Parallel, delayed

from mlemb.members import rows
from mlemb.members.host import FOLDS, HostMember
from mlemb.members.rows import Sample
from mlemb.methods.mincost.members import as_evidence, floor_of

_STRENGTHS = 0.04 * 2.5 ** np.arange(6)
# C is chosen on some labels: the first number, or as many as make the second with the entries of X.
_FEWEST_PROBES, _PROBED_ENTRIES = 6, 2**21
_PARALLEL_ENTRIES, _MOST_PROCESSES = 2**27, 8
_NEGLIGIBLE = 0.005
_MARGIN_NOISE = 0.02


class Svm(HostMember):
    """One machine a label, with the squared hinge loss, by liblinear.

    That loss makes ``(1 + margin) / 2`` an estimate of the probability. Unlike a logistic model's,
    the estimate need not rise to 1, which suits a word that usually, but not always, means a label.

    Attributes:
        C: The weight of the loss. None chooses it on held-out rows.
        coefficients: Sparse, shape ``(p, L)``.
        intercepts: Shape ``(L,)``.
        floor: See ``as_evidence``.
    """

    view: ClassVar[str] = "ngrams"
    penalty: ClassVar[str] = "l2"
    C: Any = None
    coefficients: Any = None
    intercepts: Any = None
    floor: Any = None

    def cross_fit(self, seed: int, sample: Sample) -> tuple[Self, np.ndarray]:
        """Choose ``C``, and then fit without each fold and on all rows."""
        tuned = self.replace(C=self.C or self._best_strength(seed, sample))
        return super(Svm, tuned).cross_fit(seed, sample)

    def fit(self, seed: int, sample: Sample) -> Self:
        """Fit each label that varies, on the rows where it is known."""
        X = rows.for_sklearn(LinearSVC(), sample.X).astype(float)
        present, known = sample.labels == 1, ~np.isnan(sample.labels)
        varying = np.flatnonzero(present.any(0) & (known & ~present).any(0))
        is_l2, weights = self.penalty == "l2", sample.effective_weights
        settings = {"dual": is_l2, "tol": 0.1 if is_l2 else 0.02, "random_state": seed}
        fits = (
            delayed(LinearSVC(self.penalty, C=self.C, max_iter=30, **settings).fit)(
                X, present[:, label], weights * known[:, label]
            )
            for label in varying
        )
        # liblinear's threads would share one random generator, and then no fit would repeat.
        is_large = X.nnz * len(varying) > _PARALLEL_ENTRIES
        processes = min(cpu_count(), _MOST_PROCESSES) if is_large else 1
        columns = [sp.csr_array((1, X.shape[1]), dtype=np.float32)] * present.shape[1]
        intercepts = 2 * sample.prior - 1
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            machines = Parallel(processes, return_as="generator")(fits)
            for label, machine in zip(varying, machines, strict=True):
                sizes = np.abs(machine.coef_)
                kept = machine.coef_ * (sizes > _NEGLIGIBLE * sizes.max())
                # Three digits are plenty, and a file can compress the rest away.
                digits, exponents = np.frexp(kept)
                kept = np.ldexp(np.round(digits * 256) / 256, exponents)
                columns[label] = sp.csr_array(kept, dtype=np.float32)
                intercepts[label] = machine.intercept_[0]
        return self.replace(
            coefficients=sp.vstack(columns).T.tocsr(),
            intercepts=intercepts,
            floor=floor_of(sample.prior) + _MARGIN_NOISE,
        )

    def evidence(self, X: Any) -> np.ndarray:
        """Log odds, shape ``(n, L)``."""
        return as_evidence(self.floor, self._estimates(X), np)

    def _estimates(self, X: Any) -> np.ndarray:
        return (1 + (X @ self.coefficients).toarray() + self.intercepts) / 2

    def _best_strength(self, seed: int, sample: Sample) -> float:
        """Raise ``C`` for as long as the squared error of the estimates falls on one fold."""
        held_out = sample.folds(seed, FOLDS) == 0
        if held_out.all():
            return 1.0
        # The probes are drawn as often as they occur, which is how they count in any error.
        count = max(_FEWEST_PROBES, _PROBED_ENTRIES // max(sample.X.nnz, 1))
        draws = np.random.default_rng(seed).exponential(1 / sample.prior)
        probes = sample.replace(labels=sample.labels[:, np.argsort(draws)[:count]])
        training, check = probes.take(~held_out), probes.take(held_out)
        least, best = np.inf, _STRENGTHS[0]
        blind = check.weights @ np.nansum((training.prior - check.labels) ** 2, 1)
        for strength in _STRENGTHS:
            estimates = self.replace(C=strength).fit(seed, training)._estimates(check.X)
            error = check.weights @ np.nansum((np.clip(estimates, 0, 1) - check.labels) ** 2, 1)
            # Under a strong l1 penalty the first steps learn nothing, and their errors are noise.
            if error > least * 1.001 and least < 0.95 * blind:
                break
            least, best = min((least, best), (error, strength))
        return float(best)


class KeywordSvm(Svm):
    """The same on the presence of words, with a penalty that leaves each label a few of them."""

    view: ClassVar[str] = "words"
    penalty: ClassVar[str] = "l1"
