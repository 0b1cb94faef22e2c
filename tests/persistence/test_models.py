"""Every kind of model comes back as it was."""

import copy
import re
import sys
from ast import literal_eval
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler

import mlemb
from mlemb import ModelFileError
from mlemb.estimators import registry
from mlemb.estimators.cost_embedding import DELTAS
from mlemb.functional import costs
from mlemb.persistence import schema

HERE = Path(__file__).parent
RELEASED = sorted(HERE.glob("version*/*.mlemb"))


def test_the_script_adds_the_files_that_are_missing_and_replaces_none(script, tmp_path):
    kept = [tmp_path / f"{name}.mlemb" for name in script.cases() if name != "table"]
    for file in kept:
        file.touch()
    script.write(tmp_path)
    now, before = script.replay(tmp_path / "table.mlemb")
    assert now == before
    assert {file.stat().st_size for file in kept} == {0}


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_released_file_predicts_as_it_did(script, file):
    now, before = script.replay(file)
    assert now["predict"] == before["predict"]
    for method in before:
        np.testing.assert_allclose(now[method], before[method], rtol=1e-4, atol=1e-4)


def test_every_method_has_a_released_file_and_a_tag():
    assert {file.stem for file in RELEASED} >= set(registry.METHODS)
    assert {entry.load() for entry in registry.METHODS.values()} <= set(schema.ESTIMATORS.values())


def test_a_tag_means_one_type_and_its_keys_follow_the_fields():
    records = {tag: cls for tag, (cls, _) in schema.RECORDS.items()}
    pairs = [*schema.ESTIMATORS.items(), *records.items(), *schema.FORESTS.items()]
    assert len(dict(pairs)) == len(set(dict(pairs).values())) == len(pairs)
    for tag in records:
        names = schema.field_names(tag)
        # A key that is another field's name means that fields were reordered.
        assert [key for key, name in names.items() if key != name and key in names.values()] == []


def reloaded(model, path, **given):
    mlemb.save(model, path)
    return mlemb.load(path, **given)


def holding(model, value):
    model = copy.copy(model)
    model.extra_ = value
    return model


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, -0.0, 0.1, float("inf"), float("nan"), "=1+1 \ud800 é"],
        {"type": "array", 3: (1, [2, ()]), (1, 2): {}},
        [np.float32(0.1), np.float64(0.1), np.int8(3), np.True_],
        [np.zeros((0, 3), np.float32), np.array(2.5), np.array([["a"], ["b"]], object)],
        [costs.hamming, costs.FBeta(2.0), costs.jaccard, costs.rank, costs.subset],
        [costs.Prices(1.0, [2, 3]), optax.sgd, optax.adamw, *DELTAS.values()],
    ],
)
def test_values_keep_their_types(model, path, value):
    assert repr(reloaded(holding(model, value), path).extra_) == repr(value)


def test_matrices_and_generators_survive(model, path):
    by_column, sparse = np.arange(6.0).reshape(2, 3).T, sp.csr_array(np.eye(3))
    generator = np.random.RandomState(5)
    generator.normal()
    back = reloaded(
        holding(model, [by_column, sparse, generator, sp.csr_matrix(sparse)]), path
    ).extra_
    assert back[0].tolist() == by_column.tolist()
    assert (type(back[1]), type(back[3])) == (sp.csr_array, sp.csr_matrix)
    assert back[0].flags.f_contiguous
    assert back[0].flags.writeable
    assert (back[1] != sparse).nnz == 0
    assert back[2].normal(size=3).tolist() == generator.normal(size=3).tolist()


