"""Expected costs and Triage's promises, on rows that are not independent or not whole."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import expit, logit
from sklearn.base import BaseEstimator
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import mlemb
from mlemb.data import DataError
from mlemb.members import rows
from mlemb.methods.label_errors import chances_of_error

W = np.random.default_rng(0).normal(size=(20, 6)) / 20**0.5


def customers(count, rows_each, seed, column="customer_id", noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 20))
    Y = np.repeat(2 * X @ W + rng.logistic(size=(count, 6)) > 0.5, rows_each, 0)
    X = np.repeat(X, rows_each, 0) + noise * np.random.default_rng(rows_each).normal(
        size=(len(Y), 20)
    )
    ids = [f"c{seed}_{i // rows_each}" for i in range(len(Y))]
    return pd.DataFrame(X).add_prefix("x").assign(**{column: ids}), Y


def pipeline(**settings):
    return make_pipeline(
        mlemb.TableEncoder(), mlemb.MinCostClassifier(random_state=0, verbose=False, **settings)
    )


def assert_honest(model, table, Y):
    X = model[0].transform(table)
    assert model[1].expected_cost(X).mean() == pytest.approx(1 - model[1].score(X, Y), abs=0.05)


def test_the_promise_holds_for_new_customers_and_for_known_ones():
    with pytest.warns(UserWarning, match="'customer_id' says whose row it is"):
        model = pipeline().fit(*customers(100, 5, 1))
    assert_honest(model, *customers(1024, 1, 2))
    assert_honest(model, *customers(100, 6, 1))


def test_a_column_of_groups_is_told_by_its_rows_and_a_postcode_stays_a_feature():
    table, Y = customers(100, 5, 1, "kunde")
    with pytest.warns(UserWarning, match="'kunde' says whose"):
        assert mlemb.TableEncoder().fit(table, Y).columns_[-1].kind == "group"
    with pytest.warns(UserWarning, match="'kunde': 'number'"):
        mlemb.TableEncoder().fit(table.assign(kunde=np.arange(500) // 5), Y)
    table, Y = customers(100, 5, 1, "subject", noise=100)
    assert mlemb.TableEncoder().fit(table, Y).columns_[-1].kind == "category"
    table, Y = customers(100, 5, 1, "postcode", noise=100)
    assert mlemb.TableEncoder().fit(table, Y).columns_[-1].kind == "category"


@pytest.mark.parametrize("is_category", [False, True])
def test_a_needed_column_that_is_blank_raises_the_expected_cost(is_category, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1000, 3)).round(3), columns=["size", "b", "c"])
    Y = np.column_stack([table["size"] > 0, table["size"] < 0, table["b"] > 0])
    table["size"] = np.where(Y[:, 0], "big", "small") if is_category else table["size"]
    model, blank = pipeline(members=["linear"]).fit(table[:500], Y[:500]), table.assign(size=np.nan)
    assert_honest(model, blank[500:], Y[500:])
    mixed = model[0].transform(pd.concat([table[:1], blank[:1]]))
    whole, unsure = model[1].expected_cost(mixed)
    assert whole < 0.1 < unsure
    np.testing.assert_array_equal(
        model[1].predict(mixed, as_sparse=True).toarray(), model[1].predict(mixed)
    )

    both = table.join(pd.DataFrame(Y * 1).add_prefix("y"))
    settings = {"members": ["linear"]}
    mlemb.workflows.fit(both[:500], tmp_path / "m", labels="y0,y1,y2", settings=settings)
    assert len(mlemb.workflows.predict(tmp_path / "m", blank[:19])["rows"]) == 19
    with pytest.raises(DataError, match="'size' is blank in all 20 rows"):
        mlemb.workflows.predict(tmp_path / "m", blank[:20])


class Given(BaseEstimator):
    """The features are the scores."""

    def fit(self, X, y):
        self.fitted_ = True
        return self

    def decision_function(self, X):
        return X


def test_triage_keeps_the_pooled_precision_where_a_few_rows_lift_every_score():
    def draw(n, seed):
        rng = np.random.default_rng(seed)
        Y = np.eye(40)[rng.integers(40, size=(2, n))].max(0)
        return 6 * Y + rng.normal(size=Y.shape) + 6 * (rng.random((n, 1)) < 0.02), Y

    X, Y = draw(20_000, 100)
    for seed in range(5):
        triage = mlemb.Triage(Given(), recall=None, random_state=seed).fit(*draw(4000, seed))
        assert Y[triage.predict(X) == 1].mean() >= 0.9


@pytest.mark.parametrize("form", ["copies", "column", "given"])
def test_triage_holds_copies_and_groups_out_together(form):
    table, Y = customers(400, 3, 1, noise=0 if form == "copies" else 0.4)
    X = table if form == "column" else table.iloc[:, :20].to_numpy()
    model = make_pipeline(mlemb.TableEncoder(), KNeighborsClassifier(2))
    groups = table["customer_id"] if form == "given" else None
    # Rows that leak would prove this of nearest neighbours, which are right about half the time.
    with pytest.warns(UserWarning, match="No label is accepted|says whose row"):
        triage = mlemb.Triage(model, precision=0.75, recall=None, random_state=0).fit(
            X, Y, groups=groups
        )
    assert (len(triage.calibration_labels_), triage.accept_from_) == (120, np.inf)


def test_among_many_tags_a_row_is_done_or_has_a_few_suggestions():
    def draw(n, seed):
        rng = np.random.default_rng(seed)
        scores = rng.normal(-9, 2, (n, 200)) + 9 * np.eye(200)[rng.integers(200, size=n)]
        return scores, rng.random(scores.shape) < expit(scores)

    with pytest.warns(UserWarning, match=r"A precision of (0\.\d+) can be promised") as caught:
        triage = mlemb.Triage(Given(), precision=0.99, random_state=0).fit(*draw(3000, 0))
    named = float(str(caught[0].message).split()[-4])
    X, Y = draw(4000, 1)
    routes = triage.set_params(precision=named).fit(*draw(3000, 0)).route(X, k=3)
    accepted, to_review = triage.predict(X) == 1, (routes["status"] == "review").to_numpy()
    assert Y[accepted].mean() >= named
    assert Y[accepted | to_review[:, None]].sum() >= 0.9 * Y.sum()
    assert 0.1 < to_review.mean() < 0.9
    np.testing.assert_array_equal(routes["suggestions"].map(len), 3 * to_review)


def test_a_missing_tag_is_likelier_wrong_than_a_rare_one_that_nothing_foretold():
    labels, p = np.zeros((1000, 2)), np.tile([0.001, 0.01], (1000, 1))
    labels[0, 0], labels[2:100, 1], p[1:100, 1] = 1, 1, 0.9
    chances = chances_of_error(labels, logit(p))
    assert chances[1, 1] == chances.max() > 3 * chances[0, 0]


def test_memory_follows_the_non_zeros_in_spite_of_one_long_row():
    X = sp.vstack([sp.eye_array(19_999, 50_000), sp.csr_array(np.ones((1, 50_000)))], "csr")
    found = rows.as_rows(X)
    assert found.values.size < 2**23
    np.testing.assert_array_equal(found.indices[:-1, 0], np.arange(19_999))


@pytest.mark.filterwarnings("ignore:.*No label is accepted")
def test_triage_counts_a_large_group_by_its_rows():
    groups = np.append(np.arange(1000), np.repeat(1000 + np.arange(100), 10))
    Y = np.random.default_rng(0).random((2000, 1)) < np.where(groups < 1000, 0.99, 0.3)[:, None]
    triage = mlemb.Triage(Given(), recall=None, calibration_fraction=0.9, random_state=0)
    assert not (triage.fit(np.ones((2000, 1)), Y, groups=groups).predict(Y * 0 + 1) == 1).any()
