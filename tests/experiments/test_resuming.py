"""Nothing that is finished is lost or repeated, and nothing stale is reused."""

import dataclasses
import importlib
import json
import os
import shutil
import signal
import sys
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.ensemble import RandomForestRegressor
from sklearn.neighbors import KNeighborsClassifier

import mlemb
from mlemb.estimators import registry
from mlemb.experiments import Experiment, Method, read_config, run
from mlemb.experiments.identity import digest
from mlemb.experiments.planning import plan
from mlemb.functional import costs

LOGGED = """
import os, signal
from pathlib import Path
from sklearn.tree import ExtraTreeClassifier

class Logged(ExtraTreeClassifier):
    def fit(self, X, Y):
        log = Path(__file__).with_name("fits.txt")
        if os.environ.get("PAUSE") and len(log.read_text().split()) == 2:
            print("paused", flush=True)
            signal.pause()
        with log.open("a") as file:
            print(self.random_state, file=file)
        return super().fit(X, Y)
"""
CONFIG = """
datasets = ["toy.npz"]
splits = [100, 101, 102, 103, 104]
methods = ["plst", { estimator = "logged.py:Logged" }]
"""


def write_earlier(path, text):
    """As if before this process started."""
    path.write_text(text)
    os.utime(path, (1e9, 1e9))


