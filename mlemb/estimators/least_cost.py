"""The decoder of ``MinCostClassifier``."""

from typing import Any

from flax import struct
from jax import Array

from mlemb.estimators.fit import Decoder, Evidence, Goal
from mlemb.methods.mincost.joint import Joint
from mlemb.methods.mincost.stack import Stack


class LeastCost(Decoder, struct.PyTreeNode):
    """Stacks the evidence, models the label sets, and takes the one of least expected cost."""

    stack: Stack
    joint: Joint

    def probabilities(self, evidence: Evidence, goal: Goal) -> Array:
        """Each label's probability."""
        return self.joint.probabilities(self.stack(evidence), goal.rules)

    def decide(self, evidence: Evidence, goal: Goal) -> tuple[Array, Array]:
        """The best sets, and their expected costs."""
        return self.joint.decide(self.stack(evidence), **vars(goal))

    def decide_with_probabilities(self, evidence: Evidence, goal: Goal) -> tuple[Array, ...]:
        """Both, from one pass of the members."""
        return *self.decide(evidence, goal), self.probabilities(evidence, goal)

    def predict(self, evidence: Evidence, goal: Goal) -> Array:
        """The best sets."""
        return self.decide(evidence, goal)[0]

    def scores(self, evidence: Evidence, goal: Goal) -> Array:
        """Each label's probability, less 1 where it is not in the best set."""
        p = self.probabilities(evidence, goal).clip(1e-12, 1 - 1e-7)
        return p - ~self.predict(evidence, goal)

    def top_k(self, evidence: Evidence, goal: Goal, k: int) -> tuple[Any, Any]:
        """The likeliest labels, and their probabilities."""
        return self.joint.top_k(self.stack(evidence), k, goal.rules)

    def best_sets(self, evidence: Evidence, goal: Goal, k: int) -> tuple[Any, Any]:
        """The best set and its runners-up, with their expected costs."""
        return self.joint.best_sets(self.stack(evidence), k=k, **vars(goal))
