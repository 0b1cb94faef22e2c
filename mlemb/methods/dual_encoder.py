"""The dual encoder: a row and a label are unit vectors, and their cosine is the label's score.

    row   = unit(Σ its tokens' vectors + network(dense features) + map(pretrained embedding))
    label = unit(own and parents' vectors + Σ its names' tokens' vectors + map(names' embedding))
    score = scale · row · label + bias

Rows and names share the tokens' vectors, so a label with few rows or none has a place. A step sets
a batch against a pool of labels, and touches only the vectors of those labels and of their tokens.
One more label, the cut, is trained to come after a row's true labels and before its false ones.

Rows are a dense array, ``SparseRows`` of tokens, or a dict of ``dense``, ``tokens`` and
``embedding``. Labels are dense, or ``SparseRows``, with which a step does not grow with them.
"""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mlemb import training
from mlemb.functional import losses, retrieval, sampling
from mlemb.functional._arrays import exact_matmul, map_blocks, ratio, row_products
from mlemb.functional.decoding import micro_f1_threshold
from mlemb.functional.sparse import SparseRows
from mlemb.methods import _encoders
from mlemb.methods._parts import D, K, N, Part, like, like_key
from mlemb.methods._shared import resolve
from mlemb.networks import MLP
from mlemb.networks.dropout import dropout
from mlemb.networks.encoder import as_encoder
from mlemb.training import Lookup, Objective, Report, Settings, Table, TrainingData, WithTables
from mlemb.training.loop import Progress, Terms, static
from mlemb.training.tables import looked_up
from mlemb.training.updates import draw_evenly

__all__ = [
    "OBJECTIVE",
    "Config",
    "Labels",
    "Model",
    "embed_features",
    "embed_labels",
    "finish",
    "fit",
    "init",
    "loss",
    "predict",
    "scores",
    "top_k",
]

_BIAS_RATE = 0.3
# Among many labels, a cut of full weight would take room in the vectors that ranks them better.
_FEW_LABELS, _LEAST_CUT_WEIGHT = 16, 0.1
# Beside a pretrained embedding of length 1, the tokens' random vectors start this short.
_BESIDE_EMBEDDING = 0.3
_THRESHOLD_LABELS, _HARD_NEGATIVES = 128, 16


class Labels(struct.PyTreeNode):
    """What is known of each label beside its rows. Any of it may be None.

    Attributes:
        tokens: The tokens of its names, as ``SparseRows [L, n_tokens]``.
        embedding: A pretrained embedding of its names, shape ``[L, n_components]``.
        parents: The weights of its parents' own vectors, as ``SparseRows [L, L]``.
        frequencies: The share of the training rows that has it. ``init`` counts that.
    """

    tokens: Any = None
    embedding: Any = None
    parents: Any = None
    frequencies: Any = None


class Config(struct.PyTreeNode):
    """The dual encoder's settings.

    Attributes:
        labels: What is known of the labels.
        sharpness: What a cosine is multiplied by.
        dropout: Dropout rate of the tokens, the dense features and the hidden units.
        table_rate: The length of the first step of a token's or a label's vector.
        training: How to optimise. Its optimiser and rate are those of the networks.
        n_components: The size of the vectors.
        pool_size: How many labels a step scores, if the labels are ``SparseRows``.
        hidden: The hidden widths of the network on dense features.
        encoder: Your own network, whose output takes the place of the features.
        parts: Pairs of a name of ``PARTS`` and the function that replaces it.
    """

    labels: Labels = Labels()
    sharpness: Any = 20.0
    dropout: Any = 0.15
    table_rate: Any = 0.7
    training: Settings = Settings(learning_rate=3e-3, n_steps=400, batch_size=128)
    n_components: int = static(256)
    pool_size: int = static(2048)
    hidden: tuple[int, ...] = static((256,))
    encoder: Any = None
    parts: tuple[tuple[str, Any], ...] = static(())

    def __post_init__(self) -> None:
        resolve(self, encoder=as_encoder)


