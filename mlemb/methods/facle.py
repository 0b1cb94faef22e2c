"""Feature-aware cost-sensitive label embedding (Chiu and Lin, 2018).

A Siamese network places label sets so that the distance from a truth to a prediction is
``delta(cost)``. A feature network pulls the truths towards where features can reach them, and
shows which predictions compete for each row.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional import costs, losses
from mlemb.functional._arrays import map_blocks, ratio
from mlemb.functional._tracing import as_pytree
from mlemb.functional.decoding import candidate_margins, nearest_candidate
from mlemb.functional.neighbors import squared_distances
from mlemb.functional.sampling import sample_pairs, sample_rows
from mlemb.functional.sparse import Features
from mlemb.methods import _encoders, _shared
from mlemb.methods._functions import with_current_functions
from mlemb.methods._parts import D, K, N, Part, like, like_key
from mlemb.methods._shared import (
    distinct_sets,
    in_blocks,
    optimize,
    require_known,
    resolve,
    square_root,
    squared_norm,
)
from mlemb.networks import MLP
from mlemb.networks.dropout import dropout
from mlemb.networks.encoder import as_encoder
from mlemb.training import Objective, Report, Settings, TrainingData
from mlemb.training.loop import Progress, Terms, static
from mlemb.training.updates import draw_rows

__all__ = [
    "OBJECTIVE",
    "Config",
    "Model",
    "distinct_sets",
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

# In squared units: a candidate this much farther from a row weighs 1/e as much.
_NEAR_TEMPERATURE = 0.1
_MAX_GAIN = 3.0


class Config(struct.PyTreeNode):
    """FaCLE's settings.

    Attributes:
        cost: The cost to embed, in any form that ``costs.get`` takes.
        alpha: Weight of the feature-aware term (equation 2). 0 gives DCLE.
        dropout: Dropout rate of the feature network's input and hidden units.
        n_triples: None trains on all pairs between ``batch_size`` truths and as many predictions.
            A number fixes a sample of that many triples, as Algorithm 1 does, and goes through it
            ``batch_size`` at a time.
        training: How to optimise.
        n_components: The embedding size, m. None is L, but from 8 to 64.
        hidden: The label network's hidden widths. None is two layers of 2L, but from 64 to 256.
        feature_hidden: The feature network's hidden widths. None leaves that network out, which
            gives DCLE and trains faster.
        drop_inputs: Whether dropout reaches the features themselves.
        delta: The monotonic function from a cost to a distance.
        bits: The additional bit of a truth and of a prediction. ``init`` finds them.
        unit: A typical distance, in which the networks and the loss work so that every cost
            trains alike. ``init`` finds it.
        encoder: Your own network, whose output takes the place of the features: a linen or nnx
            module, or a ``networks.Encoder``. In a fitted model it is the trained one.
        rival_weight: Weight of the stress between each truth and the predictions nearest to its
            features. It applies to all pairs with ``alpha`` above 0. 0 leaves equation 2.
        input_dropout: Another dropout rate for the features themselves. None is ``dropout``.
        penalty: Weight of the squared norm of the feature network's parameters, within the
            regression term. None leaves it out.
        stretch: Whether ``finish`` finds a gain for the feature network's points. Set it where that
            network is the regressor and the embedding may be too small for the cost.
        parts: Pairs of a name of ``PARTS`` and the function that replaces it.
    """

    cost: costs.Cost = costs.f1
    alpha: Any = 0.03
    dropout: Any = 0.3
    n_triples: Any = None
    training: Settings = Settings(learning_rate=3e-3, n_steps=1000, batch_size=64)
    n_components: int | None = static(None)
    hidden: tuple[int, ...] | None = static(None)
    feature_hidden: tuple[int, ...] | None = static((128,))
    drop_inputs: bool = static(True)
    delta: Callable[[Array], Array] = square_root
    bits: Any = None
    unit: Any = None
    encoder: Any = None
    rival_weight: Any = 1.0
    input_dropout: Any = None
    penalty: Any = None
    stretch: bool = static(False)
    parts: tuple[tuple[str, Any], ...] = static(())

    def __post_init__(self) -> None:
        resolve(self, cost=costs.get, delta=as_pytree, encoder=as_encoder)


class Model(struct.PyTreeNode):
    """A fitted FaCLE: the completed config, both networks' parameters, and the report.

    With ``config.stretch``, regressed points move ``gain`` times as far from ``center``. A
    ``regressor``, a callable pytree from rows to points, takes the feature network's place in
    ``predict`` and ``scores``.
    """

    config: Config
    params: Any
    report: Report
    center: Any = None
    gain: Any = None
    regressor: Any = None


class WithCandidates(TrainingData):
    """Rows that were each dealt one of the sets that may be predicted, shape ``[n, L]``."""

    candidates: Any = None


def prepare(config: Config, data: TrainingData, candidates: Any = None) -> TrainingData:
    """Deal the candidate sets out to the rows, on the host. By default they are the seen sets.

    Every other prediction in ``loss`` is then a row's candidate and not its labels. Without this
    step, a rare set is seldom placed as a prediction, and an unseen one never.
    """
    real = np.asarray(data.weights) > 0
    if candidates is None:
        candidates = distinct_sets(np.asarray(data.labels)[real])[0]
    dealt = np.maximum(np.cumsum(real) - 1, 0) * len(candidates) // max(real.sum(), 1)
    return WithCandidates.extend(data, candidates=np.asarray(candidates, bool)[dealt])


@with_current_functions
@jax.jit
@_encoders.initializing
def init(key: Array, config: Config, data: TrainingData) -> tuple[Any, Config]:
    """Draw the parameters, and complete the config with its sizes, bits and unit."""
    require_known(data, "FaCLE")
    probe_key, label_key, feature_key = jax.random.split(key, 3)
    sets = data.labels[sample_rows(probe_key, data.weights, size=256)]
    targets = config.delta(costs.cost_matrix(config.cost, sets, sets))
    unit = jnp.sqrt(jnp.mean(targets**2))
    width = min(max(2 * data.n_labels, 64), 256)
    config = config.replace(
        n_components=config.n_components or min(max(data.n_labels, 8), 64),
        hidden=(width, width) if config.hidden is None else config.hidden,
        bits=jnp.where(_is_symmetric(config.cost, sets), 0.5, jnp.arange(2.0)),
        unit=jnp.where(unit > 0, unit, 1),
    )
    params = {"labels": _network(config, config.hidden).init(label_key, _with_bit(sets, 0.0))}
    if config.feature_hidden is not None:
        network = _network(config, config.feature_hidden)
        params["features"] = network.init(feature_key, data.features[:1])
    return params, config


def loss(params: Any, config: Config, batch: TrainingData, key: Array) -> tuple[Array, Terms]:
    """Equation 2 and the near candidates' stress, each term as a mean, in squared units.

    The first half of the batch plays the truths and the second half the predictions.
    """
    half, y = batch.n_rows // 2, batch.labels
    part = {name: each.of(config, name) for name, each in PARTS.items()}
    if config.n_triples is None and isinstance(batch, WithCandidates):
        place = jnp.arange(batch.n_rows)[:, None]
        y = jnp.where((place >= half) & (place % 2 == 0), batch.candidates, y)
    y_true, y_pred = y[:half], part["sampler"](jax.random.fold_in(key, 7), y[:half], y[half:]) > 0
    z = _encode(
        params, config, jnp.vstack([y_true, y_pred]), jnp.repeat(config.bits, half)[:, None]
    )
    z_true, z_pred = jnp.split(z, 2)

    if config.n_triples is None:
        target = config.delta(costs.cost_matrix(config.cost, y_true, y_pred))
        stress = part["stress"](z_true, z_pred, target / config.unit)
    else:
        target = config.delta(config.cost(y_true, y_pred)) / config.unit
        pairs = z_true[:, None], z_pred[:, None], target[:, None, None]
        is_usual = part["stress"] is losses.stress_matrix
        stress = (
            losses.stress(z_true, z_pred, target) if is_usual else jax.vmap(part["stress"])(*pairs)
        )
    total = stress.mean()
    terms = {"stress": total}
    if config.feature_hidden is None:
        return total, terms

    z_features = _regress(params, config, batch.features[:half], key)
    # At alpha = 0 the feature network still learns the codes, but no longer moves them.
    aware = config.alpha > 0
    z_target = jnp.where(aware, z_true, jax.lax.stop_gradient(z_true))
    regression = terms["regression"] = part["regression"](z_features, z_target).mean()
    if config.penalty is not None:
        terms["penalty"] = config.penalty * squared_norm(params["features"])
        regression += terms["penalty"]
    total += jnp.where(aware, config.alpha, 1) * regression
    if config.n_triples is None:
        shares = jax.lax.stop_gradient(part["miner"](z_features, z_pred))
        terms["rivals"] = jnp.sum(shares * stress, 1).mean()
        total += jnp.where(aware, config.rival_weight, 0) * terms["rivals"]
    return total, terms


@with_current_functions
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
    """Train both networks (Algorithm 1).

    Example:
        >>> data = TrainingData.create(jnp.eye(3), jnp.eye(3))
        >>> model = fit(jax.random.key(0), Config(dropout=0.0), data)
        >>> predict(model, data.features, data.labels).argmax(1).tolist()
        [0, 1, 2]
    """
    params, config, report = optimize(
        key, init, objective or OBJECTIVE, config, data, validation, progress, start
    )
    return finish(params, config, data, validation, report)


def finish(
    params: Any, config: Config, data: TrainingData, validation: Any = None, report: Any = None
) -> Model:
    """Make a model of trained parameters, such as those of ``training.update``."""
    params, config = _encoders.unpack(params, config)
    if not config.stretch or data is None:
        return Model(config, params, report)
    return Model(config, params, report, *_stretch(params, config, data.replace(features=None)))


def embed_labels(model: Model, y: ArrayLike, *, role: str = "truth") -> Array:
    """Embed label sets ``[n, L]`` in the role of ``"truth"`` or of ``"prediction"``."""
    config, y = model.config, jnp.asarray(y)
    bit = config.bits[int(_shared.is_prediction(role))]
    return config.unit * in_blocks(lambda rows: _encode(model.params, config, rows, bit), y)


def embed_features(model: Model, x: Features) -> Array:
    """Where the feature network places rows ``[n, p]`` in the embedding."""
    if model.config.feature_hidden is None:
        raise ValueError("This model has no feature network, since feature_hidden is None.")
    x = _encoders.encoded(model.config, x)
    z = in_blocks(lambda rows: _regress(model.params, model.config, rows), x)
    if model.gain is not None:
        z = model.gain * z + (1 - model.gain) * jnp.broadcast_to(model.center, z.shape)
    return model.config.unit * z


def predict(model: Model, x: Features, candidates: ArrayLike) -> Array:
    """The candidate set nearest to each row's regressed point (Algorithm 2).

    The paper's candidates are ``distinct_sets(data.labels)[0]``.
    """
    codes = embed_labels(model, candidates, role="prediction")
    return nearest_candidate(_points(model, x), codes, candidates)


def scores(model: Model, x: Features, candidates: ArrayLike) -> Array:
    """One score a label, positive exactly where ``predict`` is true."""
    codes = embed_labels(model, candidates, role="prediction")
    return candidate_margins(_points(model, x), codes, candidates)


def _points(model: Model, x: Features) -> Array:
    return embed_features(model, x) if model.regressor is None else model.regressor(x)


def _near_candidates(z_features: Array, z_pred: Array) -> Array:
    """For each row, shares of the predictions that are nearest to its features.

    Decoding chooses among those, so an error in their distances changes the prediction.
    """
    return jax.nn.softmax(-squared_distances(z_features, z_pred) / _NEAR_TEMPERATURE)


PARTS = {
    "stress": Part(losses.stress_matrix, lambda _: (like(N, D), like(K, D), like(N, K)), True),
    "regression": Part(lambda a, b: jnp.sum((a - b) ** 2, -1), lambda _: (like(N, D),) * 2, True),
    "sampler": Part(
        lambda key, truths, drawn: drawn, lambda n: (like_key(), *[like(N, n, dtype=bool)] * 2)
    ),
    "miner": Part(_near_candidates, lambda _: (like(N, D), like(K, D)), True),
}
"""What ``Config.parts`` can replace."""


@jax.jit
def _stretch(params: Any, config: Config, data: TrainingData) -> tuple[Array, Array]:
    """The centre of the truths, and the gain around it under which distances follow costs best.

    About that centre, ``‖g t - q‖² = ‖q‖² - 2 g t·q`` plus a term that no prediction ``q`` changes.
    Regress the cost on ``‖q‖²`` and on ``-2 t·q``; ``g`` is the ratio of the two slopes. It is 1 in
    an exact embedding, and more where too few dimensions push some predictions to the middle.
    """
    rows = data.take(sample_rows(jax.random.key(0), data.weights, size=512))
    candidates = rows.candidates if isinstance(rows, WithCandidates) else rows.labels
    t = _encode(params, config, rows.labels, config.bits[0])
    q = _encode(params, config, candidates, config.bits[1])
    center = t.mean(0, keepdims=True)
    t, q = t - center, q - center
    cost = (
        config.delta(costs.cost_matrix(config.cost, rows.labels, candidates)) / config.unit
    ) ** 2

    def moments(term: Array) -> tuple[Array, Array]:
        term -= term.mean(1, keepdims=True)
        return jnp.mean(term * cost), jnp.mean(term**2)

    product_slope = ratio(*moments(-2 * t @ q.T))
    covariance, variance = moments(jnp.sum(q**2, 1)[None])
    # Predictions that are all equally far from the centre show no slope, and need no gain.
    norm_slope = (covariance + 1e-4 * product_slope) / (variance + 1e-4)
    return center[0], 1 / jnp.clip(ratio(norm_slope, product_slope, 1), 1 / _MAX_GAIN, 1)


def _held_out(params: Any, config: Config, data: TrainingData) -> Array:
    """The stress of held-out rows, plus the feature network's error on them."""
    require_known(data, "FaCLE")
    others = data.take(slice(256))
    z_pred = _encode(params, config, others.labels, config.bits[1])

    def errors(rows: TrainingData) -> Array:
        z_true = _encode(params, config, rows.labels, config.bits[0])
        target = config.delta(costs.cost_matrix(config.cost, rows.labels, others.labels))
        stress = losses.stress_matrix(z_true, z_pred, target / config.unit)
        error = jnp.average(stress, 1, others.weights)
        if config.feature_hidden is None:
            return error
        return error + jnp.sum((_regress(params, config, rows.features) - z_true) ** 2, -1)

    return jnp.average(map_blocks(errors, data, 1024), weights=data.weights)


