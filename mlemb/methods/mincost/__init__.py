"""The label set of least expected cost, under a learned distribution of label sets.

    rows -> members -> evidence -> stack -> candidates -> joint model -> label sets

This is the pure half of ``MinCostClassifier``. ``mlemb.blend`` fits it, on the host.
"""

from typing import Any

import jax
from flax import struct
from jax import Array

from mlemb.functional import costs
from mlemb.functional.sparse import Features
from mlemb.methods.mincost.joint import Joint
from mlemb.methods.mincost.stack import Stack
from mlemb.rules import Graph
from mlemb.training.loop import static

__all__ = ["Model", "decide", "evidence", "predict", "probabilities"]


class Model(struct.PyTreeNode):
    """A fitted blend.

    Attributes:
        members: By name, each with a pure ``evidence``.
        stack: Weighs and calibrates their evidence.
        joint: Models the label sets.
        rules: What probabilities and decisions obey: None, or ``Rules.for_labels(L, names)``.
    """

    members: dict[str, Any]
    stack: Stack
    joint: Joint
    rules: Graph | None = static(None)


def evidence(model: Model, x: Features) -> dict[str, Any]:
    """What each member says of scaled rows ``[n, p]``, by its name."""
    if on_host := [name for name, member in model.members.items() if member.on_host]:
        raise ValueError(f"The member {on_host[0]!r} runs on the host, and so not under jit.")
    return {name: member.evidence(x) for name, member in jax.device_put(model.members).items()}


def probabilities(model: Model, evidence: dict[str, Any]) -> Array:
    """Each label's probability, shape ``[n, L]``."""
    return model.joint.probabilities(model.stack(evidence), model.rules)


def decide(
    model: Model, evidence: dict[str, Any], cost: costs.CostLike, **limits: Any
) -> tuple[Array, Array]:
    """The best sets ``[n, L]`` and their risks ``[n]``. Takes ``min_labels``, ``max_labels``."""
    stack, joint = jax.device_put((model.stack, model.joint))
    return joint.decide(stack(evidence), costs.get(cost), model.rules, **limits)


def predict(model: Model, x: Features, cost: costs.CostLike) -> Array:
    """The sets of least expected cost for scaled rows, shape ``[n, L]``."""
    return decide(model, evidence(model, x), cost)[0]
