import itertools

import jax
import numpy as np
import pytest
import scipy.sparse as sp

from mlemb.functional.sparse import SparseRows, to_dense
from mlemb.networks.dropout import dropout

ONES = np.ones((256, 256), np.float32)
KEY = jax.random.key(0)
# Five standard errors of a correlation between masks of that size.
NOISE = 5 / 256


def kept(key=KEY, rate=0.5, stream=0):
    return np.asarray(dropout(key, ONES, rate, stream=stream)) > 0


@pytest.mark.parametrize("rate", [0.01, 0.3, 0.9])
def test_drops_its_share_and_rescales_the_rest(rate):
    out = np.asarray(jax.jit(dropout)(KEY, ONES, rate))
    np.testing.assert_allclose(np.unique(out), [0, 1 / (1 - rate)], rtol=1e-6)
    assert np.mean(out == 0) == pytest.approx(rate, abs=NOISE * np.sqrt(rate * (1 - rate)))


def test_does_nothing_without_a_key_or_at_rate_zero():
    assert dropout(None, ONES, 0.5) is ONES
    np.testing.assert_array_equal(dropout(KEY, ONES, 0.0), ONES)


def test_masks_are_independent_across_keys_streams_and_positions():
    keys = [KEY, jax.random.key(1), *(jax.random.fold_in(KEY, step) for step in range(3))]
    masks = [kept(key, stream=stream) for key, stream in itertools.product(keys, range(3))]
    masks += [np.roll(masks[0], shift, axis) for shift in (1, 2) for axis in (0, 1)]
    correlations = np.corrcoef([mask.ravel() for mask in masks])
    assert abs(correlations - np.eye(len(masks))).max() < NOISE


def test_no_row_or_column_is_favoured():
    for axis in (0, 1):
        assert kept().sum(axis).var() == pytest.approx(256 / 4, rel=0.4)


@pytest.mark.parametrize("multiple", [16, 64])
def test_sparse_rows_get_the_mask_of_dense_ones(multiple):
    dense = ONES * (np.random.default_rng(0).random(ONES.shape) < 0.02)
    rows = SparseRows.from_scipy(sp.csr_array(dense), multiple=multiple)
    np.testing.assert_array_equal(
        jax.jit(lambda x: to_dense(dropout(KEY, x, 0.5)))(rows), dense * kept() * 2
    )


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16])
def test_the_mask_does_not_depend_on_the_dtype(dtype):
    np.testing.assert_array_equal(dropout(KEY, ONES.astype(dtype), 0.5), 2 * kept())
