"""The decoders of the built-in methods, as pure pytrees."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mlemb.estimators.fit import Decoder, Evidence, Goal
from mlemb.functional import costs
from mlemb.functional.decoding import allowed, candidate_margins
from mlemb.functional.neighbors import nearest_neighbors
from mlemb.methods import dual_encoder, open_decoding
from mlemb.rules import Graph
from mlemb.training.data import bucket, pad_rows
from mlemb.training.loop import static


class Threshold(Decoder, struct.PyTreeNode):
    """Predicts the labels that the members score above 0 in the mean."""

    def scores(self, evidence: Evidence, goal: Goal) -> Array:
        """The mean evidence, changed as far as the rules demand."""
        return _obeying(jnp.stack(list(evidence.values())).mean(0), goal.rules)

    def probabilities(self, evidence: Evidence, goal: Goal) -> Array:
        """Each label's probability, if the scores are log odds."""
        return jax.nn.sigmoid(self.scores(evidence, goal))


class LabelTable(Decoder, struct.PyTreeNode):
    """Scores a row's vector against a dual encoder's table of labels."""

    head: dual_encoder.Head

    def scores(self, evidence: Evidence, goal: Goal) -> Array:
        """Every label's score, changed as far as the rules demand."""
        return _obeying(self.head.scores(evidence["rows"]), goal.rules)

    def top_k(self, evidence: Evidence, goal: Goal, k: int) -> tuple[Array, Array]:
        """Without rules, no row needs a score for every label."""
        if goal.rules is not None:
            return super().top_k(evidence, goal, k)
        return self.head.top_k(evidence["rows"], k)


class Nearest(Decoder, struct.PyTreeNode):
    """Predicts the candidate set whose code is nearest to the regressor's point.

    Attributes:
        codes: The candidates' points as predictions, shape ``[U, m]``.
        candidates: The label sets, shape ``[U, L]``.
        n_compared: How many of the nearest a label's score looks at.
        usable: Which candidates may be predicted. None is all.
    """

    codes: Any
    candidates: Any
    n_compared: int = static(256)
    usable: Any = None
    measure = "distance"

    def scores(self, evidence: Evidence, goal: Goal) -> Array:
        """How much nearer a set with the label is than one without."""
        z = evidence["regressor"]
        return candidate_margins(
            z, self.codes, self.candidates, where=self.usable, k=self.n_compared
        )

    def predict(self, evidence: Evidence, goal: Goal) -> Array:
        """The nearest candidate."""
        return self.best_sets(evidence, goal, 1)[0][:, 0]

    def best_sets(self, evidence: Evidence, goal: Goal, k: int) -> tuple[Array, Array]:
        """The nearest candidates, and their distances."""
        z, k = evidence["regressor"], min(k, len(self.codes))
        distances, nearest = nearest_neighbors(z, self.codes, k=k, where=self.usable)
        return jnp.asarray(self.candidates)[nearest], distances

    def for_goal(self, goal: Goal) -> Self:
        """With the candidates that the rules allow, padded so that folds share a program."""
        n = len(self.candidates)
        usable = np.ones(n, bool) if goal.rules is None else goal.rules.allows(self.candidates)
        if not usable.any():
            raise ValueError(
                "Every candidate label set breaks a rule. Fit on rules.complete(y), give other "
                "candidates, or set decoder='search'."
            )
        return pad_rows(self.replace(usable=usable), bucket(n))


class Search(Decoder, struct.PyTreeNode):
    """Turns the regressor's point into weights on the seen sets, and searches all sets."""

    weigher: open_decoding.Weigher
    cost: costs.Cost

    def scores(self, evidence: Evidence, goal: Goal) -> Array:
        """Each label's estimated probability, less 1 where it is not in the best set."""
        z = evidence["regressor"]
        return open_decoding.scores(self.weigher, z, self.cost, rules=goal.rules)

    def best_sets(self, evidence: Evidence, goal: Goal, k: int) -> tuple[Array, Array]:
        """The best set and its runners-up, with their expected costs."""
        z = evidence["regressor"]
        return open_decoding.best_sets(self.weigher, z, self.cost, k=k, rules=goal.rules)


def _obeying(scores: Array, rules: Graph | None) -> Array:
    """Scores that are positive for the allowed set with the greatest sum of them."""
    if rules is None:
        return scores
    scores, tiny = allowed.monotone(scores, rules), jnp.finfo(scores.dtype).tiny
    labels = jax.vmap(lambda row: allowed.greatest_gain(row, rules, 0, len(row)))(scores)
    return jnp.where(labels, jnp.maximum(scores, tiny), jnp.minimum(scores, -tiny))
