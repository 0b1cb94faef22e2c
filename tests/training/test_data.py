import numpy as np
import pytest
import scipy.sparse as sp

from mlemb.functional.sparse import to_dense
from mlemb.training import TrainingData
from mlemb.training.data import bucket

X = np.array([[1.0, 0], [0, 2], [3, 0]])
Y = np.array([[1, 0], [np.nan, 1], [0, 0]])


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_padding_and_taking_keep_the_rows_together(container):
    data = TrainingData.create(container(X), Y, [1, 2, 3]).padded(5).take(np.array([1, 4]))
    assert (data.n_rows, data.n_labels) == (2, 2)
    assert to_dense(data.features).tolist() == [[0, 2], [0, 0]]
    assert data.labels.tolist() == [[False, True], [False, False]]
    assert data.known[0].tolist() == [False, True]
    assert data.weights.tolist() == [2, 0]


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_whole_labels_need_no_mask(container):
    data = TrainingData.create(X, container(Y == 1))
    assert data.known is None
    np.testing.assert_array_equal(data.labels, Y == 1)


def test_a_masked_label_is_unknown():
    data = TrainingData.create(X, np.ma.masked_array(Y == 1, np.isnan(Y)))
    np.testing.assert_array_equal(data.known, ~np.isnan(Y))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:2], Y), "need shapes"),
        ((X, Y[:, 0]), "need shapes"),
        ((X, Y, [1, 1]), "need shapes"),
        ((X, 2 * Y), "0, 1 or NaN"),
        ((X, Y, [1, -1, 1]), "not negative"),
        ((X, Y, [1, np.nan, 1]), "finite"),
    ],
)
def test_bad_rows_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        TrainingData.create(*arguments)


def test_padding_cannot_drop_rows():
    with pytest.raises(ValueError, match="3 rows to 2"):
        TrainingData.create(X, Y).padded(2)


def test_buckets_are_few_and_waste_little():
    sizes = np.arange(1, 20_000)
    buckets = np.array([bucket(n) for n in sizes])
    assert np.all((sizes <= buckets) & (buckets - sizes < np.maximum(16, sizes / 8)))
    assert len(set(buckets)) < 80
