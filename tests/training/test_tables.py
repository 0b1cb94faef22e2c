"""A step on tables equals Adagrad on their whole gradient, and leaves all other rows alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mlemb import training
from mlemb.functional.sparse import SparseRows
from mlemb.training import Lookup, Objective, Settings, Table, TrainingData, WithTables

rng = np.random.default_rng(0)
VECTORS = rng.normal(size=(9, 3)).astype(np.float32)
ROWS = SparseRows(np.array([[0, 4], [4, 7], [2, 0]]), np.float32([[1, 2], [-1, 3], [0.5, 0]]), 9)
DATA = TrainingData.create(ROWS, np.eye(3))
PARAMS = WithTables({}, {"words": Table.create(VECTORS, 0.1)})
OBJECTIVE = Objective(
    lambda params, _, batch, key: (jnp.sum((batch.features - batch.labels) ** 2, 1).mean(), {}),
    look_up=lambda _, batch, key: batch.replace(
        features=Lookup("words", batch.features.indices, batch.features.values)
    ),
)


def test_a_step_is_adagrad_with_one_number_a_row():
    state = training.init(jax.random.key(0), PARAMS, Settings())
    found = training.update(state, OBJECTIVE, Settings(), DATA)[0].params.tables["words"]
    X = np.zeros((3, 9))
    np.add.at(X, (np.arange(3)[:, None], ROWS.indices), ROWS.values)
    slopes = 2 * (X @ VECTORS - np.eye(3))
    squares = X.T**2 @ np.mean(slopes**2, 1)
    expected = VECTORS - 0.1 * X.T @ slopes / np.sqrt(squares + 1e-30)[:, None]
    np.testing.assert_allclose(found.squares, squares, rtol=1e-5)
    np.testing.assert_allclose(found.vectors, expected, rtol=1e-4)
    np.testing.assert_array_equal(found.vectors[squares == 0], VECTORS[squares == 0])


def test_the_loop_takes_no_step_past_the_last():
    settings, key = Settings(n_steps=51, batch_size=2, final_rate=1.0), jax.random.key(0)
    state = training.init(key, PARAMS, settings)
    for _ in range(51):
        state, _ = training.step(state, OBJECTIVE, settings, DATA)
    trained, _ = training.train(key, PARAMS, OBJECTIVE, settings, DATA)
    for found, expected in zip(*map(jax.tree.leaves, (trained, state.params)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_label_indices_in_place_of_a_matrix():
    data = TrainingData.from_indices(np.eye(3), [[4, 1, 4], [], [0, -1]], n_labels=5)
    dense = np.zeros((3, 5))
    np.add.at(dense, (np.arange(3)[:, None], data.labels.indices), data.labels.values)
    assert dense.tolist() == [[0, 1, 0, 0, 1], [0] * 5, [1, 0, 0, 0, 0]]
    for wrong in (5, -2, 0.5):
        with pytest.raises(ValueError, match="whole numbers from 0 to 4"):
            TrainingData.from_indices(np.eye(1), [[wrong]], n_labels=5)
