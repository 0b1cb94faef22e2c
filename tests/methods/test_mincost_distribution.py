"""The distribution of label sets, against enumerating all of them."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

from mlemb import Rules
from mlemb.functional import costs
from mlemb.methods.mincost import joint
from mlemb.methods.mincost.decision import Effort, decide, stratified_uniforms
from mlemb.methods.mincost.distribution import Distribution
from mlemb.training import TrainingData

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
    sample = jax.jit(Distribution.sample, static_argnums=2)
    sets, weights = jax.device_get(sample(distribution, stratified_uniforms(L, 512), 7))
    found = np.bincount(sets @ 2 ** np.arange(L)[::-1], weights, len(SETS))
    assert np.abs(found - p).max() < 0.03
    assert found[SIZES > LARGEST].sum() == 0


def test_the_joint_model_is_fitted_to_very_confident_labels_too():
    labels = np.eye(3, dtype=bool)[np.arange(30) % 3]
    data = TrainingData.create(np.where(labels, 200.0, -200.0), labels)
    data = joint.Counted.extend(data, own_counts=np.ones(30))
    seen = joint.SeenSets(np.eye(3, dtype=bool), np.full(3, 10.0, np.float32))

    @jax.jit
    def probabilities(data):
        fitted = joint.fit(jax.random.key(0), data, seen, jnp.full(3, 1 / 3), 3)
        return fitted(data.features[0]).probabilities(), fitted.log_size_weights

    found, sizes = probabilities(data)
    np.testing.assert_allclose(found, [1, 0, 0], atol=1e-3)
    assert np.any(sizes)


def test_a_joint_model_that_does_harm_gives_way_to_independent_labels():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(200, 3))
    data = TrainingData.create(logits, rng.random((200, 3)) < expit(logits))
    seen = joint.SeenSets(np.eye(3, dtype=bool), np.full(3, 10.0, np.float32))
    harmful = joint.Joint(3.0, np.ones(3), np.arange(4.0), np.ones(3), seen, np.zeros(3))

    @jax.jit
    def probabilities(harmful, data):
        model, ratio = joint.harmless(harmful, data)
        return model(data.features[0]).probabilities(), ratio

    found, ratio = probabilities(harmful, joint.Counted.extend(data, own_counts=np.ones(200)))
    np.testing.assert_allclose(found, expit(logits[0]), atol=1e-5)
    assert ratio == 1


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
def test_a_shortlist_decides_as_all_labels_do(many, options):
    (logits, shared), settings = many, {"min_labels": 0, "max_labels": None} | options
    cost, rules = costs.FBeta(settings.pop("beta", 1.0)), settings.pop("rules", None)
    graph = rules and rules.for_labels(300)

    def decided(row, shortlist):
        distribution = jax.device_put(shared).replace(logits=row, shortlist=shortlist, rules=graph)
        return *decide(distribution, cost, None, Effort(), **settings), distribution.probabilities()

    compiled = jax.jit(jax.vmap(decided, (0, None)), static_argnums=1)
    (labels, risks, p), (best, least, exact) = (compiled(logits, size) for size in (32, None))
    np.testing.assert_allclose(p, exact, atol=1e-3)
    np.testing.assert_allclose(risks, least, atol=5e-3)
    assert np.mean((labels == best).all(1)) > 0.8
    assert graph is None or graph.allows(np.asarray(labels)).all()
