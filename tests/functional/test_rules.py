"""The decoders under rules, against brute force over the allowed sets."""

import itertools
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from mlemb import Rules
from mlemb.functional import costs, decoding

DAG = [(0, 3), (1, 3), (1, 4), (2, 4), (3, 7), (4, 7), (5, 6), (2, 6), (8, 5), (9, 0), (9, 2)]
# Up to 10 labels the allowed sets are listed, and with more they are not.
CASES = {
    "few": (8, Rules(DAG[:8], [(0, 2, 5), (0, 1), (3, 6)])),
    "separate": (12, Rules([(0, 3), (1, 3), (1, 4), (3, 7)], [(2, 5, 6), (8, 9)])),
    "dag": (11, Rules(DAG)),
    "tangled": (11, Rules(DAG[:8], [(0, 2, 5), (0, 1), (3, 6), (8, 9), (9, 10)])),
}


def obeys(y, rules):
    implied = all(y[parent] or not y[child] for child, parent in rules.implies)
    return implied and all(sum(y[label] for label in group) <= 1 for group in rules.excludes)


def problem(name, n_rows=40):
    """The rules, their sets, and distributions over those."""
    n_labels, rules = CASES[name]
    sets = np.array([y for y in itertools.product([0, 1], repeat=n_labels) if obeys(y, rules)])
    chances = np.random.default_rng(0).dirichlet(np.full(len(sets), 3 / len(sets)), n_rows)
    return rules, sets, chances.astype(np.float32)


def hamming(y, p):
    return (y != p).mean(-1)


def f1(y, p):
    return (y != p).sum(-1) / np.maximum((y + p).sum(-1), 1)


def rank(y, p):
    true, false = y.sum(-1), (1 - y).sum(-1)
    errors = (y > p).sum(-1) * false + (y < p).sum(-1) * true
    return errors / np.maximum(2 * true * false, 1)


def check(found, expected, sets, exact):
    """Given each allowed set's expected cost in each row."""
    labels, risks = map(np.asarray, found)
    matches = (labels[:, None] == sets[None]).all(-1)
    assert matches.any(1).all()
    np.testing.assert_allclose(risks, expected[matches], atol=1e-4)
    if exact:
        np.testing.assert_allclose(risks, expected.min(1), atol=1e-4)
    assert risks.mean() <= 1.05 * expected.min(1).mean()


@pytest.mark.parametrize("name", CASES)
def test_unequal_prices_of_any_probabilities(name):
    rules, sets, _ = problem(name)
    random = np.random.default_rng(1)
    p, (alarm, miss) = random.random((300, sets.shape[1])), random.gamma(1, 1, (2, sets.shape[1]))
    found = jax.jit(partial(decoding.best_for_prices, rules=rules))(costs.Prices(alarm, miss), p)
    check(found, (p * miss) @ (1 - sets).T + ((1 - p) * alarm) @ sets.T, sets, name != "tangled")


@pytest.mark.parametrize("name", CASES)
def test_the_exact_decoders_within_size_limits(name):
    rules, sets, chances = problem(name)
    of_size = sets.sum(1)[:, None] == np.arange(1, sets.shape[1] + 1)
    by_size, options = np.einsum("nu,ul,us->nls", chances, sets, of_size), {"rules": rules}
    options |= {"min_labels": 2, "max_labels": 4}

    decoders = {
        hamming: lambda by_size: decoding.best_for_hamming(by_size.sum(-1), **options),
        f1: partial(decoding.best_for_fbeta, **options),
        rank: partial(decoding.best_for_rank, **options),
    }
    within = sets[(sets.sum(1) >= 2) & (sets.sum(1) <= 4)]
    # Hamming and rank loss are both sums over the labels, and meet the rules in one function.
    for cost in (f1, hamming if name in ("few", "dag") else rank):
        found = jax.jit(decoders[cost])(by_size)
        check(found, chances @ cost(sets[:, None], within[None]), within, name != "tangled")


@pytest.mark.parametrize("name", ["few", "tangled"])
def test_the_search_keeps_to_rules_that_the_samples_break(name):
    rules, sets, _ = problem(name)
    random = np.random.default_rng(2)
    samples, weights = random.integers(2, size=(9, sets.shape[1])), random.dirichlet([0.5] * 9, 30)
    found = jax.jit(jax.vmap(partial(decoding.search, "f1", samples, rules=rules)))(weights)
    check(found, weights @ f1(samples[:, None], sets[None]), sets, name == "few")


def test_reconciled_probabilities_obey_and_those_that_obeyed_stay():
    rules, sets, chances = problem("tangled")
    reconcile = jax.jit(partial(decoding.reconcile, rules=rules))
    p = np.asarray(reconcile(np.random.default_rng(3).random((40, 11))), float)
    assert all((p[:, child] <= p[:, parent]).all() for child, parent in rules.implies)
    assert all((p[:, group].sum(1) <= 1).all() for group in rules.excludes)
    np.testing.assert_allclose(reconcile(chances @ sets), chances @ sets, atol=1e-5)


def test_a_size_that_the_rules_forbid():
    with pytest.raises(ValueError, match="the rules allow 1 at most"):
        decoding.best_for_hamming(np.ones(2), min_labels=2, rules=Rules(excludes=[(0, 1)]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"implies": [("a", "b"), ("b", "c"), ("c", "a")]}, "cycle: 'a' implies 'b' implies 'c'"),
        ({"implies": [("a", "b")], "excludes": [("a", "b")]}, "'a' must have both 'a' and 'b'"),
        ({"implies": [("a", "b"), ("a", 2)], "excludes": [("b", "c")]}, "both 'b' and 'c'"),
        ({"implies": ("a", "b")}, "list of pairs"),
        ({"implies": [{"a", "b"}]}, "in order"),
        ({"excludes": ["a", "b"]}, "list of groups"),
        ({"excludes": [("a", 0)]}, "twice"),
        ({"implies": [("a", "d")]}, "name 'd', which is no label"),
        ({"implies": [(0, -1)]}, "name -1, which is no label"),
    ],
)
def test_bad_rules_are_refused_by_name(settings, message):
    with pytest.raises(ValueError, match=message):
        Rules(**settings).for_labels(3, ["a", "b", "c"])


def test_labels_are_checked_and_completed():
    rules = Rules({"a": "b", "b": "c"})
    y = pd.DataFrame([[1, np.nan, 0], [1, np.nan, 1], [0, 0, 1]], [7, 8, 9], list("abc"))
    assert rules.allows(y).tolist() == [False, True, True]
    assert rules.complete(y).equals(y.fillna(1).assign(c=1))


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_prices_for_f1_reach_the_best_threshold_and_tell_its_loss(average):
    random = np.random.default_rng(4)
    p = random.beta([0.1, 0.5, 2], 3, (8000, 3))
    y = random.random(p.shape) < p
    prices = jax.jit(partial(decoding.prices_for_f1, average=average))(y[:4000], p[:4000])
    y, p = y[4000:], p[4000:]
    labels, risks = jax.jit(decoding.best_for_prices)(prices, p)
    tried = [
        f1_score(y, p > t, average=None if average == "macro" else average)
        for t in np.arange(1, 20) / 40
    ]
    found = f1_score(y, labels, average=average)
    assert found > np.max(tried, 0).mean() - 0.01
    assert risks.mean() == pytest.approx(1 - found, abs=0.025)
