"""Members that run on the host, and any scikit-learn model as one."""

from typing import Any, ClassVar, Self

import numpy as np
from flax import struct
from scipy.special import logit
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from mlemb.members import rows
from mlemb.members.per_label import PerLabel
from mlemb.members.regressors import fit_copy, fit_regressor
from mlemb.members.rows import Sample
from mlemb.methods.mincost.members import as_evidence, floor_of

FOLDS = 5


class HostMember(struct.PyTreeNode):
    """A member written with NumPy or another library. Its fields are its settings and its state.

    A subclass writes ``fit`` and ``evidence``. Where the rows hold raw text, its ``view`` may be
    ``"texts"``, to get one string a row in place of the ``"matrix"``. One that ``fits_once`` is
    fitted on most rows, and the blend is judged on the rest. One that ``takes_sparse_labels`` may
    be given a CSR matrix as labels, and then also fits once.
    """

    on_host: ClassVar[bool] = True
    view: ClassVar[str] = "matrix"
    fits_once: ClassVar[bool] = False
    takes_sparse_labels: ClassVar[bool] = False

    def fit(self, seed: int, sample: Sample) -> Self:
        """Return a copy that has learned from these rows."""
        raise NotImplementedError

    def evidence(self, X: Any) -> np.ndarray:
        """About the log odds of each label, shape ``(n, L)``, for an array or a CSR matrix."""
        raise NotImplementedError

    def cross_fit(self, seed: int, sample: Sample) -> tuple[Self, np.ndarray]:
        """The fitted member, and evidence for each judged row from a fit that did not see it."""
        folds = sample.folds(seed, FOLDS)
        fitted = self.fit(seed, sample)
        # Evidence may have a third axis, of several opinions on each label.
        opinions = np.shape(fitted.evidence(sample.X[:1]))[2:3]
        base = logit(sample.prior).reshape(-1, *(1 for _ in opinions))
        evidence = np.tile(base, (len(folds), 1, *opinions))
        judged = folds if sample.judged is None else folds[sample.judged]
        for fold in np.unique(judged) if folds.any() else ():
            member = self.fit(seed, sample.take(folds != fold))
            found = member.evidence(sample.X[folds == fold])
            if np.shape(found) != (shape := evidence[folds == fold].shape):
                raise ValueError(
                    f"{type(self).__name__} must give one number for each row and label, shape "
                    f"{shape}, but its evidence has shape {np.shape(found)}."
                )
            evidence[folds == fold] = found
        return fitted, evidence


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
