"""The metrics at k, given each row's best labels as a pair of indices and scores."""

from functools import partial

import jax
import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.metrics as sk

from mlemb.functional import metrics
from mlemb.functional.sparse import SparseRows

# The shapes of test_contract.py, whose compiled operations then serve here too.
N, L = 6, 5
METRICS = {
    "precision": partial(metrics.precision_at_k, k=2),
    "recall": partial(metrics.recall_at_k, k=2),
    "ndcg": partial(metrics.ndcg_at_k, k=2),
    "psp": partial(metrics.propensity_precision_at_k, k=2, propensities=np.linspace(0.1, 1, L)),
    "one_error": metrics.one_error,
}
FORMS = {
    "dense": np.asarray,
    "scipy": sp.coo_array,
    "rows": lambda y: SparseRows.from_scipy(sp.csr_array(y)),
}


def draw(seed, width):
    """Labels with an empty row, scores with ties, and the best of them in a random order."""
    rng = np.random.default_rng(seed)
    truth = (rng.random((N, L)) < np.linspace(0, 0.9, N)[:, None]).astype(np.float32)
    scores = rng.integers(0, 5, (N, L)).astype(np.float32)
    best = rng.permuted(np.argsort(-scores, 1, kind="stable")[:, :width], axis=1)
    return truth, scores, (best, np.take_along_axis(scores, best, 1))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", METRICS)
def test_a_pair_gives_what_dense_scores_do(name, form):
    metric, weights = METRICS[name], np.arange(1, N + 1)
    for seed in range(4):
        truth, scores, pair = draw(seed, 4)
        np.testing.assert_allclose(metric(FORMS[form](truth), pair), metric(truth, scores), 1e-5)
        truth[2:, seed], truth[3] = np.nan, np.nan
        masks = np.arange(L) != 4, np.arange(N)[:, None] != 4, ~np.eye(N, L, dtype=bool)
        for where in (None, *masks):
            options = {"where": where, "sample_weight": weights}
            expected = metric(truth, scores, **options)
            np.testing.assert_allclose(metric(FORMS[form](truth), pair, **options), expected, 1e-5)


@pytest.mark.parametrize("form", ["dense", "rows"])
@pytest.mark.parametrize("name", METRICS)
def test_pairs_work_under_jit_and_vmap(name, form):
    draws = [draw(seed, 4) for seed in range(2)]
    batch = jax.tree.map(lambda *a: np.stack(a), *[(FORMS[form](y), p) for y, _, p in draws])
    expected = [METRICS[name](truth, scores) for truth, scores, _ in draws]
    np.testing.assert_allclose(jax.jit(jax.vmap(METRICS[name]))(*batch), expected, atol=1e-6)


def test_ndcg_of_a_pair_agrees_with_scikit_learn():
    truth, scores = draw(0, 3)[0], np.random.default_rng(0).random((N, L))
    best = np.argsort(scores, 1)[:, -4:]
    found = metrics.ndcg_at_k(sp.csr_array(truth), (best, np.sort(scores, 1)[:, -4:]), k=4)
    assert found == pytest.approx(sk.ndcg_score(truth, scores, k=4))


def test_a_million_labels_are_never_made_dense():
    n, n_labels = 20_000, 1_000_000
    best = np.arange(n)[:, None] * 50 + np.arange(20)
    truth = sp.csr_array((np.ones(n), (np.arange(n), best[:, 2])), (n, n_labels))
    pair = best, np.tile(-np.arange(20.0), (n, 1))
    assert metrics.ndcg_at_k(truth, pair, k=20) == pytest.approx(1 / np.log2(4))
    assert metrics.propensity_precision_at_k(
        truth, pair, k=5, propensities=np.full(n_labels, 0.5), normalize=False
    ) == pytest.approx(2 / 5, rel=1e-4)


def test_k_may_exceed_only_a_pair_of_all_labels():
    truth, scores, pair = draw(0, L)
    assert metrics.ndcg_at_k(truth, pair, k=50) == metrics.ndcg_at_k(truth, scores, k=50)
    with pytest.raises(ValueError, match="k is 4, but the pair holds only 3"):
        metrics.ndcg_at_k(truth, draw(0, 3)[2], k=4)


def test_a_wrong_pair_is_refused():
    truth, _, (best, scores) = draw(0, 3)
    with pytest.raises(ValueError, match="first array holds float"):
        metrics.one_error(truth, (scores, best))
    with pytest.raises(ValueError, match="from 0 to 4"):
        metrics.one_error(truth, (best + L, scores))
    with pytest.raises(AssertionError):
        metrics.one_error(sp.csr_array(truth), (best[1:], scores[1:]))


@pytest.mark.parametrize(
    "ids", [[[0], [], [4, 2]], [[1], [0], [1]], [{0, 2}, {1, 2}, {0, 4}], [[2, 0, 1, 3, 4]] * 3]
)
def test_the_truth_may_be_lists_of_ids(ids):
    ids, (_, scores, pair) = ids * 2, draw(0, 4)
    truth = np.array([np.isin(range(L), list(row)) for row in ids])
    expected = truth[range(N), scores.argmax(1)].mean()
    for given in (scores, pair):
        assert metrics.precision_at_k(ids, given, k=1) == pytest.approx(expected)
    expected = sk.f1_score(truth, scores > 1, average="micro")
    assert metrics.micro_f1(ids, scores > 1) == pytest.approx(expected)


def test_lists_that_can_be_a_matrix_are_one_and_ids_must_be_labels():
    assert metrics.precision_at_k([[0, 1], [0, 1]], np.eye(2), k=1) == 0.5
    assert metrics.precision_at_k([[7], [1, 4]], ([[7], [2]], [[1.0], [1.0]]), k=1) == 0.5
    with pytest.raises(ValueError, match="from 0 to 1, but one is 2"):
        metrics.precision_at_k([[0], [1, 2]], np.eye(2), k=1)
