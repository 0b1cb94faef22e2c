"""What MinCostClassifier offers beyond the shared contract."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import mlemb
from mlemb.estimators import progress
from mlemb.functional import costs, metrics
from mlemb.methods import mincost

N = 400


@pytest.fixture(scope="module")
def problem():
    """Features, labels, and the probabilities that the labels were drawn from."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N + 1500, 5))
    p = expit(X @ rng.standard_normal((5, 4)) - 0.7)
    return X, (rng.random(p.shape) < p).astype(int), p


def fitted(problem, labels=None, **settings):
    X, Y, _ = problem
    model = mlemb.MinCostClassifier(random_state=0, verbose=False, **settings)
    return model.fit(X[:N], Y[:N] if labels is None else labels)


@pytest.fixture(scope="module")
def model(problem):
    return fitted(problem)


def test_probabilities_are_close_to_the_true_ones(model, problem):
    X, _, p = problem
    assert np.abs(model.predict_proba(X[N:]) - p[N:]).mean() < 0.06


def test_one_fit_serves_each_cost_best_and_knows_its_risk(model, problem):
    X, Y, _ = problem
    wanted = ["hamming", "f2", "rank", "jaccard", costs.Prices(9.0, 1.0)]
    predictions = [model.predict(X[N:], cost=cost) for cost in wanted]
    for own, cost in enumerate(wanted):
        realised = [float(metrics.mean_cost(Y[N:], p, cost=cost)) for p in predictions]
        assert realised[own] <= 1.02 * min(realised)
        assert model.expected_cost(X[N:], cost=cost).mean() == pytest.approx(
            realised[own], rel=0.15
        )


def test_doubtful_rows_cost_more(model, problem):
    X, Y, _ = problem
    risk, realised = model.expected_cost(X[N:]), np.asarray(costs.f1(Y[N:], model.predict(X[N:])))
    assert realised[risk > np.median(risk)].mean() > 1.5 * realised[risk < np.median(risk)].mean()


def test_a_function_decodes_like_the_cost_that_it_spells_out(model, problem):
    def prices(y_true, y_pred):
        return jnp.sum(3 * y_true * (1 - y_pred) + (1 - y_true) * y_pred)

    X = problem[0][N:]
    assert np.mean(model.predict(X, prices) == model.predict(X, costs.Prices(1.0, 3.0))) > 0.99


def test_limits_on_the_number_of_labels(problem):
    model = fitted(problem, min_labels=1, max_labels=2)
    for cost in ("hamming", "f1"):
        assert set(model.predict(problem[0][N:], cost).sum(1)) == {1, 2}
    with pytest.raises(ValueError, match="min_labels"):
        fitted(problem, min_labels=3, max_labels=2)


def test_the_default_blend_is_one_pure_function(problem, model):
    X = problem[0][N : N + 64]
    labels, function = model.predict(X), model.as_function()
    np.testing.assert_array_equal(jax.jit(function)(X), labels)
    np.testing.assert_array_equal(jax.jit(jax.vmap(function))(X), labels)
    pure = jax.jit(mincost.predict)(model.model_, model.scaler_.transform(X), costs.f1)
    np.testing.assert_array_equal(pure, labels)
    found = jax.jit(model.as_function("probabilities"))(X)
    np.testing.assert_allclose(found, model.predict_proba(X), atol=1e-5)


def test_a_scikit_learn_member_is_refused_by_name_as_a_function(problem):
    model = fitted(problem, members={"mine": LogisticRegression()})
    with pytest.raises(ValueError, match="'mine'"):
        model.as_function()
    with pytest.raises(ValueError, match="'mine' runs on the host"):
        mincost.predict(model.model_, problem[0], costs.f1)


def test_the_plan_is_what_the_fit_did_and_a_time_limit_changes_it(model, problem):
    assert list(model.plan_.members) == list(model.members_.index)
    assert model.plan_.n_calibration_rows == len(model.out_of_fold_) == N
    with pytest.warns(UserWarning, match="time_limit cannot be kept"):
        hurried = fitted(problem, time_limit=1e-3)
    assert (hurried.plan_.n_folds, len(hurried.members_), len(hurried.out_of_fold_)) == (1, 1, 100)
    assert np.abs(hurried.predict_proba(problem[0][N:]) - problem[2][N:]).mean() < 0.08


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        LinearSVC(),
        Ridge(),
        MultiOutputClassifier(ExtraTreesClassifier(20, min_samples_leaf=5, max_features=None)),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_any_model_is_calibrated_in_place_of_the_blend(problem, estimator):
    X, _, p = problem
    model = fitted(problem, estimator=estimator)
    # Frequencies alone are off by 0.24. The trees' own noise, 0.10, cannot be calibrated away.
    bound = 0.11 if isinstance(estimator, MultiOutputClassifier) else 0.09
    assert np.abs(model.predict_proba(X[N:]) - p[N:]).mean() < bound


def test_unknown_labels_do_not_bias_the_probabilities(problem):
    X, Y, p = problem
    hidden = np.where(np.random.default_rng(1).random((N, 4)) < 0.4, np.nan, Y[:N])
    found = fitted(problem, hidden).predict_proba(X[N:])
    assert abs(found.mean() - p[N:].mean()) < 0.04
    assert np.abs(found - p[N:]).mean() < 0.08


def test_the_number_of_labels_is_learned():
    # Exactly one of four labels, at random: independent labels would make no label the best guess.
    rng = np.random.default_rng(2)
    X, Y = rng.standard_normal((N, 5)), np.eye(4, dtype=int)[rng.integers(0, 4, N)]
    model = mlemb.MinCostClassifier("subset", random_state=0, verbose=False).fit(X, Y)
    assert np.all(model.predict(X[:50]).sum(1) == 1)
    np.testing.assert_allclose(model.predict_proba(X[:50]).sum(1), 1, atol=0.03)


