"""The decoders of least expected cost, against brute force over all label sets."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mlemb.functional import costs, decoding

L = 6


def all_sets(n_labels):
    return np.array(list(itertools.product([0, 1], repeat=n_labels)))


def joints(n_labels, count=40):
    """Random distributions over all sets, from nearly certain to nearly flat."""
    rng = np.random.default_rng(n_labels)
    sharpness = np.geomspace(0.01, 1, count)
    return np.array([rng.dirichlet(np.full(2**n_labels, a)) for a in sharpness])


def literal(name, t, p):
    """Each cost's definition, in float64."""
    t, p = t[:, None].astype(bool), p[None].astype(bool)
    tp, fp, fn = (t & p).sum(-1), (~t & p).sum(-1), (t & ~p).sum(-1)
    if name == "hamming":
        return (fp + fn) / t.shape[-1]
    if name == "prices":
        n = t.shape[-1]
        return (~t & p) @ np.linspace(0.5, 3, n) + (t & ~p) @ np.linspace(4, 1, n)
    if name == "rank":
        pairs = t[..., :, None] & ~t[..., None, :]
        wrong = (1 - p[..., :, None].astype(int) + p[..., None, :]) / 2
        return (pairs * wrong).sum((-1, -2)) / np.maximum(pairs.sum((-1, -2)), 1)
    if name == "jaccard":
        return (fp + fn) / np.maximum(tp + fp + fn, 1)
    b2 = float(name[1:]) ** 2
    return (b2 * fn + fp) / np.maximum((1 + b2) * tp + b2 * fn + fp, 1e-9)


def exact(name, joint, sets, **limits):
    n = sets.shape[1]
    by_size = np.einsum("ru,ul,us->rls", joint, sets, sets.sum(1)[:, None] == np.arange(1, n + 1))
    if name == "hamming":
        return partial(decoding.best_for_hamming, **limits), joint @ sets
    if name == "prices":
        prices = costs.Prices(np.linspace(0.5, 3, n), np.linspace(4, 1, n))
        return partial(decoding.best_for_prices, prices, **limits), joint @ sets
    if name == "rank":
        return partial(decoding.best_for_rank, **limits), by_size
    return partial(decoding.best_for_fbeta, beta=float(name[1:]), **limits), by_size


NAMES = ["hamming", "prices", "rank", "f1", "f2", "f0.5"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("n_labels", "least", "most"), [(1, 0, None), (8, 0, None), (8, 2, 3)])
def test_exact_decoders_equal_brute_force(name, n_labels, least, most):
    sets, joint = all_sets(n_labels), joints(n_labels)
    decoder, moments = exact(name, joint, sets, min_labels=least, max_labels=most)
    labels, risk = jax.device_get(jax.jit(decoder)(moments))

    allowed = (sets.sum(1) >= least) & (sets.sum(1) <= (most or n_labels))
    best = (joint @ literal(name, sets, sets[allowed])).min(1)
    achieved = np.einsum("ru,ur->r", joint, literal(name, sets, labels))
    np.testing.assert_allclose(achieved, best, atol=1e-5)
    np.testing.assert_allclose(risk, best, atol=1e-5)
    assert np.all((labels.sum(1) >= least) & (labels.sum(1) <= (most or n_labels)))


def test_sizes_that_never_occur_may_be_left_out():
    sets = all_sets(L)
    joint = joints(L) * (sets.sum(1) <= 2) + 1e-9 * (sets.sum(1) == 0)
    joint /= joint.sum(1, keepdims=True)
    for name in ("rank", "f2"):
        decoder, by_size = exact(name, joint, sets)
        best = (joint @ literal(name, sets, sets)).min(1)
        np.testing.assert_allclose(jax.jit(decoder)(by_size[..., :2])[1], best, atol=1e-5)


def jaccard_by_hand(t, p):
    union = jnp.maximum(t, p).sum()
    return (union - t @ p) / jnp.maximum(union, 1)


@pytest.mark.parametrize("cost", ["jaccard", jaccard_by_hand])
def test_search_never_does_worse_than_its_best_start(cost):
    sets, joint = all_sets(L), joints(L)
    starts = np.random.default_rng(0).integers(0, 2, (5, L))
    one = partial(decoding.search, cost, sets, starts=starts, breadth=4)
    labels, risk = jax.device_get(jax.jit(jax.vmap(one))(joint))
    first = jax.jit(jax.vmap(partial(one, n_steps=0)))(joint)[1]

    achieved = np.einsum("ru,ur->r", joint, literal("jaccard", sets, labels))
    np.testing.assert_allclose(risk, achieved, atol=1e-5)
    assert np.all(achieved <= (joint @ literal("jaccard", sets, starts)).min(1) + 1e-6)
    assert np.all(risk <= first)
    assert np.any(risk < first)
    assert achieved.mean() <= (joint @ literal("jaccard", sets, sets)).min(1).mean() + 0.005


def test_search_reaches_a_set_that_is_no_sample_and_no_prefix():
    samples, weights = np.eye(3), np.array([0.5, 0.3, 0.2])
    prices = costs.Prices([9.0, 1.0, 1.0], [1.0, 9.0, 9.0])
    assert decoding.search(prices, samples, weights)[0].tolist() == [False, True, True]


def test_search_keeps_to_the_limits():
    search = partial(decoding.search, "jaccard", all_sets(L), min_labels=2, max_labels=3)
    assert set(jax.jit(jax.vmap(search))(joints(L))[0].sum(1).tolist()) == {2, 3}


def test_impossible_limits_are_refused():
    with pytest.raises(ValueError, match="min_labels"):
        decoding.best_for_hamming(np.ones(3), min_labels=4)


def test_search_finds_an_unlikely_label_with_a_high_price():
    def missed_alarm(t, p):
        return jnp.abs(t - p).sum() + 99 * t[0] * (1 - p[0])

    samples = np.random.default_rng(0).random((200, 12)) < 0.3
    samples[:, 0] = np.arange(200) >= 190
    labels, _ = decoding.search(missed_alarm, samples, np.full(200, 1 / 200), breadth=4)
    assert labels.tolist() == [True] + [False] * 11


def test_search_ignores_samples_of_weight_zero():
    def one_less_recall(t, p):
        return 1 - t @ p / t.sum() + 0.1 * p.sum()

    labels, risk = decoding.search(one_less_recall, np.array([[0, 1], [0, 0]]), np.array([1, 0]))
    assert labels.tolist() == [False, True]
    assert risk == pytest.approx(0.1)


@pytest.mark.parametrize("decoder", [decoding.best_for_fbeta, decoding.best_for_rank])
@pytest.mark.parametrize("rows", [0, slice(3), slice(L), slice(40)])
def test_plain_probabilities_are_refused_where_sizes_are_needed(decoder, rows):
    with pytest.raises(ValueError, match="For plain probabilities, use best_for_hamming"):
        decoder((joints(L) @ all_sets(L))[rows])


@pytest.mark.parametrize("name", ["f1", "rank"])
def test_one_row_s_probabilities_by_size_may_be_rough_estimates(name):
    decoder, by_size = exact(name, joints(L), all_sets(L))
    assert decoder(1.2 * by_size[-1])[0].shape == (L,)
