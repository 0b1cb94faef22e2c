"""What every registered method promises on bad input: a named cause, and nothing lost."""

import copy

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError

from mlemb import DivergenceError


def put(array, value):
    array = array.astype(float)
    array[4, 2] = value
    return array


BAD_FITS = [
    (lambda X, Y: (X, put(Y, 2)), "row 4, column 2 has the value 2"),
    (lambda X, Y: (X, put(Y, 1.5)), "continuous value 1.5"),
    (lambda X, Y: (X, put(Y, np.inf)), "row 4, column 2 has the value inf"),
    (lambda X, Y: (X, 2 * Y - 1), r"pass y > 0"),
    (lambda X, Y: (X, Y[:, 0]), r"reshape\(-1, 1\)"),
    (lambda X, Y: (X, Y.sum(1)), r"one class a row.*LabelBinarizer"),
    (lambda X, Y: (X, Y[:, :0]), r"shape is \(200, 0\)"),
    (lambda X, Y: (X, Y.astype(str)), "matrix of 0 and 1.*holds text"),
    (lambda X, Y: (X, np.full((200, 2), "a", object)), "list of tags a row"),
    (lambda X, Y: (X, None), "requires y"),
    (lambda X, Y: (X, Y[1:]), "X has 200 rows, but y has 199"),
    (lambda X, Y: (X, Y * np.nan), "No label is known"),
    (lambda X, Y: (X, pd.DataFrame(Y).assign(rare=np.nan)), "'rare' is unknown"),
    (lambda X, Y: (put(X, np.inf), Y), "infinity.*row 4, column 2"),
    (lambda X, Y: (put(X, 1e300), Y), "too large for float32"),
    (lambda X, Y: (sp.csc_array(put(X, np.nan)), Y), "NaN.*row 4, column 2"),
    (lambda X, Y: (pd.DataFrame(X).assign(title="Up"), Y), "text.*'title'"),
    (lambda X, Y: (X[:0], Y[:0]), "0 sample"),
    (lambda X, Y: (X, Y, np.ones(3)), r"sample_weight has shape \(3,\)"),
    (lambda X, Y: (X, Y, -np.ones(200)), "not negative"),
    (lambda X, Y: (X, Y, np.zeros(200)), "non-zero"),
    (lambda X, Y: (X, Y, np.full(200, 1e-60)), "sample_weight.*float32"),
    (lambda X, Y: (X, Y, np.full(200, 1e37)), "sample_weight.*float32"),
]


def test_a_failed_refit_names_the_cause_and_loses_nothing(fitted, train):
    model = copy.copy(fitted)
    for spoil, message in BAD_FITS:
        with pytest.raises(ValueError, match=message):
            model.fit(*spoil(train[0][:, :9], train[1]))
        assert vars(model).keys() == vars(fitted).keys()
        assert all(value is vars(fitted)[key] for key, value in vars(model).items())


def test_bad_input_after_fitting(fitted, train):
    X, Y = train
    for method, arguments, message in [
        (fitted.predict, [X[:, 1:]], "29 features.*expecting 30"),
        (fitted.decision_function, [put(X, np.nan)], "NaN.*row 4, column 2"),
        (fitted.score, [X, Y[:, 1:]], "2 labels, but the model has 3"),
        (fitted.score, [X, Y[1:]], "200 rows, but y has 199"),
        (fitted.score, [X, Y * np.nan], "No label is known"),
    ]:
        with pytest.raises(ValueError, match=message):
            method(*arguments)


@pytest.mark.plumbing
def test_unscaled_features_whose_squares_overflow_are_refused(name, small, train):
    model = small(name, scale=False)
    with pytest.raises(ValueError, match=r"too large.*scale=True"):
        model.fit(put(train[0], 1e30), train[1])
    model.fit(train[0] / train[0].max(0), train[1])
    with pytest.raises(ValueError, match=r"too large.*scale=True"):
        model.predict(put(train[0], 1e30))


@pytest.mark.parametrize("value", ["nonsense", -1.5, float("nan"), [0]], ids=repr)
def test_every_setting_is_checked_and_named(name, small, train, value):
    for setting in small(name).get_params(deep=False):
        if (setting, value) != ("threshold", -1.5):
            with pytest.raises(ValueError, match=rf"\b{setting}\b"):
                small(name, **{setting: value}).fit(*train)


def test_an_unfitted_model_says_so(name, small, train):
    model = small(name)
    for method in ("predict", "predict_proba", "embed_features", "embed_labels"):
        if hasattr(model, method):
            with pytest.raises(NotFittedError):
                getattr(model, method)(train[1])


def test_divergence_says_what_to_change_and_keeps_the_earlier_fit(fitted, train):
    if "learning_rate" not in fitted.get_params():
        pytest.skip("has no learning rate")
    model = copy.copy(fitted).set_params(learning_rate=1e30)
    with pytest.raises(DivergenceError, match=r"diverged by step \d+\. Lower learning_rate"):
        model.fit(*train)
    np.testing.assert_array_equal(model.predict(train[0]), fitted.predict(train[0]))
