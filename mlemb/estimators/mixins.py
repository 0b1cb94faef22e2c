"""Abilities that several estimators have."""

import math
from typing import Any

import numpy as np
import optax
import pandas as pd
from scipy.special import expit

from mlemb.estimators import explanation, label_checks, validation
from mlemb.estimators.base import MultiLabelClassifier
from mlemb.estimators.fit import Evidence, Goal
from mlemb.functional import costs, metrics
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

    def _rank(self, evidence: Evidence, goal: Goal, k: int) -> tuple[np.ndarray, np.ndarray]:
        indices, scores = super()._rank(evidence, goal, k)
        return indices, _probabilities(scores) if hasattr(self, "predict_proba") else scores


def _probabilities(logits: np.ndarray) -> np.ndarray:
    return expit(np.clip(logits.astype(float), -700, 36))


class CostSensitive(MultiLabelClassifier):
    """An estimator that is fitted for a cost."""

    cost: costs.CostLike

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """One minus the mean cost, so that higher is better: example-based F1 for ``"f1"``."""
        y, predicted, weights = self._compared(X, y, sample_weight)
        cost = costs.get(self.cost).for_labels(self.n_labels_, self._names)
        return 1 - float(metrics.mean_cost(y, predicted, cost=cost, sample_weight=weights))

    @property
    def _names(self) -> Any:
        """The labels' names for a cost by name, or None."""
        return getattr(self, "label_names_", None)

    def _explain(self, X: Any, goal: Goal, k: int, label_names: Any) -> pd.DataFrame:
        decoder = self._fitted.decoder
        sets, values = self._decode(X, decoder.best_sets, goal, validation.check_count(k, "k"))
        names = explanation.label_names(self, label_names)
        return explanation.best_sets(sets, values, names, decoder.measure, X)
