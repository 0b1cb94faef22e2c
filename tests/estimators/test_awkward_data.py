"""MinCostClassifier on data as people have it. The problems share one shape, and so one program."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

import mlemb

N, P, L = 384, 40, 4
RNG = np.random.default_rng(0)
X, X_NEW = RNG.standard_normal((N, P)), RNG.standard_normal((1500, P))
SLOPES = 0.5 * RNG.standard_normal((P, L))
Y, Y_NEW = (RNG.random((len(x), L)) < expit(x @ SLOPES) for x in (X, X_NEW))
THRICE = np.arange(N) % (N // 3)


def fit(X, Y, *weights, groups=None, **settings):
    model = mlemb.MinCostClassifier("hamming", random_state=0, verbose=False, **settings)
    return model.fit(X, Y, *weights, groups=groups)


def assert_honest(model, X=X_NEW, Y=Y_NEW):
    assert model.expected_cost(X).mean() == pytest.approx(1 - model.score(X, Y), rel=0.15)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(scope="module")
def plain():
    return fit(X, Y)


def test_no_stage_is_worse_than_the_one_before(plain):
    assert plain.stages_.is_monotonic_decreasing
    assert plain.stages_["best member"] == pytest.approx(plain.members_["loss"].min())


@pytest.mark.parametrize("noise", [0, 0.05])
def test_duplicates_do_not_leak_into_the_promise(noise, rng):
    model = fit(X[THRICE] + noise * rng.standard_normal(X.shape), Y[THRICE])
    assert_honest(model)


def test_rows_of_one_customer_are_held_out_together(rng):
    # A customer's rows are no copies, but are alike and have the same labels.
    rows = X[THRICE] + 0.6 * rng.standard_normal(X.shape)
    new = X_NEW + 0.6 * rng.standard_normal(X_NEW.shape)
    assert_honest(fit(rows, Y[THRICE], groups=[f"customer {i}" for i in THRICE]), new)
    naive = fit(rows, Y[THRICE])
    assert naive.expected_cost(new).mean() < 0.7 * (1 - naive.score(new, Y_NEW))


@pytest.mark.parametrize("n", [1, 3, 16])
def test_the_whole_blend_predicts_what_all_of_very_few_rows_agree_on(n):
    labels = np.tile([True, False, False, False], (n, 1))
    model = fit(X[:n], labels)
    np.testing.assert_array_equal(model.predict(X_NEW[:9]), np.tile(labels[0], (9, 1)))
    # Laplace's rule of succession leaves a doubt of 1 / (n + 2).
    doubts = np.abs(model.predict_proba(X_NEW[:9]) - labels[0])
    assert 0 < doubts.min() <= doubts.max() < 1 / (n + 2)


def test_the_whole_blend_gives_the_frequencies_where_features_never_vary():
    labels = np.arange(16)[:, None] < [2, 6, 10, 14]
    found = fit(0 * X[:16], labels).predict_proba(X_NEW[:9])
    np.testing.assert_allclose(found, np.tile(found[0], (9, 1)), atol=1e-5)
    np.testing.assert_allclose(found[0], labels.mean(0), atol=0.1)


def test_bad_groups_are_refused():
    with pytest.raises(ValueError, match=r"groups has shape \(3,\), but there are 384 rows"):
        fit(X, Y, groups=[1, 2, 3])
    with pytest.raises(ValueError, match="at least 4, but groups has 2"):
        fit(X, Y, groups=np.arange(N) % 2)


def test_other_methods_hold_out_whole_groups_too():
    rows = np.column_stack([THRICE, X])
    model = mlemb.TSLE(validation_fraction=0.2, scale=False)
    job = model._begin(rows, Y, groups=THRICE).jobs["model"]
    trained, held = (set(part.features[part.weights > 0, 0]) for part in (job.data, job.validation))
    assert (len(held), trained & held) == (26, set())


def test_skewed_weights_keep_the_promise(rng):
    assert_honest(fit(X, Y, rng.lognormal(0, 2, N)))


def test_a_promise_from_few_effective_rows_is_called_a_guess():
    model = fit(X[np.arange(N) % 12], Y[np.arange(N) % 12], members=[LogisticRegression()])
    with pytest.warns(UserWarning, match="from 12 effective training rows are guesses"):
        model.expected_cost(X_NEW)


def test_skewed_weights_that_stress_a_label_still_count(plain, rng):
    stressed = fit(X, Y, rng.lognormal(0, 1.5, N) * np.where(Y[:, 0], 10, 1))
    assert (
        stressed.predict_proba(X_NEW)[:, 0].mean() > plain.predict_proba(X_NEW)[:, 0].mean() + 0.1
    )


def test_a_row_of_codes_changes_hardly_anything(plain):
    model = fit(np.vstack([X[:-1], np.full(P, -999999999)]), Y)
    assert model.score(X_NEW, Y_NEW) == pytest.approx(plain.score(X_NEW, Y_NEW), abs=0.01)


def test_threshold_rules_among_irrelevant_features_are_found():
    def rules(x):
        return (x[:, :L] > 0.3) & (x[:, 1 : L + 1] < 0.5)

    model = fit(X, rules(X))
    assert model.members_["loss"].idxmin() == "boosting"
    assert model.score(X_NEW, rules(X_NEW)) > 0.99


def test_labels_that_follow_the_size_of_a_sparse_amount(rng):
    amounts = rng.uniform(1, 100, N + 500)
    rows = sp.csr_array(amounts[:, None] * np.eye(P)[rng.integers(0, P, N + 500)])
    labels = amounts[:, None] > [20, 40, 60, 80]
    assert fit(rows[:N], labels[:N]).score(rows[N:], labels[N:]) > 0.98


def test_a_member_that_adds_nothing_gets_no_weight():
    model = fit(
        X, Y, members={"noise": DummyClassifier(strategy="stratified"), "own": LogisticRegression()}
    )
    assert abs(model.members_["weight"]["noise"]) < 0.05
    assert_honest(model)


@pytest.mark.parametrize("make", [mlemb.MinCostClassifier, mlemb.TSLE, mlemb.BinaryRelevance])
def test_labels_that_are_only_one_or_unknown_are_refused(make):
    with pytest.raises(ValueError, match=r"none is ever 0\. If a blank means"):
        make().fit(X, np.where(Y, 1, np.nan))


def test_one_such_label_is_named_in_a_warning():
    labels = np.where(Y | [True, False, True, True], Y, np.nan)
    with pytest.warns(UserWarning, match="only 1 or unknown.*: '1'"):
        mlemb.BinaryRelevance(LogisticRegression()).fit(X, labels)
