"""scikit-learn's own checks, on every registered method."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.utils import estimator_checks

from mlemb.estimators import base, validation
from mlemb.training.data import bucket

ONE_TARGET = {
    "check_classifiers_classes": "it expects classes_ to hold the names of one target's classes",
    "check_classifiers_train": "it expects 1-D predictions",
    "check_classifiers_one_label": "it expects 1-D predictions",
    "check_classifiers_one_label_sample_weights": "it expects 1-D predictions",
    "check_classifier_not_supporting_multiclass": "it expects the refusal of a binary classifier",
}
ONE_TARGET_PROBABILITIES = dict.fromkeys(
    ["check_estimator_sparse_array", "check_estimator_sparse_matrix"],
    "it expects a column of probabilities for each class of one target",
) | {"check_decision_proba_consistency": "it reads the column of one target's second class"}
REPETITION = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "it expects a weight to equal repetition, which also changes draws, neighbours and rounding",
)


@pytest.fixture
def two_classes_as_labels(monkeypatch):
    """Many checks call their two classes 1 and 2. Read as 0 and 1, they test what they mean to."""
    check_labels = validation.check_labels

    def translated(y, **options):
        values = np.asarray(None if sp.issparse(y) else y)
        if values.dtype.kind in "iuf" and set(np.unique(values)) == {1, 2}:
            y = values - 1
        return check_labels(y, **options)

    monkeypatch.setattr(validation, "check_labels", translated)


@pytest.fixture
def one_shape(monkeypatch, train):
    """Appends zeros to the checked and scaled rows, so that a dozen shapes share one program."""
    (n, p), scaled = train[0].shape, base.MultiLabelClassifier._scaled

    def widened(self, X):
        X = scaled(self, X)
        return X if sp.issparse(X) else np.pad(X, [(0, 0), (0, max(p - X.shape[1], 0))])

    monkeypatch.setattr(base.MultiLabelClassifier, "_scaled", widened)
    monkeypatch.setattr(base, "bucket", lambda size: bucket(max(size, n)))


@pytest.mark.usefixtures("two_classes_as_labels", "one_shape")
def test_check_estimator(name, small):
    estimator = small(name)
    expected = ONE_TARGET | REPETITION
    if hasattr(estimator, "predict_proba"):
        expected |= ONE_TARGET_PROBABILITIES
    results = estimator_checks.check_estimator(
        estimator, expected_failed_checks=expected, on_skip=None, on_fail=None
    )
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    passed = {r["check_name"] for r in results if r["status"] == "passed"}
    assert len(passed) > 40
    assert passed & (expected.keys() - REPETITION.keys()) == set(), "these need no excuse"
    estimator_checks.check_dataframe_column_names_consistency(name, clone(estimator))
