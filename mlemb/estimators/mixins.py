"""Abilities that several estimators have."""

import math
from typing import Any

import numpy as np
import optax
import pandas as pd
from scipy.special import expit

from mlemb.estimators import explanation, label_checks, validation
from mlemb.estimators.base import MultiLabelClassifier
from mlemb.estimators.fit import Goal
from mlemb.functional import costs
from mlemb.members import rows
from mlemb.training import Settings


class Trained(MultiLabelClassifier):
    """An estimator that is trained by the optax loop."""

    learning_rate: float
    final_rate: float = 0.0
    n_steps: int | None
    batch_size: int
    optimizer: Any = "adam"
    patience: int | None = None
    data_parallel: bool = False

    def _settings(self, n_rows: int, *, epochs: float, least: int, most: int) -> Settings:
        """The loop's settings. By default the steps follow the rows, between two bounds."""
        # Rounding to a power of two lets folds and splits share a program.
        doublings = np.round(np.log2(epochs * n_rows / self.batch_size / least))
        steps = self.n_steps or int(np.clip(least * 2.0**doublings, least, most))
        named = isinstance(self.optimizer, str)
        return Settings(
            learning_rate=float(self.learning_rate),
            final_rate=float(self.final_rate),
            patience=float(self.patience or np.inf),
            n_steps=int(steps),
            batch_size=int(self.batch_size),
            optimizer=getattr(optax, self.optimizer) if named else self.optimizer,
            data_parallel=bool(self.data_parallel),
        )


class Embedding(MultiLabelClassifier):
    """An estimator that maps features and labels to one space."""

    n_components: Any

    def embed_features(self, X: Any) -> np.ndarray:
        """Where the model places each row's features, shape ``(n, n_components)``."""
        return rows.apply(self.implementation.embed_features, self.model_, self._features(X))

    def embed_labels(self, y: Any) -> np.ndarray:
        """Where the model places each label set, shape ``(n, n_components)``."""
        model = self.model_
        y = label_checks.check_label_sets(self._same_labels(y), name="y", n_labels=self.n_labels_)
        return rows.apply(self.implementation.embed_labels, model, y)

    def _size(self) -> int | None:
        """The embedding size that was asked for; a float is a share of the labels."""
        if isinstance(self.n_components, float):
            return math.ceil(self.n_components * self.n_labels_ - 1e-9)
        return None if self.n_components is None else int(self.n_components)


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
        sets, values = self._decode(X, "best_sets", goal, k=validation.check_count(k, "k"))
        names = explanation.label_names(self, label_names)
        return explanation.best_sets(sets, values, names, self.fit_.decoder.measure, X)
