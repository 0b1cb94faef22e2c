"""Principal label space transformation (Tai and Lin, 2012), and CPLST (Chen and Lin, 2012).

Both project the centred ±1 labels on a few directions and regress onto the projection. PLST
takes the directions of most variance, CPLST those of most variance that the features explain.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import exact_matmul
from mlemb.functional.sparse import Features
from mlemb.methods import ridge
from mlemb.methods._shared import require_known
from mlemb.training import TrainingData
from mlemb.training.loop import Progress, static

__all__ = ["Config", "Model", "embed_features", "embed_labels", "fit", "predict", "scores"]


class Config(struct.PyTreeNode):
    """The settings of PLST and CPLST.

    Attributes:
        l2: The ridge penalty, λ.
        n_components: How many directions to keep, m; at most L are. None is 0.8 L, rounded up.
        conditional: True gives CPLST.
    """

    l2: Any = 0.1
    n_components: int | None = static(None)
    conditional: bool = static(False)


class Model(struct.PyTreeNode):
    """The directions ``[L, m]``, the mean of the ±1 labels, and the map from features to codes."""

    directions: Array
    mean: Array
    regression: ridge.Linear


def fit(
    key: Array,
    config: Config,
    data: TrainingData,
    validation: TrainingData | None = None,
    *,
    progress: Progress | None = None,
) -> Model:
    """Solve in closed form. The key, held-out rows and progress are not needed."""
    require_known(data, "CPLST" if config.conditional else "PLST")
    return _solve(config, data)


@jax.jit
def _solve(config: Config, data: TrainingData) -> Model:
    signs = jnp.where(data.labels, 1.0, -1.0)
    mean = jnp.average(signs, 0, data.weights)
    y = signs - mean[None]
    full = ridge.solve(data.features, y, data.weights, config.l2)
    # The ridge fit is HY, so the n x n matrix H is never formed.
    explained = full(data.features) if config.conditional else y
    scatter = exact_matmul(y.T, data.weights[:, None] * explained)
    size = config.n_components or -(-4 * data.n_labels // 5)
    directions = jnp.linalg.eigh(scatter)[1][:, ::-1][:, :size]
    return Model(directions, mean, jax.tree.map(lambda a: exact_matmul(a, directions), full))


def embed_features(model: Model, x: Features) -> Array:
    """The codes that the regression predicts for rows ``[n, p]``."""
    return model.regression(x)


def embed_labels(model: Model, y: ArrayLike) -> Array:
    """The codes of label sets ``[n, L]``."""
    return exact_matmul(2 * jnp.asarray(y, float) - 1 - model.mean[None], model.directions)


def scores(model: Model, x: Features) -> Array:
    """The reconstructed ±1 labels, shape ``[n, L]``."""
    return exact_matmul(embed_features(model, x), model.directions.T) + model.mean[None]


def predict(model: Model, x: Features) -> Array:
    """The labels with a positive reconstruction."""
    return scores(model, x) > 0
