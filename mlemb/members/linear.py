"""Linear models as members. scikit-learn fits one a label, and JAX evaluates them all."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
import sklearn  # It loads a model's module when first asked, which prediction never does.
from flax import struct
from jax import Array
from scipy.special import expit, logit
from sklearn.exceptions import ConvergenceWarning

from mlemb.features.terms import unit_rows
from mlemb.functional._arrays import ratio
from mlemb.functional.sparse import Features, SparseRows, matmul
from mlemb.members import rows
from mlemb.members.base import HostMember, as_evidence, floor_of
from mlemb.members.postings import Postings
from mlemb.members.rows import Sample

# C is chosen on some labels: the first number, or as many as make the second with the entries of X.
_FEWEST_PROBES, _PROBED_ENTRIES = 6, 2**21
_NEGLIGIBLE, _MARGIN_NOISE = 0.005, 0.02


class Linear(HostMember):
    """Logistic regression with a ridge penalty.

    Attributes:
        C: The weight of the loss, for rows of length 1. None chooses it on a fold.
        weights: Shape ``[p, L]``, or ``Postings`` that hold those of sparse rows.
        intercepts: Shape ``[L]``.
        floor: If the outputs are margins and not log odds, see ``as_evidence``.
        view: Which form of the rows it reads.
    """

    on_host: ClassVar[bool] = False
    strengths: ClassVar[Any] = 0.5 * 3.0 ** np.arange(9)
    C: Any = None
    weights: Any = None
    intercepts: Any = None
    floor: Any = None
    view: str = struct.field(pytree_node=False, default="matrix", kw_only=True)  # type: ignore[misc]

    def cross_fit(self, seed: int, sample: Sample) -> tuple[Self, np.ndarray]:
        """Choose ``C``, and then fit without each fold and on all rows."""
        tuned = self.replace(C=self.C or self._best_strength(seed, sample))
        return super(Linear, tuned).cross_fit(seed, sample)

    def fit(self, seed: int, sample: Sample) -> Self:
        """Fit each label that varies, on the rows where it is known."""
        X = self._on_host(sample.X)
        used = np.flatnonzero((X != 0).sum(0) > sp.issparse(X))
        X, scales = X[:, used], self._scales(X[:, used])
        X = rows.for_sklearn(sklearn.svm.LinearSVC(), X * scales).astype(float)
        present, known = sample.labels == 1, ~np.isnan(sample.labels)
        member = self._blind(sample.prior)
        weights, intercepts = np.zeros((len(used), present.shape[1]), "f"), member.intercepts
        varies = present.any(0) & (known & ~present).any(0) & bool(len(used))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            for label in np.flatnonzero(varies):
                counted = sample.effective_weights * known[:, label]
                model = self._model(seed).fit(X, present[:, label], counted)
                weights[:, label], intercepts[label] = model.coef_[0] * scales, model.intercept_[0]
        return member.replace(weights=self._stored(weights, used, sample.X.shape[1]))

    def evidence(self, x: Features) -> Array:
        """Log odds, shape ``[n, L]``."""
        if isinstance(self.weights, Postings):
            sums = self.weights.sums(self._in_jax(x), len(self.intercepts))
        else:
            sums = matmul(x, self.weights)
        return self._log_odds(sums, jnp)

    def host_evidence(self, X: Any) -> np.ndarray:
        """The same in NumPy, so that a fit compiles nothing."""
        is_sparse = isinstance(self.weights, Postings)
        weights = self.weights.to_scipy(len(self.intercepts)) if is_sparse else self.weights
        sums = self._on_host(X) @ weights
        return self._log_odds(sums.toarray() if sp.issparse(sums) else sums, np)

    def _log_odds(self, sums: Any, xp: Any) -> Any:
        sums += self.intercepts[None]
        return sums if self.floor is None else as_evidence(self.floor, (1 + sums) / 2, xp)

    def _best_strength(self, seed: int, sample: Sample) -> float:
        """Raise ``C`` for as long as the squared error of the probabilities falls on one fold."""
        if (held_out := sample.fold == 0).all():
            return 1.0
        # The probes are drawn as often as they occur, which is how they count in any error.
        count = max(_FEWEST_PROBES, _PROBED_ENTRIES // max((sample.X != 0).sum(), 1))
        draws = np.random.default_rng(seed).exponential(1 / sample.prior)
        probes = sample.replace(labels=sample.labels[:, np.argsort(draws)[:count]])
        training, check = probes.take(~held_out), probes.take(held_out)
        least, best = np.inf, self.strengths[0]
        blind = check.weights @ np.nansum((training.prior - check.labels) ** 2, 1)
        for strength in self.strengths:
            p = expit(self.replace(C=strength).fit(seed, training).host_evidence(check.X))
            error = check.weights @ np.nansum((p - check.labels) ** 2, 1)
            # Under a strong L1 penalty the first steps learn nothing, and their errors are noise.
            if error > least * 1.001 and least < 0.95 * blind:
                break
            least, best = min((least, best), (error, strength))
        return float(best)

    def _model(self, seed: int) -> Any:
        return sklearn.linear_model.LogisticRegression(C=self.C or 1, tol=1e-4)

    def _blind(self, prior: np.ndarray) -> Self:
        return self.replace(intercepts=logit(prior))

    def _on_host(self, X: Any) -> Any:
        return X

    def _in_jax(self, x: Any) -> SparseRows:
        return x

    def _scales(self, X: Any) -> np.ndarray:
        """What brings the rows to a mean squared length of 1."""
        return np.full(X.shape[1], max(float((X * X).sum()) / X.shape[0], 1e-12) ** -0.5)

    def _stored(self, weights: np.ndarray, used: np.ndarray, n_columns: int) -> Any:
        stored = np.zeros((n_columns, weights.shape[1]), np.float32)
        stored[used] = weights
        return stored


class NGramSvm(Linear):
    """Support vector machines on a text's terms, with the squared hinge loss.

    That loss makes ``(1 + margin) / 2`` an estimate of the probability. Unlike a logistic model's,
    the estimate need not rise to 1, which suits a word that usually, but not always, means a label.
    """

    strengths: ClassVar[Any] = 0.08 * 2.5 ** np.arange(6)
    view: str = struct.field(pytree_node=False, default="terms", kw_only=True)  # type: ignore[misc]

    def _model(self, seed: int) -> Any:
        return sklearn.svm.LinearSVC(
            C=self.C or 1, dual=True, tol=0.1, max_iter=30, random_state=seed
        )

    def _blind(self, prior: np.ndarray) -> Self:
        return self.replace(intercepts=2 * prior - 1, floor=floor_of(prior) + _MARGIN_NOISE)

    def _on_host(self, X: Any) -> Any:
        return unit_rows(X)

    def _in_jax(self, x: Any) -> SparseRows:
        return replace(x, values=ratio(x.values, jnp.linalg.norm(x.values, axis=1)[:, None]))

    def _stored(self, weights: np.ndarray, used: np.ndarray, n_columns: int) -> Any:
        terms, labels = np.nonzero(
            np.abs(weights) > _NEGLIGIBLE * np.abs(weights).max(0, initial=0)
        )
        found, depth = weights[terms, labels], weights.shape[1]
        entries = used[terms], labels, found[:, None], np.abs(found)
        return Postings.keep_best(*entries, n_terms=n_columns, depth=depth)


class KeywordSvm(NGramSvm):
    """The same on the presence of terms, with a penalty that leaves each label a few of them."""

    strengths: ClassVar[Any] = 0.1 * 2.5 ** np.arange(6)

    def _model(self, seed: int) -> Any:
        return sklearn.svm.LinearSVC(
            "l1", C=self.C or 1, dual=False, tol=0.02, max_iter=30, random_state=seed
        )

    def _on_host(self, X: Any) -> Any:
        return (X != 0).astype(np.float32)

    def _in_jax(self, x: Any) -> SparseRows:
        return replace(x, values=1.0 * (x.values != 0))

    def _scales(self, X: Any) -> np.ndarray:
        root_idf = np.sqrt(1 + np.log((1 + X.shape[0]) / (1 + X.sum(0))))
        return root_idf * super()._scales(X * root_idf)
