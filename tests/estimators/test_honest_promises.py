"""Expected costs and Triage's promises, on rows that are not independent or not whole."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import logit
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
