"""One fit answers rules, pooled F1 and label errors."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score, f1_score

import mlemb
from mlemb.functional import costs

RULES = mlemb.Rules(implies=[("b", "a")], excludes=[("a", "c", "d")])
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2384, 4))
TRUE = RANDOM.random(X.shape) < expit(1.5 * X + np.array([[0, 0, -2, -3.5]]))
TRUE[:, 1] = TRUE[:, 0]
FLIPPED = RANDOM.random((384, 4)) < 0.02
X, X_NEW, Y_NEW = X[:384], X[384:], TRUE[384:]
Y = pd.DataFrame(TRUE[:384] ^ FLIPPED, columns=list("abcd")).astype(float)
Y.iloc[5, 2] = np.nan


@pytest.fixture(scope="module")
def fitted():
    model = mlemb.MinCostClassifier(members=["linear"], random_state=0, keep_rows=True)
    return model.fit(X, Y, np.arange(384) != 2)


@pytest.fixture
def model(fitted, tmp_path):
    mlemb.save(fitted, tmp_path / "m")
    return mlemb.load(tmp_path / "m")


def obeys(p):
    return (p[:, 1] <= p[:, 0]).all() and (p[:, [0, 2, 3]].sum(1) <= 1).all()


def test_probabilities_and_predictions_obey_under_every_kind_of_cost(model):
    assert not obeys(model.predict_proba(X_NEW))
    model.set_params(rules=RULES)
    assert obeys(model.predict_proba(X_NEW))
    for cost in ("f1", "jaccard", "macro_f1", costs.Prices(1, {"a": 0, "b": 50, "c": 9, "d": 9})):
        assert obeys(model.predict(X_NEW, cost))
    listed = model.explain(X_NEW[:50], cost="hamming")
    assert obeys(np.array([np.isin(Y.columns, row) for row in listed["labels"]]))
    assert listed["expected_cost"].groupby("row").is_monotonic_increasing.all()


@pytest.mark.parametrize("average", ["macro", "micro"])
def test_pooled_f1_wins_its_own_measure_and_ignores_the_batch(model, average):
    found = model.set_params(cost=f"{average}_f1").predict(X_NEW)
    f1 = f1_score(Y_NEW, found, average=average)
    for cost in (costs.Prices(1, 1), "f1"):
        assert f1 > f1_score(Y_NEW, model.predict(X_NEW, cost), average=average)
    assert model.score(X_NEW, Y_NEW) == pytest.approx(f1)
    assert model.expected_cost(X_NEW).mean() == pytest.approx(1 - f1, abs=0.08)
    np.testing.assert_array_equal(model.predict(X_NEW[7:9]), found[7:9])


def test_other_methods_say_where_pooled_f1_is():
    with pytest.raises(ValueError, match="MinCostClassifier can predict for it"):
        mlemb.CLEMS("macro_f1").fit(X, Y_NEW[:384])


def test_label_issues_use_the_other_labels_of_a_row(model):
    issues = model.label_issues()
    cells = issues["row"].to_numpy(), Y.columns.get_indexer(issues["label"])
    assert len(issues) == 383 * 4 - 1
    np.testing.assert_array_equal(issues["given"], Y.to_numpy()[cells])
    assert issues["probability"].is_monotonic_decreasing
    assert model.label_issues(3).equals(issues[:3])
    alone = (Y - model.out_of_fold_).abs().to_numpy()[cells]
    found, plain = (
        average_precision_score(FLIPPED[cells], s) for s in (issues["probability"], alone)
    )
    assert found > 1.5 * plain
