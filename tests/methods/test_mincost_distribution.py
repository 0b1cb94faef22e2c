"""The distribution of label sets, against enumerating all of them."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import expit

from mlemb import Rules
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


likelihoods = jax.jit(jax.vmap(Distribution.log_likelihood, (None, 0, None)))


def test_likelihood(case):
    distribution, p = case
    found = likelihoods(distribution, SETS[SIZES <= LARGEST] == 1, None)
    np.testing.assert_allclose(found, np.log(p[SIZES <= LARGEST]), atol=1e-4)


def test_likelihood_sums_over_unknown_labels(case):
    distribution, p = case
    known = np.array([True, False, True, True, False, False])
    agree = (SETS[:, None, known] == SETS[None, :, known]).all(-1)
    found = likelihoods(distribution, (SETS == 1) & known, known)
    np.testing.assert_allclose(found, np.log(agree @ p), atol=1e-4)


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
