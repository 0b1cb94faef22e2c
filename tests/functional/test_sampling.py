import jax
import numpy as np
from scipy.stats import chisquare

from mlemb.functional.sampling import sample_pairs, sample_rows

WEIGHTS = np.array([0, 1, 3, 0, 4])
SIZE = 4000


def test_rows_come_in_proportion_to_their_weights():
    counts = np.bincount(sample_rows(jax.random.key(0), WEIGHTS, size=SIZE), minlength=5)
    assert counts[WEIGHTS == 0].tolist() == [0, 0]
    assert chisquare(counts[WEIGHTS > 0], SIZE * WEIGHTS[WEIGHTS > 0] / 8).pvalue > 1e-3


def test_the_two_rows_of_a_pair_are_independent():
    first, second = jax.device_get(sample_pairs(jax.random.key(0), WEIGHTS, size=SIZE // 2))
    counts = np.bincount(5 * first + second, minlength=25)
    expected = SIZE / 2 * np.outer(WEIGHTS, WEIGHTS).ravel() / 64
    assert chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-3


def test_padding_jit_and_vmap_change_no_draw():
    keys = jax.random.split(jax.random.key(0))
    padded = jax.jit(jax.vmap(lambda key: sample_rows(key, np.pad(WEIGHTS, (0, 11)), size=SIZE)))
    np.testing.assert_array_equal(padded(keys), [sample_rows(k, WEIGHTS, size=SIZE) for k in keys])
