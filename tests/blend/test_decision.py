"""Decisions among candidates, against a sum over every set."""

import itertools

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit
from scipy.stats import poisson

from mlemb.blend import sets
from mlemb.blend.calibration import Calibration
from mlemb.functional import costs, decoding
from mlemb.members import Sample
from mlemb.methods.mincost.joint import Joint
from mlemb.methods.mincost.stack import NEVER, Candidates

L, LARGEST = 40, 7
rng = np.random.default_rng(0)
# The last place of each row holds no candidate.
INDICES = np.array([[*rng.permutation(L)[:5], L] for _ in range(12)])
FOUND = Candidates(INDICES, np.where(INDICES < L, rng.normal(-0.5, 2, INDICES.shape), NEVER))
JOINT = Joint(L, 1.2, 0.1, rng.normal(size=LARGEST + 1), 0.4)


def risks_by_enumeration(logits, cost):
    """Every prediction among five candidates, against every truth among them and other labels."""
    every, p = np.array([*itertools.product([0, 1], repeat=5)]), expit(1.2 * logits[:5] + 0.1)
    truths, chances = [], []
    for y, rest in itertools.product(every, range(LARGEST + 1)):
        if y.sum() + rest <= LARGEST:
            truths.append([*y, *[1] * rest, *[0] * (L - 5 - rest)])
            weight = np.exp(JOINT.log_size_weights[y.sum() + rest])
            chances.append(np.prod(np.where(y, p, 1 - p)) * poisson.pmf(rest, 0.4) * weight)
    matrix = np.asarray(
        costs.cost_matrix(cost, np.array(truths), np.pad(every, [(0, 0), (0, L - 5)]))
    )
    return every, np.array(chances) @ matrix / np.sum(chances)


@pytest.mark.parametrize("cost", ["f1", "f2", "jaccard", "subset", "rank"])
@pytest.mark.parametrize(("least", "most"), [(0, None), (1, 2)])
def test_the_best_prefix_is_the_best_set(cost, least, most):
    limits = {"min_labels": least, "max_labels": most}
    labels, risks = jax.jit(lambda found: JOINT.decide(found, costs.get(cost), **limits))(FOUND)
    for indices, logits, chosen, risk in zip(*FOUND, np.asarray(labels), risks, strict=True):
        every, expected = risks_by_enumeration(logits, costs.get(cost))
        expected[(every.sum(1) < least) | (every.sum(1) > (most or 5))] = np.inf
        assert sorted(indices[:5][every[expected.argmin()] == 1]) == np.flatnonzero(chosen).tolist()
        assert float(risk) == pytest.approx(expected.min(), abs=1e-5)


@pytest.mark.parametrize("k", [3, 9, L])
def test_the_top_k_are_those_of_all_probabilities(k):
    p, (indices, found) = np.asarray(JOINT.probabilities(FOUND)), JOINT.top_k(FOUND, k)
    np.testing.assert_array_equal(indices, np.argsort(-p, kind="stable")[:, :k])
    np.testing.assert_allclose(found, -np.sort(-p)[:, :k])


def test_prices_go_by_the_probabilities_and_may_choose_any_label():
    alarm = np.where(np.arange(L) == 7, 0.0, 1.0)
    limits = {"min_labels": 0, "max_labels": None}
    labels, _ = JOINT.decide(FOUND, costs.Prices(alarm, 3.0).for_labels(L), **limits)
    p = np.asarray(JOINT.probabilities(FOUND))
    np.testing.assert_array_equal(labels, 3 * p > alarm * (1 - p))


def calibration(n, truth_of):
    logits = np.random.default_rng(0).normal(-1, 2, (n, 6)).astype(np.float32)
    found, truth = Candidates(np.tile(np.arange(6), (n, 1)), logits), truth_of(expit(logits))
    return Calibration(
        np.arange(n), *found, sp.csr_array(truth, dtype=np.int8), 1.0 + np.arange(n) % 3
    )


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_prices_for_f1_are_those_of_the_primitive(average):
    rows = calibration(200, lambda p: np.random.default_rng(1).random(p.shape) < p)
    expected = decoding.prices_for_f1(
        rows.truth, expit(rows.logits), average=average, sample_weight=rows.weights
    )
    found = rows.f1_prices()[f"{average}_f1"]
    np.testing.assert_allclose(jax.tree.leaves(found), jax.tree.leaves(expected), rtol=1e-4)


def test_rows_of_one_label_each_teach_that_no_set_is_empty():
    joint, _ = sets.fit(calibration(200, lambda p: p == p.max(1, keepdims=True)), None)
    doubtful = Candidates(np.arange(6)[None], np.float32([[-2, -2.1, -5, -5, -5, -5]]))
    labels, _ = joint.decide(doubtful, costs.subset)
    assert labels.tolist() == [[True, False, False, False, False, False]]


def boosted(rows):
    labels = 1.0 * rows.labels.toarray()
    return sets.fit(rows, Sample(None, labels, rows.weights, rows.rows, fold=0 * rows.rows))


def test_sets_that_alone_occur_are_the_only_ones_predicted():
    pairs = np.repeat(np.eye(3, dtype=bool), 2, 1)
    rows = calibration(200, lambda p: pairs[(p @ pairs.T).argmax(1)])
    joint, loss = boosted(rows)
    labels, _ = joint.decide(Candidates(rows.indices, rows.logits), costs.subset)
    assert loss < 0.5
    assert np.mean((labels == rows.labels.toarray()).all(1)) > 0.8
    assert (np.asarray(labels)[:, None] == pairs).all(2).any(1).all()


def test_a_joint_model_is_never_worse_than_independent_labels():
    rows = calibration(200, lambda p: p > 0.5)
    joint, loss = boosted(rows.replace(logits=200 * np.sign(rows.logits)))
    found = Candidates(rows.indices, 200 * np.sign(rows.logits))
    assert loss <= 1
    np.testing.assert_array_equal(joint.decide(found, costs.f1)[0], rows.labels.toarray())


def test_the_slopes_of_the_joint_fit_are_those_of_its_loss():
    rows = calibration(60, lambda p: np.where(p < 0.03, -1, p > rng.random(p.shape)))
    labels = np.where(rows.truth < 0, np.nan, rows.truth)
    problem = sets._Problem.of(
        rows, Sample(None, labels, rows.weights, rows.rows, fold=0 * rows.rows)
    )
    moves, step = rng.normal(0, 0.3, (2, problem.n_moves))
    above, below = (problem.evaluate(moves + sign * 1e-6 * step)[0] for sign in (1, -1))
    np.testing.assert_allclose(problem.evaluate(moves)[1] @ step, (above - below) / 2e-6, atol=1e-6)
