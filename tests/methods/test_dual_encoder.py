"""The pure dual encoder: its loss by the formula, and steps that do not grow with the labels."""

import jax
import numpy as np
import pytest

from mlemb import training
from mlemb.functional.sparse import SparseRows, to_dense
from mlemb.methods import dual_encoder
from mlemb.training import Settings, TrainingData


def problem(n_labels, n_tokens=30, **settings):
    rng = np.random.default_rng(0)

    def bags(count, size):
        return SparseRows(rng.integers(size, size=(count, 3)), rng.random((count, 3), "f"), size)

    data = TrainingData.from_indices(
        bags(8, n_tokens), [rng.choice(n_labels, i % 3, False) for i in range(8)], n_labels
    )
    known = dual_encoder.Labels(bags(n_labels, n_tokens), None, bags(n_labels, n_labels))
    return dual_encoder.Config(known, dropout=0.0, n_components=4, **settings), data


def test_the_loss_and_the_scores_are_those_of_the_formula(key):
    config, data = problem(6)
    params, config = dual_encoder.init(key, config, data)
    rng = np.random.default_rng(1)
    drawn = {name: rng.normal(size=t.vectors.shape) for name, t in params.tables.items()}
    params = params.replace(tables={k: training.Table.create(v, 0.1) for k, v in drawn.items()})

    def unit(vectors):
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    x, y, names, parents = (
        np.asarray(to_dense(each), float)
        for each in (data.features, data.labels, config.labels.tokens, config.labels.parents)
    )
    labels = drawn["labels"].copy()
    labels[1:] += names @ drawn["tokens"] + parents @ drawn["labels"][1:]
    scores = 20 * unit(x @ drawn["tokens"]) @ unit(labels).T + drawn["biases"].T
    odds = np.exp(scores[:, 1:] - scores[:, :1])
    false = np.sum(odds * (1 - y), 1)
    each = np.sum(y * np.log(1 + (false[:, None] + 1) / odds), 1) + np.log(1 + false)
    state = training.init(key, params, config.training)
    _, terms = training.update(state, dual_encoder.OBJECTIVE, config.training, data, config)
    assert float(terms["loss"]) == pytest.approx(
        np.mean(each / np.maximum(y.sum(1), 1) ** 0.5), 1e-4
    )
    found = jax.jit(dual_encoder.scores)(dual_encoder.finish(params, config, data), data.features)
    np.testing.assert_allclose(found, np.log(odds), atol=1e-3)


def test_a_step_s_memory_grows_with_neither_the_labels_nor_the_tokens(key):
    def temporary_bytes(size):
        config, data = problem(size, size, pool_size=16, training=Settings(batch_size=8))
        params, config = jax.eval_shape(dual_encoder.init, key, config, data)
        step = jax.jit(training.step, static_argnames="objective", donate_argnames="state")
        state = jax.eval_shape(training.init, key, params, config.training)
        lowered = step.lower(state, dual_encoder.OBJECTIVE, config.training, data, config)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(200_000) < 1.1 * temporary_bytes(1000)