def _draw(key: Array, step: Array, settings: Settings, config: Config, weights: Array) -> Array:
    """The rows of the truths, then those of the predictions."""
    size = settings.batch_size
    if config.n_triples is None:
        return draw_rows(key, step, settings.replace(batch_size=2 * size), config, weights)
    # Triple i always comes from key i, so the sample is fixed without being stored.
    triples = (step * size + jnp.arange(size)) % config.n_triples
    pairs = jax.vmap(lambda i: sample_pairs(jax.random.fold_in(key, i), weights, size=1))(triples)
    return jnp.concatenate(pairs)[:, 0]


def _both_roles(key: Array, rows: Array) -> Array:
    """A given batch plays the truths and, shuffled, the predictions."""
    return jnp.concatenate([rows, jax.random.permutation(key, rows)])


def _truths_inputs(batch: TrainingData) -> Any:
    return batch.take(slice(batch.n_rows // 2)).features


OBJECTIVE = _encoders.objective(Objective(loss, _held_out, _draw, _both_roles), _truths_inputs)
"""FaCLE for ``training.step`` and ``update``, to use with what ``init`` returns."""


def _is_symmetric(cost: costs.Cost, sets: Array) -> Array:
    # With their complements, the sets switch every label on and off, however rare it is.
    probes = jnp.concatenate([sets, ~sets[:16]])
    matrix = costs.cost_matrix(cost, probes, probes)
    return jnp.allclose(matrix, matrix.T, rtol=1e-4, atol=1e-6 * jnp.nanmax(matrix), equal_nan=True)


def _network(config: Config, hidden: tuple[int, ...] | None) -> MLP:
    assert hidden is not None and config.n_components is not None, "init completes the config"  # noqa: PT018
    return MLP((*hidden, config.n_components))


def _with_bit(y: Array, bit: ArrayLike) -> Array:
    return jnp.hstack([y.astype(float), jnp.broadcast_to(bit, (len(y), 1))])


def _encode(params: Any, config: Config, y: Any, bit: ArrayLike) -> Array:
    network = _network(config, config.hidden)
    return _scale_by_dimension(network.apply(params["labels"], _with_bit(y, bit)))


def _regress(params: Any, config: Config, x: Features, key: Array | None = None) -> Array:
    rate = config.dropout if config.input_dropout is None else config.input_dropout
    x = dropout(key, x, rate) if config.drop_inputs else x
    network = _network(config, config.feature_hidden)
    return _scale_by_dimension(network.apply(params["features"], x, key, config.dropout))


def _scale_by_dimension(z: Any) -> Array:
    """Divide codes by √m, so that distances start near 1 whatever the embedding size."""
    return z / z.shape[-1] ** 0.5
