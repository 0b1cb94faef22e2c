"""The decoder of ``MinCostClassifier``."""

from typing import Any

import numpy as np
from flax import struct
from jax import Array
from scipy.special import logit

from mlemb.estimators.fit import Decoder, Evidence, Fit, Goal
from mlemb.estimators.predictor import predictor, run
from mlemb.features.scaling import Unscaled
from mlemb.members.regressors import PureModel
from mlemb.methods.mincost.joint import Joint
from mlemb.methods.mincost.stack import Regression, Stack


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


def from_probabilities(
    joint: Joint, p: np.ndarray, method: str, goal: Goal, as_sparse: bool = False, **options: Any
) -> Any:
    """What a method of the decoder gives for probabilities ``(n, L)`` in place of the stack's."""
    n = p.shape[1]
    fit = Fit(Unscaled(), {"given": PureModel(_as_column, None)}, of_given_logits(joint))
    function = predictor(fit, method, goal, **options)
    return run(fit, function, logit(p.clip(1e-12, 1 - 1e-7)), 8 * n, as_sparse)


def of_given_logits(joint: Joint) -> LeastCost:
    """A decoder whose stack passes on the evidence ``given``: log odds, shape ``[n, L, 1]``."""
    n = joint.n_labels
    as_given = Regression(np.full(n, 0.5), np.ones((n, 1), bool), np.eye(6)[0], np.zeros((n, 3)))
    return LeastCost(Stack(("given",), n, as_given), joint)


def _as_column(_: None, logits: Array) -> Array:
    return logits[..., None]
