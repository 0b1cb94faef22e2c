"""scikit-learn's own checks, unpatched."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks

# The checks bring a dozen shapes, and each compiles, so the programs are as small as can be.
LEAST = {"members": ["linear"], "hidden": (), "feature_hidden": (), "dropout": 0.0}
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
ONE_AND_TWO = dict.fromkeys(
    [
        "check_classifier_data_not_an_array",
        "check_estimators_dtypes",
        "check_fit2d_1feature",
        "check_sample_weights_not_an_array",
        "check_sample_weights_not_overwritten",
        "check_sample_weights_pandas_series",
        "check_sample_weights_shape",
    ],
    "it calls its two classes 1 and 2, which are no labels",
)
REPETITION = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "it expects a weight to equal repetition, which also changes draws, neighbours and rounding",
)


def test_the_checks_that_need_no_fit(name, small):
    for check in [
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_estimators_unfitted,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_mixin_order,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_set_params,
        estimator_checks.check_valid_tag_types,
    ]:
        check(name, small(name))


@pytest.mark.plumbing("mincost", "plst", "dual")
def test_check_estimator(name, small):
    estimator = small(name)
    estimator.set_params(**{k: v for k, v in LEAST.items() if k in estimator.get_params()})
    if name == "mincost":
        # One check expects predictions to be rounded probabilities, as those for Hamming loss are.
        estimator.set_params(cost="hamming")
    expected = ONE_TARGET | ONE_AND_TWO | REPETITION
    if hasattr(estimator, "predict_proba"):
        expected |= ONE_TARGET_PROBABILITIES
    results = estimator_checks.check_estimator(
        estimator, expected_failed_checks=expected, on_skip=None, on_fail=None
    )
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    passed = {r["check_name"] for r in results if r["status"] == "passed"}
    assert len(passed) > 33
    assert passed & (expected.keys() - REPETITION.keys()) == set(), "these need no excuse"
    estimator_checks.check_dataframe_column_names_consistency(name, clone(estimator))


@pytest.mark.plumbing
def test_what_the_checks_with_classes_one_and_two_mean_to_test(fitted, train):
    X, Y = train
    for dtype in (np.float32, np.int32, np.int64):
        assert np.array_equal(fitted.predict(X.round().astype(dtype)), fitted.predict(X.round()))
    weights = np.arange(len(X)) % 3 + 1.0
    scores = [
        clone(fitted).fit(X, Y, container(weights)).decision_function(X)
        for container in (np.asarray, pd.Series)
    ]
    np.testing.assert_allclose(*scores, atol=1e-5)
    assert weights.tolist() == (np.arange(len(X)) % 3 + 1).tolist()
    with pytest.raises(ValueError, match="sample_weight has shape"):
        clone(fitted).fit(X, Y, np.ones((len(X), 2)))