@pytest.mark.parametrize("name", ["FaCLE", "CLEMS"])
def test_embeddings_decode_beyond_the_seen_sets(name):
    # Each row lacks one label at random, so the best prediction is all of them, which none has.
    rng = np.random.default_rng(3)
    X, Y = rng.standard_normal((N, 5)), 1 - np.eye(4, dtype=int)[rng.integers(0, 4, N)]
    make = getattr(mlemb, name)
    nearest = make(n_steps=100, random_state=0).fit(X, Y)
    search = make(n_steps=100, decoder="search", random_state=0).fit(X, Y)
    assert np.all(nearest.predict(X[:50]).sum(1) == 3)
    assert np.all(search.predict(X[:50]).sum(1) == 4)
    with pytest.raises(ValueError, match="candidates"):
        make(decoder="search", candidates=Y).fit(X, Y)


def test_rows_in_a_repeating_order_do_not_mislead_the_blend():
    classes = np.arange(N) % 4
    X = np.eye(5)[classes] + 0.4 * np.random.default_rng(4).standard_normal((N, 5))
    model = mlemb.MinCostClassifier(random_state=0, verbose=False).fit(X, np.eye(4)[classes])
    assert model.score(np.eye(5)[:4], np.eye(4)) == 1
    assert model.expected_cost(np.eye(5)[:4]).max() < 0.15


def test_a_cost_that_is_undefined_on_the_empty_set_is_refused(model, problem):
    with pytest.raises(ValueError, match=r"finite.*true labels are \[\]"):
        model.predict(problem[0][:3], cost=lambda t, p: 1 - t @ p / t.sum())


def test_a_users_model_gets_weights_and_clear_errors(problem):
    X, Y, p = problem
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    model = mlemb.MinCostClassifier(estimator=pipeline, random_state=0, verbose=False)
    model.fit(X[:N], Y[:N], sample_weight=1 + 4 * Y[:N, 0])
    assert model.predict_proba(X[N:])[:, 0].mean() > p[N:, 0].mean() + 0.1
    with pytest.raises(ValueError, match="scale=False"):
        fitted(problem, estimator=MultinomialNB())
    hidden = np.where(np.eye(N, 4), np.nan, Y[:N])
    with pytest.raises(ValueError, match="MultiOutputClassifier cannot train on unknown"):
        fitted(problem, hidden, estimator=MultiOutputClassifier(LogisticRegression()))


def test_members_are_chosen_by_name_and_scored_out_of_fold(problem):
    X, Y, p = problem
    # The first row has no weight, so it takes no part.
    members = {"linear": LogisticRegression(), "blind": DummyClassifier(), "kernel": "kernel"}
    model = mlemb.MinCostClassifier(members=members, random_state=0, verbose=False)
    table = model.fit(X[:N], Y[:N], np.arange(N) > 0).members_
    assert table["runs"].to_dict() == {"kernel": "jax", "linear": "host", "blind": "host"}
    assert table["weight"]["linear"] > table["weight"]["blind"]
    assert table["loss"]["linear"] == pytest.approx(
        log_loss(Y[:N].ravel(), p[:N].ravel()), rel=0.05
    )
    assert table["loss"].idxmax() == "blind"
    assert model.out_of_fold_.index.tolist() == list(range(1, N))
    assert np.abs(model.out_of_fold_.to_numpy() - p[1:N]).mean() < 0.06


class Wrong(mlemb.members.HostMember):
    value: float = 0.0

    def cross_fit(self, seed, sample):
        return self, np.full(sample.labels.shape if self.value else (N, 1), self.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"members": ["kernal"]}, "Unknown member 'kernal' in members. Use kernel"),
        ({"members": {"dual": "kernel"}}, "keep their own names"),
        ({"members": ["ngrams"]}, "'ngrams' needs raw text"),
        ({"time_limit": 0}, "time_limit must be"),
        ({"members": []}, "members must be"),
        ({"members": [Ridge(), Ridge(2)]}, "as a dict"),
        ({"members": ["kernel"], "estimator": "jax"}, "not both"),
        ({"members": [Wrong()]}, "'Wrong' must give one number for each row and each of 4"),
        ({"members": [Wrong(np.nan)]}, "'Wrong' is not finite"),
    ],
)
def test_bad_members_are_named(problem, settings, message):
    with pytest.raises(ValueError, match=message):
        fitted(problem, **settings)


def test_the_bar_names_each_stage_and_is_full_only_at_the_end(small, train, capsys, monkeypatch):
    monkeypatch.setattr(progress, "tqdm", partial(progress.tqdm, mininterval=0))
    small("mincost", verbose=True).fit(*train)
    lines = re.findall(r"(\d+)%\|.*?\| [\d:]+([^\r\n]*)", capsys.readouterr().err)
    shares, stages = [int(line[0]) for line in lines], [line[1].strip(", ") for line in lines]
    assert {"kernel", "boosting", "linear", "calibrating"} <= {*", ".join(stages).split(", ")}
    assert shares[stages.index("calibrating")] < shares[-1] == 100


def test_held_out_predictions_are_as_good_as_those_for_new_rows(small, train, unseen):
    model = small("mincost").fit(*train)
    truth, predicted, weights = model._held_out_predictions()
    assert len(truth) == len(weights) == len(train[1])
    new = np.mean(model.predict(unseen[0]) == unseen[1])
    assert np.mean(predicted == truth) == pytest.approx(new, abs=0.03)
