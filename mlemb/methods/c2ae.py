"""The canonical correlated autoencoder (Yeh et al., 2017).

A label autoencoder and a feature encoder share one whitened space. Prediction decodes the
feature code.
"""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional import decoding, losses, metrics
from mlemb.functional._arrays import known_labels, ratio
from mlemb.functional.sparse import Features
from mlemb.methods import _encoders
from mlemb.methods._shared import in_blocks, optimize, resolve, threshold
from mlemb.networks import MLP
from mlemb.networks.dropout import dropout
from mlemb.networks.encoder import as_encoder
from mlemb.training import Objective, Report, Settings, TrainingData
from mlemb.training.loop import Progress, Terms, static

__all__ = [
    "OBJECTIVE",
    "Config",
    "Model",
    "embed_features",
    "embed_labels",
    "finish",
    "fit",
    "init",
    "loss",
    "predict",
    "scores",
]

# The authors' code sharpens its sigmoid outputs by this factor in the pairwise loss.
_SHARPNESS = 5.0


class Config(struct.PyTreeNode):
    """C2AE's settings.

    Attributes:
        alpha: Weight of the decoding loss.
        dropout: Dropout rate of the features and of the feature encoder's units.
        threshold: A label is predicted above this output. None takes the threshold with the best
            held-out micro-F1.
        training: How to optimise. Whitening needs a batch larger than the code.
        n_components: The size of a code. None is 0.8 L, but from 2 to 32.
        hidden: Hidden widths of the label encoder and of the decoder.
        feature_hidden: Hidden widths of the feature encoder.
        signed_labels: Whether the label encoder sees ``1/|pos|``, ``-1/|neg|`` and 0 for unknown,
            in place of 1 and 0. ``init`` turns it on if any label is unknown.
        n_labels: The number of labels. ``init`` finds it.
        encoder: Your own network, whose output takes the place of the features: a linen or nnx
            module, or a ``networks.Encoder``. In a fitted model it is the trained one.
        per_label: Without a ``threshold``, choose one for each label, for the best macro-F1.
    """

    alpha: Any = 20.0
    dropout: Any = 0.2
    threshold: Any = None
    training: Settings = Settings(learning_rate=2e-3, n_steps=1000, batch_size=128)
    n_components: int | None = static(None)
    hidden: tuple[int, ...] = static((128,))
    feature_hidden: tuple[int, ...] = static((128, 128))
    signed_labels: bool = static(False)
    n_labels: int = static(0)
    encoder: Any = None
    per_label: bool = static(False)

    def __post_init__(self) -> None:
        resolve(self, encoder=as_encoder)


class Model(struct.PyTreeNode):
    """A fitted C2AE: the completed config, the parameters, the threshold and the report."""

    config: Config
    params: Any
    threshold: Array
    report: Report


class Network(nn.Module):
    """Both encoders and the decoder."""

    config: Config

    def setup(self) -> None:
        """Declare the layers."""
        c = self.config
        size = c.n_components or min(max(math.ceil(0.8 * c.n_labels), 2), 32)
        self.feature_encoder = MLP((*c.feature_hidden, size), nn.leaky_relu)
        self.label_encoder = MLP((*c.hidden, size), nn.leaky_relu)
        self.decoder = MLP((*c.hidden, c.n_labels), nn.leaky_relu)

    def encode_features(self, x: Features, key: Array | None = None) -> Array:
        """The code of each row's features."""
        rate = self.config.dropout
        return self.feature_encoder(dropout(key, x, rate), key, rate)

    def encode_labels(self, y: ArrayLike, known: Array | None = None) -> Array:
        """The code of each label set."""
        present, known = known_labels(y, known)
        if not self.config.signed_labels:
            return self.label_encoder(present)
        plus, minus = (ratio(a, a.sum(-1, keepdims=True)) for a in (present, known - present))
        return self.label_encoder(plus - minus)

    def decode(self, code: Array) -> Array:
        """The outputs for a code, from 0 to 1."""
        return nn.sigmoid(self.decoder(code))

    def __call__(self, batch: TrainingData, key: Array | None = None) -> tuple[Array, Array, Array]:
        """Feature codes, label codes, and the outputs for the label codes."""
        code_y = self.encode_labels(batch.labels, batch.known)
        return self.encode_features(batch.features, key), code_y, self.decode(code_y)


