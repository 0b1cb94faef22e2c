from functools import partial

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from mlemb.functional import _arrays
from mlemb.functional.decoding import candidate_margins, nearest_candidate
from mlemb.functional.neighbors import (
    Neighbors,
    approximate_neighbors,
    nearest_neighbors,
    squared_distances,
)
from mlemb.functional.sparse import SparseRows

rng = np.random.default_rng(0)
POINTS = rng.normal(size=(23, 4)).astype(np.float32)
QUERIES = rng.normal(size=(11, 4)).astype(np.float32)
SETS = rng.random((23, 5)) < 0.4
ALL = np.ones(23, bool)


def assert_nearest(found, distances):
    assert isinstance(found, Neighbors)
    k = found.indices.shape[1]
    np.testing.assert_array_equal(found.indices, np.argsort(distances)[:, :k])
    np.testing.assert_allclose(found.distances, np.sort(distances)[:, :k], rtol=1e-4)


@pytest.mark.parametrize(("k", "block_size"), [(3, 5), (7, 4), (3, 2048)])
def test_blocks_masks_and_self_exclusion_agree_with_brute_force(k, block_size):
    allowed = np.arange(23) % 4 > 0
    found = nearest_neighbors(
        POINTS, POINTS, k=k, where=allowed, exclude_self=True, block_size=block_size
    )
    assert_nearest(
        found, np.where(allowed & ~np.eye(23, dtype=bool), cdist(POINTS, POINTS), np.inf)
    )


def test_a_duplicate_is_a_neighbour_but_the_row_itself_is_not():
    twins = np.repeat(POINTS, 2, 0)
    distances, indices = nearest_neighbors(twins, twins, k=1, exclude_self=True)
    np.testing.assert_array_equal(indices[:, 0], np.arange(46) ^ 1)
    np.testing.assert_array_equal(distances, 0)


def test_distances_are_infinite_where_no_point_is_left():
    distances, _ = nearest_neighbors(QUERIES, POINTS, k=3, where=np.arange(23) < 2)
    assert np.isfinite(distances).tolist() == [[True, True, False]] * 11


def test_points_far_from_the_origin_keep_their_distances():
    a, b = QUERIES + 1e4, POINTS + 1e4
    np.testing.assert_allclose(squared_distances(a, b), cdist(a, b, "sqeuclidean"), atol=1e-4)
    assert_nearest(nearest_neighbors(a, b, k=3, where=ALL), cdist(a, b))


@pytest.mark.parametrize("row", [0, 1, 22])
def test_one_outlier_does_not_blur_the_other_distances(row):
    points = POINTS.copy()
    points[row] = 1e5
    expected = cdist(QUERIES, points)
    np.testing.assert_allclose(squared_distances(QUERIES, points), expected**2, 1e-5, 1e-4)
    assert_nearest(nearest_neighbors(QUERIES, points, k=3, where=ALL), expected)


@pytest.mark.parametrize("filler", [1e6, np.nan])
def test_masked_points_may_hold_anything(filler):
    allowed = np.arange(23) >= 4
    found = nearest_neighbors(
        QUERIES, np.where(allowed[:, None], POINTS, filler), k=3, where=allowed
    )
    assert_nearest(found, np.where(allowed, cdist(QUERIES, POINTS), np.inf))


@pytest.mark.parametrize("k", [0, 24])
def test_an_impossible_k_is_named(k):
    with pytest.raises(ValueError, match="k must be between 1 and the number of points, 23"):
        nearest_neighbors(QUERIES, POINTS, k=k)


def test_memory_grows_with_the_block_and_not_with_all_pairs():
    rows = jax.ShapeDtypeStruct((20_000, 8), np.float32)
    program = jax.jit(lambda x: nearest_neighbors(x, x, k=3, block_size=512)).lower(rows).compile()
    assert program.memory_analysis().temp_size_in_bytes < 20_000**2 * 4 / 50


@pytest.mark.parametrize("k", [1, 4, 256])
def test_margins_are_positive_exactly_for_the_nearest_allowed_candidate(k, monkeypatch):
    monkeypatch.setattr(_arrays, "BLOCK_ELEMENTS", 100)
    # Tied codes with different sets are the hard case.
    codes, allowed = POINTS[np.arange(23) // 2], np.arange(23) % 3 > 0
    expected = SETS[np.where(allowed, cdist(QUERIES, codes), np.inf).argmin(1)]
    given = QUERIES, codes, SETS
    np.testing.assert_array_equal(jax.jit(nearest_candidate)(*given, where=allowed), expected)
    margins = np.asarray(jax.jit(partial(candidate_margins, k=k))(*given, where=allowed))
    assert np.isfinite(margins).all()
    np.testing.assert_array_equal(margins > 0, expected)


@pytest.mark.parametrize("k", [1, 3])
def test_the_shortcut_for_wide_rows_equals_a_stable_sort(k):
    values = np.random.default_rng(0).integers(0, 200, (50, 512)).astype(np.float32)
    least, columns = jax.jit(_arrays.smallest, static_argnums=1)(values, k)
    np.testing.assert_array_equal(columns, np.argsort(values, kind="stable")[:, :k])
    np.testing.assert_array_equal(least, np.sort(values)[:, :k])


def clustered(n):
    rng = np.random.default_rng(0)
    return (
        4 * rng.normal(size=(20, 6))[rng.integers(20, size=n)] + rng.normal(size=(n, 6))
    ).astype(np.float32)


@pytest.mark.parametrize("form", [np.asarray, lambda x: SparseRows.from_scipy(sp.csr_array(x))])
def test_approximate_neighbours_are_real_allowed_and_nearly_all_true(form):
    x, allowed = clustered(1500), np.arange(1500) % 5 > 0
    options = {"k": 3, "where": allowed, "exclude_self": True, "n_compared": 256}
    distances, indices = approximate_neighbors(jax.random.key(0), form(x), form(x), **options)
    true = np.where(allowed & ~np.eye(1500, dtype=bool), cdist(x, x), np.inf)
    np.testing.assert_allclose(distances, np.take_along_axis(true, np.array(indices), 1), atol=2e-3)
    assert (np.diff(np.sort(indices)) > 0).all()
    assert np.mean(indices == np.argsort(true)[:, :3]) > 0.97


def test_approximate_neighbours_are_exact_when_every_point_is_compared(assert_highest_precision):
    search = partial(approximate_neighbors, k=3)
    assert_nearest(search(jax.random.key(0), QUERIES, POINTS), cdist(QUERIES, POINTS))
    assert_highest_precision(search, jax.random.key(0), QUERIES, POINTS)


def test_equal_points_all_find_approximate_neighbours():
    x = np.ones((1500, 6), np.float32)
    options = {"k": 3, "where": np.ones(1500, bool), "exclude_self": True, "n_compared": 256}
    np.testing.assert_array_equal(approximate_neighbors(jax.random.key(0), x, x, **options)[0], 0)
