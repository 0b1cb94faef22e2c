"""A fitted model as one pure function."""

from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge

import mlemb
from mlemb.estimators import Decoder, registry
from mlemb.functional.sparse import SparseRows

call = jax.jit(lambda function, x: function(x))


@pytest.fixture(scope="module", params=[name for name in registry.METHODS if name != "mincost"])
def model(request, small, train):
    return small(request.param).fit(*train)


def test_the_jitted_function_predicts_as_the_estimator_does(model, unseen):
    X = unseen[0]
    np.testing.assert_array_equal(jax.jit(model.as_function())(X), model.predict(X))
    scores = call(model.as_function("scores"), model.to_arrays(X))
    np.testing.assert_allclose(scores, model.decision_function(X), rtol=1e-4, atol=1e-4)
    if hasattr(model, "predict_proba"):
        found = call(model.as_function("probabilities"), X)
        np.testing.assert_allclose(found, model.predict_proba(X), atol=1e-5)


def test_it_runs_under_vmap_over_rows_and_over_batches(model, unseen):
    X, function = unseen[0], jax.jit(jax.vmap(lambda f, x: f(x), (None, 0)))
    for shape in [(200,), (4, 50)]:
        found = function(model.as_function(), X.reshape(*shape, -1))
        np.testing.assert_array_equal(found, model.predict(X).reshape(*shape, -1))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("clems", {"regressor": "forest"}),
        ("clems", {"decoder": "search"}),
        ("br", {"scale": False}),
        ("dual", {}),
    ],
)
def test_sparse_rows_need_no_host_step(name, settings, small, train):
    rng = np.random.default_rng(0)
    X = np.hstack([rng.normal(size=(200, 1)), train[1], rng.random((200, 96)) < 0.05])
    model = small(name, **settings).fit(sp.csr_array(X), train[1])
    function, expected = model.as_function("scores"), model.decision_function(X)
    for x in (X, SparseRows.from_scipy(sp.csr_array(X)), model.to_arrays(sp.coo_matrix(X))):
        np.testing.assert_allclose(call(function, x), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("unit", "origin"), [(1, 1.7e9), (1e-50, 0)], ids=["epoch", "tiny"])
@pytest.mark.parametrize("spread", [np.asarray, np.exp], ids=["gaussian", "heavy"])
def test_columns_that_float32_cannot_hold_keep_their_accuracy(unit, origin, spread):
    z = np.random.default_rng(0).normal(size=(200, 3))
    plain, Y = spread(2 * z), z > 0
    X = pd.DataFrame(unit * plain + origin)
    model, expected = mlemb.PLST().fit(X, Y), mlemb.PLST().fit(plain, Y).decision_function(plain)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)
    found = call(model.as_function("scores"), model.to_arrays(X))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_texts_pass_through_the_host_step():
    model = mlemb.DualEncoder(random_state=0).add_labels(["oven", "kitchen sink"])
    function, texts = model.as_function(), ["The sink is blocked", "My oven"]
    assert jax.vmap(function)(model.to_arrays(texts)).tolist() == [[False, True], [True, False]]
    for wrong in (texts, np.ones((2, 1))):
        with pytest.raises(TypeError, match="to_arrays"):
            function(wrong)


def test_it_can_be_made_inside_a_program_and_differentiated(small, train):
    model, X = small("plst").fit(*train), train[0][:2]
    slopes = jax.jit(jax.grad(lambda x: model.as_function("scores")(x)[0]))(X[0])
    step = 0.01 * train[0].std(0)
    up, down = (model.decision_function(X[0] + sign * np.diag(step))[:, 0] for sign in (1, -1))
    np.testing.assert_allclose(2 * slopes * step, up - down, atol=1e-5)


def test_rules_are_part_of_the_function(small, train):
    model = small("clems").fit(*train).set_params(rules=mlemb.Rules(excludes=[(0, 1)]))
    found = call(model.as_function(), train[0])
    np.testing.assert_array_equal(found, model.predict(train[0]))
    assert train[1][:, :2].all(1).any() > found[:, :2].all(1).any()


@dataclass(frozen=True)
class OnHost(Decoder):
    def scores(self, evidence, goal):
        return np.asarray(evidence["model"])


class OwnDecoder(mlemb.PLST):
    def assemble(self, sample, models):
        return super().assemble(sample, models)[0], OnHost()


@pytest.mark.parametrize(
    ("model", "part"),
    [
        (mlemb.CLEMS(regressor=Ridge(), n_starts=2), r"member 'regressor' \(Ridge\)"),
        (mlemb.BinaryRelevance(LogisticRegression()), "member 'model'"),
        (OwnDecoder(), "decoder OnHost"),
    ],
)
def test_a_part_on_the_host_predicts_and_is_refused_by_name(model, part, train, assert_learned):
    assert_learned(model.fit(*train))
    best = model.decision_function(train[0]).argmax(1)
    np.testing.assert_array_equal(model.top_k(train[0], 1)[0][:, 0], best)
    with pytest.raises(ValueError, match=part):
        model.as_function()


def test_wrong_requests_are_named(small, train):
    with pytest.raises(NotFittedError):
        small("plst").as_function()
    model = small("plst").fit(*train)
    with pytest.raises(ValueError, match="'labels', 'scores', not 'probabilities'"):
        model.as_function("probabilities")
    with pytest.raises(ValueError, match="1 features, but the model has 30"):
        model.as_function()(train[0][:, :1])


def test_a_score_compiles_one_program_beside_the_prediction(small, train, compilations):
    X, Y = train[0], np.tile(train[1], 7)
    model = small("plst").fit(X, Y)
    model.predict(X)
    with compilations() as compiled:
        model.score(X, Y), model.score(X[:150], Y[:150])
    assert len(compiled) == 1
