import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier

from mlemb import BinaryRelevance

rng = np.random.default_rng(0)
X = rng.normal(size=(50, 4))
Y = (X[:, :3] + rng.normal(size=(50, 3)) > 0).astype(float)


def test_each_classifier_sees_only_the_rows_in_which_its_label_is_known():
    known, weights = rng.random(Y.shape) < 0.7, rng.random(50)
    model = BinaryRelevance(LogisticRegression(), scale=False)
    found = model.fit(X, np.where(known, Y, np.nan), weights).predict_proba(X)
    for column, y, rows in zip(found.T, Y.T, known.T, strict=True):
        expected = LogisticRegression().fit(X[rows], y[rows], weights[rows]).predict_proba(X)
        np.testing.assert_allclose(column, expected[:, 1], atol=1e-9)


def test_a_classifier_without_probabilities_offers_none():
    model = BinaryRelevance(RidgeClassifier(), scale=False).fit(X, Y)
    assert not hasattr(model, "predict_proba")
    np.testing.assert_array_equal(model.predict(X), RidgeClassifier().fit(X, Y).predict(X))


def test_constant_labels_need_no_classifier():
    labels = np.column_stack([np.zeros(50), Y[:, 0], np.ones(50)])
    predicted = BinaryRelevance(LogisticRegression()).fit(X, labels).predict(X)
    np.testing.assert_array_equal(predicted[:, ::2], labels[:, ::2])


def test_a_dense_classifier_takes_sparse_features():
    model = BinaryRelevance(LinearDiscriminantAnalysis(), scale=False)
    expected = model.fit(X, Y).decision_function(X)
    sparse = sp.csr_array(X)
    np.testing.assert_allclose(model.fit(sparse, Y).decision_function(sparse), expected)


def test_a_regressor_is_refused():
    with pytest.raises(ValueError, match="must be a classifier"):
        BinaryRelevance(Ridge()).fit(X, Y)
