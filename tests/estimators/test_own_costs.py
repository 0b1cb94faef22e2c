"""Cost functions and prices in the estimators: current, compiled once, and on the right labels."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge

import mlemb
from mlemb.functional import _tracing, costs
from mlemb.methods import clems, facle
from mlemb.training import TrainingData

rng = np.random.default_rng(0)
X = rng.normal(size=(32, 4))
Y = pd.DataFrame(X[:, :3] + rng.normal(size=(32, 3)) > 0, columns=["spam", "fraud", "other"])
BY_NAME, LISTED = {"other": 2, "spam": 1, "fraud": 50}, costs.Prices(1.0, [1, 50, 2])
TINY = {"hidden": (4,), "feature_hidden": (4,), "n_steps": 50, "batch_size": 16}
EMBEDDINGS = {
    "facle": mlemb.FaCLE(regressor="network", n_components=2, random_state=0, **TINY),
    "clems": mlemb.CLEMS(decoder="search", n_components=2, n_starts=1, n_steps=50, random_state=0),
}
each_embedding = pytest.mark.parametrize("model", EMBEDDINGS.values(), ids=EMBEDDINGS)


def priced(prices):
    return lambda y, p: jnp.sum(prices * y * (1 - p) + p * (1 - y))


@pytest.fixture(autouse=True)
def _no_earlier_functions(monkeypatch):
    """Those of other tests could have JAX's caches cleared while a test counts compilations."""
    monkeypatch.setattr(_tracing, "_checksums", set())


@pytest.fixture(scope="module")
def mincost():
    cost = costs.Prices(1.0, pd.Series(BY_NAME))
    return mlemb.MinCostClassifier(cost, estimator=Ridge(), random_state=0).fit(X, Y)


def test_mincost_decides_for_the_function_as_it_is_now(mincost, compilations):
    prices = np.full(3, 1e-3)
    function = priced(prices)
    assert not mincost.predict(X, function).any()
    with compilations() as compiled:
        prices[:] = 1e3
        assert mincost.predict(X, function).all()
        assert not mincost.predict(X, priced(np.zeros(3))).any()
    assert compiled == []
    with pytest.raises(ValueError, match="index 3 is out of bounds"):
        mincost.predict(X, lambda y, p: y[3] * (1 - p[3]))


def test_mincost_takes_prices_by_name_and_of_billions(mincost):
    expected = mincost.expected_cost(X, LISTED)
    np.testing.assert_array_equal(mincost.expected_cost(X), expected)
    large = costs.Prices(3 * 10**9, np.array([1, 50, 2]) * 3 * 10**9)
    np.testing.assert_allclose(mincost.expected_cost(X, large), 3e9 * expected, rtol=1e-5)
    assert mincost.score(X, Y) == pytest.approx(1 - LISTED(Y, mincost.predict(X)).mean())
    with pytest.raises(ValueError, match="names 'frad'"):
        mincost.predict(X, costs.Prices(1.0, BY_NAME | {"frad": 3}))


@each_embedding
def test_prices_by_name_fit_clone_save_and_load(model, tmp_path):
    by_name = clone(clone(model).set_params(cost=costs.Prices(1.0, BY_NAME))).fit(X, Y)
    mlemb.save(by_name, tmp_path / "m.mlemb")
    loaded = mlemb.load(tmp_path / "m.mlemb")
    assert loaded.cost == by_name.cost
    listed = clone(model).set_params(cost=LISTED).fit(X, Y)
    np.testing.assert_array_equal(loaded.decision_function(X), listed.decision_function(X))
    assert loaded.score(X, Y) == listed.score(X, Y)
    with pytest.raises(ValueError, match="no price for 'Fraud'"):
        clone(model).set_params(cost=costs.Prices(1, {0: 1, 2: 1})).fit(
            X, Y.rename(columns=str.title)
        )


SCALE = {"cost": jnp.array(1.0)}


def scaled_cost(y, p):
    return SCALE["cost"] * jnp.abs(y - p).sum()


@each_embedding
def test_a_fit_reads_its_cost_anew_and_compiles_once(model, monkeypatch, compilations, tmp_path):
    def fitted(cost):
        found = clone(model).set_params(cost=cost).fit(X, Y)
        return found, found.decision_function(X)

    first = fitted(scaled_cost)[0]
    monkeypatch.setitem(SCALE, "cost", jnp.array(4.0))
    ninefold = jnp.array(9.0)
    with compilations() as compiled:
        again, scores = fitted(scaled_cost)
        nine = lambda y, p: ninefold * jnp.abs(y - p).sum()  # noqa: E731
        third, third_scores = fitted(nine)
    assert compiled == []
    for price, found in [(1.0, first), (4.0, again), (9.0, third)]:
        expected = fitted(costs.Prices(price, [price] * 3))[0]
        np.testing.assert_allclose(found.embedding_, expected.embedding_, atol=1e-3)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(again)).decision_function(X), scores)
    mlemb.save(third, tmp_path / "m.mlemb")
    with pytest.raises(mlemb.ModelFileError, match="'<lambda>'"):
        mlemb.load(tmp_path / "m.mlemb")
    loaded = mlemb.load(tmp_path / "m.mlemb", cost=nine)
    np.testing.assert_allclose(loaded.decision_function(X), third_scores, atol=1e-5)


def test_delta_is_read_anew_too(compilations, tmp_path):
    def fitted(delta):
        return clone(EMBEDDINGS["facle"]).set_params(delta=delta).fit(X, Y)

    factor, two, four = map(jnp.array, (1.0, 2.0, 4.0))
    delta = lambda cost: factor * cost  # noqa: E731
    first = fitted(delta).embedding_
    with compilations() as compiled:
        factor, fourfold = two, lambda cost: four * cost
        second, third = fitted(delta), fitted(fourfold)
    assert compiled == []
    np.testing.assert_allclose(
        [second.embedding_ / 2, third.embedding_ / 4], [first] * 2, atol=1e-4
    )
    mlemb.save(third, tmp_path / "m.mlemb")
    assert mlemb.load(tmp_path / "m.mlemb", delta=fourfold).model_.config.delta(1.0) == 4
    with pytest.raises(ValueError, match="delta must turn each cost"):
        fitted(lambda cost: cost / cost.max())


def test_the_pure_methods_read_their_functions_anew():
    data, key, factor = TrainingData.create(X, Y.to_numpy()), jax.random.key(0), 1.0
    own = {"cost": lambda y, p: factor * jnp.abs(y - p).sum(), "delta": lambda c: factor * c}
    for_facle = facle.Config(hidden=(), feature_hidden=None, **own)
    for_clems = clems.Config(n_components=2, n_starts=1, n_steps=1, **own)
    sets = clems.prepare(for_clems, data)

    def sizes():
        unit = facle.init(key, for_facle, data)[1].unit
        return np.array([unit, clems.fit(key, for_clems, sets).report.history["loss"][0]])

    before, factor = sizes(), 10.0
    unit, stress = sizes() / before
    assert unit == pytest.approx(100)
    assert stress > 1000
