"""Two-stage label embedding with factorization machines (Chen et al., 2019).

Twin encoders, each a factorization layer and then hidden layers, map features and labels to one
space. A max-margin loss aligns them, and a decoder turns feature codes into label scores.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional import costs, losses
from mlemb.functional._arrays import known_labels, ratio
from mlemb.functional.neighbors import nearest_neighbors
from mlemb.functional.sampling import sample_rows
from mlemb.functional.sparse import Features, SparseRows
from mlemb.methods import _encoders
from mlemb.methods._neighbors import WithNeighbors, require_neighbors, with_neighbor_labels
from mlemb.methods._parts import D, K, N, Part, like, like_key
from mlemb.methods._shared import in_blocks, optimize, resolve, squared_norm, threshold
from mlemb.networks import MLP, FactorizationLayer
from mlemb.networks.dropout import dropout
from mlemb.networks.encoder import as_encoder
from mlemb.networks.mlp import scaled_normal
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
    "prepare",
    "scores",
]


class Config(struct.PyTreeNode):
    """TSLE's settings.

    Attributes:
        alpha: Weight of the decoding loss (equation 12).
        l2: Weight of the squared norm of all parameters, λ. None lets ``init`` choose it: less
            for more rows, for short rows such as sparse text, and for rows with few labels.
        dropout: Dropout rate of the features and of the feature encoder's units.
        threshold: A label is predicted above this score; the paper rounds, which is 0.5. None
            takes the threshold with the best held-out micro-F1 and, if every training row has a
            known label, gives each row at least its best one.
        training: How to optimise.
        n_components: The size of a code, d.
        n_factors: The width of the factorization layers, t.
        hidden: Hidden widths of each encoder.
        decoder_hidden: Hidden widths of the decoder.
        n_neighbors: How many neighbours each row keeps a margin from, k.
        linear: The kernel view (equation 13): the encoders' hidden layers become linear maps
            without bias, of which the last is shared.
        anchored: Add a positive and a negative label of score 0 to every row, and train on the
            logarithm of equation 11's sum. As printed, that loss fixes no offset, learns nothing
            from a row without labels, and lets one wrong row blow up a step.
        standard_factors: Draw the factors from a standard Gaussian, as the paper says, and not at
            ``0.5 / sqrt(inputs)``. That usually diverges.
        label_prior: Each label's frequency, which the label encoder sees in place of an unknown
            label. ``init`` finds it.
        encoder: Your own network, whose output takes the place of the features: a linen or nnx
            module, or a ``networks.Encoder``. In a fitted model it is the trained one.
        per_label: Without a ``threshold``, choose one for each label, for the best macro-F1.
        exact_neighbors: Search exactly however many the rows are, which takes quadratic time.
        parts: Pairs of a name of ``PARTS`` and the function that replaces it.
    """

    alpha: Any = 10.0
    l2: Any = None
    dropout: Any = 0.3
    threshold: Any = None
    training: Settings = Settings(learning_rate=2e-3, n_steps=1000, batch_size=64)
    n_components: int = static(32)
    n_factors: int = static(128)
    hidden: tuple[int, ...] = static((64, 64))
    decoder_hidden: tuple[int, ...] = static((64,))
    n_neighbors: int = static(3)
    linear: bool = static(False)
    anchored: bool = static(True)
    standard_factors: bool = static(False)
    label_prior: Any = None
    encoder: Any = None
    per_label: bool = static(False)
    exact_neighbors: bool = static(False)
    parts: tuple[tuple[str, Any], ...] = static(())

    def __post_init__(self) -> None:
        resolve(self, encoder=as_encoder)


class Model(struct.PyTreeNode):
    """A fitted TSLE. With ``never_empty``, a row gets its best label even below the threshold."""

    config: Config
    params: Any
    threshold: Array
    never_empty: Array
    report: Report


class Network(nn.Module):
    """The twin encoding network and the decoder (figure 1)."""

    config: Config

    def setup(self) -> None:
        """Declare the layers."""
        c = self.config
        start = nn.initializers.normal(1.0) if c.standard_factors else scaled_normal(0.5)
        self.feature_factors = FactorizationLayer(c.n_factors, start)
        self.label_factors = FactorizationLayer(c.n_factors, start)
        if c.linear:
            self.feature_map = nn.Dense(c.n_factors, use_bias=False)
            self.shared_map = nn.Dense(c.n_components, use_bias=False)
        else:
            self.feature_layers = MLP((*c.hidden, c.n_components))
            self.label_layers = MLP((*c.hidden, c.n_components))
        self.decoder = MLP((*c.decoder_hidden, len(c.label_prior)))

    def encode_features(self, x: Features, key: Array | None = None) -> Array:
        """The code of each row's features."""
        pooled = self.feature_factors(dropout(key, x, self.config.dropout))
        if self.config.linear:
            return self.shared_map(self.feature_map(pooled))
        return self.feature_layers(pooled, key, self.config.dropout)

    def encode_labels(self, y: Array, known: Array | None = None) -> Array:
        """The code of each label set (equation 8)."""
        if known is not None:
            # The layer is linear in each label, so this is its mean over the unknown ones.
            y = jnp.where(known, y, jnp.broadcast_to(self.config.label_prior, y.shape))
        pooled = self.label_factors(y, binary=known is None)
        return self.shared_map(pooled) if self.config.linear else self.label_layers(pooled)

    def decode(self, x: Features) -> Array:
        """The label scores of each row's features (equation 9)."""
        return self.decoder(self.encode_features(x))

    def __call__(
        self, x: Features, y: Array, known: Array | None, key: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Feature codes, label codes and label scores."""
        code_x = self.encode_features(x, key)
        return code_x, self.encode_labels(y, known), self.decoder(code_x)


def prepare(config: Config, data: TrainingData) -> TrainingData:
    """Find each row's neighbours (Algorithm 1, line 1). Call it once, before ``fit``.

    An encoder's inputs have no distances. ``loss`` then finds neighbours among its outputs.
    """
    if config.encoder is not None:
        return data
    if "miner" in dict(config.parts):
        return _with_mined(config, jax.device_put(data))
    return with_neighbor_labels(data, config.n_neighbors, config.exact_neighbors)


@jax.jit
@_encoders.initializing
def init(key: Array, config: Config, data: TrainingData) -> tuple[Any, Config]:
    """Draw the parameters, and complete the config with the labels' frequencies and λ."""
    config = config.replace(label_prior=ratio(*data.label_totals()))
    if config.l2 is None:
        # On top of an encoder, the full strength makes the layers underfit.
        share = 1 if config.encoder is None else 0.25
        strength = share * _penalty_strength(data, config.label_prior)
        config = config.replace(l2=config.alpha * strength)
    return Network(config).init(key, data.features[:1], data.labels[:1], None), config


def loss(params: Any, config: Config, batch: TrainingData, key: Array) -> tuple[Array, Terms]:
    """Equation 12: the encoding loss, the decoding loss and the penalty.

    Rows that ``prepare`` gave no neighbours find them within the batch.
    """
    if not isinstance(batch, WithNeighbors):
        batch = _with_mined(config, batch)
    # Each row's own labels come first, then its neighbours', so that one pass encodes them all.
    # As one matrix they spare the gradient's matmuls a transposition, and a step a tenth.
    y, known = jax.tree.map(
        lambda own, others: jnp.concatenate([own[:, None], others], 1).reshape(-1, own.shape[1]),
        (batch.labels, batch.known),
        (batch.neighbor_labels, batch.neighbor_known),
    )
    code_x, code_y, decoded = Network(config).bind(params)(batch.features, y, known, key)
    code_y = code_y.reshape(len(code_x), -1, code_y.shape[1])
    codes = code_x, code_y[:, 0], code_y[:, 1:], batch.margins()
    encoding = PARTS["encoding"].of(config, "encoding")(*codes).mean()
    part = PARTS["decoding"]._replace(usual=_anchored if config.anchored else _as_printed)
    decoding = part.of(config, "decoding")(batch.labels, decoded, _known(batch)).mean()
    penalty = config.l2 * squared_norm(params)
    terms = {"encoding": encoding, "decoding": decoding, "penalty": penalty}
    return encoding + config.alpha * decoding + penalty, terms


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
    """Train on rows from ``prepare`` (Algorithm 1), then choose the threshold.

    The threshold is chosen on ``validation``, or without it on the training rows.

    Example:
        >>> config = Config(dropout=0.0, n_neighbors=1, training=Settings(n_steps=200))
        >>> data = prepare(config, TrainingData.create(jnp.eye(3), jnp.eye(3)))
        >>> model = fit(jax.random.key(0), config, data)
        >>> predict(model, data.features).argmax(1).tolist()
        [0, 1, 2]
    """
    if config.encoder is None:
        require_neighbors(data)
    params, config, report = optimize(
        key, init, objective or OBJECTIVE, config, data, validation, progress, start
    )
    return finish(params, config, data, validation, report)


def finish(
    params: Any, config: Config, data: TrainingData, validation: Any = None, report: Any = None
) -> Model:
    """Make a model of trained parameters: choose the threshold on ``validation`` or ``data``."""
    params, config = _encoders.unpack(params, config)
    is_tuned = config.threshold is None and data.n_labels > 1
    never_empty = is_tuned and (data.labels.any(1) | (data.weights == 0)).all()
    cut = threshold(_decode, params, config, data, validation)
    return Model(config, params, cut, jnp.asarray(never_empty), report)


def scores(model: Model, x: Features) -> Array:
    """The decoder's output less the threshold, shape ``[n, L]``."""
    decoded = _decode(model.params, model.config, x)
    above = decoded - jnp.broadcast_to(model.threshold, decoded.shape)
    best = above.max(1, keepdims=True)
    return jnp.where(model.never_empty & (best <= 0), above - best + 1e-6, above)


def predict(model: Model, x: Features) -> Array:
    """The labels that score above the threshold."""
    return scores(model, x) > 0


def embed_features(model: Model, x: Features) -> Array:
    """The codes of rows ``[n, p]``."""
    network = Network(model.config).bind(model.params)
    return in_blocks(network.encode_features, _encoders.encoded(model.config, x))


def embed_labels(model: Model, y: ArrayLike) -> Array:
    """The codes of label sets ``[n, L]``, in which NaN means unknown."""
    return Network(model.config).bind(model.params).encode_labels(*known_labels(y, None))


def _penalty_strength(data: TrainingData, label_prior: Array) -> Array:
    """A rule of thumb for λ: less for short rows and few labels, whose gradients are small."""
    values = data.features.values if isinstance(data.features, SparseRows) else data.features
    energy = jnp.average(jnp.sum(values**2, 1), weights=data.weights)
    scale = jnp.minimum(energy / 64, 1) ** 1.5 * jnp.minimum(label_prior.sum() / 2, 1) ** 2
    return 0.2 * scale / jnp.sqrt(jnp.count_nonzero(data.weights))


def _decode(params: Any, config: Config, x: Features) -> Array:
    return in_blocks(Network(config).bind(params).decode, _encoders.encoded(config, x))


def _held_out(params: Any, config: Config, data: TrainingData) -> Array:
    """The decoding loss of held-out rows."""
    decoded = _decode(params, config, data.features)
    return jnp.average(_anchored(data.labels, decoded, _known(data)), weights=data.weights)


def _held_out_errors(params: Any, config: Config, data: TrainingData) -> Array:
    """The F1 loss of held-out rows."""
    errors = costs.f1(data.labels, _decode(params, config, data.features) > 0, where=data.known)
    return jnp.average(errors, weights=data.weights)


def _with_mined(config: Config, data: TrainingData) -> WithNeighbors:
    """A row stands in for a neighbour that is padding. Its margin to itself is 0."""
    x, k = jax.lax.stop_gradient(data.features), min(config.n_neighbors, data.n_rows)
    rows = PARTS["miner"].of(config, "miner")(x, data.labels, k)
    rows = jnp.where(data.weights[rows] > 0, rows, jnp.arange(data.n_rows)[:, None])
    found = data.replace(features=None).take(rows)
    return WithNeighbors.extend(data, neighbor_labels=found.labels, neighbor_known=found.known)


def _nearest_rows(x: Features, labels: Array, k: int) -> Array:
    distances, rows = nearest_neighbors(x, x, k=k, exclude_self=True)
    return jnp.where(jnp.isfinite(distances), rows, jnp.arange(len(rows))[:, None])


def _draw(key: Array, step: Array, settings: Settings, config: Config, weights: Array) -> Array:
    sampler = PARTS["sampler"].of(config, "sampler")
    return sampler(jax.random.fold_in(key, step), weights, settings.batch_size)


def _known(rows: TrainingData) -> Array:
    return jnp.ones(rows.labels.shape, bool) if rows.known is None else rows.known


def _as_printed(labels: Array, decoded: Array, known: Array) -> Array:
    return losses.pairwise_exponential(labels, decoded, where=known)


def _anchored(labels: Array, decoded: Array, known: Array) -> Array:
    """The logarithm of equation 11's sum, with a positive and a negative label of score 0."""
    positive, known = known_labels(labels, known)

    def log_sum(scores: Array, members: Array) -> Array:
        anchor = jnp.zeros((len(scores), 1))
        return jax.nn.logsumexp(jnp.hstack([jnp.where(members, scores, -jnp.inf), anchor]), 1)

    return log_sum(-decoded, positive > 0) + log_sum(decoded, known > positive)


PARTS = {
    "encoding": Part(
        losses.max_margin, lambda _: (like(N, D), like(N, D), like(N, K, D), like(N, K)), True
    ),
    "decoding": Part(
        _anchored, lambda n: (like(N, n, dtype=bool), like(N, n), like(N, n, dtype=bool)), True
    ),
    "sampler": Part(
        lambda key, weights, size: sample_rows(key, weights, size=size),
        lambda _: (like_key(), like(N), K),
    ),
    "miner": Part(_nearest_rows, lambda n: (like(N, D), like(N, n, dtype=bool), K)),
}
"""What ``Config.parts`` can replace."""

OBJECTIVE = _encoders.objective(Objective(loss, _held_out, _draw), errors=_held_out_errors)
"""TSLE for ``training.step`` and ``update``, to use with what ``init`` returns."""