def stamps(store):
    return {path.name: path.stat().st_mtime_ns for path in store.glob("*.json")}


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_experiment_resumes_to_the_same_table(toy_file, tmp_path, start):
    config, log, store = tmp_path / "e.toml", tmp_path / "fits.txt", tmp_path / "store"
    config.write_text(CONFIG)
    write_earlier(tmp_path / "logged.py", LOGGED)
    log.touch()
    process = start("-m", "mlemb", "compare", config, "--store", store, "--quiet", PAUSE="1")
    assert process.stdout.readline() == "paused\n", process.stderr.read()
    process.send_signal(signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    before = stamps(store)
    assert len(before) == 5 + 2

    resumed = run(read_config(config), store, progress=False)
    assert before.items() < stamps(store).items()
    assert len(log.read_text().split()) == len(set(log.read_text().split())) == 5
    whole = run(read_config(config), tmp_path / "whole", progress=False)
    columns = ["dataset", "method", "metric", "mean", "standard_error", "runs", "failed"]
    pd.testing.assert_frame_equal(resumed.summary()[columns], whole.summary()[columns])


def identity(data, method, **fields):
    return plan(Experiment([data], [method], **{"costs": ["f1"], "splits": [0]} | fields))[0][0].id


def scaled_cost(factor):
    return lambda truth, predicted: factor * jnp.abs(truth - predicted).sum()


def errors(truth, predicted):
    return jnp.abs(truth - predicted).sum()


def test_whatever_changes_the_result_changes_the_identity(toy):
    X, Y = toy.X.copy(), toy.Y.copy()
    X[7, 3] += 1e-9
    Y[7, 3] ^= 1
    identities = [
        identity(toy, "facle"),
        identity(dataclasses.replace(toy, X=X), "facle"),
        identity(dataclasses.replace(toy, Y=Y), "facle"),
        identity(toy, "dcle"),
        identity(toy, Method("facle", paper=True)),
        identity(toy, Method("facle", hide_labels=0.3)),
        identity(toy, Method("facle", hide_labels=0.3, hide_as="zero")),
        identity(toy, Method("facle", tune_threshold=True)),
        identity(toy, mlemb.FaCLE(n_components=1)),
        identity(toy, mlemb.FaCLE(n_components=1.0)),
        identity(toy, mlemb.FaCLE(regressor=RandomForestRegressor(max_depth=3))),
        identity(toy, mlemb.FaCLE(regressor=RandomForestRegressor(max_depth=4))),
        identity(toy, mlemb.FaCLE(delta=lambda cost: cost**2)),
        identity(toy, mlemb.FaCLE(delta=lambda cost: cost**3)),
        identity(toy, mlemb.FaCLE(delta=jnp.log1p)),
        identity(toy, mlemb.FaCLE(delta=jnp.tanh)),
        identity(toy, mlemb.FaCLE(optimizer=optax.sgd(0.1))),
        identity(toy, mlemb.FaCLE(optimizer=optax.sgd(0.2))),
        identity(toy, "facle", costs=["f2"]),
        identity(toy, "facle", costs=[costs.Prices(1, [1, 2, 3, 4])]),
        identity(toy, "facle", costs=[costs.Prices(1, [1, 2, 3, 5])]),
        identity(toy, "facle", costs=[scaled_cost(1)]),
        identity(toy, "facle", costs=[scaled_cost(2)]),
        identity(toy, "facle", metrics=["lrap"]),
        identity(toy, "facle", seeds=[1]),
        identity(toy, "facle", splits=[1]),
        identity(toy, "facle", protocol="tsle"),
    ]
    assert [i for i, each in enumerate(identities) if identities.count(each) > 1] == []


@pytest.mark.parametrize("form", [sp.csr_array, pd.DataFrame, jnp.asarray])
def test_features_in_any_form_count_by_their_values(toy, form):
    found = [digest(form(X)) for X in (toy.X, np.asfortranarray(toy.X), toy.X[::-1])]
    assert found[0] == found[1] != found[2]


def test_a_changed_default_changes_the_identity(toy, monkeypatch):
    before = identity(toy, "plst")
    monkeypatch.setitem(mlemb.PLST.__init__.__kwdefaults__, "l2", 123.0)
    assert identity(toy, "plst") != before


def test_a_registered_cost_has_its_name_in_the_table_and_its_code_in_the_identity(toy, monkeypatch):
    found = set()
    for factor in (1, 2):
        monkeypatch.setitem(costs.REGISTERED, "mine", costs.get(scaled_cost(factor)))
        found |= {identity(toy, "plst", costs=["Mine"])}
        found |= {identity(toy, Method("facle", settings={"cost": "mine"}))}
    assert len(found) == 4
    assert plan(Experiment([toy], ["plst"], ["Mine"]))[0][0].variant.measures[0].name == "mine"
    with pytest.raises(ValueError, match="'subset', 'mine'"):
        costs.get("yours")


def test_names_and_spelling_do_not(toy):
    renamed = dataclasses.replace(toy, name="other")
    spelled_out = Method(mlemb.FaCLE(alpha=0.0), label="mine")
    assert identity(toy, "dcle") == identity(renamed, spelled_out)
    again = {
        identity(toy, mlemb.FaCLE(delta=jnp.tanh, optimizer=optax.sgd(0.1)), costs=[cost])
        for cost in (errors, errors)
    }
    assert len(again) == 1


@pytest.mark.parametrize("method", registry.METHODS)
def test_a_built_in_method_is_resumed(toy, method):
    assert identity(toy, method, metrics=["map"]) == identity(toy, method, metrics=["map"])


OWN = """
from sklearn.base import BaseEstimator
LIMIT, log = 0.5, []
def above(X):
    return X > LIMIT
class Base(BaseEstimator):
    width = 4
    def fit(self, X, Y):
        log.append(X)
        return self
class Own(Base):
    @staticmethod
    def predict(X):
        return above(X[:, : Own.width] + 1)
"""


def test_an_edited_class_gets_no_old_result_even_without_a_file(toy):
    def made(source):
        exec(source, names := {"__name__": "notebook"})
        return names["Own"]()

    edits = [("0.5", "0.6"), (">", "<"), ("= 4", "= 3"), ("+ 1", "+ 2"), ("append(X)", "append(Y)")]
    found = [identity(toy, made(OWN.replace(*edit))) for edit in [("", ""), *edits]]
    assert len(set(found)) == len(found)


def test_lambdas_in_a_grid_are_runs_of_their_own(toy):
    method = Method("facle", grid={"delta": [lambda cost: cost**2, lambda cost: cost**3]})
    (runs,) = plan(Experiment([toy], [method], ["f1"], splits=[0]))
    assert len({each.id for each in runs}) == 2


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Imports the user's files anew, as a later process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def imported(own, helper="def shift(X): return X"):
        write_earlier(tmp_path / "edited.py", f"from edited_helper import shift\n{own}")
        write_earlier(tmp_path / "edited_helper.py", helper)
        for name in ("edited", "edited_helper"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module("edited")

    yield imported
    del sys.modules["edited"], sys.modules["edited_helper"]


@pytest.mark.parametrize("part", ["class", "cost"])
def test_an_edited_file_gets_no_old_result(toy, imported, part):
    def of(module):
        if part == "class":
            return identity(toy, module.Own())
        return identity(toy, "plst", costs=[jax.jit(module.above)])

    first = of(imported(OWN))
    assert of(imported(OWN)) == first
    assert of(imported(OWN.replace(">", "<"))) != first
    assert of(imported(OWN, "def shift(X): return X + 1")) != first
    for change in (lambda m: setattr(m, "LIMIT", 0.6), lambda m: m.log.append(1)):
        change(module := imported(OWN))
        assert of(module) != first


def test_old_code_is_not_stored_under_a_file_that_was_edited_since(toy, imported, tmp_path):
    old, edited = imported(OWN), OWN.replace(">", "<")
    (tmp_path / "edited.py").write_text(f"from edited_helper import shift\n{edited}")
    assert identity(toy, old.Own()) != identity(toy, imported(edited).Own())


def test_a_new_mlemb_of_the_same_version_gets_no_old_result(toy, tmp_path, monkeypatch):
    def identities():
        monkeypatch.setattr(module, "_own_checksum", cache(module._own_checksum.__wrapped__))
        return {identity(toy, method) for method in ("plst", "sklearn.linear_model.Ridge")}

    module = importlib.import_module("mlemb.experiments.identity")
    before = identities()
    copy = shutil.copytree(Path(mlemb.__file__).parent, tmp_path / "mlemb")
    monkeypatch.setattr(module, "__file__", str(copy / "experiments" / "identity.py"))
    assert identities() == before
    with (copy / "methods" / "plst.py").open("a") as file:
        file.write("# A later commit.")
    assert not identities() & before


def test_the_kind_of_device_and_the_precision_count(toy):
    (runs,) = plan(Experiment([toy], ["plst"], ["f1"], splits=[0]))
    assert runs[0].identity["device"] == jax.local_devices()[0].device_kind
    before = runs[0].id
    with jax.enable_x64(True):
        assert identity(toy, "plst") != before


@pytest.mark.parametrize(
    "alter",
    [
        lambda record: record["scores"]["f1"].update(test=0.0),
        lambda record: record["scores"]["f1"].update(test="good"),
        lambda record: record.pop("scores"),
        lambda record: record.pop("checksum"),
    ],
)
def test_an_altered_record_is_refused_and_left_as_it_is(toy, tmp_path, alter):
    experiment = Experiment([toy], [KNeighborsClassifier()], splits=[0])
    first = run(experiment, tmp_path, progress=False).frame["test"]
    (path,) = tmp_path.iterdir()
    alter(record := json.loads(path.read_text()))
    path.write_text(json.dumps(record))
    with pytest.raises(ValueError, match=f"{path.name} was altered.*Delete it"):
        run(experiment, tmp_path, progress=False)
    assert json.loads(path.read_text()) == record
    assert run(experiment, tmp_path, fresh=True, progress=False).frame["test"].equals(first)


def test_a_record_says_where_it_came_from(toy, tmp_path):
    run(Experiment([toy], [KNeighborsClassifier()], splits=[7]), tmp_path, progress=False)
    (record,) = (json.loads(path.read_text()) for path in tmp_path.iterdir())
    assert (record["format"], record["identity"]["split"], record["identity"]["seed"]) == (1, 7, 0)
    assert record["identity"]["estimator"]["parameters"] == KNeighborsClassifier().get_params()
    assert record["versions"]["numpy"] == np.__version__
    assert record["device"]


@pytest.mark.parametrize("damage", ["", "[]", '{"format": 1', '{"format": 2}'])
def test_a_damaged_record_is_made_again(toy, tmp_path, damage):
    experiment = Experiment([toy], [KNeighborsClassifier()], splits=[0])
    first = run(experiment, tmp_path, progress=False)
    next(tmp_path.iterdir()).write_text(damage)
    assert run(experiment, tmp_path, progress=False).frame["test"].equals(first.frame["test"])


def test_failures_are_tried_again_and_fresh_repeats_all(toy, tmp_path):
    method = Method(KNeighborsClassifier(), grid={"n_neighbors": [3, 1000]})
    experiment = Experiment([toy], [method], splits=[0])
    run(experiment, tmp_path, progress=False)
    before = stamps(tmp_path)
    run(experiment, tmp_path, progress=False)
    assert len(before.items() & stamps(tmp_path).items()) == 1
    run(experiment, tmp_path, fresh=True, progress=False)
    assert not before.items() & stamps(tmp_path).items()
