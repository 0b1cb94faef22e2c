"""What every registered method promises on good input."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from sklearn.base import clone
from sklearn.metrics import f1_score, get_scorer, make_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mlemb
from mlemb.functional import metrics
from mlemb.functional.sparse import SparseRows

# Settings that the compiled program takes as arguments.
NUMBERS = "alpha dropout final_rate l2 learning_rate ridge smoothing tolerance".split()  # noqa: SIM905


def assert_same_scores(a, b, X):
    np.testing.assert_allclose(a.decision_function(X), b.decision_function(X), atol=1e-5)


@pytest.mark.plumbing("mincost", "facle", "tsle", "mlknn")
def test_the_public_checks_pass(name, small):
    assert "learns from raw features" in mlemb.check(small(name))


def test_outputs_agree_with_each_other(fitted, unseen):
    X, Y = unseen
    predicted, scores = fitted.predict(X), fitted.decision_function(X)
    for output in (predicted, scores):
        assert (type(output), output.shape, output.flags.writeable) == (np.ndarray, Y.shape, True)
    np.testing.assert_array_equal(predicted, scores > 0)
    if hasattr(fitted, "predict_proba"):
        probabilities = fitted.predict_proba(X)
        assert 0 < probabilities.min() <= probabilities.max() < 1
        assert np.mean((probabilities - Y) ** 2) < 0.1


def test_embeddings_put_features_near_their_own_labels(fitted, unseen):
    if not hasattr(fitted, "embed_features"):
        pytest.skip("has no embedding")
    z_x, z_y = fitted.embed_features(unseen[0]), fitted.embed_labels(unseen[1])
    assert z_x.shape == z_y.shape
    assert np.sum((z_x - z_y) ** 2) < np.sum((z_x - z_y[::-1]) ** 2)


def test_clones_and_pickles_are_the_same_model_and_a_fit_changes_nothing_else(
    fitted, train, unseen
):
    other = clone(fitted)
    settings = other.get_params(deep=False)
    generator = pickle.dumps(np.random.get_state())  # noqa: NPY002
    assert other.fit(*train) is other
    assert pickle.dumps(np.random.get_state()) == generator  # noqa: NPY002
    assert [k for k, v in other.get_params(deep=False).items() if v is not settings[k]] == []
    for same in (other, pickle.loads(pickle.dumps(fitted))):
        assert_same_scores(fitted, same, unseen[0])


def test_other_numbers_seeds_and_row_counts_compile_nothing(fitted, train, rows, compilations):
    for X in (train[0], train[0][:5]):
        fitted.decision_function(X), fitted.predict(X)
    settings = fitted.get_params(deep=False)
    changed = {k: v / 2 for k, v in settings.items() if k in NUMBERS and isinstance(v, float)}
    changed |= {k: v for k, v in {"random_state": 1, "patience": 7}.items() if k in settings}
    with compilations() as compiled:
        other = clone(fitted).set_params(**changed).fit(train[0][3:], train[1][3:])
        for n in (1, 20, 77, 400):
            other.decision_function(rows[0][:n]), other.predict(rows[0][:n])
    assert compiled == []


@pytest.mark.plumbing
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_predictions_have_the_dtype_of_the_labels(fitted, train, dtype):
    predicted = clone(fitted).fit(train[0], train[1].astype(dtype)).predict(train[0])
    np.testing.assert_array_equal(predicted, fitted.predict(train[0]).astype(dtype), strict=True)


@pytest.mark.plumbing
@pytest.mark.parametrize("container", [sp.coo_matrix, np.ndarray.tolist])
def test_the_container_changes_nothing(fitted, train, unseen, container):
    other = clone(fitted).fit(*map(container, train))
    assert_same_scores(fitted, other, container(unseen[0]))


@pytest.mark.plumbing
def test_data_frames_keep_their_names(fitted, train):
    X = pd.DataFrame(train[0]).add_prefix("x")
    Y = pd.DataFrame(train[1], columns=["a", "b", "c"]).astype({"a": bool, "b": "Int64"})
    model = clone(fitted).fit(X, Y)
    assert (list(model.feature_names_in_), list(model.label_names_)) == (list(X), list(Y))
    # A dual encoder starts each label from its name.
    like = model if isinstance(model, mlemb.DualEncoder) else None
    assert model.score(X, Y) == (like.score(X, train[1]) if like else fitted.score(*train)) > 0.7
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[X.columns[::-1]])
    with pytest.raises(ValueError, match="same order"):
        model.score(X, Y[["c", "b", "a"]])
    assert not {"feature_names_in_", "label_names_"} & vars(model.fit(*train)).keys()


def test_wide_sparse_text_stays_sparse(name, small, rows, assert_learned):
    Y, rng = rows[1], np.random.default_rng(0)
    # Two words tell of each label's state, and two are noise.
    words = np.hstack([6 * np.arange(3) + 3 * Y, 6 * np.arange(3) + 3 * Y + 1])
    words = np.hstack([words, rng.integers(20, 60, (400, 2))])
    X = sp.csr_array((np.ones(words.size), words.ravel(), np.arange(401) * 8), shape=(400, 600))
    sample = small(name)._begin(X[:200], Y[:200]).sample
    assert isinstance(sample.to_data().features, SparseRows)
    assert_learned(small(name).fit(X[:200], Y[:200]), X[200:])


@pytest.mark.plumbing("facle", "dual")
def test_pipelines_searches_and_cross_validation(name, small, rows):
    pipeline = make_pipeline(StandardScaler(), small(name))
    grid = {f"{pipeline.steps[-1][0]}__scale": [True, False]}
    search = GridSearchCV(pipeline, grid, cv=2, refit=False, error_score="raise").fit(*rows)
    assert search.cv_results_["mean_test_score"].min() > 0.65
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(pipeline, method):
            output = cross_val_predict(pipeline, *rows, cv=2, method=method)
            assert np.mean((output > (method == "predict_proba") / 2) == rows[1]) > 0.8


def test_one_label_one_feature_and_fewer_rows_than_a_batch(name, small):
    Y = np.tile([[0], [1]], (15, 1))
    X = Y + np.linspace(0, 0.1, 30)[:, None]
    np.testing.assert_array_equal(small(name).fit(X[:16], Y[:16]).predict(X), Y)
    for n in (1, 2, 3):
        assert np.isfinite(small(name).fit(X[:n], Y[:n]).decision_function(X)).all()


@pytest.mark.plumbing("plst", "br")
def test_two_labels_are_not_taken_for_the_classes_of_one_target(name, small):
    X = np.tile([[0.0], [1.0]], (15, 1)) + np.linspace(0, 0.1, 30)[:, None]
    Y = np.tile([[1, 0], [0, 1]], (15, 1))
    scoring = ["f1_micro", "roc_auc", "average_precision"]
    results = cross_validate(small(name), X, Y, cv=2, scoring=scoring, error_score="raise")
    assert min(results[f"test_{metric}"].min() for metric in scoring) > 0.9
    assert cross_val_predict(small(name), X, Y, cv=2, method="decision_function").shape == (30, 2)


def test_constant_labels_are_predicted(name, small, train, unseen):
    model = small(name).fit(train[0], np.where([True, False, True], [0, 0, 1], train[1]))
    assert np.mean(model.predict(unseen[0])[:, ::2] == [0, 1], 0).min() > 0.95


@pytest.mark.parametrize("value", [0, 1])
def test_one_label_set_throughout_is_predicted(name, small, train, unseen, value):
    model = small(name).fit(train[0], np.full_like(train[1], value))
    assert np.mean(model.predict(unseen[0]) == value) > 0.95


def test_rows_without_labels_are_learned_too(fitted, unseen):
    empty = ~unseen[1].any(1)
    assert np.mean(~fitted.predict(unseen[0][empty]).any(1)) > 0.4


def test_constant_features_and_duplicate_rows(name, small, train, assert_learned):
    X, Y = np.tile(train[0][:100], (2, 1)), np.tile(train[1][:100], (2, 1))
    X[:, :2] = 0, 7
    assert_learned(small(name).fit(X, Y))
    blind = small(name).fit(np.ones_like(X), Y).decision_function(X)
    np.testing.assert_allclose(blind, np.tile(blind[0], (200, 1)), atol=1e-4)


@pytest.mark.plumbing
def test_a_row_of_weight_zero_is_absent(fitted, train, unseen):
    X, Y = np.vstack([1e6 * unseen[0], train[0]]), np.vstack([1 - unseen[1], train[1]])
    model = clone(fitted).fit(X, Y, sample_weight=np.repeat([0, 1], 200))
    assert_same_scores(fitted, model, unseen[0])


def test_heavy_rows_outweigh_their_contradictions(name, small, train, unseen):
    X, Y = np.tile(train[0][:100], (2, 1)), np.vstack([train[1][:100], 1 - train[1][:100]])
    right = [
        np.mean(small(name).fit(X, Y, np.repeat(weights, 100)).predict(unseen[0]) == unseen[1])
        for weights in ([1, 0.02], [0.02, 1])
    ]
    assert right[0] > 0.5 > right[1]


@pytest.mark.plumbing
def test_the_score_is_weighted_example_f1_over_known_labels(fitted, unseen):
    (X, Y), weights = unseen, np.arange(200) % 3
    options = {"average": "samples", "zero_division": 1, "sample_weight": weights}
    expected = f1_score(Y[:, 1:], fitted.predict(X)[:, 1:], **options)
    holed = np.where([True, False, False], np.nan, Y)
    assert fitted.score(X, holed, weights) == pytest.approx(expected, abs=1e-6)


@pytest.mark.plumbing("facle", "dual")
def test_weights_are_routed_to_fit_score_and_the_metrics(name, small, rows):
    (X, Y), weights = rows, 1.0 + np.arange(400) % 3
    options = {"cv": 2, "params": {"sample_weight": weights}, "error_score": "raise"}
    with sklearn.config_context(enable_metadata_routing=True):
        model = small(name).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=True)
        scorer = make_scorer(metrics.micro_f1).set_score_request(sample_weight=True)
        own, micro = (cross_validate(model, X, Y, scoring=s, **options) for s in (None, scorer))
    fit, held = next(KFold(2).split(X))
    by_hand = small(name).fit(X[fit], Y[fit], weights[fit])
    assert own["test_score"][0] == by_hand.score(X[held], Y[held], weights[held])
    f1 = f1_score(Y[held], by_hand.predict(X[held]), average="micro", sample_weight=weights[held])
    assert micro["test_score"][0] == pytest.approx(f1, abs=1e-6)


def test_unknown_labels_are_used_or_refused_by_name(name, small, train, unseen):
    # Read as 0, these labels would hardly ever be predicted.
    hidden = np.random.default_rng(0).random(train[1].shape) < [0, 0, 0.7]
    model, Y = small(name), np.where(hidden, np.nan, train[1])
    if not model.takes_unknown:
        assert name not in ("tsle", "c2ae", "br")
        with pytest.raises(ValueError, match=f"^{type(model).__name__} cannot train on unknown"):
            model.fit(train[0], Y)
        return
    fits = model.fit(train[0], Y), small(name).fit(train[0], np.nan_to_num(Y))
    masked, zeros = (f1_score(unseen[1][:, 2], fit.predict(unseen[0])[:, 2]) for fit in fits)
    assert masked > zeros + 0.1


@pytest.mark.plumbing("tsle", "dual")
def test_missing_and_masked_labels_are_unknown(name, small, train, unseen):
    hidden = np.random.default_rng(0).random(train[1].shape) < [0, 0, 0.7]
    Y = np.where(hidden, np.nan, train[1])
    model = small(name).fit(train[0], Y)
    for same in (pd.DataFrame(Y).astype("Int64"), np.ma.masked_array(train[1], hidden)):
        assert_same_scores(model, small(name).fit(train[0], same), unseen[0])


def test_scorers_rank_one_label_the_right_way_round(small, train):
    X, y = train[0], train[1][:, :1]
    model = small("plst").fit(X, y)
    expected = roc_auc_score(y, model.decision_function(X))
    assert get_scorer("roc_auc")(model, X, y) == expected > 0.9
