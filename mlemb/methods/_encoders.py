"""A method on top of the user's encoder, whose output takes the place of the features.

A method's own code sees only that output, standardised as plain features are: dropout and the
factorization layer do badly on features that are tiny or far from centred. While the method trains,
the encoder's weights and statistics join its parameters in one ``Variables``. Afterwards they are
back in ``config.encoder``.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mlemb.functional._arrays import map_blocks
from mlemb.functional.sampling import sample_rows
from mlemb.networks import Encoder
from mlemb.training import Objective, TrainingData, Variables

Init: TypeAlias = Callable[[Array, Any, TrainingData], tuple[Any, Any]]

# A smaller batch says too little about the moments, and is standardised by their running values.
_FEW_ROWS = 16
_MOMENT_RATE = 0.1
_PROBE, _PROBE_WEIGHT = "probe", 30.0


def encoded(config: Any, x: Any) -> Any:
    """The features that the method sees: the encoder's output, or without an encoder ``x``."""
    if config.encoder is None:
        return x
    # A training batch is known to fit in memory.
    output = map_blocks(config.encoder.encode, x, max(config.training.batch_size, _FEW_ROWS))
    return _standardized(output, config.encoder.moments)


@jax.jit
def encoded_rows(config: Any, data: TrainingData) -> TrainingData:
    """Rows with the encoder's output as their features."""
    # Padding is all zeros, and an encoder that averages over an empty mask makes NaN of that.
    features = jnp.where(data.weights[:, None] > 0, encoded(config, data.features), 0)
    return data.replace(features=features)


def pack(params: Any, config: Any) -> Any:
    """What the loop trains: the method's parameters, with the encoder's if it has one."""
    if config.encoder is None:
        return params
    state = dict(config.encoder.variables)
    trained = {} if config.encoder.frozen else state.pop("params", {})
    return Variables({"method": params, "encoder": trained}, (state, config.encoder.moments))


def unpack(params: Any, config: Any) -> tuple[Any, Any]:
    """The method's own parameters, and its config with the encoder as trained so far."""
    if not isinstance(params, Variables):
        return params, config
    trained = {"params": params.params["encoder"]} if "params" in config.encoder.variables else {}
    state, moments = params.state
    encoder = config.encoder.replace(variables=trained | state, moments=moments)
    own = params.params["method"]
    if _has_probe(params):
        own = {name: part for name, part in own.items() if name != _PROBE}
    return own, config.replace(encoder=encoder)


def with_probe(params: Variables, data: TrainingData) -> Variables:
    """Add a linear classifier of the encoder's output, which trains beside the method.

    Through a method's untrained layers, a pretrained encoder would get mostly noise to learn from.
    """
    if not isinstance(own := params.params["method"], dict) or params.state[1] is None:
        return params
    present, known = data.label_totals()
    width, bias = len(params.state[1][0]), jnp.log((present + 0.5) / (known - present + 0.5))
    probe = jnp.zeros((width, data.n_labels)), bias[None]
    return params.replace(params=params.params | {"method": own | {_PROBE: probe}})


def _has_probe(params: Variables) -> bool:
    return isinstance(own := params.params["method"], dict) and _PROBE in own


def _probe_loss(probe: tuple[Array, Array], features: Array, batch: TrainingData) -> Array:
    rows = batch.replace(features=None).take(slice(len(features)))
    errors = optax.sigmoid_binary_cross_entropy(features @ probe[0] + probe[1], rows.labels)
    return jnp.sum(errors, 1, where=rows.known).mean()


def initializing(init: Init) -> Init:
    """Make a method's ``init`` start the encoder too."""

    @wraps(init)
    def with_encoder(key: Array, config: Any, data: TrainingData) -> tuple[Any, Any]:
        if config.encoder is None:
            return init(key, config, data)
        key, encoder_key, rows_key = jax.random.split(key, 3)
        size = max(config.training.batch_size, _FEW_ROWS)
        inputs = data.take(sample_rows(rows_key, data.weights, size=size)).features
        encoder = config.encoder.initialized(encoder_key, inputs)
        output = encoder.encode(inputs)
        encoder = encoder.replace(moments=_moments(output) if encoder.standardize else None)
        # An init needs only the width and the scale of the features, which one batch shows.
        features = _standardized(output, encoder.moments)[jnp.arange(data.n_rows) % size]
        params, config = init(key, config.replace(encoder=encoder), data.replace(features=features))
        return pack(params, config), config

    return with_encoder


def objective(
    plain: Objective,
    inputs: Callable[[TrainingData], Any] = lambda batch: batch.features,
    errors: Callable[[Any, Any, TrainingData], Array] | None = None,
) -> Objective:
    """Make a method's objective train the encoder too, on those ``inputs`` of each batch.

    With an encoder, ``errors`` takes the place of the held-out loss. An encoder soon grows too
    sure, so that this loss rises while the errors still fall.
    """

    def loss(params: Any, config: Any, batch: TrainingData, key: Array) -> Any:
        if config.encoder is None:
            return plain.loss(params, config, batch, key)
        (own, config), (key, encoder_key) = unpack(params, config), jax.random.split(key)
        output, variables = config.encoder.encode_training(inputs(batch), encoder_key)
        features, moments = _standardized_in_training(output, config.encoder)
        total, terms = plain.loss(own, config, batch.replace(features=features), key)
        if _has_probe(params):
            terms = terms | {_PROBE: _probe_loss(params.params["method"][_PROBE], features, batch)}
            total += _PROBE_WEIGHT * terms[_PROBE]
        return total, terms, ({name: variables[name] for name in params.state[0]}, moments)

    def held_out(params: Any, config: Any, data: TrainingData) -> Array:
        assert plain.held_out is not None
        params, config = unpack(params, config)
        data = data if config.encoder is None else encoded_rows(config, data)
        measure = plain.held_out if config.encoder is None else errors or plain.held_out
        return measure(params, config.replace(encoder=None), data)

    return Objective(loss, held_out, plain.draw, plain.arrange, _rates)


def _moments(output: Array) -> tuple[Array, Array]:
    # One variance for all features keeps their geometry, and does not blow up a rarely active unit.
    variance = output.var(0).mean()
    # Equal rows differ from their mean by rounding alone, which must not be scaled up.
    varies = variance > 1e-10 * jnp.mean(output**2)
    return output.mean(0), jnp.where(varies, variance, 1)


def _standardized(output: Array, moments: tuple[Array, Array] | None) -> Array:
    if moments is None:
        return output
    mean, variance = moments
    return (output - mean[None]) / jnp.sqrt(variance + 1e-20)


def _standardized_in_training(output: Array, encoder: Encoder) -> tuple[Array, Any]:
    """Batch normalisation without weights. Returns the features and the running moments."""
    if encoder.moments is None or encoder.frozen:
        return _standardized(output, encoder.moments), encoder.moments
    used = seen = _moments(output)
    rate = _MOMENT_RATE
    if len(output) < _FEW_ROWS:
        used, rate = encoder.moments, rate * len(output) / _FEW_ROWS
        seen = output.mean(0), jnp.mean((output - used[0][None]) ** 2)
    return _standardized(output, used), optax.incremental_update(seen, encoder.moments, rate)


def _rates(config: Any) -> Any:
    if config.encoder is None or config.encoder.learning_rate is None:
        return None
    if not callable(config.training.optimizer):
        raise ValueError(
            "An encoder's own learning_rate needs the optimizer as a function of the rate, such as "
            "optax.adam: a finished optimiser keeps its own."
        )
    return {"method": 1.0, "encoder": config.encoder.learning_rate / config.training.learning_rate}
