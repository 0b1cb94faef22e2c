"""The one shape of every fit: rows -> features -> members -> decoder -> label sets."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import jax
import numpy as np
from flax import struct

from mlemb.features import Features
from mlemb.members import rows
from mlemb.rules import Graph
from mlemb.training import TrainingData

Evidence: TypeAlias = dict[str, Any]
"""What each member says of some rows, by its name."""


class Job(struct.PyTreeNode):
    """A compiled part of a fit, ``fit(*arguments)``. Experiments run many under one vmap."""

    fit: Callable[..., Any]
    seed: int
    config: Any
    data: TrainingData
    validation: TrainingData | None = None

    @property
    def arguments(self) -> tuple[Any, ...]:
        """The key, the config, the training rows and the held-out rows."""
        return jax.random.key(self.seed), self.config, self.data, self.validation


class Goal(NamedTuple):
    """What a prediction is asked for. A decoder fitted for one cost heeds only the rules."""

    cost: Any = None
    min_labels: int = 0
    max_labels: int | None = None
    rules: Graph | None = None


class Decoder(abc.ABC):
    """Turns the members' evidence into label sets. A subclass is a dataclass with ``scores``."""

    measure: ClassVar[str] = "expected_cost"
    """What ``best_sets`` ranks by."""

    @abc.abstractmethod
    def scores(self, evidence: Evidence, goal: Goal) -> np.ndarray:
        """One score a label, shape ``(n, L)``, positive exactly where the label is predicted."""

    def predict(self, evidence: Evidence, goal: Goal) -> np.ndarray:
        """The label sets, as bools."""
        return self.scores(evidence, goal) > 0

    def top_k(self, evidence: Evidence, goal: Goal, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's best labels and their scores, best first, each of shape ``(n, k)``."""
        return best_first(self.scores(evidence, goal), k)

    def best_sets(self, evidence: Evidence, goal: Goal, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's best sets ``(n, k, L)`` and their measures ``(n, k)``, if it can tell."""
        raise NotImplementedError


@dataclass(frozen=True)
class Fit:
    """All that an estimator has learned.

    Attributes:
        features: From checked rows to arrays.
        members: By name, each with ``evidence(x)``, and ``on_host`` to say where that runs.
        decoder: From their evidence to label sets.
        model: What the method's pure ``fit`` returned, if it has one.
    """

    features: Features
    members: dict[str, Any]
    decoder: Decoder
    model: Any = None

    def evidence(self, X: Any) -> Evidence:
        """What each member says of rows that ``features`` has transformed."""
        found = {name: rows.evidence(member, X) for name, member in self.members.items()}
        return {name: jax.tree.map(finite, each) for name, each in found.items()}


def best_first(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns of each row's ``k`` highest scores, and those. Of equals, the first."""
    least = np.partition(scores, -k, 1)[:, -k, None]
    above, tied = scores > least, scores == least
    chosen = above | (tied & (tied.cumsum(1) <= k - above.sum(1, keepdims=True)))
    columns, found = chosen.nonzero()[1].reshape(-1, k), scores[chosen].reshape(-1, k)
    order = np.argsort(-found, 1, kind="stable")
    return np.take_along_axis(columns, order, 1), np.take_along_axis(found, order, 1)


def finite(values: np.ndarray) -> np.ndarray:
    """Refuse to turn NaN into a prediction."""
    if not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(values))[0, 0]
        raise ValueError(
            f"The model's output for row {row} is not finite: its features are too large. "
            "Rescale them, or fit with scale=True."
        )
    return values
