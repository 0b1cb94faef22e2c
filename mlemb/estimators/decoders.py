"""The decoders of the built-in methods."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mlemb.estimators.fit import Decoder, Evidence, Goal, best_first, finite
from mlemb.functional import costs
from mlemb.functional.decoding import allowed, candidate_margins
from mlemb.functional.neighbors import nearest_neighbors
from mlemb.members import rows
from mlemb.methods import dual_encoder, mincost, open_decoding
from mlemb.methods.mincost.combining import OutOfFold
from mlemb.rules import Graph
from mlemb.training.data import bucket, pad_rows


@dataclass(frozen=True)
class Threshold(Decoder):
    """Predicts the labels that the members score above 0 in the mean."""

    def scores(self, evidence: Evidence, goal: Goal) -> np.ndarray:
        """The mean evidence, changed as far as the rules demand."""
        scores = np.mean(list(evidence.values()), 0)
        return (
            scores if goal.rules is None else rows.apply(_obeying, None, scores, rules=goal.rules)
        )


@dataclass(frozen=True)
class LabelTable(Decoder):
    """Scores a row's vector against a dual encoder's table of labels."""

    head: dual_encoder.Head

    def scores(self, evidence: Evidence, goal: Goal) -> np.ndarray:
        """Every label's score, changed as far as the rules demand."""
        scores = rows.apply(dual_encoder.Head.scores, rows.on_device(self.head), evidence["rows"])
        return scores if goal.rules is None else Threshold().scores({"rows": scores}, goal)

    def top_k(self, evidence: Evidence, goal: Goal, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Without rules, no row needs a score for every label."""
        if goal.rules is not None:
            return super().top_k(evidence, goal, k)
        head = rows.on_device(self.head)
        return rows.apply(dual_encoder.Head.top_k, head, evidence["rows"], k=k)


@dataclass(frozen=True)
class Nearest(Decoder):
    """Predicts the candidate set whose code is nearest to the regressor's point.

    Attributes:
        codes: The candidates' points as predictions, shape ``(U, m)``.
        candidates: The label sets, shape ``(U, L)``.
        n_compared: How many of the nearest a label's score looks at.
    """

    codes: np.ndarray
    candidates: np.ndarray
    n_compared: int = 256
    measure = "distance"

    def scores(self, evidence: Evidence, goal: Goal) -> np.ndarray:
        """How much nearer a set with the label is than one without."""
        return rows.apply(_margins, self._padded(goal), evidence["regressor"], k=self.n_compared)

    def predict(self, evidence: Evidence, goal: Goal) -> np.ndarray:
        """The nearest candidate."""
        return self.best_sets(evidence, goal, 1)[0][:, 0]

    def best_sets(self, evidence: Evidence, goal: Goal, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The nearest candidates, and their distances."""
        return rows.apply(_nearest, self._padded(goal), evidence["regressor"], k=k)

    def _padded(self, goal: Goal) -> tuple[np.ndarray, ...]:
        n = len(self.candidates)
        usable = np.ones(n, bool) if goal.rules is None else goal.rules.allows(self.candidates)
        if not usable.any():
            raise ValueError(
                "Every candidate label set breaks a rule. Fit on rules.complete(y), give other "
                "candidates, or set decoder='search'."
            )
        return pad_rows((self.codes, self.candidates, usable), bucket(n))


@dataclass(frozen=True)
class Search(Decoder):
    """Turns the regressor's point into weights on the seen sets, and searches all sets."""

    weigher: open_decoding.Weigher
    cost: costs.Cost

    def scores(self, evidence: Evidence, goal: Goal) -> np.ndarray:
        """Each label's estimated probability, less 1 where it is not in the best set."""
        z = evidence["regressor"]
        return rows.apply(open_decoding.scores, self.weigher, z, self.cost, rules=goal.rules)

    def best_sets(self, evidence: Evidence, goal: Goal, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The best set and its runners-up, with their expected costs."""
        z = evidence["regressor"]
        return rows.apply(
            open_decoding.best_sets, self.weigher, z, self.cost, k=k, rules=goal.rules
        )


@dataclass(frozen=True)
class LeastCost(Decoder):
    """Stacks the evidence, models the label sets, and takes the one of least expected cost.

    Attributes:
        model: The stack and the joint model, without members.
        columns: The member behind each column of the stack.
        out_of_fold: How the members and the stack did on training rows that they had not seen.
    """

    model: mincost.Model
    columns: list[str]
    out_of_fold: OutOfFold | None = None

    def probabilities(self, evidence: Evidence, rules: Graph | None = None) -> np.ndarray:
        """Each label's probability, strictly between 0 and 1."""
        found = finite(self._run(mincost.probabilities, evidence, rules))
        return np.clip(found.astype(float), 1e-12, 1 - 1e-12)

    def decide(self, evidence: Evidence, goal: Goal) -> tuple[np.ndarray, np.ndarray]:
        """The best sets, and their expected costs."""
        limits = {"min_labels": goal.min_labels, "max_labels": goal.max_labels}
        labels, risks = self._run(mincost.decide, evidence, goal.rules, goal.cost, **limits)
        return checked_decision(labels, risks, goal)

    def scores(self, evidence: Evidence, goal: Goal) -> np.ndarray:
        """Each label's probability, less 1 where it is not in the best set."""
        return self.probabilities(evidence, goal.rules) - ~self.predict(evidence, goal)

    def top_k(self, evidence: Evidence, goal: Goal, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest labels, and their probabilities."""
        return best_first(self.probabilities(evidence, goal.rules), k)

    def predict(self, evidence: Evidence, goal: Goal) -> np.ndarray:
        """The best sets."""
        return self.decide(evidence, goal)[0]

    def best_sets(self, evidence: Evidence, goal: Goal, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The best set and its runners-up, with their expected costs."""
        limits = {"min_labels": goal.min_labels, "max_labels": goal.max_labels}
        return self._run(mincost.best_sets, evidence, goal.rules, goal.cost, k=k, **limits)

    def _run(
        self, function: Any, evidence: Evidence, rules: Graph | None, *others: Any, **static: Any
    ) -> Any:
        # A dropped member's columns stay, as zeros, so that one program serves whichever are kept.
        shape = next(iter(evidence.values())).shape[:2]
        columns = np.zeros((*shape, len(self.columns)), np.float32)
        for name, found in evidence.items():
            columns[..., np.equal(self.columns, name)] = np.atleast_3d(found)
        model = rows.on_device(self.model).replace(rules=rules)
        return rows.apply(function, model, columns, *others, **static)


def checked_decision(labels: Any, risks: Any, goal: Goal) -> tuple[np.ndarray, np.ndarray]:
    """Sets and their expected costs, unless the goal could not be met."""
    if goal.rules is not None and goal.min_labels and np.isposinf(risks).any():
        raise ValueError(f"No set of min_labels={goal.min_labels} was found that the rules allow.")
    return labels, finite(risks)


def _obeying(_: None, scores: Array, rules: Graph) -> Array:
    """Scores that are positive for the allowed set with the greatest sum of them."""
    scores, tiny = allowed.monotone(scores, rules), jnp.finfo(scores.dtype).tiny
    labels = jax.vmap(lambda row: allowed.greatest_gain(row, rules, 0, len(row)))(scores)
    return jnp.where(labels, jnp.maximum(scores, tiny), jnp.minimum(scores, -tiny))


def _margins(candidates: tuple[Array, Array, Array], z: Array, k: int) -> Array:
    return candidate_margins(z, *candidates[:2], where=candidates[2], k=k)


def _nearest(candidates: tuple[Array, Array, Array], z: Array, k: int) -> tuple[Array, Array]:
    codes, sets, is_real = candidates
    distances, nearest = nearest_neighbors(z, codes, k=min(k, len(sets)), where=is_real)
    return sets[nearest], distances
