import io
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat

from mlemb.data import DataError

X = np.arange(12.0).reshape(4, 3)
Y = np.array([[1, 0], [0, 1], [1, 1], [0, 0]])


def mat(**arrays):
    savemat(file := io.BytesIO(), arrays, do_compression=True)
    return file.getvalue()


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


@pytest.mark.parametrize("save", [mat, npz])
@pytest.mark.parametrize("features", [X, X.T])
@pytest.mark.parametrize("labels", [Y, Y.T, 2 * Y.T - 1, Y > 0])
def test_any_orientation_and_coding(read, save, features, labels):
    data = read(save(data=features, target=labels))
    assert_array_equal(data.X, X)
    assert_array_equal(data.Y, Y.astype(np.int32), strict=True)


def test_sparse_matlab_arrays(read):
    data = read(mat(note={"by": "me"}, X=sparse.csc_matrix(X), Y=sparse.csc_matrix(1.0 * Y.T)))
    assert data.X.format == "csr"
    assert_array_equal(np.c_[data.X.toarray(), data.Y], np.c_[X, Y])


def test_names_and_a_file_without_labels(read):
    train = read(npz(X=X, Y=Y, feature_names=list("pqr"), label_names=["a", "b"]))
    assert (train.feature_names, train.label_names) == (list("pqr"), ["a", "b"])
    assert read(npz(X=X), labels=[]).Y.shape == (4, 0)
    assert_array_equal(read(npz(X=X, Y=Y), like=train).Y, Y)
    assert_array_equal(read(npz(X=X[:, ::-1], feature_names=list("rqp")), like=train).X, X)
    with pytest.raises(DataError, match="2 features, but the training data have 3"):
        read(npz(X=X[:, :2]), like=train)


@pytest.mark.parametrize(
    ("save", "arrays", "message"),
    [
        (mat, {"a": X}, "'data' and 'target'"),
        (mat, {"data": X, "target": Y - Y[::-1]}, "0/1 or -1/\\+1"),
        (mat, {"data": X, "target": np.ones((5, 2))}, "share no number of rows"),
        (mat, {"data": X, "target": np.eye(4)}, "4 x 4"),
        (mat, {"data": {"a": 1}, "target": Y}, "struct"),
        (npz, {"X": X.astype(object), "Y": Y}, "not a readable npz"),
    ],
)
def test_mistakes_are_named(read, save, arrays, message):
    with pytest.raises(DataError, match=message):
        read(save(**arrays))


def test_a_damaged_type_code_does_not_crash_the_interpreter(read):
    savemat(file := io.BytesIO(), {"data": X, "target": Y})
    doubles = struct.pack("II", 9, X.nbytes)
    with pytest.raises(DataError, match="damaged"):
        read(file.getvalue().replace(doubles, struct.pack("II", 200, X.nbytes)))
