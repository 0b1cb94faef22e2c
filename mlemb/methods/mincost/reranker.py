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
from mlemb.networks.mlp import add_bias, scaled_normal
from mlemb.training import Objective, Settings, TrainingData, train
from mlemb.training.compiling import quick_jit
from mlemb.training.loop import Terms

_STEPS_PER_UNIT = 25
_L2, _LEAST_SPREAD = 8.0, 0.05


class Reranker(struct.PyTreeNode):
    """A linear model plus a network, on each column and on its distance from the row's highest.

    Attributes:
        mean: What is taken off those inputs,
        spread: and what they are divided by.
        start: Fixed weights of the columns, which the rest corrects.
        params: The weights.
    """

    mean: Any
    spread: Any
    start: Any
    params: Any

    @classmethod
    @partial(quick_jit, static_argnames=("cls", "width"))
    def fit(cls, key: Array, data: TrainingData, start: Array, n_rows: Any, width: int) -> Self:
        """Fit to columns ``[n, K, E]``, of which ``data.known`` marks the real candidates.

        The penalty is that for ``n_rows`` independent rows. ``width`` is that of the first layer.
        """
        inputs = _inputs(data.features, data.known)
        counted = (data.weights[:, None] * data.known)[..., None]
        mean = ratio(jnp.sum(inputs * counted, (0, 1)), counted.sum())
        variance = ratio(jnp.sum((inputs - mean[None, None]) ** 2 * counted, (0, 1)), counted.sum())
        share = (jnp.sum(data.labels * counted[..., 0]) + 0.5) / (counted.sum() + 1)
        keys, shapes = jax.random.split(key), [(len(mean), width), (width, width // 2)]
        params = {
            "first": scaled_normal()(keys[0], shapes[0]),
            "first_bias": jnp.zeros(width),
            "second": scaled_normal()(keys[1], shapes[1]),
            "second_bias": jnp.zeros(width // 2),
            "context": jnp.zeros(shapes[1]),
            "last": jnp.zeros(width // 2),
            "linear": jnp.zeros_like(mean),
            "bias": jax.scipy.special.logit(share) - mean[: len(start)] @ start,
        }
        reranker = cls(mean, jnp.sqrt(variance) + _LEAST_SPREAD, start, None)
        settings = Settings(learning_rate=0.01, n_steps=_STEPS_PER_UNIT * width, batch_size=32)
        params, _ = train(key, params, Objective(_loss), settings, data, (reranker, _L2 / n_rows))
        return reranker.replace(params=params)

    def __call__(self, columns: Array, is_valid: Array) -> Array:
        """Log odds ``[n, K]``."""
        z = (_inputs(columns, is_valid) - self.mean[None, None]) / self.spread[None, None]
        z = jnp.where(is_valid[..., None], z, 0)
        p = self.params
        linear = z @ p["linear"] + jnp.where(is_valid, columns @ self.start, 0)
        hidden = jax.nn.relu(add_bias(z @ p["first"], p["first_bias"]))
        # Each candidate also sees what the row's likeliest candidates look like.
        shares = jax.nn.softmax(jnp.where(is_valid, linear, -1e9))
        context = add_bias(
            jnp.einsum("nk,nkh->nh", shares, hidden) @ p["context"], p["second_bias"]
        )
        return jax.nn.relu(hidden @ p["second"] + context[:, None]) @ p["last"] + linear + p["bias"]


def _inputs(columns: Array, is_valid: Array) -> Array:
    highest = jnp.max(columns, 1, keepdims=True, initial=-1e9, where=is_valid[..., None])
    return jnp.where(is_valid[..., None], jnp.dstack([columns, columns - highest]), 0)


def _loss(params: Any, context: Any, batch: TrainingData, key: Array) -> tuple[Array, Terms]:
    logits = context[0].replace(params=params)(batch.features, batch.known)
    errors = optax.sigmoid_binary_cross_entropy(logits, batch.labels)
    penalty = context[1] * squared_norm([a for name, a in params.items() if "bias" not in name])
    return jnp.sum(errors, 1, where=batch.known).mean() + penalty, {}
