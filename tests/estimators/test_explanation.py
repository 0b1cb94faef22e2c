"""Best label sets and strongest pairs, against brute force."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from mlemb.estimators import explanation
from mlemb.functional import _arrays, costs
from mlemb.methods.mincost import decision
from mlemb.methods.mincost.distribution import Distribution

NAMES = ["red", "green", "blue"]


def as_names(sets):
    return [tuple(itertools.compress(NAMES, row)) for row in sets]


@pytest.mark.parametrize(
    ("method", "settings", "column"),
    [
        ("mincost", {}, "expected_cost"),
        ("facle", {}, "distance"),
        ("clems", {"decoder": "search"}, "expected_cost"),
    ],
)
def test_the_prediction_comes_first_and_other_sets_follow(
    small, train, unseen, method, settings, column
):
    model = small(method, **settings).fit(train[0], pd.DataFrame(train[1], columns=NAMES))
    X = unseen[0][:20]
    table = model.explain(X, k=3)
    assert list(table.xs(1, level="rank")["labels"]) == as_names(model.predict(X))
    assert (table.groupby("row")["labels"].nunique() == 3).all()
    values = table[column].unstack().to_numpy()
    assert (np.diff(values) > -1e-5).all()
    if method == "mincost":
        np.testing.assert_allclose(values[:, 0], model.expected_cost(X), atol=1e-5)
    if method == "facle":
        nearest = np.sort(cdist(model.embed_features(X), model.embedding_))
        np.testing.assert_allclose(values, nearest[:, :3], atol=1e-4)
        assert len(model.explain(X[:1], k=100, label_names=[*"abc"])) == len(model.candidates_)
        assert list(model.explain(pd.DataFrame(X[:2], [7, 3]), k=1).index) == [(7, 1), (3, 1)]
        with pytest.raises(ValueError, match="label_names must hold 3 names, but it holds 2"):
            model.explain(X, label_names=["a", "b"])
        with pytest.raises(ValueError, match="k must be a whole number"):
            model.explain(X, k=0)


@pytest.mark.parametrize(
    "cost", [costs.hamming, costs.rank, costs.FBeta(2.0), costs.Prices(1.0, [2.0, 3.0, 0.5])]
)
def test_expected_costs_are_exact_and_sets_keep_to_the_limits(cost):
    sets = np.array(list(itertools.product([0.0, 1.0], repeat=3)), np.float32)
    logits, by_size = np.float32([0.5, -1, 0.2]), np.float32([1, 2, 0.5, 1])
    chances = np.exp(sets @ logits) * by_size[sets.sum(1).astype(int)] * (1 + (np.arange(8) == 3))
    expected = chances @ np.asarray(costs.cost_matrix(cost, sets, sets)) / chances.sum()

    @jax.jit
    def best(distribution):
        return decision.best_sets(distribution, cost, 3, min_labels=1, max_labels=2)

    found, risks = best(Distribution(logits, by_size, sets[3:4], np.zeros(1)))
    assert set(np.sum(found, 1).tolist()) <= {1, 2}
    np.testing.assert_allclose(risks, expected[np.asarray(found) @ [4, 2, 1]], atol=1e-5)
    assert risks[0] == pytest.approx(expected[1:7].min(), abs=1e-5)


@pytest.mark.parametrize("k", [1, 5, 100])
def test_strongest_pairs_across_blocks(monkeypatch, k):
    monkeypatch.setattr(_arrays, "BLOCK_ELEMENTS", 20)
    v = np.random.default_rng(0).normal(size=(7, 4))
    pairs = [(np.linalg.norm(v[i] * v[j]), i, j) for i, j in itertools.combinations(range(7), 2)]
    strength, first, second = zip(*sorted(pairs, reverse=True)[:k], strict=True)
    found = explanation.strongest_pairs(v, list(range(7)), k)
    assert (tuple(found["first"]), tuple(found["second"])) == (first, second)
    np.testing.assert_allclose(found["strength"], strength)


def test_tsle_names_the_features_whose_product_decides_a_label(small):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 30))).add_prefix("x")
    Y = np.column_stack([X["x2"] * X["x5"] > 0, X["x2"] * X["x5"] > 0.5, X["x2"] * X["x5"] < 0])
    model = small("tsle", n_steps=400).fit(X, Y)
    assert model.feature_pairs(k=1).iloc[0, :2].tolist() == ["x2", "x5"]
    pairs = model.label_pairs(label_names=NAMES)
    assert {*zip(pairs["first"], pairs["second"], strict=True)} == {
        *itertools.combinations(NAMES, 2)
    }
