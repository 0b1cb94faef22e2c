"""One small network, shared by all labels, that turns a candidate's columns into log odds."""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from mlemb.functional._arrays import ratio
from mlemb.methods._shared import squared_norm
from mlemb.networks import MLP
from mlemb.training import Objective, Settings, TrainingData, train
from mlemb.training.loop import Terms, static

_SETTINGS = Settings(learning_rate=0.01, n_steps=1500, batch_size=32)
_L2, _LEAST_SPREAD = 2.0, 0.05


class Stack(struct.PyTreeNode):
    """A linear model plus a network, on each column and on its distance from the row's highest.

    Attributes:
        mean: What is taken off those inputs,
        spread: and what they are divided by.
        start: Fixed weights of the columns, which the rest corrects.
        params: The weights.
        hidden: The network's hidden widths.
    """

    mean: Any
    spread: Any
    start: Any
    params: Any
    hidden: tuple[int, ...] = static()

    @classmethod
    @partial(jax.jit, static_argnames=("cls", "hidden"))
    def fit(
        cls, key: Array, data: TrainingData, start: Array, n_rows: Any, hidden: tuple[int, ...]
    ) -> Self:
        """Fit to columns ``[n, K, E]``, of which ``data.known`` marks the real candidates.

        The penalty is that for ``n_rows`` independent rows.
        """
        inputs = _inputs(data.features, data.known)
        counted = (data.weights[:, None] * data.known)[..., None]
        mean = ratio(jnp.sum(inputs * counted, (0, 1)), counted.sum())
        variance = ratio(jnp.sum((inputs - mean[None, None]) ** 2 * counted, (0, 1)), counted.sum())
        network = MLP((*hidden, 1)).init(key, mean[None])["params"]
        last = f"kernel_{len(hidden)}"
        share = (jnp.sum(data.labels * counted[..., 0]) + 0.5) / (counted.sum() + 1)
        params = {
            "network": network | {last: 0.1 * network[last]},
            "linear": jnp.zeros_like(mean),
            "bias": jax.scipy.special.logit(share) - mean[: len(start)] @ start,
        }
        stack = cls(mean, jnp.sqrt(variance) + _LEAST_SPREAD, start, None, hidden)
        params, _ = train(key, params, Objective(_loss), _SETTINGS, data, (stack, _L2 / n_rows))
        return stack.replace(params=params)

    def __call__(self, columns: Array, is_valid: Array) -> Array:
        """Log odds ``[n, K]``."""
        z = (_inputs(columns, is_valid) - self.mean[None, None]) / self.spread[None, None]
        z = jnp.where(is_valid[..., None], z, 0)
        network: Any = MLP((*self.hidden, 1)).apply({"params": self.params["network"]}, z)
        fixed = jnp.where(is_valid, columns @ self.start, 0)
        return network[..., 0] + z @ self.params["linear"] + fixed + self.params["bias"]


def _inputs(columns: Array, is_valid: Array) -> Array:
    highest = jnp.max(columns, 1, keepdims=True, initial=-1e9, where=is_valid[..., None])
    return jnp.where(is_valid[..., None], jnp.dstack([columns, columns - highest]), 0)


def _loss(params: Any, context: Any, batch: TrainingData, key: Array) -> tuple[Array, Terms]:
    logits = context[0].replace(params=params)(batch.features, batch.known)
    errors = optax.sigmoid_binary_cross_entropy(logits, batch.labels)
    kernels = [leaf for leaf in params["network"].values() if leaf.ndim == 2]
    penalty = context[1] * squared_norm([kernels, params["linear"]])
    return jnp.sum(errors, 1, where=batch.known).mean() + penalty, {}
