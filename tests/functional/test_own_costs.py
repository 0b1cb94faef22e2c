"""A user's cost function, and prices, mean what they say at the moment of the call."""

import copy
import gc
import json
import pickle
import weakref
from unittest.mock import Mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.tree_util import Partial

from mlemb.functional import _tracing, costs, decoding, metrics

TRUTH, GUESS = np.random.default_rng(0).random((2, 20, 3)) < 0.5
MISSES = (TRUTH & ~GUESS).astype(float)
NAMED = pd.DataFrame(TRUTH, columns=["spam", "fraud", "other"])
PRICE = 1.0

CALLS = {
    "paired": lambda cost: costs.get(cost)(TRUTH, GUESS).sum(),
    "cost_matrix": lambda cost: np.trace(costs.cost_matrix(cost, TRUTH, GUESS)),
    "mean_cost": lambda cost: metrics.mean_cost(TRUTH, GUESS, cost=cost),
    "search": lambda cost: decoding.search(cost, TRUTH, np.full(20, 0.05), max_labels=1)[1],
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture(autouse=True)
def _no_earlier_functions(monkeypatch):
    monkeypatch.setattr(_tracing, "_checksums", set())


def priced(price):
    return lambda y, p: jnp.sum(price * y * (1 - p))


def reads_a_global(y, p):
    return jnp.sum(PRICE * y * (1 - p))


@each_call
def test_a_changed_closure_or_global_gives_the_new_answer(call, monkeypatch):
    prices, once = np.ones(3), float(call(priced(1.0)))
    functions = [priced(prices), reads_a_global, jax.jit(reads_a_global), costs.get(priced(prices))]
    assert [float(call(each)) for each in functions] == pytest.approx([once] * 4)
    prices *= 3
    monkeypatch.setitem(globals(), "PRICE", 3.0)
    assert [float(call(each)) for each in functions] == pytest.approx([3 * once] * 4)


@each_call
@pytest.mark.parametrize("form", [jnp.array, lambda price: np.full(3, price)], ids=["jax", "numpy"])
def test_a_new_lambda_compiles_nothing_and_is_not_kept(call, form, compilations):
    once = float(call(priced(form(1.0))))
    with compilations() as compiled:
        function = priced(form(7.0))
        assert float(call(function)) == pytest.approx(7 * once)
    kept = weakref.ref(function)
    del function
    if kept() is not None:  # A collection takes seconds, late in a run.
        gc.collect()
    assert (compiled, kept()) == ([], None)


def test_a_sweep_over_a_plain_number_frees_its_programs(monkeypatch):
    monkeypatch.setattr(_tracing, "MAX_PROGRAMS", 2)
    # Really freeing them would have all later tests compile again.
    monkeypatch.setattr(jax, "clear_caches", clear_caches := Mock())
    for price, n_cleared in [(11.0, 0), (12.0, 0), (12.0, 0), (13.0, 1), (14.0, 1)]:
        assert CALLS["cost_matrix"](priced(price)) == price * MISSES.sum()
        assert clear_caches.call_count == n_cleared


def test_numbers_inside_an_inner_program_tell_functions_apart():
    def nested(prices):
        inner = jax.jit(priced(prices))
        return lambda y, p: inner(y, p)

    found = [CALLS["cost_matrix"](nested(np.full(3, price))) for price in (1.0, 2.0)]
    assert found == [MISSES.sum(), 2 * MISSES.sum()]


def test_a_function_may_close_over_a_traced_number():
    def total(price):
        return costs.cost_matrix(priced(price), TRUTH, GUESS).trace()

    with jax.checking_leaks():
        assert jax.jit(jax.grad(total))(2.0) == MISSES.sum()


def test_a_traced_cost_keeps_its_arrays_through_pickle(monkeypatch):
    monkeypatch.setitem(globals(), "PRICE", np.ones(3))
    cost = costs.get(reads_a_global).for_labels(3)
    monkeypatch.setitem(globals(), "PRICE", np.full(3, 3.0))
    assert CALLS["cost_matrix"](pickle.loads(pickle.dumps(cost))) == MISSES.sum()


@each_call
def test_an_index_past_the_last_label_is_refused(call):
    with pytest.raises(ValueError, match=r"index 3 is out of bounds.*size 3"):
        call(lambda y, p: y[3] * (1 - p[3]))


@pytest.mark.parametrize(
    "cost", [lambda y, p: (y - p)[np.array([0, 5])].sum(), lambda y, p: y.at[3].set(9) @ p]
)
def test_other_ways_to_index_are_checked_too(cost):
    with pytest.raises(ValueError, match="past the end"):
        jax.jit(lambda y: costs.cost_matrix(cost, y, GUESS))(TRUTH)


def test_an_index_may_pass_the_end_on_purpose():
    def cost(y, p):
        return (y * (1 - p)).at[np.arange(5)].get(mode="fill", fill_value=0).sum()

    assert CALLS["paired"](cost) == MISSES.sum()


BILLIONS = np.array([3, 5, 7]) * 10**9


@pytest.mark.parametrize(
    ("cost", "prices"),
    [
        (costs.Prices(0, 3 * 10**9), 3e9),
        (costs.Prices(0, BILLIONS[0]), 3e9),
        (costs.Prices(0, BILLIONS), BILLIONS),
        (costs.Prices(0, dict(enumerate(BILLIONS.tolist()))), BILLIONS),
        (Partial(lambda prices, y, p: priced(prices)(y, p), BILLIONS), BILLIONS),
    ],
)
def test_integer_prices_of_billions_are_right(cost, prices):
    for call in (CALLS["paired"], CALLS["cost_matrix"]):
        assert float(call(cost)) == pytest.approx((MISSES * prices).sum())


@pytest.mark.parametrize("prices", [BILLIONS, BILLIONS[0], 3 * 10**9])
def test_a_function_whose_integers_would_overflow_is_refused(prices):
    with pytest.raises(ValueError, match="Write it as a float"):
        CALLS["cost_matrix"](priced(prices))


BY_NAME = {"other": 2, "spam": 1, "fraud": 50}


@pytest.mark.parametrize(
    "prices",
    [BY_NAME, pd.Series(BY_NAME), {2: 2, "spam": 1, 1: 50}, pd.Series([1, 50, 2]).sort_values()],
)
def test_prices_land_on_the_labels_that_they_name(prices):
    cost, expected = costs.Prices(0.0, prices), MISSES @ [1, 50, 2]
    written = costs.get(json.loads(json.dumps(cost.to_dict())))
    for each in (cost, copy.deepcopy(cost), pickle.loads(pickle.dumps(cost)), written):
        np.testing.assert_allclose(each(NAMED, GUESS), expected)
    np.testing.assert_allclose(np.diag(costs.cost_matrix(cost, NAMED, GUESS)), expected)
    assert float(metrics.mean_cost(NAMED, GUESS, cost=cost)) == pytest.approx(expected.mean())
    chances = pd.DataFrame([[0.1] * 3], columns=NAMED.columns)
    chosen = decoding.best_for_prices(costs.Prices(1.0, prices), chances)[0]
    assert chosen.tolist() == [[False, True, False]]


def test_a_number_that_names_a_label_is_no_index():
    for names, prices in [([2, 0, 1], [30, 10, 20]), ([1, 2, 3], [10, 20, 30])]:
        cost = costs.Prices(0.0, {0: 10, 1: 20, 2: 30}).for_labels(3, names)
        assert cost.false_negative.tolist() == prices


@pytest.mark.parametrize(
    ("prices", "truth", "message"),
    [
        (BY_NAME | {"frad": 1}, NAMED, "false_negative names 'frad', which is no label"),
        ({"spam": 1, "other": 2}, NAMED, "no price for 'fraud'"),
        (BY_NAME | {0: 3}, NAMED, "more than one price for 'spam'"),
        (pd.Series([1, 2, 3], [*"abc"]), NAMED, "names 'a', 'b', 'c'"),
        (BY_NAME, TRUTH, "names 'other'.*pass them as a DataFrame"),
    ],
)
def test_an_unknown_or_missing_name_is_named(prices, truth, message):
    with pytest.raises(ValueError, match=message):
        costs.Prices(1.0, prices)(truth, GUESS)


def test_a_series_serves_labels_without_names_by_position_and_says_so():
    with pytest.warns(UserWarning, match="read by position"):
        found = costs.Prices(0.0, pd.Series(BY_NAME))(TRUTH, GUESS)
    np.testing.assert_allclose(found, MISSES @ [2, 1, 50])
