"""The contract that every method keeps, as checks that a user can run on their own."""

import inspect
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.metrics import f1_score

from mlemb import MinCostClassifier, persistence
from mlemb.estimators import registry
from mlemb.estimators.any_model import named_like, seeded
from mlemb.estimators.base import DivergenceError, MultiLabelClassifier
from mlemb.experiments.batching import Batcher

_N_ROWS = 200
_RNG = np.random.default_rng(0)
_CAUSES = _RNG.normal(size=(2 * _N_ROWS, 3))
# Noisy views of the labels' causes, on very different scales.
_FEATURES = (np.tile(_CAUSES, 10) + _RNG.normal(5, 0.3, (2 * _N_ROWS, 30))) * np.logspace(-2, 3, 30)
(X, X_NEW), (Y, Y_NEW) = np.split(_FEATURES, 2), np.split((_CAUSES > [-0.3, 0, 0.3]).astype(int), 2)


def check(part: Any, **given: Any) -> list[str]:
    """Put a method or a member through the contract, on a small generated problem.

    Args:
        part: An estimator, a member, or the registered name of one. A member is checked as the
            only one of a ``MinCostClassifier``.
        **given: What ``load`` needs for it, if anything.

    Returns:
        What was checked.

    Raises:
        AssertionError: Naming every promise that is broken.
    """
    if isinstance(part, str) and part in registry.METHODS:
        part = registry.create(part)
    if not isinstance(part, MultiLabelClassifier):
        part = MinCostClassifier(members=[part])
    quiet = {"random_state": 0, "verbose": False}
    settings = {name: value for name, value in quiet.items() if name in part.get_params()}
    model = clone(part).set_params(**settings).fit(X, Y)
    promises: dict[str, Callable[[Any], Any]] = {
        "learns from raw features": _learns,
        "gives outputs that agree with each other": _outputs_agree,
        "scores a row alike in any company": _rows_are_independent,
        "gives one model for one seed": lambda model: _same(model, clone(model).fit(X, Y)),
        "gets an experiment's seeds": _seeds_arrive,
        "trains on its implementation's OBJECTIVE": _objective_is_used,
        "predicts as its pure function does": _pure_function_agrees,
        "shards its rows under data_parallel, or refuses it": _shards,
        "takes sparse rows": lambda model: _same(model, clone(model).fit(sp.csr_array(X), Y)),
        "ignores rows of weight 0, and fits alike in a batch": _batches,
        "uses unknown labels, or refuses them": _unknown_labels,
        "saves and loads": lambda model: _saves(model, given),
    }
    broken = []
    for promise, test in promises.items():
        try:
            test(model)
        except Exception as error:
            broken.append(f"- {promise}: {type(error).__name__}: {error}")
    if broken:
        raise AssertionError(f"{part!r} breaks the promises that it\n" + "\n".join(broken))
    return list(promises)


def _same(model: Any, other: Any, tolerance: float = 1e-5) -> None:
    expected = model.decision_function(X_NEW)
    np.testing.assert_allclose(other.decision_function(X_NEW), expected, tolerance, tolerance)


def _learns(model: Any) -> None:
    if (right := np.mean(model.predict(X_NEW) == Y_NEW)) <= 0.8:
        raise AssertionError(f"{right:.0%} of new labels are right, where guessing gets 60%")


def _outputs_agree(model: Any) -> None:
    positive = (model.decision_function(X_NEW) > 0).astype(Y.dtype)
    np.testing.assert_array_equal(model.predict(X_NEW), positive, strict=True)
    if hasattr(model, "predict_proba"):
        np.testing.assert_array_less(np.abs(model.predict_proba(X_NEW) - 0.5), 0.5)


def _rows_are_independent(model: Any) -> None:
    alone, together = model.decision_function(X_NEW[-1:]), model.decision_function(X_NEW)[-1:]
    np.testing.assert_allclose(alone, together, atol=1e-4)


def _jobs(model: Any) -> list[Any]:
    return list(clone(model)._begin(X, Y).jobs.values())


