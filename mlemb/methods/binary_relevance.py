"""Binary relevance: one independent classifier a label, all trained as one vmapped program."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from mlemb.functional import losses
from mlemb.functional._arrays import ratio
from mlemb.functional.sparse import Features
from mlemb.methods import _encoders
from mlemb.methods._shared import in_blocks, optimize, resolve, squared_norm
from mlemb.networks import MLP
from mlemb.networks.dropout import dropout
from mlemb.networks.encoder import as_encoder
from mlemb.training import Objective, Report, Settings, TrainingData
from mlemb.training.loop import Progress, Terms, static

__all__ = ["OBJECTIVE", "Config", "Model", "finish", "fit", "init", "loss", "predict", "scores"]

LOSSES = {
    "log": lambda labels, logits: optax.sigmoid_binary_cross_entropy(logits, labels),
    "focal": losses.focal,
    "asymmetric": losses.asymmetric,
}


class Config(struct.PyTreeNode):
    """Binary relevance's settings.

    Attributes:
        l2: Weight of the squared norm of each network's weights.
        dropout: Dropout rate of the features and the hidden units.
        training: How to optimise.
        hidden: Each network's hidden widths. Empty gives logistic regression.
        encoder: Your own network, whose output takes the place of the features: a linen or nnx
            module, or a ``networks.Encoder``. In a fitted model it is the trained one.
        loss: ``"log"``, ``"focal"``, ``"asymmetric"``, or a function of the labels and the logits
            that gives one value a label.
        labels_per_row: The mean number of a row's true labels, if a 0 only means that none was
            given. The loss is then ``losses.positive_only``.
        observed: The share of the true labels that are given. ``init`` finds it.
    """

    l2: Any = 1e-4
    dropout: Any = 0.2
    training: Settings = Settings(learning_rate=3e-3, n_steps=600, batch_size=64)
    hidden: tuple[int, ...] = static((64, 64))
    encoder: Any = None
    loss: Any = static("log")
    labels_per_row: Any = None
    observed: Any = None

    def __post_init__(self) -> None:
        resolve(self, encoder=as_encoder)
        if isinstance(self.loss, str) and self.loss not in LOSSES:
            raise ValueError(f"loss must be a function or one of {[*LOSSES]}, not {self.loss!r}.")


class Model(struct.PyTreeNode):
    """Fitted networks, stacked along the first axis of every parameter."""

    config: Config
    params: Any
    report: Report


@jax.jit
@_encoders.initializing
def init(key: Array, config: Config, data: TrainingData) -> tuple[Any, Config]:
    """Draw one network a label, each starting at its label's log odds."""
    network = MLP((*config.hidden, 1))
    keys = jax.random.split(key, data.n_labels)
    params = jax.vmap(lambda key: network.init(key, data.features[:1]))(keys)["params"]
    present, known = data.label_totals()
    if config.labels_per_row is not None:
        observed = jnp.clip(ratio(present, known).sum() / config.labels_per_row, 1e-3, 1)
        config, present = config.replace(observed=observed), present / observed
    absent = jnp.maximum(known - present, 0)
    prior = data.weights.sum() / jnp.count_nonzero(data.weights) / 2
    last = len(config.hidden)
    start = {
        f"kernel_{last}": 0.1 * params[f"kernel_{last}"],
        f"bias_{last}": jnp.log((present + prior) / (absent + prior))[:, None],
    }
    return {"params": {**params, **start}}, config


def loss(params: Any, config: Config, batch: TrainingData, key: Array) -> tuple[Array, Terms]:
    """The sum over labels of each network's loss on its known rows, and the penalty."""
    logits = _logits(params, config, batch.features, key)
    log_loss = _label_loss(logits, config, batch, jnp.ones(batch.n_rows))
    kernels = [leaf for name, leaf in params["params"].items() if name.startswith("kernel")]
    penalty = config.l2 * squared_norm(kernels)
    return log_loss + penalty, {"log_loss": log_loss, "penalty": penalty}


def fit(
    key: Array,
    config: Config,
    data: TrainingData,
    validation: TrainingData | None = None,
    *,
    progress: Progress | None = None,
    start: Model | None = None,
    objective: Objective | None = None,
) -> Model:
    """Train every label's network. With held-out rows, they all stop at the same step."""
    params, config, report = optimize(
        key, init, objective or OBJECTIVE, config, data, validation, progress, start
    )
    return finish(params, config, data, validation, report)


def finish(
    params: Any, config: Config, data: TrainingData, validation: Any = None, report: Any = None
) -> Model:
    """Make a model of trained parameters, such as those of ``training.update``."""
    params, config = _encoders.unpack(params, config)
    return Model(config, params, report)


def scores(model: Model, x: Features) -> Array:
    """Each label's log odds, shape ``[n, L]``."""
    return _all_logits(model.params, model.config, _encoders.encoded(model.config, x))


def predict(model: Model, x: Features) -> Array:
    """The labels that are more likely present than absent."""
    return scores(model, x) > 0


def _logits(params: Any, config: Config, x: Features, key: Array | None = None) -> Array:
    network, x = MLP((*config.hidden, 1)), dropout(key, x, config.dropout)
    outputs: Any = jax.vmap(lambda one: network.apply(one, x, key, config.dropout))(params)
    return outputs[..., 0].T


def _all_logits(params: Any, config: Config, x: Features) -> Array:
    units = len(params["params"]["bias_0"]) * max(config.hidden, default=1)
    return in_blocks(lambda rows: _logits(params, config, rows), x, units)


def _label_loss(logits: Array, config: Config, data: TrainingData, weights: Array) -> Array:
    counted = weights[:, None] * (jnp.ones(logits.shape) if data.known is None else data.known)
    if config.observed is None:
        errors = LOSSES.get(config.loss, config.loss)(data.labels, logits)
    else:
        errors = losses.positive_only(data.labels, logits, observed=config.observed)
    return ratio(jnp.sum(counted * errors, 0), counted.sum(0)).sum()


def _held_out(params: Any, config: Config, data: TrainingData) -> Array:
    return _label_loss(_all_logits(params, config, data.features), config, data, data.weights)


OBJECTIVE = _encoders.objective(Objective(loss, _held_out))
"""Binary relevance for ``training.step`` and ``update``, to use with what ``init`` returns."""
