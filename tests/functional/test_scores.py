"""Ties and extremes in the losses, the metrics and the thresholds."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.metrics as sk

from mlemb.functional import _arrays, costs, decoding, losses, metrics
from mlemb.functional.sparse import SparseRows


def draw(seed):
    """Labels with an unused column, scores with many ties, and weights."""
    rng = np.random.default_rng(seed)
    truth = rng.random((6, 5)) < [0, 0.2, 0.4, 0.6, 0.8]
    return truth, rng.integers(-2, 3, (6, 5)).astype(np.float32), rng.random(6)


@pytest.mark.parametrize("zero_division", [0, 1, np.nan])
@pytest.mark.parametrize("average", ["micro", "macro", "samples"])
def test_f1_agrees_with_scikit_learn(average, zero_division):
    metric = getattr(metrics, f"{average.replace('samples', 'example')}_f1")
    for truth, scores, weights in map(draw, range(10)):
        options = {"sample_weight": weights, "zero_division": zero_division}
        expected = sk.f1_score(truth, scores > 1, average=average, **options)
        assert float(metric(truth, scores > 1, **options)) == pytest.approx(expected, abs=1e-6)


def test_average_precision_breaks_ties_as_scikit_learn_does():
    for truth, scores, weights in map(draw, range(20)):
        expected = sk.label_ranking_average_precision_score(truth, scores, sample_weight=weights)
        found = metrics.label_ranking_average_precision(truth, scores, sample_weight=weights)
        assert float(found) == pytest.approx(expected, abs=1e-6)


@pytest.mark.filterwarnings("ignore:No positive class", "ignore:Only one class")
@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("mean_average_precision", sk.average_precision_score),
        ("micro_average_precision", partial(sk.average_precision_score, average="micro")),
        ("micro_roc_auc", partial(sk.roc_auc_score, average="micro")),
        ("macro_roc_auc", lambda *a, **k: np.nanmean(sk.roc_auc_score(*a, **k, average=None))),
        ("coverage", sk.coverage_error),
    ],
)
def test_rankings_with_ties_and_weights_agree_with_scikit_learn(name, reference):
    for truth, scores, weights in map(draw, range(10)):
        found = getattr(metrics, name)(truth, scores, sample_weight=weights)
        expected = reference(truth, scores, sample_weight=weights)
        assert float(found) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "metric",
    [
        partial(metrics.recall_at_k, k=2),
        partial(metrics.ndcg_at_k, k=3),
        metrics.label_ranking_average_precision,
        lambda y, s, **options: metrics.mean_average_precision(y.T, s.T, **options),
    ],
)
def test_nan_leaves_out_what_has_no_true_label(metric):
    truth, scores, _ = draw(0)
    truth[0] = False
    left_out = metric(truth, scores, zero_division=np.nan)
    as_zero = metric(truth, scores, zero_division=0)
    assert float(left_out) == pytest.approx(float(as_zero) / truth.any(1).mean())
    assert np.isnan(metric(truth & False, scores, zero_division=np.nan))


def test_propensity_precision_weighs_each_hit():
    truth, scores, rare = [[1, 1, 0]], [[3, 1, 2]], [0.5, 0.25, 1.0]
    metric = partial(metrics.propensity_precision_at_k, truth, scores, k=2, propensities=rare)
    assert (float(metric(normalize=False)), float(metric())) == pytest.approx((2 / 2, 2 / 6))


def test_signs_and_sparse_rows_are_read_under_jit_too():
    truth, scores, _ = draw(0)
    expected = sk.f1_score(truth, scores > 0, average="micro")
    signs, rows = np.where(truth, 1, -1), SparseRows.from_scipy(sp.csr_array(truth))
    for given in (signs, rows):
        found = jax.jit(metrics.micro_f1)(given, np.where(scores > 0, 1, -1))
        assert float(found) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("truth", "guess", "message"),
    [
        ([[1, 0, -1]], [[1, 0, 0]], "both -1 and 0"),
        ([[1, 2, 1]], [[1, 0, 0]], "hold 2"),
        ([[1, 0, 0]], [[2.5, -0.5, 0.1]], "hold 2.5.*threshold"),
    ],
)
def test_values_that_are_no_labels_are_refused(truth, guess, message):
    with pytest.raises(ValueError, match=message):
        metrics.micro_f1(truth, guess)


def test_focal_loss_equals_optax_s_and_both_losses_survive_large_logits():
    truth, logits, _ = draw(0)
    logits = logits**7
    expected = optax.sigmoid_focal_loss(logits, truth.astype(np.float32), alpha=0.25)
    np.testing.assert_allclose(losses.focal(truth, logits, alpha=0.25), expected, 1e-5, 1e-7)
    for loss in (losses.asymmetric, partial(losses.focal, gamma=0.5)):
        gradient = jax.jit(jax.grad(lambda s, loss=loss: loss(truth, s).sum()))(logits)
        assert np.isfinite(gradient).all()
        assert np.all(gradient[truth & (logits == -128)] == -1)


def test_a_bfloat16_threshold_separates_adjacent_scores():
    scores = jnp.array([[1 + 2**-6, 1 + 2**-7]], jnp.bfloat16)
    assert (scores > decoding.micro_f1_threshold([[1, 0]], scores)).tolist() == [[True, False]]


def test_no_threshold_beats_the_chosen_one():
    for truth, scores, _ in map(draw, range(10)):
        cuts = [float(decoding.micro_f1_threshold(truth, scores)), *range(-3, 3)]
        chosen, *others = (sk.f1_score(truth.ravel(), scores.ravel() > cut) for cut in cuts)
        assert chosen == pytest.approx(max(others))
        assert decoding.macro_f1_thresholds(truth, scores)[0] >= scores[:, 0].max()


def test_a_threshold_separates_adjacent_floats():
    low = np.nextafter(np.float32(1), np.float32(2))
    scores = np.array([[np.nextafter(low, np.float32(2)), low]])
    threshold = np.asarray(decoding.micro_f1_threshold([[1, 0]], scores))
    assert (scores > threshold).tolist() == [[True, False]]


def test_the_earlier_label_wins_a_tie_and_k_may_vary_by_row():
    chosen = decoding.top_k(np.zeros((3, 3)), k=np.array([0, 2, 7]))
    assert chosen.tolist() == [[False] * 3, [True, True, False], [True] * 3]
    assert metrics.precision_at_k([[1, 0, 0]], np.zeros((1, 3)), k=1) == 1


def test_k_is_capped_at_the_labels_and_must_be_positive():
    assert metrics.precision_at_k([[1, 0]], [[0.1, 0.2]], k=5) == 0.5
    with pytest.raises(ValueError, match="k must be at least 1"):
        metrics.ndcg_at_k([[1, 0]], [[0.1, 0.2]], k=0)


def test_the_exponential_loss_survives_large_scores():
    loss = jax.jit(jax.value_and_grad(losses.pairwise_exponential, 1))
    value, gradient = loss(np.array([1, 0]), np.array([100.0, 95.0]))
    np.testing.assert_allclose([value, *gradient], np.exp(-5) * np.array([1, -1, 1]), rtol=1e-4)


def test_a_masked_neighbour_owes_no_margin():
    codes, others, margins = np.zeros((3, 1)), np.zeros((3, 2, 1)), np.array([[1.0, 5.0]] * 3)
    where = np.array([[1, 1], [1, 0], [0, 0]])
    assert losses.max_margin(codes, codes, others, margins, where=where).tolist() == [5, 1, 0]


@pytest.mark.parametrize("name", ["micro_f1", "macro_f1", "example_f1", "mean_cost"])
def test_a_sparse_truth_in_blocks_gives_what_a_dense_one_does(name, monkeypatch):
    monkeypatch.setattr(_arrays, "BLOCK_ELEMENTS", 20)
    (truth, scores, weights), metric = draw(0), getattr(metrics, name)
    truth, guess = sp.csr_array(truth), sp.csr_array(scores > 0)
    options = {"where": np.arange(5)[None] != 3, "sample_weight": weights}
    options |= {"cost": "jaccard"} if name == "mean_cost" else {}
    expected = float(metric(truth.toarray(), guess.toarray(), **options))
    assert float(metric(truth, guess, **options)) == pytest.approx(expected, 1e-4)
    with pytest.raises(AssertionError):
        metric(truth, guess[:5], **options)


def test_macro_f1_leaves_out_labels_that_are_never_true_or_predicted():
    truth, guess = [[1, 0, 0, 0], [1, 1, 0, 0]], [[1, 0, 1, 0], [0, 1, 0, 0]]
    assert float(metrics.macro_f1(truth, guess)) == pytest.approx((2 / 3 + 1 + 0) / 3)


AT_K = [
    partial(metrics.precision_at_k, k=2),
    partial(metrics.recall_at_k, k=2),
    partial(metrics.ndcg_at_k, k=2),
    partial(metrics.propensity_precision_at_k, k=2, propensities=np.ones(5)),
    metrics.one_error,
]
OF_SCORES = [
    *AT_K,
    metrics.coverage,
    metrics.label_ranking_average_precision,
    metrics.mean_average_precision,
    metrics.micro_average_precision,
    metrics.macro_roc_auc,
    metrics.micro_roc_auc,
]
OF_SETS = [
    metrics.micro_f1,
    metrics.macro_f1,
    metrics.example_f1,
    partial(metrics.mean_cost, cost="subset"),
]


def as_pair(metric):
    return lambda y, s, **options: metric(y, (np.indices(s.shape)[1], s), **options)


@pytest.mark.parametrize("metric", OF_SCORES + list(map(as_pair, AT_K)))
def test_a_nan_score_gives_nan_unless_it_does_not_count(metric):
    truth, scores, _ = draw(0)
    holed = scores.astype(float)
    holed[2, 3] = np.nan
    assert np.isnan([metric(truth, holed), jax.jit(metric)(truth, holed)]).all()
    for without in ({"where": ~np.isnan(holed)}, {"sample_weight": np.arange(6) != 2}):
        assert metric(truth, holed, **without) == metric(truth, scores, **without)


@pytest.mark.parametrize("metric", OF_SETS)
def test_a_nan_prediction_gives_nan(metric):
    truth, scores, _ = draw(0)
    assert np.isnan(metric(truth, np.where(scores == 0, np.nan, scores > 0)))


@pytest.mark.parametrize("metric", OF_SCORES + list(map(as_pair, AT_K)))
def test_float64_scores_near_1_keep_their_order(metric):
    truth, scores, _ = draw(0)
    assert metric(truth, 1 - 1e-10 * (3 - scores.astype(float))) == metric(truth, scores)


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "boolean"])
def test_nullable_labels_are_read_with_na_as_unknown(dtype):
    truth, scores, _ = draw(0)
    table, known = pd.DataFrame(truth).astype(dtype).mask(scores == 0), scores != 0
    expected = sk.f1_score(truth[known], scores[known] > 0)
    guess = pd.DataFrame(scores > 0).astype(dtype)
    assert float(metrics.micro_f1(table, guess)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "function", [*OF_SETS, *OF_SCORES, costs.f1, partial(costs.cost_matrix, "f1")]
)
def test_columns_in_another_order_are_refused(function):
    table = pd.DataFrame(draw(0)[0], columns=[*"abcde"])
    with pytest.raises(ValueError, match="'c' is column 2 of the truth, but column 1"):
        function(table, table[[*"acbde"]])
    renamed = function(table, table.add_prefix("score_"))
    np.testing.assert_array_equal(renamed, function(table.to_numpy(), table.to_numpy()))
