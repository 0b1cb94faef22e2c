"""The linear members against scikit-learn's models."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from mlemb.functional.sparse import SparseRows
from mlemb.members import Linear, Sample
from mlemb.members.linear import KeywordSvm, NGramSvm

rng = np.random.default_rng(0)
X = sp.csr_array((rng.random((300, 40)) < 0.15) * rng.uniform(1, 2, (300, 40)), dtype="f")
Y = (X[:, :3].toarray() > 0) ^ (rng.random((300, 3)) < 0.05)
UNKNOWN = np.where(np.arange(300)[:, None] < [0, 100, 0], np.nan, Y)


def sample(X, Y):
    return Sample(X, np.asarray(Y, float), np.ones(300), np.arange(300), fold=np.arange(300) % 4)


def test_logistic_regression_is_scikit_learns_on_the_known_rows():
    dense, length = X.toarray(), X.power(2).sum() / 300
    exact = LogisticRegression(C=5 / length, tol=1e-8).fit(dense[100:], Y[100:, 1])
    found = Linear(C=5).fit(0, sample(dense, UNKNOWN)).evidence(dense)[:, 1]
    np.testing.assert_allclose(found, exact.decision_function(dense), atol=0.05)


def test_the_svm_is_liblinears_on_rows_of_length_one():
    weights = NGramSvm(C=0.3).fit(0, sample(X, UNKNOWN)).weights.to_scipy(3).toarray()
    exact = LinearSVC(C=0.3, tol=1e-8).fit(normalize(X.toarray())[100:], Y[100:, 1])
    np.testing.assert_allclose(weights[:, 1], exact.coef_[0], atol=0.05)


def test_keywords_leave_each_label_its_own_term():
    weights = KeywordSvm(C=0.1).fit(0, sample(X, Y)).weights.to_scipy(3).toarray()
    np.testing.assert_array_equal(weights > 0.2, np.eye(40, 3))
    assert np.count_nonzero(weights) < 20


@pytest.mark.parametrize("cls", [Linear, NGramSvm, KeywordSvm])
def test_jax_gives_what_the_host_does_and_a_constant_label_keeps_its_frequency(cls):
    member = cls().cross_fit(0, sample(X, np.c_[Y, np.zeros(300), np.ones(300)]))[0]
    found = jax.jit(cls.evidence)(member, SparseRows.from_scipy(X))
    np.testing.assert_allclose(found, member.host_evidence(X), atol=1e-3)
    assert found[:, 3].max() < -3 < 3 < found[:, 4].min()


@pytest.mark.parametrize("cls", [NGramSvm, KeywordSvm])
def test_evidence_for_training_rows_is_out_of_fold(cls):
    noise = rng.random((300, 1)) < 0.5
    many_words = sp.hstack([X, sp.csr_array(rng.random((300, 900)) < 0.01)], "csr")
    member, evidence = cls(C=10).cross_fit(0, sample(many_words, np.c_[Y, noise]))
    assert roc_auc_score(Y, evidence[:, :3]) > 0.75
    assert roc_auc_score(noise, evidence[:, 3]) < 0.6
    assert roc_auc_score(noise, member.host_evidence(many_words)[:, 3]) > 0.95


def test_noisy_labels_get_a_stronger_penalty():
    labels = rng.random(Y.shape) < 0.3, X[:, :3].toarray() > 0
    noisy, clean = (NGramSvm().cross_fit(0, sample(X, y))[0].C for y in labels)
    assert noisy < clean


def test_only_the_folds_that_are_held_out_are_fitted():
    rows = sample(X, Y)
    first = rows.replace(fold=np.where(rows.fold == 0, 0, -1))
    everywhere, some = (NGramSvm(C=1).cross_fit(0, each)[1] for each in (rows, first))
    np.testing.assert_array_equal(some, everywhere[::4])
