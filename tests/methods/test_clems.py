import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from mlemb.functional import costs
from mlemb.methods import clems
from mlemb.training import TrainingData

CONFIG = clems.Config(costs.rank, tolerance=0.0, n_components=4, n_starts=2, n_steps=60)


@pytest.mark.parametrize("is_candidate", [[1, 1, 1, 1, 1], [1, 0, 1, 1, 0]])
def test_a_step_is_the_guttman_transform_of_the_mirrored_matrix(
    is_candidate, assert_highest_precision
):
    rng = np.random.default_rng(0)
    points, targets, counts = rng.normal(size=(10, 3)), rng.random((5, 5)), np.arange(1.0, 6)
    is_candidate = np.array(is_candidate, bool)

    def mirrored(block):
        return np.block([[np.zeros((5, 5)), block], [block.T, np.zeros((5, 5))]])

    def laplacian(matrix):
        return np.diag(matrix.sum(1)) - matrix

    w, delta = mirrored(np.outer(counts, is_candidate)), mirrored(targets)
    distances = cdist(points, points)
    b = laplacian(w * delta / (distances + np.eye(10)))
    expected = np.linalg.pinv(laplacian(w), 1e-10) @ b @ points

    arguments = points[:5], points[5:], targets, counts, is_candidate
    *moved, stress = jax.jit(clems.guttman_step)(*arguments)
    # The transform is fixed only up to a shift, and not at all for points without weight.
    moved, expected = np.vstack(moved)[w.any(1)], expected[w.any(1)]
    np.testing.assert_allclose(moved - moved[0], expected - expected[0], atol=1e-5)
    assert float(stress) == pytest.approx(np.average((distances - delta) ** 2, weights=w), rel=1e-5)
    assert_highest_precision(clems.guttman_step, *arguments)


@pytest.fixture(scope="module")
def model(key, data):
    return jax.device_get(clems.fit(key, CONFIG, clems.prepare(CONFIG, data)))


def test_the_stress_never_rises(model):
    stress = model.report.history["loss"][: model.report.best_step]
    assert len(stress) > 20
    assert np.diff(stress).max() < 1e-7
    assert stress[-1] < stress[1] / 2


def test_distances_run_from_truths_to_predictions(model, data):
    truths = clems.embed_labels(model, data.labels)
    squares = cdist(truths, clems.embed_labels(model, data.labels, role="prediction")) ** 2
    cost = np.asarray(costs.cost_matrix("rank", data.labels, data.labels))
    assert abs(squares - cost).mean() < 0.7 * abs(squares - cost.T).mean()
    # Under rank loss the full prediction costs the same as the empty one, and shares its point.
    np.testing.assert_array_equal(clems.predict(model, model.predictions)[1:-1], model.sets[1:-1])


def test_padding_changes_nothing(key, model, data):
    padded = clems.fit(key, CONFIG, clems.prepare(CONFIG, data.padded(48)).padded(32))
    both = [clems.embed_labels(fit, model.sets) for fit in (model, padded)]
    np.testing.assert_allclose(*map(pdist, both), atol=1e-3)


def test_sets_weigh_as_much_as_their_rows():
    data = TrainingData.create(np.zeros((4, 1)), [[0, 1], [1, 0], [0, 1], [0, 0]], [1, 2, 4, 0])
    sets = clems.prepare(CONFIG, data, [[1, 1], [1, 0]])
    assert sets.labels.tolist() == [[0, 1], [1, 0], [1, 1]]
    assert (sets.weights.tolist(), sets.is_candidate.tolist()) == ([5, 2, 0], [False, True, True])


def test_limits_are_named(key, model, data, monkeypatch):
    with pytest.raises(ValueError, match="call prepare"):
        clems.fit(key, CONFIG, data)
    with pytest.raises(ValueError, match="row 1 is not one of them"):
        clems.embed_labels(model.replace(sets=model.sets[:1]), model.sets[:2])
    monkeypatch.setattr(clems, "MAX_SETS", 3)
    with pytest.raises(ValueError, match=r"at most 3.*FaCLE"):
        clems.prepare(CONFIG, data)
