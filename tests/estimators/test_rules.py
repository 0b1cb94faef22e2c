"""Every decoder obeys rules, also those that the training rows break."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import mlemb
from mlemb import Rules

RULES = Rules(implies=[("oven", "kitchen")], excludes=[("kitchen", "garden")])
X = np.random.default_rng(0).normal(size=(48, 3))
Y = pd.DataFrame(X > 0, columns=["oven", "kitchen", "garden"]).astype(int)


def broken(y):
    oven, kitchen, garden = np.asarray(y).T
    return (oven > kitchen) | (kitchen + garden > 1)


@pytest.mark.parametrize(
    "model",
    [mlemb.CLEMS(), mlemb.CLEMS(decoder="search"), mlemb.TSLE(n_steps=100, validation_fraction=0)],
    ids=["nearest", "search", "threshold"],
)
def test_predictions_and_scores_obey(model, tmp_path):
    model = clone(model.set_params(rules=RULES, random_state=0))
    with pytest.warns(UserWarning, match=f"{broken(Y).sum()} of 48 training rows break a rule"):
        model.fit(X, Y)
    found = model.predict(X)
    assert not broken(found).any()
    assert (found == Y)[~broken(Y)].mean(axis=None) > 0.7
    np.testing.assert_array_equal(model.decision_function(X) > 0, found)
    if hasattr(model, "explain"):
        assert not broken([np.isin(Y.columns, row) for row in model.explain(X)["labels"]]).any()
    mlemb.save(model, tmp_path / "m")
    np.testing.assert_array_equal(mlemb.load(tmp_path / "m").predict(X), found)
    assert broken(model.set_params(rules=None).predict(X)).any()


@pytest.mark.parametrize(
    ("rules", "message"), [(RULES, "pass them as a DataFrame"), ([(0, 1)], "mlemb.Rules")]
)
def test_rules_that_do_not_fit_are_refused_before_the_fit(rules, message):
    with pytest.raises(ValueError, match=message):
        mlemb.FaCLE(rules=rules).fit(X, Y.to_numpy())


def test_lists_of_tags_are_checked_and_completed():
    tags = pd.Series([["oven"], ["sink", "kitchen"], [], ["kitchen", "garden"]])
    assert RULES.allows(tags).tolist() == [False, True, True, False]
    assert RULES.complete(tags) == [["oven", "kitchen"], *tags[1:]]


def test_tables_with_pandas_missing_values_are_checked_and_completed():
    y = pd.DataFrame([[1, None, 0], [1, 0, None]], columns=Y.columns, dtype="boolean")
    assert RULES.allows(y).tolist() == [True, False]
    assert RULES.complete(y).equals(y.assign(kitchen=pd.array([True, True])))
