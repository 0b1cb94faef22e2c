"""The search for training rows' neighbours, past the size at which it is exact."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

import mlemb
from mlemb.functional.sparse import SparseRows
from mlemb.methods import _neighbors


def texts(n=400, p=300):
    rng = np.random.default_rng(0)
    has_word = rng.random((n, p)) < np.minimum(3 / np.arange(1, p + 1), 0.5)
    return has_word * rng.random((n, p), np.float32)


def brute_force(X, k, usable):
    distances = np.where(usable & ~np.eye(len(X), dtype=bool), cdist(X, X), np.inf)
    return np.sort(distances)[:, :k], distances


@pytest.mark.parametrize("n_usable", [0, 2, 300])
def test_a_sparse_search_equals_brute_force_under_jit(n_usable, monkeypatch):
    monkeypatch.setattr(_neighbors, "_MAX_EXACT_ROWS", 10)
    X, usable = texts(), np.arange(400) < n_usable
    X[5], X[6] = 0, X[7]
    search = jax.jit(lambda x, usable: _neighbors.other_rows(x, 3, usable))
    distances, rows = jax.device_get(search(SparseRows.from_scipy(sp.csr_array(X)), usable))
    nearest, all_pairs = brute_force(X, 3, usable)
    np.testing.assert_allclose(distances, nearest, atol=1e-5)
    found = np.isfinite(distances)
    np.testing.assert_allclose(np.take_along_axis(all_pairs, rows, 1)[found], nearest[found], 1e-5)


def test_the_rarer_words_find_most_neighbours():
    X, usable = texts(), np.ones(400, bool)
    X *= np.log(len(X) / np.maximum(np.count_nonzero(X, 0), 1), dtype=np.float32)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    found = _neighbors._among_sparse(3, SparseRows.from_scipy(sp.csr_array(X)), usable, 200)[0]
    assert np.mean(found <= brute_force(X, 3, usable)[0][:, -1:] + 1e-5) > 0.9


@pytest.mark.parametrize("cls", [mlemb.MLkNN, mlemb.LMkNN, mlemb.TSLE])
def test_exact_neighbors_never_approximates(cls, monkeypatch):
    def refuse(*_, **__):
        raise LookupError

    monkeypatch.setattr(_neighbors, "_MAX_EXACT_ROWS", 10)
    monkeypatch.setattr(_neighbors, "approximate_neighbors", refuse)
    X = np.random.default_rng(0).random((60, 7))
    # The others search before they train.
    search = cls.fit if cls is mlemb.MLkNN else cls._begin
    with pytest.raises(LookupError):
        search(cls(), X, X[:, :2] > 0.5)
    assert search(cls(exact_neighbors=True), X, X[:, :2] > 0.5) is not None
