import jax
import numpy as np
import pytest

from mlemb.training import TrainingData


@pytest.fixture(scope="session")
def key():
    return jax.random.key(0)


@pytest.fixture(scope="session")
def problem():
    """Features off the origin, four labels that follow them, and uneven weights."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 5))
    Y = X @ rng.normal(size=(5, 4)) + rng.normal(size=(40, 4)) > 0.5
    return (X + 1).astype(np.float32), Y, rng.integers(1, 4, 40).astype(np.float32)


@pytest.fixture(scope="session")
def data(problem):
    return TrainingData.create(*problem)


@pytest.fixture(scope="session")
def holed(problem):
    """The same rows, with a third of the labels unknown."""
    X, Y, weights = problem
    hidden = np.random.default_rng(1).random(Y.shape) < 1 / 3
    return TrainingData.create(X, np.where(hidden, np.nan, Y), weights)


@pytest.fixture(scope="session")
def drawn(key):
    """A method's ``init``, with every parameter redrawn in float64 so that none is 0."""

    def draw(method, config, data):
        params, config = method.init(key, config, data)
        rng = np.random.default_rng(0)
        return jax.tree.map(lambda leaf: 0.4 * rng.normal(size=leaf.shape), params), config

    return draw


@pytest.fixture(scope="session")
def mlp():
    """An ``MLP`` in NumPy."""

    def apply(layers, x, slope=0.0):
        for i in range(len(layers) // 2):
            out = x @ layers[f"kernel_{i}"] + layers[f"bias_{i}"]
            x = np.maximum(out, slope * out)
        return out

    return apply


@pytest.fixture(scope="session")
def ranking_loss():
    """The mean over rows of ``exp(negative - positive)``, by a loop over pairs of known labels."""

    def loss(data, scores):
        known = np.ones_like(data.labels) if data.known is None else data.known
        rows = [
            [np.exp(down - up) for up in s[y & k] for down in s[~y & k]]
            for y, k, s in zip(data.labels, known, scores, strict=True)
        ]
        return np.mean([np.mean(pairs) if pairs else 0 for pairs in rows])

    return loss
