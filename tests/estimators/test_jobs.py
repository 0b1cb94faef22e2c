"""The pure method behind every registered estimator that has one."""

import dataclasses
import re
from functools import partial
from types import SimpleNamespace

import chex
import jax
import numpy as np
import optax
import pytest
from sklearn.base import clone

from mlemb.blend import fitting
from mlemb.members import rows
from mlemb.training import TrainingData


@pytest.fixture
def job(name, small, train):
    jobs = small(name)._begin(*train).jobs
    if "model" not in jobs:
        pytest.skip("has a job for each member")
    return jobs["model"]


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


# mlemb.check compares a batch with a single fit too, but with one set of numbers.
@pytest.mark.plumbing("clems", "dual", "lmknn")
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


def test_a_fit_runs_under_debug_nans_and_gives_the_same_model(fitted, train):
    estimator = clone(fitted)
    # With a progress bar, the history comes back from the device before it is full.
    estimator.verbose = True
    with jax.debug_nans(True):
        scores = estimator.fit(*train).decision_function(train[0])
    np.testing.assert_allclose(scores, fitted.decision_function(train[0]), atol=1e-4)
    histories = (getattr(each, "history_", {}) for each in (estimator, fitted))
    chex.assert_trees_all_close(*histories, rtol=1e-4, atol=1e-6)


def test_the_pure_predict_equals_the_estimators(name, fitted, unseen):
    if fitted.implementation is None:
        pytest.skip("has no module of its own")
    scaler = fitted.tokens_.scaler if name == "dual" else fitted.scaler_
    x, others = scaler.transform(unseen[0]), ()
    if name == "clems":
        x = fitted.regressor_.predict(x)
    elif name in ("facle", "dcle"):
        others = (fitted.candidates_,)
    found = jax.jit(fitted.implementation.predict)(fitted.model_, x, *others)
    np.testing.assert_array_equal(found, fitted.predict(unseen[0]))


@pytest.mark.parametrize("method", ["facle", "tsle", "c2ae", "br", "dual"])
def test_a_changed_objective_is_what_a_fit_trains_on(method, small, train):
    usual = small(method)
    module = usual.implementation

    def with_marker(*arguments):
        total, terms = module.OBJECTIVE.loss(*arguments)
        return total, terms | {"marker": 0 * total + 7}

    class Changed(type(usual)):
        implementation = SimpleNamespace(**vars(module))
        implementation.OBJECTIVE = dataclasses.replace(module.OBJECTIVE, loss=with_marker)

    np.testing.assert_allclose(Changed(**usual.get_params()).fit(*train).history_["marker"], 7)


def lowered_for_accelerators(function, *arguments):
    """The program for GPUs and TPUs, with every array as an argument and none baked in."""
    leaves, structure = jax.tree.flatten(arguments)
    flat = jax.jit(lambda leaves: jax.tree.leaves(function(*structure.unflatten(leaves))))
    exported = jax.export.export(flat, platforms=["cuda", "tpu"])(leaves)
    assert exported.platforms == ("cuda", "tpu")
    text = exported.mlir_module()
    assert not re.search(r"callback|stablehlo\.(send|recv|infeed|outfeed)", text)
    return text


def test_vmapped_training_lowers_for_gpus_and_tpus_and_never_calls_the_host(job):
    key, config, data, _ = job.arguments
    keys, configs = jax.random.split(key), jax.tree.map(lambda a: np.stack([a, a]), config)
    fit = jax.vmap(job.fit, (0, 0, None, None))
    lowered_for_accelerators(fit, keys, configs, data, TrainingData.extend(data))


def test_every_program_of_a_fit_and_a_prediction_lowers(name, small, train, monkeypatch):
    """Whatever an estimator hands to ``rows.apply``, and MinCost's stages."""
    programs = []

    def record(function, unwrap=False):
        # A program with compiler options cannot be traced inside another.
        traceable = function.__wrapped__ if unwrap else function

        def recorded(*arguments):
            programs.append(lowered_for_accelerators(traceable, *arguments))
            return function(*arguments)

        return recorded

    compiled = rows._compiled
    monkeypatch.setattr(rows, "_compiled", lambda *a, **k: record(compiled(*a, **k), unwrap=True))
    member = fitting._compiled
    monkeypatch.setattr(fitting, "_compiled", lambda cls, *a: record(partial(member, cls))(*a))
    whole_blend = {"members": None} if name == "mincost" else {}
    small(name, **whole_blend).fit(*train).decision_function(train[0][:1])
    assert programs