class Head(struct.PyTreeNode):
    """All that scores the labels, given a row's vector.

    Attributes:
        vectors: The labels' unit vectors times the sharpness, shape ``[L, d]``.
        biases: Shape ``[L]``.
        cut: The same vector for the cut, whose score is taken off all others.
        threshold: Also taken off, so that the predicted labels score above 0.
        never_empty: Whether a row's best label is always predicted.
    """

    vectors: Any
    biases: Any
    cut: Any
    threshold: Any = 0.0
    never_empty: Any = False

    def scores(self, rows: Array) -> Array:
        """Every label's score, shape ``[n, L]``."""
        return self._shifted(rows, row_products(rows, self.vectors) + self.biases[None])

    def top_k(self, rows: Array, k: int) -> retrieval.Ranking:
        """The best labels and their scores, without scoring all at once."""
        indices, found = retrieval.top_labels(rows, self.vectors, k=k, bias=self.biases)
        return retrieval.Ranking(indices, self._shifted(rows, found))

    def _shifted(self, rows: Array, found: Array) -> Array:
        found -= exact_matmul(rows, self.cut)[:, None] + self.threshold
        is_best = jax.nn.one_hot(found.argmax(1), found.shape[1], dtype=bool)
        return jnp.where(self.never_empty & is_best, jnp.maximum(found, 1e-6), found)


class Model(struct.PyTreeNode):
    """A fitted dual encoder. Row 0 of the tables ``labels`` and ``biases`` is the cut."""

    config: Config
    params: Any
    tables: dict[str, Table]
    head: Head
    report: Report


class WithNegatives(TrainingData):
    """Rows with labels ``[n, k]`` that their pool must have, such as hard negatives."""

    negatives: Any = None


class Pooled(struct.PyTreeNode):
    """A batch against a pool of ``m`` labels.

    Attributes:
        features: The rows.
        tokens: The sum of each row's tokens' vectors, or None.
        pool: What the vectors of the cut and of the pool's labels are made of.
        labels: Which of the pool's labels each row has, shape ``[n, m]``.
        known: Which of them are known, or None if all are.
        chances: Each one's chance of being drawn, or None if the pool holds all labels.
    """

    features: Any
    tokens: Any
    pool: dict[str, Any]
    labels: Any
    known: Any
    chances: Any


def init(key: Array, config: Config, data: TrainingData) -> tuple[WithTables, Config]:
    """Draw the tokens' vectors and the networks. A label starts as its name."""
    (params, config), names = _init_networks(key, config, data), config.labels
    rows = _parts(None if config.encoder else data.features)
    n_tokens = max(getattr(each, "n_features", 1) for each in (rows.get("tokens"), names.tokens))
    return WithTables(params, _init_tables(key, config, n_tokens, data.n_labels)), config


def look_up(config: Config, batch: TrainingData, key: Array) -> Pooled:
    """Draw a batch's pool of labels, and name the vectors that its rows and that pool need."""
    pool, truth, chances = jnp.arange(batch.n_labels), batch.labels, None
    if isinstance(truth, SparseRows):
        wanted = batch.negatives if isinstance(batch, WithNegatives) else None
        pool, truth, chances = _draw_pool(key, config, truth, wanted)
    rows = None if config.encoder else _parts(batch.features).get("tokens")
    tokens = rows and _tokens(dropout(key, rows, config.dropout))
    return Pooled(batch.features, tokens, _label_parts(config, pool), truth, batch.known, chances)


def loss(params: Any, config: Config, batch: Pooled, key: Array) -> tuple[Array, Terms]:
    """The sampled softmax of each true label, on a batch of ``look_up``."""
    rows = _rows(params, config, _parts(batch.features), batch.tokens, key)
    vectors, biases = _labels(params, batch.pool)
    scores = config.sharpness * rows @ vectors[1:].T + biases[None, 1:]
    cut = config.sharpness * rows @ vectors[0] + biases[0]
    known = jnp.ones(scores.shape, bool) if batch.known is None else batch.known
    mined = PARTS["miner"].of(config, "miner")(batch.labels, jax.lax.stop_gradient(scores))
    chances = jnp.ones(scores.shape[1]) if batch.chances is None else batch.chances
    given = batch.labels, scores, cut, chances, known & (batch.labels | mined)
    return PARTS["loss"].of(config, "loss")(*given).mean(), {}


