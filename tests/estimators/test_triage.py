"""Triage keeps its promises, on rows whose labels are far from independent."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

import mlemb
from mlemb import Triage


class Given(BaseEstimator):
    """The features are the scores."""

    def fit(self, X, y):
        self.fitted_ = True
        return self

    def decision_function(self, X):
        return X


def draw(n, seed, copies=1, n_labels=4):
    random = np.random.default_rng(seed)
    scores = random.normal(-1, 4, (n, n_labels // copies))
    y = random.random(scores.shape) < expit(scores)
    return np.tile(scores, copies), np.tile(y, copies).astype(int)


@pytest.mark.parametrize("copies", [1, 4])
def test_both_promises_hold_as_often_as_promised(copies):
    (X, y), kept, referred = draw(20_000, 1000, copies), [], []
    for seed in range(60):
        triage = Triage(Given(), precision=0.85, calibration_fraction=0.9, random_state=seed)
        found = triage.fit(*draw(1000, seed, copies)).predict(X)
        kept.append(y[found == 1].mean() >= 0.85 and np.mean(found[y == 1] != 0) >= 0.9)
        referred.append(np.isnan(found).mean())
    assert np.mean(kept) >= 0.9
    assert np.mean(referred) < 0.055 * (1 + copies)


def test_with_few_rows_only_the_best_labels_of_a_row_are_accepted_and_the_promise_holds():
    def many_labels(n, seed):
        scores = np.random.default_rng(seed).normal(-8, 5, (n, 40))
        return scores, np.random.default_rng([seed, 1]).random(scores.shape) < expit(scores)

    (X, y), precisions = many_labels(5000, 1000), []
    triage = Triage(FrozenEstimator(Given().fit(X, y)), precision=0.8, recall=None)
    for seed in range(20):
        accepted = triage.set_params(random_state=seed).fit(*many_labels(400, seed)).predict(X) == 1
        assert 0 < accepted.sum(1).max() <= triage.max_accepted_ < 40
        precisions.append(y[accepted].mean())
    assert np.mean(np.array(precisions) >= 0.8) >= 0.9
    # A parent may tie with its child, which must not be accepted alone.
    assert np.isnan(triage.decide(np.full((1, 40), 99))).all()


def test_an_encoder_s_several_inputs_are_split_by_rows():
    class Summed(Given):
        def decision_function(self, X):
            return X[0] + np.array(X[1]["rest"])

    X, y = draw(1000, 0)
    parts = Triage(Summed(), precision=0.8, random_state=0).fit((X / 2, {"rest": list(X / 2)}), y)
    whole = Triage(Given(), precision=0.8, random_state=0).fit(X, y)
    np.testing.assert_array_equal(parts.calibration_scores_, whole.calibration_scores_)


def test_too_few_rows_are_said_to_be_and_nothing_is_decided():
    X, y = draw(40, 0)
    with pytest.warns(UserWarning, match="too few") as caught:
        triage = Triage(Given(), random_state=0).fit(X, y)
    assert "12 calibration rows are too few to promise a recall of 0.9" in str(caught[1].message)
    assert np.isnan(triage.predict(X)).all()


def test_scores_that_say_nothing_are_never_accepted():
    X, y = draw(1000, 0)
    with pytest.warns(UserWarning, match="No threshold reaches a precision of 0.9"):
        triage = Triage(Given(), random_state=0).fit(np.ones_like(X), y)
    assert np.isnan(triage.predict(np.ones_like(X))).all()


@pytest.mark.parametrize("model", [RidgeClassifier(), ExtraTreesClassifier(20)], ids=str)
def test_any_classifier_with_scores_and_the_same_seed_gives_the_same_model(model):
    X, y = draw(1500, 0)
    triage = Triage(model, precision=0.8, recall=None, random_state=0).fit(X, y)
    new, truth = draw(2000, 1)
    found = triage.predict(new)
    assert truth[found == 1].mean() >= 0.8
    assert not (found == 0).any()
    np.testing.assert_array_equal(clone(triage).fit(X, y).predict(new), found)


def test_unknown_labels_count_for_nothing():
    X, y = draw(1000, 0)
    triage = Triage(FrozenEstimator(Given().fit(X, y)), row_limit=2, random_state=0)
    wider = clone(triage).fit(np.c_[X, X - 99], np.c_[y, y * np.nan])
    triage.fit(X, y)
    assert (wider.accept_from_, wider.reject_below_) == (triage.accept_from_, triage.reject_below_)


def test_it_saves_around_a_pipeline_and_around_a_frozen_model(tmp_path):
    X, y = draw(1500, 0)
    X, y = pd.DataFrame(X, columns=list("abcd")), pd.DataFrame(y, columns=list("wxyz"))
    pipeline = make_pipeline(mlemb.TableEncoder(), mlemb.PLST(n_components=4))
    first = Triage(pipeline, precision=0.8, random_state=0).fit(X, y)
    for triage in (first, clone(first).set_params(estimator=FrozenEstimator(first.estimator_))):
        mlemb.save(triage if triage is first else triage.fit(X, y), tmp_path / "m")
        loaded = mlemb.load(tmp_path / "m")
        np.testing.assert_array_equal(loaded.predict(X), triage.predict(X))
        assert loaded.referrals([0.7]).equals(triage.referrals([0.7]))
    with pytest.raises(ValueError, match="the classifier's labels"):
        loaded.fit(X, y.iloc[:, ::-1])
    with pytest.raises(ValueError, match="the classifier's labels"):
        loaded.decide(y.iloc[:, ::-1])
    tags = [[name for name in "xyz" if row[name]] for row in y.to_dict("records")]
    by_tags = clone(loaded).set_params(precision=None).fit(X, tags).calibration_labels_
    np.testing.assert_array_equal(by_tags.sum(0), [0, *y.sum()[1:]])


def test_the_plot_shows_more_referred_for_a_higher_promise():
    plt = pytest.importorskip("matplotlib.pyplot")
    triage = Triage(Given(), random_state=0).fit(*draw(3000, 0))
    targets, shares = mlemb.plots.referrals(triage).lines[0].get_data()
    plt.close()
    assert (np.diff(shares) >= 0).all()
    here = np.isnan(triage.decide(triage.calibration_scores_)).mean()
    assert shares[0] <= np.asarray(shares)[targets == 0.9] == here < np.max(shares)


@pytest.mark.parametrize(
    "settings", [{"precision": 90}, {"confidence": 1}, {"precision": None, "recall": None}]
)
def test_a_bad_promise_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Triage(Given(), **settings).fit(*draw(10, 0))


def test_triage_keeps_the_pooled_precision_where_a_few_rows_lift_every_score():
    def sample(n, seed):
        rng = np.random.default_rng(seed)
        Y = np.eye(40)[rng.integers(40, size=(2, n))].max(0)
        return 6 * Y + rng.normal(size=Y.shape) + 6 * (rng.random((n, 1)) < 0.02), Y

    X, Y = sample(20_000, 100)
    for seed in range(5):
        triage = Triage(Given(), recall=None, random_state=seed).fit(*sample(4000, seed))
        assert Y[triage.predict(X) == 1].mean() >= 0.9


def test_among_many_tags_a_row_is_done_or_has_a_few_suggestions():
    def sample(n, seed):
        rng = np.random.default_rng(seed)
        scores = rng.normal(-9, 2, (n, 200)) + 9 * np.eye(200)[rng.integers(200, size=n)]
        return scores, rng.random(scores.shape) < expit(scores)

    with pytest.warns(UserWarning, match=r"A precision of (0\.\d+) can be promised") as caught:
        triage = Triage(Given(), precision=0.99, random_state=0).fit(*sample(3000, 0))
    named = float(str(caught[0].message).split()[-4])
    X, Y = sample(4000, 1)
    routes = triage.set_params(precision=named).fit(*sample(3000, 0)).route(X, k=3)
    accepted, to_review = triage.predict(X) == 1, (routes["status"] == "review").to_numpy()
    assert Y[accepted].mean() >= named
    assert Y[accepted | to_review[:, None]].sum() >= 0.9 * Y.sum()
    assert 0.1 < to_review.mean() < 0.9
    np.testing.assert_array_equal(routes["suggestions"].map(len), 3 * to_review)


@pytest.mark.filterwarnings("ignore:.*No label is accepted")
def test_triage_counts_a_large_group_by_its_rows():
    groups = np.append(np.arange(1000), np.repeat(1000 + np.arange(100), 10))
    Y = np.random.default_rng(0).random((2000, 1)) < np.where(groups < 1000, 0.99, 0.3)[:, None]
    triage = Triage(Given(), recall=None, calibration_fraction=0.9, random_state=0)
    assert not (triage.fit(np.ones((2000, 1)), Y, groups=groups).predict(Y * 0 + 1) == 1).any()


@pytest.mark.filterwarnings("ignore:.*(No label is|says whose row)")
def test_with_folds_one_fit_of_the_encoder_also_finds_the_groups(monkeypatch):
    class Folded(Given):
        def fit(self, X, y, groups=None):
            self.X_, self.groups_ = X, groups
            return self

        def _with_stack_probabilities(self):
            return self

        def _held_out_scores(self):
            return np.arange(len(self.X_)), self.X_

    fit, calls = mlemb.TableEncoder.fit, []
    monkeypatch.setattr(mlemb.TableEncoder, "fit", lambda *a: calls.append(1) or fit(*a))
    X, y = (np.repeat(each, 3, 0) for each in draw(100, 0))
    table = pd.DataFrame(X).add_prefix("x").assign(customer=[f"c{i // 3}" for i in range(300)])
    triage = Triage(make_pipeline(mlemb.TableEncoder(), Folded()), random_state=0).fit(table, y)
    assert (len(calls), len(triage.calibration_labels_)) == (1, 100)
    np.testing.assert_array_equal(triage.estimator_[-1].groups_, np.arange(300) // 3)


def test_a_low_precision_takes_nothing_from_the_rejections():
    triage = Triage(Given(), precision=0.5, recall=0.6, random_state=0).fit(*draw(3000, 0))
    assert triage.accept_from_ < triage.reject_below_
    X = draw(2000, 1)[0]
    assert not np.isnan(triage.predict(X)[triage.reject_below_ > X]).any()
