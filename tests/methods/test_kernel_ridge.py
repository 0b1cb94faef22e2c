import itertools

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from mlemb.functional.sparse import SparseRows
from mlemb.members import Kernel
from mlemb.methods import kernel_ridge
from mlemb.methods.groups import Groups
from mlemb.training import TrainingData
from mlemb.training.data import pad_rows

rng = np.random.default_rng(0)
X, QUERIES = rng.uniform(-2, 2, (2, 60, 2)).astype(np.float32)
TARGETS = (np.sin(1.5 * X) + 0.3 * rng.normal(size=X.shape) + 10).astype(np.float32)
WEIGHTS = np.tile(np.float32([0.5, 1, 1.5]), 20)
EXACT = kernel_ridge.Config((0.1, 2.0, 40.0), (0.01, 0.3, 10.0), max_exact=100)
NYSTROM = EXACT.replace(max_exact=10, n_landmarks=40)
predict = jax.jit(kernel_ridge.predict)


def refit(gamma, penalty, weights, queries):
    """Solve the bordered system of weighted kernel ridge with a free intercept."""
    x, t, w = (a[weights > 0].astype(float) for a in (X, TARGETS, weights))
    system = np.pad(np.exp(-gamma * cdist(x, x) ** 2) + np.diag(penalty / w), (0, 1), "constant")
    system[-1, :-1] = system[:-1, -1] = 1
    solution = np.linalg.solve(system, np.vstack([t, [0, 0]]))
    return np.exp(-gamma * cdist(queries, x) ** 2) @ solution[:-1] + solution[-1]


def left_out(gamma, penalty):
    without = WEIGHTS * (1 - np.eye(60))
    return np.vstack([refit(gamma, penalty, w, [x]) for w, x in zip(without, X, strict=True)])


@pytest.fixture(scope="module")
def exact(key):
    return jax.device_get(kernel_ridge.fit(key, EXACT, X, TARGETS, WEIGHTS))


def test_predictions_and_leave_one_out_agree_with_refitting(exact):
    model, closed_form = exact
    expected = refit(model.gamma, model.penalty, WEIGHTS, QUERIES)
    np.testing.assert_allclose(predict(model, QUERIES), expected, atol=1e-3)
    np.testing.assert_allclose(closed_form, left_out(model.gamma, model.penalty), atol=1e-3)


def test_the_width_and_penalty_have_the_least_leave_one_out_error(exact):
    unit = np.average(cdist(X, X) ** 2, weights=np.outer(WEIGHTS, WEIGHTS))
    grid = itertools.product(np.array(EXACT.gammas) / unit, EXACT.penalties)
    best = min(grid, key=lambda pair: np.sum(WEIGHTS @ (left_out(*pair) - TARGETS) ** 2))
    np.testing.assert_allclose([exact[0].gamma, exact[0].penalty], best, rtol=1e-4)


@pytest.mark.parametrize("config", [EXACT, NYSTROM], ids=["exact", "nystrom"])
def test_padding_sparsity_blocks_and_the_unit_of_weight_change_nothing(key, config, monkeypatch):
    model, plain = kernel_ridge.fit(key, config, X, TARGETS, WEIGHTS)
    monkeypatch.setattr(kernel_ridge, "_BLOCK_ROWS", 48)
    rows = pad_rows((SparseRows.from_scipy(sp.csr_array(X)), TARGETS, 7 * WEIGHTS), 80)
    other, padded = kernel_ridge.fit(key, config, *rows)
    np.testing.assert_allclose(predict(other, QUERIES), predict(model, QUERIES), atol=2e-3)
    np.testing.assert_allclose(np.asarray(padded)[:60], plain, atol=2e-3)
    assert np.isfinite(padded).all()


def test_nystrom_is_close_to_exact(key, exact):
    model, closed_form = kernel_ridge.fit(key, NYSTROM, X, TARGETS, WEIGHTS)
    assert model.points.shape == (40, 2)
    assert abs(predict(model, QUERIES) - predict(exact[0], QUERIES)).mean() < 0.01
    assert abs(closed_form - exact[1]).mean() < 0.01


@pytest.mark.parametrize("config", [EXACT, NYSTROM], ids=["exact", "nystrom"])
def test_equal_rows_predict_their_weighted_mean(key, config):
    model, _ = kernel_ridge.fit(key, config, np.ones_like(X), TARGETS, WEIGHTS)
    expected = np.tile(np.average(TARGETS, 0, WEIGHTS), (60, 1))
    np.testing.assert_allclose(predict(model, np.ones_like(X)), expected, atol=1e-2)


@pytest.mark.parametrize("config", [EXACT, NYSTROM], ids=["exact", "nystrom"])
def test_asks_a_gpu_for_the_highest_precision(key, config, assert_highest_precision):
    def fit_and_predict(*rows):
        model, closed_form = kernel_ridge.fit(key, config, *rows)
        return kernel_ridge.predict(model, QUERIES), closed_form

    assert_highest_precision(fit_and_predict, X, TARGETS, WEIGHTS)


@pytest.mark.parametrize("max_exact", [100, 10])
def test_a_group_is_left_out_as_by_fitting_without_it(max_exact):
    rng = np.random.default_rng(1)
    x, t, ids = rng.normal(size=(40, 3)), rng.normal(size=(40, 2)), rng.integers(0, 7, 40)
    w = np.where(np.arange(40) < 36, rng.uniform(0.5, 2, 40), 0)
    w *= 36 / w.sum()
    config = kernel_ridge.Config(
        (1.0,), (0.5,), max_exact, 36, manhattan=True, scales=np.arange(3.0)
    )
    model, left_out = kernel_ridge.fit(
        jax.random.key(0), config, x, t, w, groups=Groups.pack(ids, w)
    )
    kernel = np.exp(-float(model.gamma) * cdist(x * [0, 1, 2], x * [0, 1, 2], "cityblock"))
    for group in range(7):
        seen, held = (ids != group) & (w > 0), (ids == group) & (w > 0)
        system = np.pad(kernel[seen][:, seen] + np.diag(0.5 / w[seen]), (0, 1), constant_values=1)
        system[-1, -1] = 0
        solution = np.linalg.solve(system, np.vstack([t[seen], [0, 0]]))
        expected = kernel[held][:, seen] @ solution[:-1] + solution[-1]
        np.testing.assert_allclose(left_out[held], expected, atol=5e-3)


@pytest.mark.parametrize("max_exact", [8, 100])
def test_a_sketch_of_many_targets_chooses_as_all_of_them_do(max_exact, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(48, 3))
    targets = np.sin(x @ rng.normal(size=(3, 1100))) + 0.5 * rng.normal(size=(48, 1100))
    config = kernel_ridge.Config(max_exact=max_exact, n_landmarks=24)

    def fitted():
        fit = jax.jit(lambda *arguments: kernel_ridge.fit.__wrapped__(*arguments))
        return fit(jax.random.key(0), config, x, targets, np.ones(48))[1]

    sketched = fitted()
    monkeypatch.setattr(kernel_ridge, "_SKETCHED_TARGETS", 2000)
    np.testing.assert_allclose(sketched, fitted(), atol=1e-3)


def test_the_kernel_member_can_be_fitted_alone():
    x = np.random.default_rng(0).normal(size=(64, 2))
    data = TrainingData.create(x, x > 0)
    fitted = jax.jit(Kernel(gammas=((1.5,),)).fit)(jax.random.key(0), data)
    assert np.mean((jax.jit(fitted.evidence)(-x)[..., 0] > 0) == (x < 0)) > 0.9