def _softmax(labels: Array, scores: Array, cut: Array, chances: Array, where: Array) -> Array:
    weight = np.clip(_FEW_LABELS / (scores.shape[1] + 1), _LEAST_CUT_WEIGHT, 1)
    total = losses.sampled_softmax(
        labels, scores, chances=chances, threshold=cut, threshold_weight=weight, where=where
    )
    return total / jnp.sqrt(jnp.maximum(labels.sum(1), 1))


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
    """Train the vectors, afresh or on from a fitted model. Held-out rows choose the threshold."""
    init_key, key = jax.random.split(key)
    if start is None:
        params, config = init(init_key, config, data)
    else:
        config = _init_networks(init_key, config, data)[1].replace(encoder=start.config.encoder)
        params = WithTables(_encoders.pack(start.params, config), start.tables)
    params, report = training.train(
        key, params, objective or OBJECTIVE, config.training, data, config, progress=progress
    )
    return finish(params, config, data, validation, report)


@jax.jit
def finish(
    params: WithTables,
    config: Config,
    data: TrainingData,
    validation: Any = None,
    report: Any = None,
) -> Model:
    """Make a model of trained parameters, such as those of ``training.update``."""
    own, config = _encoders.unpack(params.params, config)
    model = with_head(Model(config, own, params.tables, Head(None, None, None), report))
    found = {"never_empty": _has_no_empty_row(data)}
    if validation is not None:
        best, scores = top_k(model, validation.features, _THRESHOLD_LABELS)
        known = None if validation.known is None else _is_among(validation.known, best)
        options = {"where": known, "sample_weight": validation.weights}
        found["threshold"] = micro_f1_threshold(
            _is_among(validation.labels, best), scores, **options
        )
    return model.replace(head=model.head.replace(**found))


@jax.jit
def with_head(model: Model) -> Model:
    """Work out every label's vector from the tables."""
    config, params, tables = model.config, model.params, model.tables

    def vectors_of(labels: Array) -> tuple[Array, Array]:
        parts = looked_up(_label_parts(config, labels), tables)
        return jax.tree.map(lambda part: part[1:], _labels(params, parts))

    labels = jnp.arange(len(config.labels.frequencies))
    vectors, biases = map_blocks(vectors_of, labels, 4096)
    cut, bias = _unit(tables["labels"].vectors[0]), tables["biases"].vectors[0, 0]
    found = {"vectors": config.sharpness * vectors, "cut": config.sharpness * cut}
    return model.replace(head=model.head.replace(biases=biases - bias, **found))


def untrained(key: Array, config: Config, data: TrainingData) -> Model:
    """A model that ranks labels by their names. The rows give only its shapes and first prior."""
    return finish(*init(key, config, data), data)


