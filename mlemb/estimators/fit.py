"""The one shape of every fit: rows -> features -> members -> decoder -> label sets."""

import abc
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, ClassVar, Self, TypeAlias

import jax
import numpy as np
from flax import struct

from mlemb.features import Features
from mlemb.members import rows
from mlemb.rules import Graph
from mlemb.training import Objective, TrainingData
from mlemb.training.loop import static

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


def pure_fit(implementation: Any) -> Callable[..., Any]:
    """A method's ``fit``, on its own ``OBJECTIVE`` even where that ``fit`` is another method's."""
    fit, objective = implementation.fit, getattr(implementation, "OBJECTIVE", None)
    takes_one = objective is not None and "objective" in inspect.signature(fit).parameters
    return _with_objective(fit, objective) if takes_one else fit


# Jobs share a batch only if they have the same function.
@lru_cache(64)
def _with_objective(fit: Callable[..., Any], objective: Objective) -> Callable[..., Any]:
    return partial(fit, objective=objective)


class Goal(struct.PyTreeNode):
    """What a prediction is asked for. A decoder fitted for one cost heeds only the rules."""

    cost: Any = None
    min_labels: int = static(0)
    max_labels: int | None = static(None)
    rules: Graph | None = static(None)


class Decoder(abc.ABC):
    """Turns the members' evidence into label sets. A subclass is a dataclass with ``scores``.

    If it is a pytree, such as a ``flax.struct.PyTreeNode``, its methods are pure and run in one
    program with the members. Otherwise they run on the host, on NumPy arrays.
    """

    measure: ClassVar[str] = "expected_cost"
    """What ``best_sets`` ranks by."""

    @abc.abstractmethod
    def scores(self, evidence: Evidence, goal: Goal) -> Any:
        """One score a label, shape ``[n, L]``, positive exactly where the label is predicted."""

    def predict(self, evidence: Evidence, goal: Goal) -> Any:
        """The label sets, as bools."""
        return self.scores(evidence, goal) > 0

    def top_k(self, evidence: Evidence, goal: Goal, k: int) -> tuple[Any, Any]:
        """Each row's best labels and their scores, best first, each of shape ``[n, k]``."""
        scores, labels = jax.lax.top_k(self.scores(evidence, goal), k)
        return labels, scores

    def best_sets(self, evidence: Evidence, goal: Goal, k: int) -> tuple[Any, Any]:
        """Each row's best sets ``[n, k, L]`` and their measures ``[n, k]``, if it can tell."""
        raise NotImplementedError

    def for_goal(self, goal: Goal) -> Self:
        """The decoder that the program gets. This runs on the host, so it may refuse the goal."""
        return self

    def _ranked_and_predicted(self, evidence: Evidence, goal: Goal, k: int) -> tuple[Any, ...]:
        return *self.top_k(evidence, goal, k), self.predict(evidence, goal)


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

    @property
    def decodes_on_host(self) -> bool:
        """Whether the decoder is no pytree."""
        return jax.tree_util.all_leaves([self.decoder])

    @property
    def host_parts(self) -> list[str]:
        """The parts that JAX cannot run, in words."""
        names = [
            f"the member {name!r} ({type(getattr(each, 'model', each)).__name__})"
            for name, each in self.members.items()
            if each.on_host
        ]
        return names + [f"the decoder {type(self.decoder).__name__}"] * self.decodes_on_host

    def evidence(self, X: Any) -> Evidence:
        """What each member says of rows that ``features`` has transformed."""
        found = {name: rows.evidence(member, X) for name, member in self.members.items()}
        return {name: jax.tree.map(finite, each) for name, each in found.items()}


def finite(values: np.ndarray) -> np.ndarray:
    """Refuse to turn NaN into a prediction."""
    require_finite(np.isfinite(values))
    return values


def require_finite(is_finite: np.ndarray) -> None:
    """Name the first row of which something is not finite."""
    if not is_finite.all():
        raise ValueError(
            f"The model's output for row {np.argwhere(~is_finite)[0, 0]} is not finite: its "
            "features are too large. Rescale them, or fit with scale=True."
        )
