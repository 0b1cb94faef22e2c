import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from mlemb.data import IterativeStratifiedKFold

Y = (np.random.default_rng(0).random((503, 12)) < np.geomspace(0.5, 0.01, 12)).astype(int)


def folds(splitter, labels=Y, groups=None):
    return [test.tolist() for _, test in splitter.split(labels, labels, groups)]


def spread(tests):
    return np.ptp([Y[test].sum(0) for test in tests], axis=0)


def test_folds_partition_the_rows_in_equal_sizes():
    splits = list(IterativeStratifiedKFold(5).split(Y, Y))
    assert [len(test) for _, test in splits] == [101, 101, 101, 100, 100]
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(503))
    assert all(sorted([*train, *test]) == list(range(503)) for train, test in splits)


def test_labels_are_spread_more_evenly_than_by_chance():
    ours = spread(folds(IterativeStratifiedKFold(5)))
    assert ours[-6:].max() <= 1
    assert 3 * ours.sum() < spread(folds(KFold(5, shuffle=True, random_state=0))).sum()


@pytest.mark.parametrize("seed", [3, None, np.random.RandomState(0)])
def test_every_call_gives_the_same_folds(seed):
    splitter = IterativeStratifiedKFold(random_state=seed)
    assert folds(splitter) == folds(splitter)


def test_the_seed_decides():
    one, same, other = (folds(IterativeStratifiedKFold(random_state=s)) for s in (1, 1, 2))
    assert one == same != other


@pytest.mark.parametrize(
    "convert",
    [sparse.csr_array, pd.DataFrame, lambda y: y > 0, lambda y: np.where(y, 1, np.nan)],
)
def test_any_form_of_labels(convert):
    assert folds(IterativeStratifiedKFold(), convert(Y)) == folds(IterativeStratifiedKFold())


@pytest.mark.parametrize("n_groups", [5, 6, 60])
def test_groups_stay_whole_and_no_fold_is_empty(n_groups):
    numbers = np.r_[range(n_groups), np.random.default_rng(0).zipf(1.5, 503 - n_groups) % n_groups]
    groups = np.char.add("g", numbers.astype(str))
    members = [set(groups[test]) for test in folds(IterativeStratifiedKFold(5), groups=groups)]
    assert all(members)
    assert sum(map(len, members)) == n_groups


def test_serves_scikit_learn():
    predicted = cross_val_predict(KNeighborsClassifier(1), Y, Y, cv=IterativeStratifiedKFold(3))
    assert (predicted == Y).mean() > 0.95


@pytest.mark.parametrize(
    ("labels", "groups", "message"),
    [
        (Y[:3], None, "5 folds of 3 rows"),
        (Y, np.arange(503) % 2, "5 folds of 2 groups"),
        (2 * Y, None, "0, 1 or NaN"),
        (Y[:, 0], None, "matrix"),
        (Y, [None] * 503, "missing"),
    ],
)
def test_bad_input(labels, groups, message):
    with pytest.raises(ValueError, match=message):
        folds(IterativeStratifiedKFold(5), labels, groups)
