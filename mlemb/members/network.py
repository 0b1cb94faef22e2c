"""Dropout networks as a member, with logistic regressions that share their training steps."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mlemb.functional._arrays import known_labels
from mlemb.functional.sparse import Features, matmul
from mlemb.members.base import Folds, Member, label_prior
from mlemb.methods._shared import squared_norm
from mlemb.networks import MLP
from mlemb.networks.dropout import dropout
from mlemb.training import Objective, Settings, TrainingData, train
from mlemb.training.loop import Terms, static

_HIDDEN_DROPOUT, _L2 = 0.5, 0.375
# A regression serves the most frequent labels. Its log odds have this prior spread, and its
# weights move this much faster than the network's.
_LINEAR_LABELS, _LINEAR_SPREAD, _LINEAR_GAIN = 256, 2.0, 60.0


class Network(Member):
    """Networks of one hidden layer, each trained without one fold. New rows get their mean.

    Beside each is a logistic regression, which gives a second column.

    Attributes:
        training: How to train them. None follows the number of rows.
        dropout: Dropout rate of the features.
        width: The hidden width.
        params: The networks' parameters, stacked.
        prior: Each label's frequency, whose log odds the networks correct.
    """

    training: Any = None
    dropout: Any = 0.2
    width: int = static(256)
    params: Any = None
    prior: Any = None

    def prepare(self, data: TrainingData) -> Self:
        """Steps double with the rows, so that folds of the data share a program."""
        if self.training is not None:
            return self
        n = np.count_nonzero(data.weights)
        # The work doubles with the rows: in the steps, then in the batch, and then in the steps.
        doublings = int(np.clip(np.round(np.log2(n / 640)), 0, 7))
        batch_size = 64 * 2 ** int(np.clip(doublings - 2, 0, 2))
        steps = 200 * 2**doublings * 64 // batch_size
        return self.replace(training=Settings(3e-3, n_steps=steps, batch_size=batch_size))

    def fit(self, key: Array, data: TrainingData) -> Self:
        """Train one network."""
        init_key, key = jax.random.split(key)
        params = MLP((self.width, data.n_labels)).init(init_key, data.features[:1])["params"]
        linear = jnp.zeros((data.features.shape[1] + 1, min(data.n_labels, _LINEAR_LABELS)))
        params = {**params, "kernel_1": 0.1 * params["kernel_1"], "linear": linear}
        prior = label_prior(data) if self.prior is None else self.prior
        effective_rows = data.weights.sum() ** 2 / (data.weights @ data.weights)
        values = getattr(data.features, "values", data.features)
        length = jnp.sqrt(data.weights @ jnp.sum(values**2, 1) / data.weights.sum())
        gain = _LINEAR_GAIN / jnp.maximum(length, 1e-6)
        context = (prior, self.dropout, 1 / effective_rows, gain)
        settings = self.training.replace(data_parallel=self.data_parallel)
        params, _ = train(key, params, _OBJECTIVE, settings, data, context)
        params = _with_gain(params, gain)
        # A file can compress rounded weights. They change by under 4% of their spread, on average.
        step = jnp.ldexp(1.0, jnp.frexp(params["kernel_0"].std())[1] - 4)
        params = {**params, "kernel_0": jnp.round(params["kernel_0"] / step) * step}
        return self.replace(params=jax.tree.map(lambda a: a[None], params), prior=prior)

    def cross_fit(self, key: Array, data: TrainingData, folds: Folds) -> tuple[Self, Array]:
        """Keep the folds' networks, which together do better than one more on all rows."""
        member = self.replace(prior=label_prior(data))
        each, evidence = member._fit_folds(key, data, folds)
        return member.replace(params=jax.tree.map(lambda a: a[:, 0], each.params)), evidence

    def evidence(self, x: Features) -> Array:
        """The mean log odds of the networks and of the regressions, shape ``[n, L, 2]``."""
        each = jax.vmap(lambda params: _logits(params, self.prior, x))(self.params)
        outputs, linear = jax.tree.map(lambda a: a.mean(0), each)
        if linear is None:
            return outputs
        others = jnp.broadcast_to(jax.scipy.special.logit(self.prior), outputs.shape)
        return jnp.dstack([outputs, others.at[:, _frequent(self.prior)].set(linear)])


def _with_gain(params: Any, gain: Array) -> Any:
    """The regression's weights, from the numbers that are trained. The last are the intercepts."""
    linear = params["linear"]
    return params | {"linear": jnp.vstack([gain * linear[:-1], _LINEAR_GAIN / 4 * linear[-1:]])}


def _frequent(prior: Array) -> Any:
    return slice(None) if len(prior) <= _LINEAR_LABELS else jax.lax.top_k(prior, _LINEAR_LABELS)[1]


def _logits(
    params: Any, prior: Array, x: Features, key: Array | None = None, rate: Any = 0.0
) -> tuple[Array, Any]:
    """The network's for all labels, and the regression's for the frequent ones."""
    network, base = MLP((len(params["bias_0"]), len(prior))), jax.scipy.special.logit(prior)[None]
    outputs: Any = network.apply({"params": params}, dropout(key, x, rate), key, _HIDDEN_DROPOUT)
    if (linear := params.get("linear")) is None:
        return outputs + base, None
    return outputs + base, matmul(x, linear[:-1]) + linear[-1:] + base[:, _frequent(prior)]


def _loss(params: Any, context: Any, batch: TrainingData, key: Array) -> tuple[Array, Terms]:
    prior, rate, share, gain = context
    labels, known = known_labels(batch.labels, batch.known)
    both = _logits(_with_gain(params, gain), prior, batch.features, key, rate)
    errors = sum(
        jnp.sum(optax.sigmoid_binary_cross_entropy(logits, labels[:, at]) * known[:, at])
        for logits, at in zip(both, (slice(None), _frequent(prior)), strict=True)
    )
    penalty = _L2 * squared_norm([params["kernel_0"], params["kernel_1"]])
    penalty += (_LINEAR_GAIN / _LINEAR_SPREAD) ** 2 / 2 * squared_norm(params["linear"][:-1])
    return errors / len(labels) + share * penalty, {}


_OBJECTIVE = Objective(_loss)
