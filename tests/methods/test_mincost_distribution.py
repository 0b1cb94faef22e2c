"""The distribution of label sets, against enumerating all of them."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import expit

from mlemb import Rules
from mlemb.blend.set_sums import set_sums
from mlemb.functional import costs
from mlemb.methods.mincost import decision
from mlemb.methods.mincost.distribution import Distribution

L, LARGEST = 6, 4
SETS = np.array(list(itertools.product([0, 1], repeat=L)))
SIZES = SETS.sum(1)


@pytest.fixture(params=range(3))
def case(request):
    """A random distribution, and the probability of each of SETS under it."""
    rng = np.random.default_rng(request.param)
    logits, size_weights = 2 * rng.standard_normal(L), rng.lognormal(size=LARGEST + 1)
    seen = rng.choice(np.flatnonzero(SIZES <= LARGEST), 7, replace=False)
    log_boosts = rng.standard_normal(7) + 1
    mass = np.where(SETS, expit(logits), expit(-logits)).prod(1)
    mass *= np.pad(size_weights, (0, L - LARGEST))[SIZES]
    mass[seen] *= 1 + np.exp(log_boosts)
    distribution = Distribution(logits, size_weights, SETS[seen].astype(float), log_boosts)
    return jax.device_put(distribution), mass / mass.sum()


def test_moments(case):
    distribution, p = case
    by_size = np.einsum("u,ul,us->ls", p, SETS, SIZES[:, None] == np.arange(1, LARGEST + 1))
    np.testing.assert_allclose(jax.jit(Distribution.by_size)(distribution), by_size, atol=1e-5)
    np.testing.assert_allclose(
        jax.jit(Distribution.probabilities)(distribution), p @ SETS, atol=1e-5
    )


def test_the_chance_of_no_label(case):
    assert float(jax.jit(Distribution.if_empty)(case[0])) == pytest.approx(case[1][0], abs=1e-5)


@pytest.mark.parametrize("known", [[0] * L, [1, 0, 1, 1, 0, 0]])
def test_the_fit_sums_over_the_same_sets_and_over_unknown_labels(case, known):
    (found, p), known = jax.device_get(case), np.array(known, bool)
    z, present = np.float64(found.logits), known & (np.arange(L) == 2)
    agree = (SETS[:, known] == present[known]).all(1)
    log_sets = (
        np.log(np.where(found.sets, expit(z), expit(-z))[:, ~known]).sum(1) + found.log_boosts
    )
    log_sets[(found.sets[:, known] != present[known]).any(1)] = -np.inf
    rows = (expit(z) * ~known)[None], present[None], np.zeros(1), 0, log_sets[None]
    _, labels, sizes, _ = set_sums(*rows, np.float64(found.size_weights), found.sets)
    p = p * agree / (p @ agree)
    np.testing.assert_allclose(labels[0], p @ SETS, atol=1e-5)
    np.testing.assert_allclose(sizes[0], np.bincount(SIZES, p)[: LARGEST + 1], atol=1e-5)


def test_samples_follow_the_distribution(case):
    distribution, p = case
    sets, weights = jax.device_get(jax.jit(decision._samples)(distribution))
    found = np.bincount(sets @ 2 ** np.arange(L)[::-1], weights, len(SETS))
    assert np.abs(found - p).max() < 0.03
    assert found[SIZES > LARGEST].sum() == 0


@pytest.fixture(scope="module")
def many():
    """Distributions of 300 labels, of which about ten are likely."""
    rng = np.random.default_rng(0)
    logits = rng.normal(-8, 1, (12, 300)) + rng.permuted([[7] * 10 + [0] * 290] * 12, axis=1)
    logits[0] -= 5
    sets = (logits > -1).astype(float)
    return logits, Distribution(None, rng.lognormal(size=13), sets, rng.normal(2, size=12))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beta": 3.0, "max_labels": 5},
        {"min_labels": 7, "rules": Rules(implies=[(i, i + 1) for i in range(0, 300, 30)])},
        {"rules": Rules(excludes=[list(range(100))])},
    ],
    ids=["plain", "recall", "implies", "excludes"],
)
def test_a_shortlist_decides_as_all_labels_do(many, options, monkeypatch):
    (logits, shared), settings = many, {"min_labels": 0, "max_labels": None} | options
    cost, rules = costs.FBeta(settings.pop("beta", 1.0)), settings.pop("rules", None)
    graph = rules and rules.for_labels(300)

    def decided(row):
        distribution = jax.device_put(shared).replace(logits=row, rules=graph)
        return *decision.decide(distribution, cost, **settings), distribution.probabilities()

    def with_shortlist(size):
        for module in ("decision", "distribution"):
            monkeypatch.setattr(f"mlemb.methods.mincost.{module}.SHORTLIST", size)
        return jax.jit(jax.vmap(decided))(logits)

    (labels, risks, p), (best, least, exact) = map(with_shortlist, (32, 300))
    np.testing.assert_allclose(p, exact, atol=1e-3)
    np.testing.assert_allclose(risks, least, atol=5e-3)
    assert np.mean((labels == best).all(1)) > 0.8
    assert graph is None or graph.allows(np.asarray(labels)).all()
