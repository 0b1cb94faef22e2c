"""The index and the names against plain loops."""

import jax
import numpy as np
import scipy.sparse as sp

from mlemb.functional.sparse import SparseRows
from mlemb.members.index import Index
from mlemb.members.names import Names


def test_the_index_holds_no_term_of_one_row_and_no_label_s_only_row():
    rng = np.random.default_rng(0)
    X, Y = rng.random((30, 12)) * (rng.random((30, 12)) < 0.3), rng.random((30, 5)) < 0.3
    X[6:, 0], X[5, 0], Y[7:, 0], Y[6, 0] = 0, 1, False, True
    terms, kept = SparseRows.from_scipy(sp.csr_array(X)), np.arange(30) >= 5
    index = Index.fit(Index.prepare(terms), sp.csr_array(Y), 1.0 * kept)
    index, labels = jax.device_put(index), np.tile(np.arange(5), (5, 1))
    found = index.columns(index.read({"terms": terms[:5]}), labels, labels >= 0)
    X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-9)
    together = (X[kept].T > 0) @ (1.0 * Y[kept])
    is_kept = (together > 1) | ((np.sum(X[kept] > 0, 0) > 1)[:, None] & (Y[kept].sum(0) > 2))
    assert (together[0].any(), together[:, 0].any(), is_kept[0].any()) == (True, True, False)
    shares = together * is_kept / (np.sum(X[kept] > 0, 0) + 2)[:, None]
    sums = X[kept].T @ Y[kept] * is_kept
    sums = sums / (np.linalg.norm(sums, axis=0) + 0.3), sums / (Y[kept].sum(0) + 1)
    expected = np.dstack([X[:5] @ shares, (X[:5] > 0) @ shares**3, *(X[:5] @ a for a in sums)])
    np.testing.assert_allclose(found, np.log(expected + 0.003), atol=1e-2)


def test_a_label_goes_by_its_best_matched_name():
    indices = np.array([[[1, 2], [3, 9]], [[4, 5], [9, 9]], [[2, 6], [9, 9]]])
    values = np.float32([[[1, 1], [2, 0]], [[1, 1], [0, 0]], [[1, 3], [0, 0]]])
    names = jax.device_put(Names.create(SparseRows(indices, values, 10), None, None))
    read = names.read({"terms": SparseRows(np.array([[2, 3, 9]]), np.float32([[1, 1, 0]]), 10)})
    read = jax.device_put(read)
    assert names.propose(read).tolist() == [[0, 2, -1]]
    columns = names.columns(read, np.array([[0, 1, 2]]), None)[0]
    assert columns[:, :2].tolist() == [[1, 1], [0, 0], [0.25, 0]]
