"""Members of MinCostClassifier's blend that scikit-learn fits: a forest, or the user's model.

Each ``fit`` returns the member and its out-of-fold evidence; see ``methods.mincost.members``.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import logit
from sklearn.base import is_classifier
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.utils import get_tags

from mlemb.estimators import rows
from mlemb.estimators.base import Sample
from mlemb.estimators.forest import Trees
from mlemb.estimators.per_label import PerLabel
from mlemb.estimators.regressors import fit_copy, fit_regressor
from mlemb.methods.mincost.members import as_evidence

_FOLDS = 5
_SPLIT_TARGETS = 32
_MAX_TREE_ROWS = 20_000


@dataclass(frozen=True)
class ForestMember:
    """Extremely randomised trees, with the labels of each leaf's rows.

    Attributes:
        trees: The trees.
        prior: Each label's frequency.
        shares: Values, columns and row starts of a sparse ``leaves x 2L`` matrix: the share of a
            leaf's rows that have each label, then the share in which it is unknown.
    """

    trees: Trees
    prior: np.ndarray
    shares: tuple[np.ndarray, np.ndarray, np.ndarray]

    @classmethod
    def fit(cls, sample: Sample, seed: int) -> tuple[Self, np.ndarray]:
        """Grow the trees on bootstrap samples, so that each row has trees that never saw it.

        Weights count in the leaves alone: a heavy row would otherwise be in every sample.
        """
        (n, p), prior = sample.X.shape, _prior(sample)
        targets = _filled(sample, prior)
        if len(prior) > 2 * _SPLIT_TARGETS:
            # A random projection keeps the variance that splits reduce, at a fraction of the cost.
            shape = (len(prior), _SPLIT_TARGETS)
            targets = targets @ np.random.default_rng(seed).standard_normal(shape, np.float32)
        forest = ExtraTreesRegressor(
            n_estimators=int(np.clip(400_000 // n, 48, 200)),
            max_features=int(np.clip(400_000 // n, np.sqrt(p), max(0.2 * p, np.sqrt(p)))),
            min_samples_leaf=1 if n < 5000 else 3,
            bootstrap=True,
            max_samples=min(n, _MAX_TREE_ROWS),
            n_jobs=-1,
            random_state=seed,
        )
        small = sp.issparse(sample.X) and n * p <= 2**24
        X = sample.X.toarray() if small else rows.for_sklearn(forest, sample.X)
        forest.fit(X, targets if targets.shape[1] > 1 else targets[:, 0])

        trees = Trees.from_sklearn(forest)
        leaves = trees.leaf[forest.apply(X) + trees.roots]
        drawn = np.zeros(leaves.shape, bool)
        for tree, drawn_rows in enumerate(forest.estimators_samples_):
            drawn[drawn_rows, tree] = True
        shape = (n, int(trees.leaf[-1]) + 1)
        in_bag = _links(leaves, drawn * sample.weights[:, None], shape)
        flags = sp.hstack([sp.csr_array(a) for a in (sample.labels == 1, np.isnan(sample.labels))])
        shares = sp.csr_array(_normalised(in_bag.T) @ flags.astype(np.float32), dtype=np.float32)
        member = cls(trees, prior, (shares.data, shares.indices, shares.indptr))
        out_of_bag = _normalised(_links(leaves, ~drawn, shape))
        return member, rows.in_parts(member._evidence, out_of_bag, 4 * len(prior))

    def evidence(self, X: Any) -> np.ndarray:
        """Log odds for new rows, shape ``(n, L)``."""
        return self._evidence(self.trees.membership(X))

    def _evidence(self, membership: sp.csr_array) -> np.ndarray:
        shares = sp.csr_array(self.shares, shape=(membership.shape[1], 2 * len(self.prior)))
        present, unknown = np.hsplit((membership.astype(np.float32) @ shares).toarray(), 2)
        known = np.maximum(membership.sum(1)[:, None] - unknown, 0).astype(np.float32)
        return rows.apply(as_evidence, self.prior, (present + 1e-3 * self.prior) / (known + 1e-3))


@dataclass(frozen=True)
class UserMember:
    """A user's classifier or regressor, fitted on the labels that vary."""

    model: Any
    prior: np.ndarray
    varies: np.ndarray

    @classmethod
    def fit(cls, estimator: Any, sample: Sample, seed: int) -> tuple[Self, np.ndarray]:
        """Fit once for each left-out fold, then on all rows."""
        n, prior = len(sample.labels), _prior(sample)
        folds = np.random.default_rng(seed).permutation(n) % _FOLDS
        evidence = np.tile(logit(prior), (n, 1))
        for fold in range(min(_FOLDS, n) if n > 1 else 0):
            member = cls._fit_once(estimator, sample.take(folds != fold), prior, seed)
            evidence[folds == fold] = member.evidence(sample.X[folds == fold])
        return cls._fit_once(estimator, sample, prior, seed), evidence

    @classmethod
    def _fit_once(cls, estimator: Any, sample: Sample, prior: np.ndarray, seed: int) -> Self:
        varies = (sample.labels == 1).any(0) & (sample.labels == 0).any(0)
        sample = Sample(sample.X, sample.labels[:, varies], sample.weights)
        if not varies.any():
            model = None
        elif not is_classifier(estimator):
            model = fit_regressor(estimator, sample, _filled(sample, prior[varies]), seed)
        elif get_tags(estimator).target_tags.single_output:
            model = PerLabel.fit(estimator, sample, seed)
        elif np.isnan(sample.labels).any() and not getattr(estimator, "_takes_unknown", False):
            raise ValueError(
                f"{type(estimator).__name__} cannot train on unknown labels (NaN). Pass a "
                "classifier of one label, or a regressor, as estimator."
            )
        else:
            model = fit_copy(estimator, sample, sample.labels, seed)
        return cls(model, prior, varies)

    def evidence(self, X: Any) -> np.ndarray:
        """Log odds for new rows, shape ``(n, L)``."""
        evidence = np.tile(logit(self.prior), (X.shape[0], 1))
        if self.model is not None:
            # A probability of exactly 0 or 1 is no infinite evidence.
            limit = np.abs(evidence[:1, self.varies]) + 6
            scores = self._scores(rows.for_sklearn(self.model, X))
            evidence[:, self.varies] = np.clip(scores, -limit, limit)
        return evidence

    def _scores(self, X: Any) -> np.ndarray:
        if isinstance(self.model, PerLabel):
            return self.model.scores(X)
        if hasattr(self.model, "predict_proba"):
            p = self.model.predict_proba(X)
            return logit(np.column_stack([a[:, 1] for a in p]) if isinstance(p, list) else p)
        if hasattr(self.model, "decision_function"):
            return self.model.decision_function(X)
        estimates = np.asarray(self.model.predict(X), np.float32).reshape(X.shape[0], -1)
        return rows.apply(as_evidence, self.prior[self.varies], estimates)


def _prior(sample: Sample) -> np.ndarray:
    weights = (sample.weights / sample.weights.mean()).astype(np.float32)
    return (weights @ (sample.labels == 1) + 0.5) / (weights @ ~np.isnan(sample.labels) + 1)


def _filled(sample: Sample, prior: np.ndarray) -> np.ndarray:
    """Regression targets, with each unknown label at its mean."""
    return np.where(np.isnan(sample.labels), prior, sample.labels == 1)


def _links(leaves: np.ndarray, weights: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
    """A ``rows x leaves`` matrix, from each row's leaf and weight in every tree."""
    row, tree = np.nonzero(weights)
    return sp.csr_array((weights[row, tree].astype(np.float32), (row, leaves[row, tree])), shape)


def _normalised(matrix: Any) -> sp.csr_array:
    totals = matrix.sum(1)
    return sp.csr_array(sp.diags_array(1 / np.where(totals > 0, totals, 1)) @ matrix)
