"""The pure dual encoder: its loss by the formula, and steps that do not grow with the labels."""

import json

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
    found = dual_encoder.scores(dual_encoder.finish(params, config, data), data.features)
    np.testing.assert_allclose(found, np.log(odds), atol=1e-3)


def test_a_step_s_memory_grows_with_neither_the_labels_nor_the_tokens(key):
    def temporary_bytes(size):
        config, data = problem(size, size, pool_size=16, training=Settings(batch_size=8))
        params, config = dual_encoder.init(key, config, data)
        step = jax.jit(training.step, static_argnames="objective", donate_argnames="state")
        state = training.init(key, params, config.training)
        lowered = step.lower(state, dual_encoder.OBJECTIVE, config.training, data, config)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(200_000) < 1.1 * temporary_bytes(1000)


WORKER = """
import json, sys
import jax, numpy as np
address, host = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, host, cluster_detection_method="deactivate", coordinator_bind_address=address
)
import mlemb
from mlemb import training
from mlemb.methods import dual_encoder

texts = [f"word{i % 50} and word{i % 7} too" for i in range(100)]
tags = [[f"label{i % 50}"] for i in range(100)]
settings = dict(n_components=8, n_steps=8, batch_size=16, pool_size=32, random_state=0)
alone, spread = (mlemb.DualEncoder(**settings, data_parallel=on) for on in (False, True))
job = spread._begin(texts, tags).jobs["model"]
params, config = dual_encoder.init(jax.random.key(0), job.config, job.data)
state, data = training.init(jax.random.key(0), params, config.training), job.data
state, config, data = *training.sharding.place((state, config)), training.sharding.split_rows(data)
step = training.step.lower(state, dual_encoder.OBJECTIVE, config.training, data, config).compile()
table = step(state, config.training, data, config)[0].params.tables["labels"]
scores = [m.fit(texts, tags).add_labels(["word"]).decision_function(texts) for m in (alone, spread)]
print(json.dumps({
    "rows": [leaf.addressable_data(0).shape[0] for leaf in (table.vectors, table.squares)],
    "gathers_it": "f32[52,8]" in step.as_text(),
    "gap": float(np.abs(np.subtract(*scores)).max()),
}))
"""


def test_four_devices_of_two_hosts_hold_a_quarter_of_the_table_each_and_fit_as_one(
    start, free_address
):
    for process in [start("-c", WORKER, free_address, i, JAX_NUM_CPU_DEVICES="2") for i in (0, 1)]:
        output, errors = process.communicate(timeout=300)
        assert process.returncode == 0, errors
        found = json.loads(output.splitlines()[-1])
        # The 50 labels and the cut are padded to 52 rows.
        assert (found["rows"], found["gathers_it"]) == ([13, 13], False)
        assert found["gap"] < 0.01
