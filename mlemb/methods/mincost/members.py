"""The JAX members of the blend: kernel ridge regressions and cross-fitted networks.

Each gives *evidence*: for every row and label a number on the scale of log odds. On training
rows, the evidence comes from a fit that did not see the row.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mlemb.functional._arrays import known_labels, ratio
from mlemb.functional.sparse import Features
from mlemb.methods import kernel_ridge
from mlemb.methods._shared import in_blocks, squared_norm
from mlemb.networks import MLP
from mlemb.networks.dropout import dropout
from mlemb.training import Objective, Settings, TrainingData, train
from mlemb.training.loop import Terms

_FOLDS = 4
_HIDDEN_DROPOUT, _L2 = 0.5, 0.5


@jax.jit
def label_prior(data: TrainingData) -> Array:
    """Each label's smoothed frequency, for weights of mean 1."""
    labels, known = known_labels(data.labels, data.known)
    return (data.weights @ labels + 0.5) / (data.weights @ known + 1)


def as_evidence(prior: Array, estimates: Array) -> Array:
    """Turn estimates of probabilities, which may lie outside 0 to 1, into log odds."""
    floor = (0.2 * jnp.sqrt(prior * (1 - prior)) + 2e-4)[None]
    # log(v + sqrt(v² + floor²)) is log(2v) well above the floor, and stays finite below it.
    return jnp.arcsinh(estimates / floor) - jnp.arcsinh((1 - estimates) / floor)


@jax.jit
def fit_kernel(
    key: Array, config: kernel_ridge.Config, data: TrainingData, prior: Array, rows: Array
) -> tuple[kernel_ridge.Model, Array]:
    """Regress onto the labels. Returns the model, and leave-one-out evidence for ``rows``."""
    labels, known = known_labels(data.labels, data.known)
    # An unknown label sits at its mean, and the known ones make up for its share.
    boost = ratio(data.weights.sum(), data.weights @ known)
    targets = prior[None] + known * (labels - prior[None]) * boost[None]
    model, left_out = kernel_ridge.fit(key, config, data.features, targets, data.weights, rows=rows)
    # Leaving a row out moves the mean away from its label, and the stack would learn to read that.
    w, mean = data.weights[rows], data.weights @ targets / data.weights.sum()
    restored = ratio(w, data.weights.sum() - w)[:, None] * (targets[rows] - mean[None])
    return model, as_evidence(prior, left_out + restored)


def kernel_evidence(model: kernel_ridge.Model, prior: Array, x: Features) -> Array:
    """A kernel member's evidence for new rows."""
    return as_evidence(prior, kernel_ridge.predict(model, x))


@partial(jax.jit, static_argnames="width")
def fit_networks(
    key: Array,
    settings: Settings,
    width: int,
    rate: Any,
    data: TrainingData,
    prior: Array,
    rows: Array,
) -> tuple[Any, Array]:
    """Train one network for each left-out fold. Returns them, and evidence for ``rows``."""
    # Rows may come in a repeating order, which would hide a whole class from each network.
    folds = jax.random.randint(jax.random.fold_in(key, _FOLDS), (data.n_rows,), 0, _FOLDS)

    def one(fold: Array) -> tuple[Any, Array]:
        init_key, train_key = jax.random.split(jax.random.fold_in(key, fold))
        params = MLP((width, data.n_labels)).init(init_key, data.features[:1])["params"]
        params = {**params, "kernel_1": 0.1 * params["kernel_1"]}
        others = data.weights * (folds != fold)
        others = data.replace(weights=jnp.where(others.any(), others, data.weights))
        context = (prior, rate, _L2 / data.weights.sum())
        params, _ = train(train_key, params, _OBJECTIVE, settings, others, context)
        return params, in_blocks(partial(_logits, params, prior), data.features[rows], width)

    params, evidence = jax.lax.map(one, jnp.arange(_FOLDS))
    return params, evidence[folds[rows], jnp.arange(len(rows))]


def network_evidence(params: Any, prior: Array, x: Features) -> Array:
    """The mean evidence of the folds' networks for new rows."""
    return jax.vmap(lambda one: _logits(one, prior, x))(params).mean(0)


def _logits(
    params: Any, prior: Array, x: Features, key: Array | None = None, rate: Any = 0.0
) -> Array:
    network = MLP((len(params["bias_0"]), len(prior)))
    x = dropout(key, x, rate)
    outputs: Any = network.apply({"params": params}, x, key, _HIDDEN_DROPOUT)
    return outputs + jax.scipy.special.logit(prior)[None]


def _loss(params: Any, context: Any, batch: TrainingData, key: Array) -> tuple[Array, Terms]:
    prior, rate, l2 = context
    labels, known = known_labels(batch.labels, batch.known)
    logits = _logits(params, prior, batch.features, key, rate)
    errors = optax.sigmoid_binary_cross_entropy(logits, labels)
    penalty = l2 * squared_norm([params["kernel_0"], params["kernel_1"]])
    return jnp.sum(errors * known, 1).mean() + penalty, {}


_OBJECTIVE = Objective(_loss)