@jax.jit
@_encoders.initializing
def init(key: Array, config: Config, data: TrainingData) -> tuple[Any, Config]:
    """Draw the parameters, and complete the config."""
    signed = config.signed_labels or data.known is not None
    config = config.replace(n_labels=data.n_labels, signed_labels=signed)
    return Network(config).init(key, data.take(slice(1))), config


def loss(params: Any, config: Config, batch: TrainingData, key: Array) -> tuple[Array, Terms]:
    """The gap between the codes, their distance from whiteness, and the decoding loss."""
    code_x, code_y, outputs = Network(config).bind(params)(batch, key)
    alignment = jnp.sum((code_x - code_y) ** 2, -1).mean()
    whitening = (_whitening_penalty(code_x) + _whitening_penalty(code_y)) / 2
    ranking = _decoding_loss(outputs, batch).mean()
    terms = {"alignment": alignment, "whitening": whitening, "decoding": ranking}
    return alignment + whitening + config.alpha * ranking, terms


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
    """Train, then choose the threshold on ``validation``, or without it on the training rows."""
    params, config, report = optimize(
        key, init, objective or OBJECTIVE, config, data, validation, progress, start
    )
    return finish(params, config, data, validation, report)


def finish(
    params: Any, config: Config, data: TrainingData, validation: Any = None, report: Any = None
) -> Model:
    """Make a model of trained parameters: choose the threshold on ``validation`` or ``data``."""
    params, config = _encoders.unpack(params, config)
    return Model(config, params, threshold(_decode, params, config, data, validation), report)


def scores(model: Model, x: Features) -> Array:
    """The decoded feature codes less the threshold, shape ``[n, L]``."""
    decoded = _decode(model.params, model.config, x)
    return decoded - jnp.broadcast_to(model.threshold, decoded.shape)


def predict(model: Model, x: Features) -> Array:
    """The labels that score above the threshold."""
    return scores(model, x) > 0


def embed_features(model: Model, x: Features) -> Array:
    """The codes of rows ``[n, p]``."""
    network = Network(model.config).bind(model.params)
    return in_blocks(network.encode_features, _encoders.encoded(model.config, x))


def embed_labels(model: Model, y: ArrayLike) -> Array:
    """The codes of fully known label sets ``[n, L]``."""
    return Network(model.config).bind(model.params).encode_labels(y)


def _whitening_penalty(codes: Array) -> Array:
    """How far the codes' second moment is from the identity."""
    return jnp.sum((codes.T @ codes / len(codes) - jnp.eye(codes.shape[1])) ** 2)


def _decoding_loss(outputs: Array, rows: TrainingData) -> Array:
    """The pairwise loss of each row, with one more positive and negative label at output ½.

    Without those two, a row with no label or with all would have no pairs and teach nothing.
    """

    def extended(columns: Array, *anchors: Any) -> Array:
        return jnp.hstack([columns, jnp.tile(jnp.array(anchors), (len(columns), 1))])

    labels, known = known_labels(rows.labels, rows.known)
    scores = _SHARPNESS * extended(outputs, 0.5, 0.5)
    return losses.pairwise_exponential(extended(labels, 1, 0), scores, where=extended(known, 1, 1))


def _decode(params: Any, config: Config, x: Features) -> Array:
    network, x = Network(config).bind(params), _encoders.encoded(config, x)
    return in_blocks(lambda rows: network.decode(network.encode_features(rows)), x)


def _held_out(params: Any, config: Config, data: TrainingData) -> Array:
    outputs = _decode(params, config, data.features)
    # Not the decoding loss: it punishes confident errors so hard that an untrained model wins.
    options = {"where": data.known, "sample_weight": data.weights}
    best = decoding.micro_f1_threshold(data.labels, outputs, **options)
    return 1 - metrics.micro_f1(data.labels, outputs > best, **options)


OBJECTIVE = _encoders.objective(Objective(loss, _held_out))
"""C2AE for ``training.step`` and ``update``, to use with what ``init`` returns."""
