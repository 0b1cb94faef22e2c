"""ML-kNN and LM-kNN against plain loops."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.linear_model import Ridge

from mlemb.methods import lmknn, mlknn
from mlemb.training import Settings, TrainingData

QUERIES = np.random.default_rng(5).normal(1, size=(7, 5)).astype(np.float32)


def posterior(X, y, weights, k, s):
    """Zhang and Zhou's algorithm for one label."""

    def count(rows):
        return round(len(rows) * np.average(y[rows], weights=weights[rows]))

    tally = np.zeros((2, k + 1))
    for i, distances in enumerate(cdist(X, X)):
        others = [j for j in np.argsort(distances) if j != i][:k]
        tally[int(y[i]), count(others)] += weights[i]
    prior = (s + tally.sum(1)) / (2 * s + tally.sum())
    likelihood = (s + tally) / (s * (k + 1) + tally.sum(1, keepdims=True))
    joint = prior[:, None] * likelihood[:, [count(d.argsort()[:k]) for d in cdist(QUERIES, X)]]
    return joint[1] / joint.sum(0)


@pytest.mark.parametrize("spread", [0, 1], ids=["plain", "weighted"])
@pytest.mark.parametrize(("rows", "k"), [("data", 3), ("holed", 3), ("data", 60)])
def test_mlknn_agrees_with_a_loop(key, rows, k, spread, request):
    weights = np.random.default_rng(0).lognormal(0, spread, 40).astype(np.float32)
    data = request.getfixturevalue(rows).replace(weights=weights)
    known = np.ones_like(data.labels) if data.known is None else data.known
    expected = [
        posterior(data.features[seen], y[seen], data.weights[seen], k, 0.5)
        for y, seen in zip(data.labels.T, known.T, strict=True)
    ]
    model = mlknn.fit(key, mlknn.Config(0.5, k), data.padded(48))
    scores = np.asarray(jax.jit(mlknn.scores)(model, QUERIES))
    np.testing.assert_allclose(expit(scores).T, expected, atol=1e-5)


def test_mlknn_is_not_confident_on_noise_with_one_neighbour(key):
    rng = np.random.default_rng(0)
    data = TrainingData.create(rng.normal(size=(600, 5)), rng.random((600, 4)) < 0.5)
    model = mlknn.fit(key, mlknn.Config(n_neighbors=1), data)
    assert abs(expit(np.asarray(model.log_odds)) - 0.5).max() < 0.15


@pytest.fixture(scope="module")
def model(key, data):
    training = Settings(learning_rate=0.02, n_steps=50, batch_size=32)
    config = lmknn.Config(l2=0.1, ridge=2.0, training=training, n_components=3, n_neighbors=3)
    return lmknn.fit(key, config, lmknn.prepare(config, data))


def test_lmknn_votes_in_the_projection_of_a_ridge_map(model, problem):
    X, Y, weights = problem
    regression, v = Ridge(2.0).fit(X, Y, weights), np.asarray(model.projection)
    distances = cdist(regression.predict(QUERIES) @ v, regression.predict(X) @ v)
    expected = [
        np.average(Y[near], 0, weights[near] / row[near])
        for row, near in zip(distances, np.argsort(distances)[:, :3], strict=True)
    ]
    np.testing.assert_allclose(jax.jit(lmknn.scores)(model, QUERIES) + 0.5, expected, atol=1e-3)


def test_lmknn_minimises_equation_3(key, model, problem, data):
    X, Y, weights = problem
    mapped, v = Ridge(2.0).fit(X, Y, weights).predict(X), np.asarray(model.projection, float)
    squares, differences = cdist(mapped @ v, Y @ v, "sqeuclidean"), cdist(Y, Y, "cityblock")
    slacks = [
        max(0, *(squares[i, i] - squares[i, near] + differences[i, near]))
        for i, near in enumerate(np.argsort(cdist(X, X))[:, 1:4])
    ]
    batch = lmknn.prepare(model.config, data).replace(features=mapped)
    loss, _ = jax.jit(lmknn._loss)(v, model.config, batch, key)
    assert float(loss) == pytest.approx(np.mean(slacks) + 0.05 * np.sum(v**2), rel=1e-4)
