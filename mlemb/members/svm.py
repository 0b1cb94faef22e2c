"""Linear support vector machines on n-grams, as a member."""

import warnings
from collections.abc import Iterable, Iterator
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
MARGIN_NOISE = 0.02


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
        weights = sample.effective_weights
        problems = ((X, present[:, label], weights * known[:, label]) for label in varying)
        settings = {"penalty": self.penalty, "C": self.C, "random_state": seed}
        columns = [sp.csr_array((1, X.shape[1]), dtype=np.float32)] * present.shape[1]
        intercepts = 2 * sample.prior - 1
        found = machines(problems, settings, X.nnz * len(varying))
        for label, (coefficients, intercept) in zip(varying, found, strict=True):
            columns[label], intercepts[label] = pruned(coefficients), intercept
        return self.replace(
            coefficients=sp.vstack(columns).T.tocsr(),
            intercepts=intercepts,
            floor=floor_of(sample.prior) + MARGIN_NOISE,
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


def machines(
    problems: Iterable[tuple[Any, np.ndarray, np.ndarray]], settings: dict[str, Any], entries: int
) -> Iterator[tuple[np.ndarray, float]]:
    """The weights and the intercept of an SVM for each problem of rows, labels and row weights.

    ``entries`` is about how many numbers the rows of all problems hold.
    """
    is_l2 = settings.get("penalty") != "l1"
    settings = settings | {"dual": is_l2, "tol": 0.1 if is_l2 else 0.02, "max_iter": 30}
    fits = (delayed(LinearSVC(**settings).fit)(*problem) for problem in problems)
    # liblinear's threads would share one random generator, and then no fit would repeat.
    processes = min(cpu_count(), _MOST_PROCESSES) if entries > _PARALLEL_ENTRIES else 1
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for machine in Parallel(processes, return_as="generator")(fits):
            yield machine.coef_, machine.intercept_[0]


def pruned(row: Any, most: int | None = None) -> sp.csr_array:
    """Weights ``(1, p)`` as a sparse row, without the negligible ones, and at most so many."""
    columns = row.indices if sp.issparse(row) else np.flatnonzero(row)
    values = row.data if sp.issparse(row) else row[0, columns]
    kept = np.flatnonzero(np.abs(values) > _NEGLIGIBLE * np.abs(values).max(initial=0))
    if most is not None and len(kept) > most:
        kept = np.sort(kept[np.argpartition(np.abs(values[kept]), -most)[-most:]])
    # Three digits are plenty, and a file can compress the rest away.
    digits, exponents = np.frexp(values[kept])
    rounded = np.ldexp(np.round(digits * 256) / 256, exponents).astype(np.float32)
    starts = np.array([0, len(kept)], np.int32)
    return sp.csr_array((rounded, columns[kept].astype(np.int32), starts), row.shape)
