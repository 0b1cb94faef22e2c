"""The pure method behind every registered estimator that has one."""

import dataclasses
from functools import partial

import chex
import jax
import numpy as np
import optax
import pytest

from mlemb.training import TrainingData


@pytest.fixture
def job(name, small, train):
    _, job = small(name)._begin(*train)
    if job is None:
        pytest.skip("has no single compiled program")
    return job


def outcome(job, model):
    """What a fit has learned, as fixed arrays that do not grow with padding."""
    if hasattr(model, "sets"):
        return model.truths[:8], model.predictions[:8]
    if hasattr(model, "directions"):
        return model.regression.weights @ model.directions.T
    names = ("params", "threshold", "projection", "log_odds")
    learned = [getattr(model, name) for name in names if hasattr(model, name)]
    return learned or model


def assert_same_fit(job, a, b):
    a, b = jax.device_get((a, b))
    chex.assert_trees_all_close(outcome(job, a), outcome(job, b), rtol=1e-3, atol=1e-3)


def test_one_vmapped_program_equals_separate_fits(job):
    # Where a gradient is truly 0, Adam's usual epsilon turns its rounding error into a full step.
    steady = partial(optax.adam, eps=1e-4)

    def with_rate(config, rate):
        if hasattr(config, "training"):
            return config.replace(
                training=config.training.replace(learning_rate=rate, optimizer=steady)
            )
        number = next(f.name for f in dataclasses.fields(config) if f.name != "cost")
        return config.replace(**{number: rate})

    runs = [(jax.random.key(i), with_rate(job.config, r)) for i, r in enumerate([1e-4, 1e-3])]
    keys, configs = jax.tree.map(lambda *leaves: jax.numpy.stack(leaves), *runs)
    batched = jax.device_get(jax.jit(jax.vmap(job.fit, (0, 0, None)))(keys, configs, job.data))
    for i, run in enumerate(runs):
        assert_same_fit(job, jax.tree.map(lambda a, i=i: a[i], batched), job.fit(*run, job.data))


def test_rows_of_weight_zero_change_nothing(job):
    padding = job.data.weights == 0
    assert padding.any()
    rng = np.random.default_rng(0)
    littered = job.data.replace(
        features=job.data.features + padding[:, None] * np.float32(3),
        labels=np.where(padding[:, None], rng.random(job.data.labels.shape) < 0.5, job.data.labels),
    )
    key, config, data, _ = job.arguments
    assert_same_fit(job, job.fit(key, config, data), job.fit(key, config, littered))


def test_training_lowers_for_gpus_and_tpus_with_the_data_as_arguments(job):
    def fit(key, leaves):
        config, data = jax.tree.unflatten(structure, leaves)
        return jax.tree.leaves(job.fit(key, config, data, held_out(data)))

    def held_out(data):
        return TrainingData(data.features, data.labels, data.known, data.weights)

    leaves, structure = jax.tree.flatten((job.config, job.data))
    exported = jax.export.export(jax.jit(fit), platforms=["cuda", "tpu"])(job.arguments[0], leaves)
    assert exported.platforms == ("cuda", "tpu")
    assert "callback" not in exported.mlir_module()