@partial(jax.jit, static_argnames="objective")
def correct(
    key: Array, model: Model, batch: TrainingData, optimizer_state: Any, objective: Objective
) -> tuple[Any, ...]:
    """One step from a fitted model. Returns the model, the networks' optimiser state and the loss.

    A random pool would seldom hold the labels that the model gets wrong, so those are mined.
    """
    config, head = model.config, model.head
    if isinstance(batch.labels, SparseRows):
        own, rows = _own_indices(batch.labels), embed_features(model, batch.features)
        k = int(np.clip(config.pool_size // batch.n_rows // 2, 1, _HARD_NEGATIVES))
        mined = retrieval.hard_negatives(own, rows, head.vectors, k=k, bias=head.biases)
        batch = WithNegatives.extend(batch, negatives=mined.indices)
    settings = config.training.replace(final_rate=1.0, data_parallel=False)
    tables = {
        name: each.replace(rate=_table_rates(config)[name]) for name, each in model.tables.items()
    }
    params = WithTables(_encoders.pack(model.params, config), tables)
    state = training.init(key, params, settings)
    state = state if optimizer_state is None else state.replace(optimizer_state=optimizer_state)
    state, terms = training.update(state, objective, settings, batch, config)
    own, config = _encoders.unpack(state.params.params, config)
    head = head.replace(never_empty=head.never_empty & _has_no_empty_row(batch))
    model = Model(config, own, state.params.tables, head, model.report)
    return with_head(model), state.optimizer_state, terms["loss"]


def own_start(key: Array, known: Labels, count: int, size: int) -> Array:
    """The first own vectors of some labels: 0, or a random direction for one without a name."""
    is_named = jnp.zeros(count, bool) if known.tokens is None else known.tokens.values.any(1)
    return _random_directions(key, count, size) * ~is_named[:, None]


def embed_features(model: Model, x: Any) -> Array:
    """Each row's unit vector, shape ``[n, d]``."""
    parts = _parts(_encoders.encoded(model.config, x))
    tokens = looked_up(parts.get("tokens") and _tokens(parts["tokens"]), model.tables)
    return _rows(model.params, model.config, parts, tokens)


def embed_labels(model: Model, y: Array) -> Array:
    """The direction of the sum of each set's vectors, shape ``[n, d]``."""
    return _unit(jnp.asarray(y, float) @ model.head.vectors)


def scores(model: Model, x: Any) -> Array:
    """Each label's score, positive where it is predicted, shape ``[n, L]``."""
    return model.head.scores(embed_features(model, x))


def top_k(model: Model, x: Any, k: int) -> retrieval.Ranking:
    """Each row's ``k`` best labels and their scores."""
    return model.head.top_k(embed_features(model, x), k)


def predict(model: Model, x: Any) -> Array:
    """The labels that score above the cut."""
    return scores(model, x) > 0


def _is_among(labels: Any, indices: Array) -> Array:
    """Whether each row, of dense or sparse labels, has each of its ``indices [n, k]``."""
    if not isinstance(labels, SparseRows):
        return jnp.take_along_axis(jnp.asarray(labels), indices, 1)
    return jnp.any(indices[:, :, None] == _own_indices(labels)[:, None], -1)


def _own_indices(labels: SparseRows) -> Array:
    """Each row's labels, padded with -1."""
    return jnp.where(labels.values > 0, jnp.asarray(labels.indices, int), -1)


def _has_no_empty_row(data: TrainingData) -> Array:
    labels = data.labels.values > 0 if isinstance(data.labels, SparseRows) else data.labels
    labels = labels if data.known is None else labels | ~data.known
    return jnp.all(labels.any(1), where=data.weights > 0)


def _parts(x: Any) -> dict[str, Any]:
    return x if isinstance(x, dict) else {"tokens" if isinstance(x, SparseRows) else "dense": x}


def _tokens(rows: Any) -> Lookup:
    return Lookup("tokens", rows.indices, rows.values)


def _unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, -1, keepdims=True) + 1e-12)


def _rows(params: Any, config: Config, parts: Any, tokens: Any, key: Any = None) -> Array:
    terms = [] if tokens is None else [tokens]
    if "dense" in parts:
        network, x = MLP((*config.hidden, config.n_components)), parts["dense"]
        x = dropout(key, x, config.dropout)
        terms.append(network.apply(params["network"], x, key, config.dropout))
    if "embedding" in parts:
        terms.append(parts["embedding"] + parts["embedding"] @ params["map"])
    return _unit(jnp.asarray(sum(terms)))


def _label_parts(config: Config, labels: Array) -> dict[str, Any]:
    """What the vectors of the cut and of these labels are made of."""
    known = jax.tree.map(lambda leaf: jnp.asarray(leaf)[labels], config.labels)
    # The cut has neither a name nor a parent.
    known = jax.tree.map(lambda leaf: jnp.insert(leaf, 0, 0, axis=0), known)
    own, ones = jnp.insert(labels + 1, 0, 0)[:, None], jnp.ones((len(labels) + 1, 1))
    parents = known.parents and Lookup("labels", known.parents.indices + 1, known.parents.values)
    return {
        "sums": [Lookup("labels", own, ones), known.tokens and _tokens(known.tokens), parents],
        "embedding": known.embedding,
        "biases": Lookup("biases", own, ones),
    }


