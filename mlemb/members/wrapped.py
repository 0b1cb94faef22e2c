"""Any scikit-learn model as a member."""

from typing import Any, Self

import numpy as np
from scipy.special import logit
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from mlemb.members import rows
from mlemb.members.base import HostMember, as_evidence, floor_of
from mlemb.members.per_label import PerLabel
from mlemb.members.regressors import fit_copy, fit_regressor
from mlemb.members.rows import Sample


class Wrapped(HostMember):
    """A scikit-learn classifier or regressor.

    Attributes:
        model: The user's model, then its fitted copy, or None if no label varies.
        prior: Each label's frequency.
        varies: The labels that the model is fitted on.
        floor: For a regressor, see ``as_evidence``.
        limit: How far evidence may exceed the prior's, since a probability of 0 is not infinite.
    """

    model: Any
    prior: Any = None
    varies: Any = None
    floor: Any = None
    limit: float = 6.0

    def fit(self, seed: int, sample: Sample) -> Self:
        """Fit a copy of the model, or one a label if it takes only one."""
        own, prior = self.model, sample.prior
        varies = (sample.labels == 1).any(0) & (sample.labels == 0).any(0)
        sample = sample.replace(labels=sample.labels[:, varies])
        if not varies.any():
            model = None
        elif not is_classifier(own):
            model = fit_regressor(own, sample, sample.targets, seed)
        elif get_tags(own).target_tags.single_output:
            model = PerLabel.fit(own, sample, seed)
        elif np.isnan(sample.labels).any() and not getattr(own, "takes_unknown", False):
            raise ValueError(
                f"{type(own).__name__} cannot train on unknown labels (NaN). Pass a classifier "
                "of one label, or a regressor."
            )
        else:
            model = fit_copy(own, sample, sample.labels, seed)
        return self.replace(model=model, prior=prior, varies=varies, floor=floor_of(prior[varies]))

    def evidence(self, X: Any) -> np.ndarray:
        """Log odds, shape ``(n, L)``."""
        evidence = np.tile(logit(self.prior), (X.shape[0], 1))
        if self.model is not None:
            limit = np.abs(evidence[:1, self.varies]) + self.limit
            scores = self._scores(rows.for_sklearn(self.model, X))
            evidence[:, self.varies] = np.clip(scores, -limit, limit)
        return evidence

    def _scores(self, X: Any) -> np.ndarray:
        if isinstance(self.model, PerLabel):
            return self.model.evidence(X)
        if hasattr(self.model, "predict_proba"):
            p = self.model.predict_proba(X)
            return logit(np.column_stack([a[:, 1] for a in p]) if isinstance(p, list) else p)
        if hasattr(self.model, "decision_function"):
            return self.model.decision_function(X)
        estimates = np.asarray(self.model.predict(X), np.float32).reshape(X.shape[0], -1)
        return as_evidence(self.floor, estimates, np).astype(np.float32)