def _seeds_arrive(model: Any) -> None:
    blank = clone(model).set_params(**dict.fromkeys(named_like(model, "random_state")))
    first, second = (seeded(clone(blank), seed)._begin(X, Y).jobs for seed in (1, 2))
    if any(job.seed == second[name].seed for name, job in first.items()):
        raise AssertionError("a job has the same seed in two runs")


def _objective_is_used(model: Any) -> None:
    """A loss that is not finite must show in the fit."""
    if not (objective := getattr(model.implementation, "OBJECTIVE", None)) or not _jobs(model):
        return

    def spoiled(*arguments: Any) -> Any:
        loss, *others = objective.loss(*arguments)
        return loss * np.nan, *others

    other, names = clone(model), dir(model.implementation)
    parts = {name: getattr(model.implementation, name) for name in names if name[0] != "_"}
    other.implementation = SimpleNamespace(
        **parts | {"OBJECTIVE": replace(objective, loss=spoiled)}
    )
    try:
        other.fit(X, Y)
    except DivergenceError:
        return
    raise AssertionError("fit ignores it. Let the pure fit take objective=, and train on that")


def _pure_function_agrees(model: Any) -> None:
    found = [] if model.fit_.host_parts else [jax.jit(model.as_function())(model.to_arrays(X_NEW))]
    if predict := getattr(model.implementation, "predict", None):
        sets = [model.candidates_] if hasattr(model, "candidates_") else []
        if len(inspect.signature(predict).parameters) == 2 + len(sets):
            x = model._features(X_NEW)
            found.append(predict(model.model_, getattr(x, "arrays", x), *sets))
    if (same := min((np.mean(each == model.predict(X_NEW)) for each in found), default=1)) < 0.995:
        raise AssertionError(f"they agree on {same:.0%} of labels")


def _shards(model: Any) -> None:
    if "data_parallel" not in model.get_params():
        return
    try:
        jobs = _jobs(clone(model).set_params(data_parallel=True))
    except ValueError:
        return
    for job in jobs:
        if "sharding_constraint" not in str(jax.make_jaxpr(job.fit)(*job.arguments)):
            raise AssertionError("its fit ignores data_parallel. Pass that on in training.Settings")


def _batches(model: Any) -> None:
    """Experiments pad the rows and run the jobs under ``vmap``. Here the padding is not zeros."""
    if isinstance(model, MinCostClassifier):
        noise = np.random.default_rng(0).random(Y.shape) < 0.5
        if clone(model).fit(X, noise).stages_["stack"] < 0.6:
            raise AssertionError("it foretells random labels, so it has seen the left-out rows")
    pair, models = [clone(model), clone(model)], {}
    pending = [each._begin(X, Y) for each in pair]
    for name, job in pending[0].jobs.items():
        features = job.data.features + np.float32(3) * (job.data.weights == 0)[:, None]
        littered = job.replace(data=job.data.replace(features=features))
        models[name] = Batcher([job, littered]).fit([job, littered])
    for i, (each, fit) in enumerate(zip(pair, pending, strict=True)):
        each._finish(fit, {name: both[i] for name, both in models.items()})
    _same(pair[0], pair[1], 0.02)
    # A batch rounds otherwise than a single fit, and training can amplify that in the scores.
    if (same := np.mean(pair[0].predict(X_NEW) == model.predict(X_NEW))) < 0.95:
        raise AssertionError(f"only {same:.0%} of labels are those of a single fit")


def _unknown_labels(model: Any) -> None:
    # Read as 0, the last label would hardly ever be predicted.
    hidden = np.where(np.random.default_rng(0).random(Y.shape) < [0, 0, 0.7], np.nan, Y)
    if not model.takes_unknown:
        np.testing.assert_raises_regex(ValueError, "unknown labels", clone(model).fit, X, hidden)
        return
    unknown, zero = (clone(model).fit(X, y).predict(X_NEW) for y in (hidden, np.nan_to_num(hidden)))
    if f1_score(Y_NEW[:, 2], unknown[:, 2]) <= f1_score(Y_NEW[:, 2], zero[:, 2]):
        raise AssertionError("unknown labels seem to be read as 0")


def _saves(model: Any, given: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        persistence.save(model, Path(folder, "model.mlemb"))
        _same(model, persistence.load(Path(folder, "model.mlemb"), **given), 0)
