"""Large-margin nearest neighbours (Liu and Tsang, 2015).

This follows the description in Chen et al. (2019), equations 3 and 4: a ridge map P takes features
to labels, a learned projection V keeps each row a margin away from its neighbours' labels, and the
nearest training rows in that projection vote.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional import losses
from mlemb.functional._arrays import ratio
from mlemb.functional.neighbors import nearest_neighbors
from mlemb.functional.sparse import Features
from mlemb.methods import ridge
from mlemb.methods._neighbors import WithNeighbors, require_neighbors, with_neighbor_labels
from mlemb.methods._shared import optimize, require_known
from mlemb.training import Objective, Report, Settings, TrainingData
from mlemb.training.loop import Progress, Terms, static

__all__ = [
    "Config",
    "Model",
    "embed_features",
    "embed_labels",
    "fit",
    "predict",
    "prepare",
    "scores",
]


class Config(struct.PyTreeNode):
    """LM-kNN's settings.

    Attributes:
        l2: The penalty on the projection, λ.
        ridge: The penalty of the ridge map.
        training: How to optimise.
        n_components: The size of a code, d. None is L, but at most 64.
        n_neighbors: How many neighbours set the margins, and how many vote.
        exact_neighbors: Search exactly however many the rows are, which takes quadratic time.
    """

    l2: Any = 0.1
    ridge: Any = 30.0
    training: Settings = Settings(learning_rate=1e-2, n_steps=500, batch_size=64)
    n_components: int | None = static(None)
    n_neighbors: int = static(5)
    exact_neighbors: bool = static(False)


class Model(struct.PyTreeNode):
    """The ridge map, the projection ``[L, d]``, and the training rows with codes as features."""

    config: Config
    regression: ridge.Linear
    projection: Array
    voters: TrainingData
    report: Report


def prepare(config: Config, data: TrainingData) -> TrainingData:
    """Find each row's neighbours in feature space. Call it once, before ``fit``."""
    require_known(data, "LMkNN")
    return with_neighbor_labels(data, config.n_neighbors, config.exact_neighbors)


def fit(
    key: Array,
    config: Config,
    data: TrainingData,
    validation: TrainingData | None = None,
    *,
    progress: Progress | None = None,
) -> Model:
    """Fit the ridge map, then the projection, on rows from ``prepare``. No row is held out."""
    require_neighbors(data)
    regression, mapped = _map_to_labels(config, data)
    projection, _, report = optimize(key, _init, _OBJECTIVE, config, mapped, None, progress)
    voters = TrainingData(mapped.features @ projection, mapped.labels, None, mapped.weights)
    return Model(config, regression, projection, voters, report)


def embed_features(model: Model, x: Features) -> Array:
    """The codes of rows ``[n, p]`` (equation 4)."""
    return model.regression(x) @ model.projection


def embed_labels(model: Model, y: ArrayLike) -> Array:
    """The codes of label sets ``[n, L]`` (equation 4)."""
    return jnp.asarray(y, float) @ model.projection


def scores(model: Model, x: Features) -> Array:
    """Each label's share of the vote, weighted by inverse distance, less a half."""
    voters = jax.tree.map(jnp.asarray, model.voters)
    k = min(model.config.n_neighbors, voters.n_rows)
    distances, rows = nearest_neighbors(
        embed_features(model, x), voters.features, k=k, where=voters.weights > 0
    )
    votes = voters.weights[rows] / (distances + 1e-6)
    in_favour = jnp.sum(votes[..., None] * voters.labels[rows], 1)
    return ratio(in_favour, votes.sum(1, keepdims=True)) - 0.5


def predict(model: Model, x: Features) -> Array:
    """The labels that win the vote."""
    return scores(model, x) > 0


@jax.jit
def _map_to_labels(config: Config, data: TrainingData) -> tuple[ridge.Linear, TrainingData]:
    regression = ridge.solve(data.features, data.labels.astype(float), data.weights, config.ridge)
    return regression, data.replace(features=regression(data.features))


@jax.jit
def _init(key: Array, config: Config, data: TrainingData) -> tuple[Array, Config]:
    size = config.n_components or min(data.n_labels, 64)
    return jax.nn.initializers.orthogonal()(key, (data.n_labels, size)), config


def _loss(v: Array, config: Config, batch: WithNeighbors, key: Array) -> tuple[Array, Terms]:
    """Equation 3, with each slack at its least."""
    points = batch.features, batch.labels, batch.neighbor_labels
    code_x, code_y, code_neighbors = (jnp.asarray(each, float) @ v for each in points)
    slack = losses.max_margin(code_x, code_y, code_neighbors, batch.margins()).mean()
    penalty = config.l2 / 2 * jnp.sum(v**2)
    return slack + penalty, {"margin": slack, "penalty": penalty}


_OBJECTIVE = Objective(_loss)
