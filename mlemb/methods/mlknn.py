"""Multi-label k nearest neighbours (Zhang and Zhou, 2007).

For each label, Bayes' rule turns the number of neighbours that have it into a probability.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mlemb.functional._arrays import ratio
from mlemb.functional.neighbors import nearest_neighbors
from mlemb.functional.sparse import Features
from mlemb.methods._neighbors import other_rows
from mlemb.training import TrainingData
from mlemb.training.loop import Progress, static

__all__ = ["Config", "Model", "fit", "predict", "scores"]


class Config(struct.PyTreeNode):
    """ML-kNN's settings.

    Attributes:
        smoothing: The count added to every tally, s.
        n_neighbors: How many neighbours are counted, k.
        exact_neighbors: Search exactly however many the rows are, which takes quadratic time.
    """

    smoothing: Any = 1.0
    n_neighbors: int = static(10)
    exact_neighbors: bool = static(False)


class Model(struct.PyTreeNode):
    """The training rows, and each label's log odds given 0 to k neighbours: ``[k + 1, L]``."""

    data: TrainingData
    log_odds: Array


def fit(
    key: Array,
    config: Config,
    data: TrainingData,
    validation: TrainingData | None = None,
    *,
    progress: Progress | None = None,
) -> Model:
    """Tally the neighbours of rows with and without each label, each row by its weight.

    A label's neighbours are the nearest rows in which it is known, so partly labelled data take
    one search a label. The key, held-out rows and progress are not needed.
    """
    return Model(data, _log_odds(config, data))


def scores(model: Model, x: Features) -> Array:
    """Each label's posterior log odds, shape ``[n, L]``."""
    counts = _count(x, model.data, len(model.log_odds) - 1)
    return jnp.take_along_axis(model.log_odds, counts, 0)


def predict(model: Model, x: Features) -> Array:
    """The labels that are more likely present than absent."""
    return scores(model, x) > 0


@jax.jit
def _log_odds(config: Config, data: TrainingData) -> Array:
    k, s = config.n_neighbors, config.smoothing
    counts = _count(None, data, k, config.exact_neighbors)
    columns = jnp.arange(data.n_labels)[None]

    def log_joint(members: Array) -> Array:
        weights = data.weights[:, None] * members
        tally = jnp.zeros((k + 1, data.n_labels)).at[counts, columns].add(weights)
        total = tally.sum(0, keepdims=True)
        # The prior's denominator, 2s + n, is the same for both classes and cancels.
        return jnp.log(s + total) + jnp.log(s + tally) - jnp.log(s * (k + 1) + total)

    absent = ~data.labels if data.known is None else data.known & ~data.labels
    return log_joint(data.labels) - log_joint(absent)


def _count(x: Features | None, data: TrainingData, k: int, exact: bool = True) -> Array:
    """How many neighbours of ``x``, or of the training rows, have each label: ``[n, L]``."""
    k = min(k, data.n_rows)

    def among(usable: Array, labels: Array) -> Array:
        if x is None:
            distances, rows = other_rows(data.features, k, usable, exact)
        else:
            distances, rows = nearest_neighbors(x, data.features, k=k, where=usable)
        found = jnp.isfinite(distances)
        votes = found * jnp.asarray(data.weights)[rows]
        # The votes add up to the number of neighbours, so equal weights give plain counts.
        votes = ratio(votes, votes.sum(1, keepdims=True)) * found.sum(1, keepdims=True)
        return jnp.round(jnp.sum(votes[..., None] * labels[rows], 1)).astype(int)

    labels, real = jnp.asarray(data.labels), data.weights > 0
    if data.known is None:
        return among(real, labels)
    by_label = (data.known.T, labels.T)
    return jax.lax.map(lambda one: among(real & one[0], one[1][:, None])[:, 0], by_label).T
