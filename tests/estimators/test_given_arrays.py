"""An estimator leaves the user's arrays as they are."""

import numpy as np
import pytest
import scipy.sparse as sp


@pytest.mark.parametrize("is_writable", [True, False])
def test_a_sparse_matrix_with_unsorted_columns_is_not_changed(small, train, is_writable):
    # As TfidfVectorizer leaves them.
    X, Y = sp.csr_array(train[0])[:, np.arange(30)[::-1]], train[1]
    assert not X.has_sorted_indices
    dense, indices = X.toarray(), X.indices.copy()
    for array in (X.data, X.indices, X.indptr):
        array.setflags(write=is_writable)
    model = small("plst").fit(X, Y)
    np.testing.assert_array_equal(model.predict(X), model.predict(dense))
    np.testing.assert_array_equal(X.indices, indices)
