import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn.metrics as sk

from mlemb.functional import _arrays, costs

BUILT_IN = [costs.hamming, costs.f1, costs.jaccard, costs.rank, costs.subset, costs.FBeta(0.5)]
PRICES = costs.Prices([1.0, 2.0, 3.0], 0.5)
TRUTH, GUESS = np.random.default_rng(0).random((2, 20, 3)) < 0.5


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("hamming", sk.hamming_loss),
        ("subset", sk.zero_one_loss),
        ("jaccard", lambda *a: 1 - sk.jaccard_score(*a, average="samples", zero_division=1)),
        ("f2", lambda *a: 1 - sk.fbeta_score(*a, beta=2, average="samples", zero_division=1)),
    ],
)
def test_names_mean_what_scikit_learn_means(name, loss):
    assert np.mean(costs.get(name)(TRUTH, GUESS)) == pytest.approx(loss(TRUTH, GUESS), abs=1e-6)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16])
def test_counts_do_not_overflow_with_many_labels(dtype):
    truth = (np.arange(4001) < [[3001], [4001]]).astype(dtype)
    gap = 1000 / 4001
    np.testing.assert_allclose(costs.cost_matrix("hamming", truth, truth), [[0, gap], [gap, 0]])


@pytest.mark.parametrize("cost", [*BUILT_IN, PRICES], ids=repr)
def test_a_cost_survives_json_and_pickle(cost):
    assert isinstance(cost, costs.Cost)
    assert costs.get(json.loads(json.dumps(cost.to_dict()))) == cost
    assert pickle.loads(pickle.dumps(cost)) == cost
    assert [other for other in [*BUILT_IN, PRICES] if other == cost] == [cost]


@pytest.mark.parametrize("cost", [costs.jaccard, PRICES, costs.get(jnp.dot)], ids=lambda c: c.name)
def test_leading_axes_broadcast(cost):
    paired = cost(TRUTH[:, None], GUESS[None])
    np.testing.assert_allclose(paired, costs.cost_matrix(cost, TRUTH, GUESS), atol=1e-6)


def test_numbers_are_traced():
    matrices = jax.vmap(lambda c: costs.cost_matrix(c, TRUTH, GUESS))(
        costs.FBeta(np.array([0.5, 2]))
    )
    separate = [costs.cost_matrix(name, TRUTH, GUESS) for name in ("f0.5", "f2")]
    np.testing.assert_allclose(matrices, separate, atol=1e-6)


def test_a_function_is_mapped_over_several_blocks(monkeypatch):
    monkeypatch.setattr(_arrays, "BLOCK_ELEMENTS", 7 * GUESS.size)
    known = np.random.default_rng(1).random(TRUTH.shape) < 0.7
    matrix = costs.cost_matrix(lambda y, p: jnp.sum(y != p), TRUTH, GUESS, where=known)
    np.testing.assert_array_equal(matrix, ((TRUTH[:, None] != GUESS) & known[:, None]).sum(-1))


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        ("accuracy", "'jaccard'.*'subset'"),
        ("f", "Unknown cost 'f'"),
        (None, "Unknown cost None"),
        (costs.Prices, "Unknown cost"),
        ({"name": "fbeta", "gamma": 2}, "wrong settings.*gamma"),
        (costs.Prices([1, 2], 1), "false_positive must be one price or 3"),
        (lambda y, p: y - p, r"returned shape \(3,\)"),
    ],
)
def test_a_bad_cost_is_named(cost, message):
    with pytest.raises(ValueError, match=message):
        costs.cost_matrix(cost, TRUTH, GUESS)


def test_a_function_cannot_be_written_down():
    with pytest.raises(ValueError, match="function"):
        costs.get(jnp.dot).to_dict()


def test_no_two_kinds_of_cost_share_a_structure_and_so_a_compiled_program():
    kinds = [costs.hamming, costs.jaccard, costs.rank, costs.subset, costs.f1, costs.Prices(1, 2)]
    structures = [jax.tree.structure(cost) for cost in [*kinds, costs.get(lambda a, b: a @ b)]]
    assert [structures.count(structure) for structure in structures] == [1] * 7
