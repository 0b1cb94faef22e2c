"""Ties and extremes in the losses, the metrics and the thresholds."""

import jax
import numpy as np
import pytest
import sklearn.metrics as sk

from mlemb.functional import decoding, losses, metrics


def draw(seed):
    """Labels with an unused column, scores with many ties, and weights."""
    rng = np.random.default_rng(seed)
    truth = rng.random((6, 5)) < [0, 0.2, 0.4, 0.6, 0.8]
    return truth, rng.integers(-2, 3, (6, 5)).astype(np.float32), rng.random(6)


@pytest.mark.parametrize("zero_division", [0, 1])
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
