import itertools

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from mlemb.members import Kernel, Sample, kernel_fitting
from mlemb.members.landmarks import Basis, basis_of
from mlemb.methods import kernel_ridge

rng = np.random.default_rng(0)
X, QUERIES = rng.uniform(-2, 2, (2, 60, 2)).astype(np.float32)
TARGETS = (np.sin(1.5 * X) + 0.3 * rng.normal(size=X.shape) + 10).astype(np.float32)
WEIGHTS, ALL, GAMMAS = np.tile([0.5, 1, 1.5], 20), np.arange(60), (0.1, 2.0, 40.0)
SAMPLE = Sample(X, TARGETS, WEIGHTS, ALL)
predict = jax.jit(kernel_ridge.predict)


def fit(sample=SAMPLE, keep_rows=True, **options):
    options = {"gammas": GAMMAS} | options
    return kernel_fitting.fit(sample, basis_of(sample, keep_rows), ALL, **options)


def refit(gamma, penalty, seen, queries, metric="sqeuclidean", scales=1):
    """Solve the bordered system of weighted kernel ridge with a free intercept."""
    x, t, w = (a[seen].astype(float) for a in (X * scales, TARGETS, WEIGHTS))
    system = np.pad(np.exp(-gamma * cdist(x, x, metric)) + np.diag(penalty / w), (0, 1))
    system[-1, :-1] = system[:-1, -1] = 1
    solution = np.linalg.solve(system, np.vstack([t, [0, 0]]))
    return np.exp(-gamma * cdist(queries * scales, x, metric)) @ solution[:-1] + solution[-1]


def left_out(gamma, penalty, groups=ALL, **metric):
    return np.vstack([refit(gamma, penalty, groups != groups[i], X[[i]], **metric) for i in ALL])


def test_predictions_and_leave_one_out_agree_with_refitting():
    model, closed_form = fit()
    expected = refit(model.gamma, model.penalty, ALL, QUERIES)
    np.testing.assert_allclose(predict(model, QUERIES), expected, atol=0.01)
    np.testing.assert_allclose(closed_form, left_out(model.gamma, model.penalty), atol=0.01)


def test_the_width_and_penalty_have_the_least_leave_one_out_error():
    unit = np.average(cdist(X, X) ** 2, weights=np.outer(WEIGHTS, WEIGHTS))
    grid = itertools.product(np.array(GAMMAS) / unit, kernel_fitting.PENALTIES)
    best = min(grid, key=lambda pair: np.sum(WEIGHTS @ (left_out(*pair) - TARGETS) ** 2))
    model, _ = fit()
    np.testing.assert_allclose([model.gamma, model.penalty], best, rtol=1e-4)


def test_a_group_is_left_out_as_by_fitting_without_it():
    groups, scales = rng.integers(0, 7, 60), np.float32([2, 0.5])
    model, closed_form = fit(SAMPLE.replace(groups=groups), manhattan=True, scales=scales)
    metric = {"metric": "cityblock", "scales": scales}
    expected = left_out(model.gamma, model.penalty, groups, **metric)
    np.testing.assert_allclose(closed_form, expected, atol=0.01)
    expected = refit(model.gamma, model.penalty, ALL, QUERIES, **metric)
    np.testing.assert_allclose(predict(model, QUERIES), expected, atol=0.01)
    np.testing.assert_allclose(predict(model, QUERIES[:1]), expected[:1], atol=0.01)


@pytest.mark.parametrize("keep_rows", [True, False])
def test_sparsity_blocks_and_the_unit_of_weight_change_nothing(keep_rows, monkeypatch):
    monkeypatch.setattr(kernel_fitting, "PENALTIES", (0.3,))
    model, plain = fit(keep_rows=keep_rows, gammas=[2.0])
    monkeypatch.setattr(kernel_fitting, "_BLOCK_ROWS", 24)
    sample = SAMPLE.replace(X=sp.csr_array(X), weights=7 * WEIGHTS)
    other, in_blocks = fit(sample, keep_rows, gammas=[2.0])
    np.testing.assert_allclose(predict(other, QUERIES), predict(model, QUERIES), atol=2e-3)
    np.testing.assert_allclose(in_blocks, plain, atol=2e-3)


def test_more_features_than_rows_change_nothing():
    twice = Basis(np.vstack([X, X]), np.arange(0), 120)
    (model, found), (expected, plain) = kernel_fitting.fit(SAMPLE, twice, ALL, GAMMAS), fit()
    np.testing.assert_allclose(predict(model, QUERIES), predict(expected, QUERIES), atol=0.01)
    np.testing.assert_allclose(found, plain, atol=0.01)


def test_landmarks_come_close_to_the_rows():
    (model, closed_form), (exact, expected) = fit(keep_rows=False), fit()
    assert abs(predict(model, QUERIES) - predict(exact, QUERIES)).mean() < 0.05
    assert abs(closed_form - expected).mean() < 0.05


@pytest.mark.parametrize("keep_rows", [True, False])
def test_equal_rows_predict_their_weighted_mean(keep_rows):
    model, _ = fit(SAMPLE.replace(X=np.ones_like(X)), keep_rows)
    expected = np.tile(np.average(TARGETS, 0, WEIGHTS), (60, 1))
    np.testing.assert_allclose(predict(model, np.ones_like(X)), expected, atol=1e-2)


def test_asks_a_gpu_for_the_highest_precision(assert_highest_precision):
    assert_highest_precision(kernel_ridge.predict, fit(keep_rows=False)[0], QUERIES)


def test_a_sketch_of_many_targets_chooses_as_all_of_them_do(monkeypatch):
    targets = np.sin(X @ rng.normal(size=(2, 1100))) + 0.5 * rng.normal(size=(60, 1100))
    sketched = fit(SAMPLE.replace(labels=targets))[1]
    monkeypatch.setattr(kernel_fitting, "_SKETCHED_TARGETS", 2000)
    np.testing.assert_allclose(sketched, fit(SAMPLE.replace(labels=targets))[1], atol=1e-3)


def test_the_kernel_member_can_be_fitted_alone():
    fitted = Kernel().fit(0, SAMPLE.replace(labels=1.0 * (X > 0)))
    assert np.mean((fitted.host_evidence(QUERIES).mean(-1) > 0) == (QUERIES > 0)) > 0.9
