"""Pieces that several methods use."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mlemb.functional._arrays import known_labels, map_blocks, rows_per_block
from mlemb.functional.decoding import macro_f1_thresholds, micro_f1_threshold
from mlemb.functional.sparse import Features
from mlemb.methods import _encoders
from mlemb.training import Objective, Report, TrainingData, train
from mlemb.training.compiling import quick_jit
from mlemb.training.loop import Progress

_THRESHOLD_SCORES = 2**21

_HEAD_STEPS = 1000


def optimize(
    key: Array,
    init: _encoders.Init,
    objective: Objective,
    config: Any,
    data: TrainingData,
    validation: TrainingData | None,
    progress: Progress | None,
    start: Any = None,
) -> tuple[Any, Any, Report]:
    """Initialise a method and train it. Returns its parameters, completed config and report."""
    init_key, key = jax.random.split(key)
    params, config = initialize(init_key, init, config, data, start)
    seen, encoder = config, getattr(config, "encoder", None)
    if encoder is not None and encoder.frozen:
        # Its output never changes, so each row goes through it once.
        data = _encoders.encoded_rows(config, data)
        validation = validation and _encoders.encoded_rows(config, validation)
        params, seen = _encoders.unpack(params, config)[0], config.replace(encoder=None)
    is_pretrained = seen is config and encoder is not None and encoder.learning_rate is not None
    has_new_head = is_pretrained and start is None
    options: dict[str, Any] = {"validation": validation, "progress": progress}
    if has_new_head:
        params = _encoders.with_probe(params, data)
    params, report = train(key, params, objective, config.training, data, seen, **options)
    if has_new_head:
        # The few steps that a large encoder can afford are too few for the layers on top of it.
        own, tuned = _encoders.unpack(params, config)
        rows = _encoders.encoded_rows(tuned, data)
        held_out = validation and _encoders.encoded_rows(tuned, validation)
        settings, alone = config.training.replace(n_steps=_HEAD_STEPS), tuned.replace(encoder=None)
        own, _ = train(key, own, objective, settings, rows, alone, validation=held_out)
        params = _encoders.pack(own, tuned)
    return params, config, report


def initialize(
    key: Array, init: _encoders.Init, config: Any, data: TrainingData, start: Any = None
) -> tuple[Any, Any]:
    """Run a method's ``init``. With a fitted model to ``start`` from, take its weights instead."""
    params, config = _run_once(init)(key, config, data)
    if start is None:
        return params, config

    def weights(params: Any, config: Any) -> Any:
        return params, config.encoder and (config.encoder.variables, config.encoder.moments)

    params, config = _encoders.unpack(params, config)
    # A network that the fitted model did without, as DCLE does, keeps its new weights.
    kept = {name: start.params.get(name, part) for name, part in params.items()}
    new, old = weights(params, config), weights(kept, start.config)
    if jax.tree.map(jnp.shape, new) != jax.tree.map(jnp.shape, old):
        raise ValueError(
            "Training cannot go on from the fitted model, since its networks have other shapes "
            "than these settings and data give. Fit afresh."
        )
    if config.encoder is not None:
        variables, moments = old[1]
        config = config.replace(
            encoder=config.encoder.replace(variables=variables, moments=moments)
        )
    return _encoders.pack(kept, config), config


@cache
def _run_once(function: Callable[..., Any]) -> Callable[..., Any]:
    return quick_jit(function, is_brief=True)


def unknown_labels_error(method: str) -> ValueError:
    """The refusal of a method that needs whole label sets."""
    return ValueError(
        f"{method} cannot train on unknown labels (NaN): it needs each row's whole label set. "
        "Drop those rows, or use TSLE, C2AE, MLkNN, BinaryRelevance or MinCostClassifier."
    )


def require_known(data: TrainingData, method: str) -> None:
    """Refuse partly labelled rows."""
    if data.known is not None:
        raise unknown_labels_error(method)


def distinct_sets(labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """The distinct label sets, sorted, and the number of each row's set. Runs on the host."""
    labels = np.asarray(labels, bool)
    packed = np.ascontiguousarray(np.packbits(labels, axis=1))
    rows = packed.view(np.dtype((np.void, packed.shape[1]))).ravel()
    _, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    return labels[first], inverse


def resolve(config: Any, **converters: Callable[[Any], Any]) -> None:
    """Convert a config's fields in its ``__post_init__``, such as a cost's name to the cost."""
    for name, convert in converters.items():
        # JAX also builds configs that hold placeholders, such as the 0 and None of in_axes.
        if callable(value := getattr(config, name)) or isinstance(value, str | Mapping):
            object.__setattr__(config, name, convert(value))


def square_root(cost: Array) -> Array:
    """The papers' ``delta``. A model that holds ``jnp.sqrt`` itself cannot be pickled."""
    return jnp.sqrt(cost)


def identity(cost: Array) -> Array:
    """The ``delta`` that makes a distance equal to the cost."""
    return cost


def is_prediction(role: str) -> bool:
    """Whether a label set's role in a cost embedding is that of a prediction, not of a truth."""
    if role not in ("truth", "prediction"):
        raise ValueError(f"role must be 'truth' or 'prediction', but it is {role!r}.")
    return role == "prediction"


def squared_norm(params: Any) -> Array:
    """The sum of squares of all parameters."""
    return jnp.asarray(sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(params)))


def in_blocks(function: Callable[[Features], Any], features: Features, width: int = 0) -> Any:
    """Apply a model to many rows, holding at most a block of them dense or ``width`` wide."""
    return map_blocks(function, features, rows_per_block(max(features.shape[-1], width, 1024)))


@partial(jax.jit, static_argnums=0)
def threshold(
    decode: Callable[..., Array], params: Any, config: Any, data: TrainingData, validation: Any
) -> Array:
    """The config's threshold, or that with the best micro-F1, or one a label for macro-F1.

    One threshold is chosen on the first held-out rows, if there are any. They hold too few
    positives of a rare label, so thresholds per label are chosen on the training rows too.
    """
    if config.threshold is not None:
        return jnp.asarray(config.threshold, float)

    def scored(rows: TrainingData) -> tuple[Array, ...]:
        rows = rows.take(slice(max(256, _THRESHOLD_SCORES // rows.n_labels)))
        scores = decode(params, config, rows.features)
        return *known_labels(rows.labels, rows.known), scores, rows.weights

    parts = [data, validation] if config.per_label and validation else [validation or data]
    labels, known, scores, weights = map(jnp.concatenate, zip(*map(scored, parts), strict=True))
    choose = macro_f1_thresholds if config.per_label else micro_f1_threshold
    return choose(labels, scores, where=known, sample_weight=weights)
