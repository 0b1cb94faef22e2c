"""Abilities that several estimators have."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from mlemb.estimators import explanation, label_checks
from mlemb.estimators.base import MultiLabelClassifier
from mlemb.estimators.fit import Goal
from mlemb.functional import costs
from mlemb.members import rows


class Embedding(MultiLabelClassifier):
    """An estimator that maps features and labels to one space."""

    def embed_features(self, X: Any) -> np.ndarray:
        """Where the model places each row's features, shape ``(n, n_components)``."""
        return rows.apply(self.implementation.embed_features, self.model_, self._features(X))

    def embed_labels(self, y: Any) -> np.ndarray:
        """Where the model places each label set, shape ``(n, n_components)``."""
        model = self.model_
        y = label_checks.check_label_sets(self._same_labels(y), name="y", n_labels=self.n_labels_)
        return rows.apply(self.implementation.embed_labels, model, y)


class Probabilistic(MultiLabelClassifier):
    """An estimator whose scores are log odds."""

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each label's probability, shape ``(n, L)``, strictly between 0 and 1."""
        return _probabilities(self.decision_function(X))

    def top_k(self, X: Any, k: int = 5) -> tuple[np.ndarray, np.ndarray]:
        """Each row's ``k`` best labels, and their probabilities if there is ``predict_proba``."""
        indices, scores = super().top_k(X, k)
        return indices, _probabilities(scores) if hasattr(self, "predict_proba") else scores


def _probabilities(logits: np.ndarray) -> np.ndarray:
    return expit(np.clip(logits.astype(float), -700, 36))


class CostSensitive(MultiLabelClassifier):
    """An estimator that is fitted for a cost."""

    cost: costs.CostLike

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """One minus the mean cost, so that higher is better: example-based F1 for ``"f1"``."""
        return 1 - self._mean_cost(X, y, sample_weight, self.cost)

    def _explain(self, X: Any, goal: Goal, k: int, label_names: Any) -> pd.DataFrame:
        return explanation.explain(self, X, goal, k, label_names)
