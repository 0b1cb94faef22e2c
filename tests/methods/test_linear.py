"""Ridge regression, and PLST and CPLST on top of it."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import Ridge

from mlemb.functional import _arrays
from mlemb.functional.sparse import SparseRows
from mlemb.methods import plst, ridge
from mlemb.training import TrainingData
from mlemb.training.data import as_features


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("path", ["direct", "blocks", "conjugate gradients"])
def test_ridge_agrees_with_scikit_learn(problem, container, path, monkeypatch):
    if path != "direct":
        monkeypatch.setattr(_arrays, "BLOCK_ELEMENTS", 80)
    if path == "conjugate gradients":
        monkeypatch.setattr(ridge, "_DIRECT_FEATURES", 0)
    X, Y, weights = problem
    X, weights = np.where(X > 0.5, X, 0), np.where(np.arange(40) < 5, 0, weights)
    targets = np.column_stack([Y, np.ones(40)]).astype(np.float32)
    fitted = jax.jit(lambda *a: ridge.solve(*a))(as_features(container(X)), targets, weights, 3.0)
    expected = Ridge(3.0).fit(X.astype(float), targets, weights)
    np.testing.assert_allclose(fitted.weights, expected.coef_.T, atol=1e-4)
    np.testing.assert_allclose(fitted.intercept, expected.intercept_, atol=1e-4)


def test_ridge_never_forms_the_square_of_many_features():
    X = sp.random_array((30, 20_000), density=5e-4, format="csr", rng=0)
    targets = np.random.default_rng(0).normal(size=(30, 2))
    arguments = SparseRows.from_scipy(X), targets, np.ones(30), 0.5
    program = jax.jit(ridge.solve).lower(*arguments).compile()
    assert program.memory_analysis().temp_size_in_bytes < 20_000**2 * 4 / 50
    expected = Ridge(0.5).fit(X.toarray(), targets).coef_.T
    np.testing.assert_allclose(program(*arguments).weights, expected, atol=1e-4)


def test_ridge_without_a_penalty_survives_repeated_and_constant_features(problem):
    X, Y, _ = problem
    wide = np.column_stack([X, X[:, 0], np.full(40, 0.1), np.zeros(40)])
    fitted = jax.jit(ridge.solve)(wide, Y * 1.0, np.ones(40), 0.0)
    np.testing.assert_allclose(fitted(wide), Ridge(0).fit(X, Y).predict(X), atol=1e-3)


@pytest.mark.parametrize("conditional", [False, True])
def test_with_all_directions_both_are_ridge_regression(key, problem, data, conditional):
    X, Y, weights = problem
    model = plst.fit(key, plst.Config(2.0, 4, conditional), data)
    expected = Ridge(2.0).fit(X, 2 * Y - 1, weights).predict(X)
    np.testing.assert_allclose(jax.jit(plst.scores)(model, X), expected, atol=1e-4)
    np.testing.assert_array_equal(plst.predict(model, X), expected > 0)


@pytest.mark.parametrize("conditional", [False, True])
def test_fewer_directions_follow_the_papers(key, problem, conditional):
    X, Y, _ = problem
    x, signs = X - X.mean(0, dtype=float), 2.0 * Y - 1
    y, hat = signs - signs.mean(0), x @ np.linalg.inv(x.T @ x + 2 * np.eye(5)) @ x.T
    v = np.linalg.eigh(y.T @ hat @ y if conditional else y.T @ y)[1][:, -2:]
    model = plst.fit(key, plst.Config(2.0, 2, conditional), TrainingData.create(X, Y))
    np.testing.assert_allclose(
        jax.jit(plst.scores)(model, X), hat @ y @ v @ v.T + signs.mean(0), atol=1e-4
    )
    codes = np.asarray(plst.embed_labels(model, Y))
    np.testing.assert_allclose(codes @ codes.T, y @ v @ v.T @ y.T, atol=1e-4)


@pytest.mark.parametrize("limit", [0, 100])
def test_solves_ask_a_gpu_for_the_highest_precision(
    key, data, limit, monkeypatch, assert_highest_precision
):
    monkeypatch.setattr(ridge, "_DIRECT_FEATURES", limit)

    def solve(data):
        return ridge.solve(data.features, data.labels * 1.0, data.weights, 1.0)

    def scores(data):
        return plst.scores(plst.fit(key, plst.Config(conditional=True), data), data.features)

    assert_highest_precision(scores if limit else solve, data)