def test_a_loaded_model_keeps_its_names_and_fits_again(script, rows, path):
    X, Y = pd.DataFrame(rows[0], columns=[*"abcd"]), pd.DataFrame(rows[1] > 0, columns=[*"xyz"])
    model = make_pipeline(mlemb.TableEncoder({"d": "number"}), script.tiny("plst", l2=3.0))
    model.set_output(transform="pandas").fit(X, Y)
    back = reloaded(model, path)
    assert repr(back.steps) == repr(model.steps)
    assert back[-1].label_names_.tolist() == [*"xyz"]
    assert back.predict(X[[*"dcba"]]).dtype == bool
    assert np.array_equal(clone(back).fit(X, Y).decision_function(X), model.decision_function(X))


def test_a_forest_needs_neither_skops_nor_trust(script, rows, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "skops", None)
    forest = RandomForestRegressor(3, max_features=0.5)
    model = script.tiny("clems", regressor=forest).fit(*rows)
    back = reloaded(model, path)
    assert back.regressor.get_params() == forest.get_params()
    assert np.array_equal(back.decision_function(rows[0]), model.decision_function(rows[0]))


def misses(y_true, y_pred):
    return jnp.sum(y_true * (1 - y_pred)) + 0.1 * jnp.sum(y_pred * (1 - y_true))


def test_own_functions_are_taken_again(script, rows, path):
    own = {"cost": misses, "delta": lambda cost: cost**0.7, "optimizer": optax.sgd(0.01)}
    model = script.tiny("facle", regressor="network", **own).fit(*rows)
    mlemb.save(model, path)
    call = r"own cost, 'misses'.*load\(path, cost=\.\.\., delta=\.\.\., optimizer=\.\.\.\)"
    with pytest.raises(ModelFileError, match=call):
        mlemb.load(path, delta=own["delta"])
    back = mlemb.load(path, **own)
    assert back.get_params() == model.get_params()
    assert back.score(*rows) == model.score(*rows)
    assert np.array_equal(back.decision_function(rows[0]), model.decision_function(rows[0]))


def test_a_function_that_the_file_does_not_need_is_refused(saved):
    with pytest.raises(ModelFileError, match="you passed 'cost'"):
        mlemb.load(saved, cost=misses)


@pytest.mark.parametrize(
    "make",
    [
        lambda tiny: tiny("br", estimator=LogisticRegression()),
        lambda tiny: tiny("clems", regressor=Ridge()),
        lambda tiny: make_pipeline(MinMaxScaler(), tiny("plst")),
    ],
)
def test_own_estimators_load_with_the_trust_that_the_error_names(script, rows, path, make):
    pytest.importorskip("skops")
    model = make(script.tiny).fit(*rows)
    mlemb.save(model, path)
    with pytest.raises(ModelFileError, match="only if you trust") as error:
        mlemb.load(path)
    trusted = literal_eval(re.search(r"trusted=(\[.*\])", str(error.value))[1])
    back = mlemb.load(path, trusted=trusted)
    assert np.array_equal(back.decision_function(rows[0]), model.decision_function(rows[0]))
    with pytest.raises(ModelFileError, match="list of type names"):
        mlemb.load(path, trusted=True)


def test_what_skops_could_not_load_is_not_saved(model, path):
    pytest.importorskip("skops")
    with pytest.raises(ModelFileError, match=r"skops cannot store.*FunctionTransformer"):
        mlemb.save(make_pipeline(FunctionTransformer(lambda X: X), model), path)


def test_without_skops_the_error_says_what_to_install(model, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "skops", None)
    with pytest.raises(ModelFileError, match=r"MinMaxScaler.*mlemb\[skops\]"):
        mlemb.save(make_pipeline(MinMaxScaler(), model), path)


def test_what_is_no_fitted_model_is_refused(model, path):
    with pytest.raises(NotFittedError):
        mlemb.save(mlemb.PLST(), path)
    with pytest.raises(ModelFileError, match="not a Ridge"):
        mlemb.save(Ridge(), path)
    with pytest.raises(ModelFileError, match="model comes before the path"):
        mlemb.save(path, model)
    with pytest.raises(ModelFileError, match=r"extra_.*builtins\.object"):
        mlemb.save(holding(model, object()), path)
    assert list(path.parent.iterdir()) == []
