"""The members for text, each on its own view."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import logit
from sklearn.metrics import roc_auc_score
from sklearn.svm import LinearSVC

from mlemb.members import Sample
from mlemb.members.names import Meanings, Mentions
from mlemb.members.svm import KeywordSvm, Svm


def sample(X, Y, **others):
    return Sample(X, np.asarray(Y, float), np.ones(len(Y)), np.arange(len(Y)), **others)


@pytest.fixture
def bag():
    rng = np.random.default_rng(0)
    X = (rng.random((300, 40)) < 0.15).astype(np.float32)
    return sp.csr_array(X), (X[:, :3] > 0) ^ (rng.random((300, 3)) < 0.05)


@pytest.mark.parametrize("cls", [Svm, KeywordSvm])
def test_the_machines_are_liblinears_on_the_known_rows(cls, bag):
    X, Y = bag
    labels = np.where(np.arange(300)[:, None] < [0, 100, 0], np.nan, Y)
    fitted = cls(C=0.1).fit(0, sample(X, labels))
    exact = LinearSVC(cls.penalty, C=0.1, dual=False, tol=1e-8).fit(X[100:].toarray(), Y[100:, 1])
    np.testing.assert_allclose(fitted.coefficients.toarray()[:, 1], exact.coef_[0], atol=0.05)


@pytest.mark.parametrize("cls", [Svm, KeywordSvm])
def test_evidence_for_training_rows_is_out_of_fold(cls, bag):
    X, Y = bag
    noise = np.random.default_rng(1).random((300, 1)) < 0.5
    own_words = sp.hstack([X, sp.eye_array(300)], "csr")
    evidence = cls(C=3).cross_fit(0, sample(own_words, np.c_[Y, noise]))[1]
    assert roc_auc_score(Y, evidence[:, :3]) > 0.8
    assert roc_auc_score(noise, evidence[:, 3]) < 0.6


def test_noisy_labels_get_a_stronger_penalty(bag):
    X, Y = bag
    noise = np.random.default_rng(1).random(Y.shape) < 0.3
    noisy, clean = (Svm().cross_fit(0, sample(X, y))[0].C for y in (noise, X[:, :3].toarray()))
    assert noisy < clean


def test_only_the_folds_of_judged_rows_are_fitted(bag):
    rows = sample(*bag)
    judged = rows.folds(0, 5) == 0
    everywhere, some = (Svm(C=1).cross_fit(0, rows.replace(judged=j))[1] for j in (None, judged))
    np.testing.assert_array_equal(some[judged], everywhere[judged])
    assert (some[~judged] == logit(rows.prior)).all()


def test_a_label_that_never_varies_keeps_its_frequency(bag):
    X, Y = bag
    evidence = Svm().cross_fit(0, sample(X, np.c_[Y, np.zeros(300), np.ones(300)]))[0].evidence(X)
    assert (evidence[:, 3] < -3).all()
    assert (evidence[:, 4] > 3).all()


def test_a_name_finds_a_label_that_has_no_rows():
    texts = np.array(["my oven broke", "fresh bread", "ovens and breads", "nothing"] * 5, object)
    Y = [[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 0]] * 5
    fitted = Mentions(names=["oven", "bread", "kombucha"]).cross_fit(0, sample(texts, Y))[0]
    with_name, without = fitted.evidence(["Kombucha is sour", "tea is sour"])[:, 2]
    assert with_name > without + 2


def test_meanings_count_only_if_they_point_the_right_way():
    rng = np.random.default_rng(0)
    vectors, which = rng.normal(size=(4, 16)), np.arange(40) % 4
    rows = sample(5 + vectors[which] + rng.normal(size=(40, 16)), np.eye(4)[which])
    assert (Meanings(vectors=5 + vectors).cross_fit(0, rows)[1].argmax(1) == which).mean() > 0.9
    assert Meanings(vectors=5 - vectors).cross_fit(0, rows)[0].slope == 0
