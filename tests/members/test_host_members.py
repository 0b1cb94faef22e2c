"""The members that are fitted on the host, and the search for duplicates."""

import lightgbm
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit

import mlemb
from mlemb.members import Boosting, Forest, HostMember, Linear, Sample, boosting, duplicates

rng = np.random.default_rng(0)
X = rng.standard_normal((300, 8)).astype(np.float32)
Y = (rng.random((300, 2)) < expit(3 * X[:, :2])).astype(float)


def sample(X=X, Y=Y, groups=None):
    fold = (np.arange(Y.shape[0]) // 60 if groups is None else groups) % 4
    return Sample(X, Y, np.ones(len(fold)), np.arange(len(fold)), groups, fold)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_the_stored_trees_predict_as_lightgbm_does(container):
    member, _ = Boosting().cross_fit(0, sample(container(X), Y[:, :1]))
    data = lightgbm.Dataset(
        rows := np.column_stack([X, X.sum(1)]), Y[:, 0], init_score=np.full(300, member.base[0])
    )
    n_grown = np.sum(member.trees.children[member.trees.roots, 0] >= 0)
    booster = lightgbm.train(boosting._SETTINGS, data, int(n_grown))
    expected = member.base[0] + booster.predict(-rows, raw_score=True)
    np.testing.assert_allclose(member.host_evidence(container(-X))[:, 0], expected, atol=1e-4)


@pytest.mark.parametrize("member", [Boosting(), Forest(), Linear()], ids=lambda m: type(m).__name__)
def test_a_group_is_never_scored_by_its_own_rows(member):
    # The labels are noise, so only a leak could tell them.
    which, noise = np.arange(300) % 60, rng.random((60, 3)) < 0.5
    rows = rng.standard_normal((60, 80))[which]
    leaking, sound = (
        np.mean((member.cross_fit(0, sample(rows, noise[which], groups))[1] > 0) == noise[which])
        for groups in (None, which)
    )
    assert leaking > 0.9
    assert sound < 0.62


@pytest.mark.parametrize("member", [Boosting(), Forest(), Linear()], ids=lambda m: type(m).__name__)
def test_a_member_can_be_fitted_alone(member):
    assert np.mean((member.fit(0, sample()).host_evidence(-X) > 0) == (X[:, :2] < 0)) > 0.85


def test_a_member_that_fits_once_never_sees_the_rows_that_calibrate_it():
    seen = []

    class Once(Linear):
        fits_once = True

        def fit(self, seed, sample):
            seen.append(set(sample.positions))
            return super().fit(seed, sample)

    model = mlemb.MinCostClassifier(members=[Once(C=1)], random_state=0)
    held_out = set(model.fit(X, Y, groups=np.arange(300) % 60).out_of_fold_.index)
    assert seen == [set(range(300)) - held_out]
    assert (len(held_out), len({row % 60 for row in held_out})) == (60, 12)


@pytest.mark.parametrize("n_features", [1, 3, 50])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_exact_duplicates_are_found_and_nothing_else(n_features, container):
    rows, which = rng.standard_normal((300, n_features)), np.arange(300) % 100
    assert duplicates.held_together(sample(container(rows)), 0) is None
    found = duplicates.held_together(sample(container(rows[which]), Y[which]), 0)
    np.testing.assert_array_equal(found[:, None] == found, which[:, None] == which)


def test_equal_rows_with_labels_of_their_own_are_no_duplicates():
    assert duplicates.held_together(sample(X[np.arange(300) % 50]), 0) is None


def test_few_rows_are_duplicates_if_they_are_measurements():
    which = np.arange(300) % 16
    bits = (which[:, None] >> np.arange(4) & 1).astype(float)
    assert duplicates.held_together(sample(bits, Y[which]), 0) is None
    assert len(set(duplicates.held_together(sample(X[which], Y[which]), 0))) == 16


def test_evidence_of_the_wrong_shape_is_not_broadcast():
    class Narrow(HostMember):
        def fit(self, seed, sample):
            return self

        def evidence(self, X):
            return X[:, :1]

    with pytest.raises(ValueError, match=r"'Narrow' must give.*each of 2 labels.*\(300, 1\)"):
        mlemb.MinCostClassifier(members=[Narrow()]).fit(X, Y)


def test_a_forest_takes_sparse_labels_as_dense_ones():
    dense, sparse = (Forest().fit(0, sample(Y=y)).host_evidence(X) for y in (Y, sp.csr_array(Y)))
    np.testing.assert_allclose(sparse, dense, atol=1e-4)
