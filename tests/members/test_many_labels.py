"""The members for thousands of labels, against the plain models that they stand in for."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit
from sklearn.svm import LinearSVC

from mlemb.members import Forest, LowRank, Sample, Shortlist

rng = np.random.default_rng(0)
X = rng.standard_normal((300, 8)).astype(np.float32)
Y = (rng.random((300, 6)) < expit(4 * X[:, :6] - 2)).astype(float)


def sample(X=X, Y=Y):
    return Sample(X, Y, np.ones(300), np.arange(300))


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_a_shortlist_of_all_labels_is_one_svm_a_label(container):
    member = Shortlist().fit(0, sample(container(X)))
    length = np.sqrt(np.mean(np.sum(X**2, 1)))
    expected = np.column_stack([LinearSVC().fit(X / length, y).coef_[0] / length for y in Y.T])
    np.testing.assert_allclose(member.coefficients.toarray().T, expected, atol=0.02)


def test_a_machine_learns_from_the_rows_that_shortlist_its_label():
    # Only the second column tells label 0 from 1, and all other rows are far from both.
    near = np.arange(300) >= 240
    rows = np.column_stack([np.where(near, 4, 0), X[:, 1], ~near[:, None] * X[:, 2:]])
    labels = np.column_stack([near & (X[:, 1] > 0), near & (X[:, 1] <= 0), rows[:, 2:] > 0])
    member = Shortlist(length=2, C=10.0).fit(0, sample(rows, labels.astype(float)))
    verdicts = member.evidence(rows[near])[:, 0, 0] > 0
    assert np.mean(verdicts == labels[near, 0]) > 0.9


def test_there_may_be_more_labels_than_rows():
    labels = np.eye(300, 900, 600)
    verdicts = Shortlist().fit(0, sample(sp.eye_array(300).tocsr(), labels)).evidence(np.eye(300))
    np.testing.assert_array_equal(verdicts[..., 0].argmax(1), labels.argmax(1))


@pytest.mark.parametrize("member", [Shortlist(length=0), Shortlist(C=-1), LowRank(rank=0)])
def test_a_bad_setting_is_named(member):
    with pytest.raises(ValueError, match=r"'s (length|C|rank) must be"):
        member.fit(0, sample())


def test_only_shortlisted_labels_are_judged():
    member = Shortlist(length=2).fit(0, sample())
    verdicts, _, likeness = np.moveaxis(member.evidence(X), 2, 0)
    off_the_list = np.log(member.prior / (1 - member.prior)) - 2
    is_judged = np.abs(verdicts - off_the_list) > 1e-5
    assert (is_judged.sum(1) == 2).all()
    assert Y[is_judged].mean() > 5 * Y[~is_judged].mean()
    assert np.corrcoef(likeness.ravel(), Y.ravel())[0, 1] > 0.6


def test_the_embedding_is_the_labels_leading_singular_vectors():
    member = LowRank(rank=2).fit(0, sample())
    leading = np.linalg.svd(Y, full_matrices=False)[2][:2]
    ours = member.directions
    np.testing.assert_allclose(ours.T @ ours, leading.T @ leading, atol=1e-3)


def test_a_low_rank_is_enough_for_labels_that_repeat_each_other():
    repeated = np.tile(Y[:, :2], 3)
    evidence = LowRank(rank=2).fit(0, sample(Y=repeated)).evidence(X)
    assert np.mean((evidence > 0) == repeated) > 0.85


@pytest.mark.parametrize(
    "member", [Shortlist(), LowRank(), Forest()], ids=lambda m: type(m).__name__
)
def test_sparse_labels_give_what_dense_ones_do(member):
    dense, sparse = (member.fit(0, sample(Y=y)).evidence(X) for y in (Y, sp.csr_array(Y)))
    np.testing.assert_allclose(sparse, dense, atol=1e-4)


@pytest.mark.parametrize("member", [Shortlist(), LowRank()], ids=lambda m: type(m).__name__)
def test_unknown_labels_are_refused_by_name(member):
    with pytest.raises(ValueError, match=f"{type(member).__name__} cannot train on unknown"):
        member.fit(0, sample(Y=np.where(np.eye(300, 6), np.nan, Y)))


def test_with_dense_labels_the_shortlist_is_judged_out_of_fold():
    noise = (rng.random((300, 3)) < 0.5).astype(float)
    wide = rng.standard_normal((300, 600)).astype(np.float32)
    member, judged = Shortlist().cross_fit(0, sample(wide, noise))
    assert np.mean((member.evidence(wide)[..., 0] > 0) == noise) > 0.9
    assert np.mean((judged[..., 0] > 0) == noise) < 0.6