def _labels(params: Any, parts: dict[str, Any]) -> tuple[Array, Array]:
    total = jnp.asarray(sum(jax.tree.leaves(parts["sums"])))
    if parts["embedding"] is not None:
        total += parts["embedding"] + parts["embedding"] @ params["map"]
    return _unit(total), parts["biases"][:, 0]


def _draw_pool(key: Array, config: Config, labels: SparseRows, wanted: Any) -> tuple[Array, ...]:
    """The pool's labels, each row's truth for them, and their chances of being drawn."""
    own, (n, n_labels) = _own_indices(labels), labels.shape
    chosen = own if wanted is None else jnp.hstack([own, wanted])
    sampler = PARTS["sampler"].of(config, "sampler")
    pool = jnp.sort(sampler(key, chosen, n_labels, min(config.pool_size, n_labels)))

    def marked(indices: Array) -> Array:
        places = jnp.searchsorted(pool, indices)
        marks = jnp.zeros((n, len(pool)), bool)
        return marks.at[jnp.arange(n)[:, None], places].max(pool[places] == indices, mode="drop")

    truth = marked(own)
    fill = ratio(len(pool) - truth.any(0).sum(), n_labels - truth.any(0).sum(), 1.0)
    chances = sampling.pool_chances(config.labels.frequencies[pool], n_rows=n, fill=fill)
    return pool, truth, chances if wanted is None else jnp.where(marked(wanted).any(0), 1, chances)


@jax.jit
@_encoders.initializing
def _init_networks(key: Array, config: Config, data: TrainingData) -> tuple[Any, Config]:
    parts, size = _parts(data.features), config.n_components
    params: dict[str, Any] = {}
    if "dense" in parts:
        params["network"] = MLP((*config.hidden, size)).init(key, parts["dense"][:1])
    if config.labels.embedding is not None:
        params["map"] = jnp.zeros((size, size))
    frequencies = data.label_totals()[0] / data.weights.sum()
    return params, config.replace(labels=config.labels.replace(frequencies=frequencies))


@partial(jax.jit, static_argnums=(2, 3))
def _init_tables(key: Array, config: Config, n_tokens: int, n_labels: int) -> dict[str, Table]:
    size, names = config.n_components, config.labels
    token_key, label_key, cut_key = jax.random.split(jax.random.fold_in(key, 1), 3)
    tokens = _random_directions(token_key, n_tokens, size)
    tokens *= 1 if names.embedding is None else _BESIDE_EMBEDDING
    cut = _random_directions(cut_key, 1, size)
    own = jnp.vstack([cut, own_start(label_key, names, n_labels, size)])
    vectors = {"tokens": tokens, "labels": own, "biases": jnp.zeros((n_labels + 1, 1))}
    tables = {
        name: Table.create(vectors[name], rate) for name, rate in _table_rates(config).items()
    }
    return training.sharding.place(tables) if config.training.data_parallel else tables


def _table_rates(config: Config) -> dict[str, Array]:
    rate = jnp.asarray(config.table_rate / config.n_components**0.5, float)
    return {"tokens": rate, "labels": rate, "biases": jnp.asarray(_BIAS_RATE, float)}


def _random_directions(key: Array, count: int, size: int) -> Array:
    return jax.random.uniform(key, (count, size), float, -1, 1) * (3 / size) ** 0.5


PARTS = {
    "loss": Part(
        _softmax,
        lambda _: (like(N, D, dtype=bool), like(N, D), like(N), like(D), like(N, D, dtype=bool)),
    ),
    "sampler": Part(
        lambda key, own, n_labels, size: sampling.sample_labels(
            key, own, n_labels=n_labels, size=size
        ),
        lambda n: (like_key(), like(N, K, dtype="int32"), n, min(D, n)),
    ),
    "miner": Part(lambda labels, scores: ~labels, lambda _: (like(N, D, dtype=bool), like(N, D))),
}
"""What ``Config.parts`` can replace."""

OBJECTIVE = dataclasses.replace(
    _encoders.objective(Objective(loss, draw=draw_evenly)), held_out=None, look_up=look_up
)
"""The dual encoder for ``training.step`` and ``update``, to use with what ``init`` returns."""
