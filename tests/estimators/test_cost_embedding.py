"""What FaCLE and CLEMS share: costs, candidates and regressors."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVR

from mlemb.functional import costs


@pytest.fixture(params=["facle", "clems"])
def make(small, request):
    return lambda **settings: small(request.param, **settings)


def misses_are_dear(y_true, y_pred):
    return jnp.sum(20 * y_true * (1 - y_pred) + y_pred * (1 - y_true))


def test_a_function_is_the_cost_that_it_computes(make, train, unseen):
    function = make(cost=misses_are_dear).fit(*train)
    prices = make(cost=costs.Prices(1.0, 20.0)).fit(*train)
    assert np.mean(function.predict(unseen[0]) == prices.predict(unseen[0])) > 0.98
    mean = float(misses_are_dear(unseen[1], prices.predict(unseen[0]))) / 200
    assert prices.score(*unseen) == pytest.approx(1 - mean, abs=1e-5)
    assert pickle.loads(pickle.dumps(function)).score(*unseen) == function.score(*unseen)


def test_doubt_is_resolved_towards_the_cheaper_error(make, train, unseen, compilations):
    X, Y = train[0], np.random.default_rng(0).random((200, 3)) < 0.5
    assert make(cost=costs.Prices(1.0, 20.0)).fit(X, Y).predict(unseen[0]).mean() > 0.9
    with compilations() as compiled:
        assert make(cost=costs.Prices(20.0, 1.0)).fit(X, Y).predict(unseen[0]).mean() < 0.1
    assert compiled == []


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        ("accuracy", "'jaccard'.*'subset'"),
        (costs.FBeta(-1.0), "beta must be above 0"),
        (costs.Prices(1, [1, 2]), "one price or 3"),
        (costs.Prices(1, -1), "not negative"),
        (lambda y, p: 1 - y @ p / y.sum(), r"is nan when the true labels are \[\]"),
        (lambda y, p: -jnp.sum(y * p), "not negative"),
        (lambda y, p: 0 if y @ p else 1, "without Python `if`"),
        (lambda y, p: np.array(y).sum(), "written with jax.numpy"),
    ],
)
def test_a_bad_cost_is_named(make, train, cost, message):
    with pytest.raises(ValueError, match=message):
        make(cost=cost).fit(*train)


def test_only_candidates_are_predicted_and_they_need_not_have_been_seen(make, train, unseen):
    candidates = [[1, 1, 1], [1, 0, 0], [0, 0, 1], [1, 0, 0]]
    Y = np.where(train[1].all(1, keepdims=True), [1, 1, 0], train[1])
    model = make(candidates=candidates).fit(train[0], Y)
    assert set(map(tuple, model.predict(unseen[0]))) == set(map(tuple, candidates))
    nearest = cdist(model.embed_features(unseen[0]), model.embedding_).argmin(1)
    np.testing.assert_array_equal(model.predict(unseen[0]), model.candidates_[nearest])
    codes = model.embed_labels(model.candidates_, role="prediction")
    np.testing.assert_allclose(codes, model.embedding_, atol=1e-6)


@pytest.mark.parametrize(
    ("candidates", "message"),
    [([[1, 0]], "candidates has 2 labels"), ([[1, 0, np.nan]], "no unknown label")],
)
def test_bad_candidates_are_named(make, train, candidates, message):
    with pytest.raises(ValueError, match=message):
        make(candidates=candidates).fit(*train)


@pytest.mark.parametrize(
    "regressor", ["kernel_ridge", "forest", Ridge(), SVR(), ExtraTreesRegressor(10)], ids=str
)
def test_every_regressor_learns_and_is_seeded(make, train, regressor, assert_learned):
    model = make(regressor=regressor).fit(*train, sample_weight=1 + np.arange(200) % 2)
    assert_learned(model)
    again = clone(model).fit(*train, sample_weight=1 + np.arange(200) % 2)
    np.testing.assert_allclose(again.embed_features(train[0]), model.embed_features(train[0]))
    assert not hasattr(regressor, "n_features_in_")


def test_a_regressor_that_takes_no_weights_refuses_them(make, train, assert_learned):
    model = make(regressor=KNeighborsRegressor()).fit(*train)
    with pytest.raises(ValueError, match="KNeighborsRegressor does not take sample_weight"):
        model.fit(*train, sample_weight=np.arange(200))
    assert_learned(model)


@pytest.mark.parametrize("alpha", [0.0, 0.03])
def test_the_feature_network_can_be_the_regressor(small, train, alpha, assert_learned):
    model = small("facle", alpha=alpha, regressor="network").fit(*train)
    assert model.regressor_ is None
    assert_learned(model)


def test_dcle_trains_no_feature_network(small, train):
    model = small("dcle", regressor=Ridge()).fit(*train)
    assert set(model.model_.params) == {"labels"}
    blind = clone(model).fit(train[0][::-1], train[1])
    np.testing.assert_array_equal(blind.embedding_, model.embedding_)


def test_distances_follow_the_users_delta(make, train):
    model = make(cost="hamming", delta="identity", regressor=Ridge())
    # On a chain of sets, Hamming costs are the distances of points on a line.
    chain = np.tri(4, 3, -1)
    z = model.fit(train[0], chain[train[1].sum(1)]).embed_labels(chain)
    found = cdist(z, model.embed_labels(chain, role="prediction"))
    assert abs(found - cdist(chain, chain, "hamming")).mean() < 0.07


def test_an_embedding_of_one_dimension_has_a_single_target(small, train, unseen, assert_learned):
    model = small("clems", n_components=1, regressor=SVR()).fit(train[0], train[1][:, :1])
    assert model.embed_features(unseen[0]).shape == (200, 1)
    assert_learned(model, Y=unseen[1][:, :1])


def test_rows_that_no_prediction_can_fail_shape_nothing(make, train, unseen):
    X, Y = train
    deciding = np.ptp(Y, axis=1) > 0
    assert not deciding.all()
    settings = {"cost": "rank", "candidates": Y, "scale": False}
    X, X_new = X / X.std(0), unseen[0] / X.std(0)
    with_them = make(**settings).fit(X, Y)
    without = make(**settings).fit(X[deciding], Y[deciding])
    np.testing.assert_array_equal(with_them.embed_features(X_new), without.embed_features(X_new))
