"""The primitives for very many labels, against brute force."""

import jax
import numpy as np
import pytest

from mlemb.functional import losses, retrieval, sampling


@pytest.mark.parametrize(("k", "block_size"), [(3, 512), (7, 100), (2000, 64)])
def test_top_labels_are_those_of_a_full_sort_even_with_ties(k, block_size):
    rng = np.random.default_rng(0)
    queries, table, bias = (rng.integers(-2, 3, shape) for shape in [(9, 4), (1203, 4), 1203])
    scores = queries @ table.T + bias
    found = retrieval.top_labels(queries, table, k=k, bias=bias, block_size=block_size)
    np.testing.assert_array_equal(found.indices, np.argsort(-scores, kind="stable")[:, :k])
    np.testing.assert_array_equal(found.scores, -np.sort(-scores)[:, :k])


def test_top_labels_never_hold_rows_times_labels():
    n, n_labels = 20_000, 1_000_000
    shapes = (jax.ShapeDtypeStruct((count, 16), "float32") for count in (n, n_labels))
    memory = (
        jax.jit(lambda *a: retrieval.top_labels(*a, k=20))
        .lower(*shapes)
        .compile()
        .memory_analysis()
    )
    assert memory.temp_size_in_bytes < n * n_labels / 100


def test_a_row_with_too_few_false_labels_gets_padding():
    found = retrieval.hard_negatives(
        [[0, 2], [-1, -1]], np.tile([3.0, 2, 1], (2, 1)), np.eye(3), k=2
    )
    assert found.indices.tolist() == [[1, -1], [0, 1]]
    assert found.scores.tolist() == [[2, -np.inf], [3, 2]]


@pytest.fixture(scope="module")
def pools():
    """Batches of eight rows with up to 40 labels by Zipf's law, and a pool of 24 for each."""
    frequencies = 0.4 / np.arange(1, 41)
    truth = np.random.default_rng(0).random((4000, 8, 40)) < frequencies
    draw = jax.vmap(lambda key, own: sampling.sample_labels(key, own, n_labels=40, size=24))
    keys = jax.random.split(jax.random.key(0), len(truth))
    return frequencies, truth, np.asarray(jax.jit(draw)(keys, np.where(truth, np.arange(40), -1)))


def test_a_pool_holds_the_batch_s_labels_and_no_label_twice(pools):
    _, truth, drawn = pools
    assert np.all(np.diff(drawn) > 0)
    assert (drawn.min(), drawn.max()) == (0, 39)
    np.testing.assert_array_equal(
        np.take_along_axis(truth.any(1), drawn, 1).sum(1), truth.any(1).sum(1)
    )


def test_the_corrected_loss_is_near_that_over_all_labels(pools):
    frequencies, truth, drawn = pools
    n_own = truth.any(1).sum(1).mean()
    chances = sampling.pool_chances(frequencies, n_rows=8, fill=(24 - n_own) / (40 - n_own))
    np.testing.assert_allclose(np.bincount(drawn.ravel()) / len(drawn), chances, atol=0.05)
    y, scores = truth[:, 0], np.zeros(drawn.shape)
    loss = jax.vmap(lambda y, s, q: losses.sampled_softmax(y, s, chances=q))
    sampled = jax.jit(loss)(np.take_along_axis(y, drawn, 1), scores, chances[drawn]).sum()
    assert float(sampled) == pytest.approx(y.sum(1) @ np.log(41 - y.sum(1)), rel=0.01)


def test_an_overfull_pool_leaves_out_every_label_equally_often():
    draw = jax.vmap(lambda key: sampling.sample_labels(key, [[0, 1, 2, 3]], n_labels=4, size=2))
    drawn = jax.jit(draw)(jax.random.split(jax.random.key(0), 2000))
    np.testing.assert_allclose(np.bincount(drawn.ravel()) / 2000, 0.5, atol=0.05)
