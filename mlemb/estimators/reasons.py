"""Why a model gave one row's label its score."""

import warnings
from collections.abc import Iterator
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.metrics import pairwise_distances
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from mlemb.data.conversions import as_frame
from mlemb.data.errors import show_some
from mlemb.estimators.any_model import label_scores, last_step
from mlemb.estimators.base import MultiLabelClassifier
from mlemb.estimators.inputs import AsGiven
from mlemb.estimators.label_checks import check_labels
from mlemb.estimators.pipeline import features_of
from mlemb.estimators.triage import Triage
from mlemb.estimators.validation import check_count
from mlemb.features.documents import as_strings
from mlemb.features.images import located
from mlemb.features.inputs import Inputs
from mlemb.features.table_encoder import TableEncoder
from mlemb.features.terms import TOKEN
from mlemb.features.tokens import as_matrix
from mlemb.training.data import as_labels

_N_STAND_INS = 16


class Reasons(NamedTuple):
    """What ``reasons`` found.

    Attributes:
        score: The label's probability, or its score if the model gives no probabilities.
        features: The ``column``, its ``value`` or word, and the ``effect``: how much higher the
            score is with it than without. The largest effects, up or down, come first.
        similar: The nearest training rows: each one's position as ``row``, its ``distance`` in the
            model's scaled features and, if ``y`` was passed, its ``given`` value of the label.
    """

    score: float
    features: pd.DataFrame
    similar: pd.DataFrame


def reasons(
    model: Any, row: Any, label: str | int, X: Any, y: Any = None, *, k: int = 5
) -> Reasons:
    """The columns or words that moved one label of one row most, and the most similar rows.

    Each word of a text and each entry of a sparse row is left out in turn. Any other column takes
    the values of 16 training rows in turn. So evidence that stands in two places shows in neither.

    Args:
        model: A fitted mlemb classifier, a pipeline that ends in one, or a ``Triage`` of either.
        row: One row in the form of ``X``, such as ``X_new.iloc[[0]]`` or ``X_new[0]``.
        label: A label's name or index.
        X: The training rows: a table, texts, an array or a sparse matrix.
        y: Their labels, to show beside the similar rows.
        k: The most reasons, and the most similar rows.
    """
    check_is_fitted(model)
    model = model.estimator_ if isinstance(model, Triage) else model
    if not isinstance(classifier := last_step(model), MultiLabelClassifier):
        raise ValueError(f"reasons needs an mlemb classifier, not a {type(classifier).__name__}.")
    column, k, X = _column(label, classifier._label_names), check_count(k, "k"), _as_rows(X)
    if getattr(classifier, "image_model", None) is not None and not hasattr(X, "columns"):
        raise ValueError("reasons needs columns or words, which a list of images does not have.")
    row = _like(row, X)
    distances = pairwise_distances(_scaled(model, row), _scaled(model, X))[0]
    nearest = np.argsort(distances, kind="stable")[:k]
    similar = pd.DataFrame({"row": nearest, "distance": distances[nearest]})
    if y is not None:
        y = classifier._same_labels(y)
        labels = check_labels(y, n_labels=classifier.n_labels_, sparse=True)
        if labels.shape[0] != X.shape[0]:
            raise ValueError(f"X has {X.shape[0]} rows, but y has {labels.shape[0]}.")
        similar["given"] = as_labels(labels[nearest])[:, column]

    def score_of(variants: Any) -> np.ndarray:
        return label_scores(model, variants)[:, column]

    score, changes = float(score_of(row)[0]), list(_changes(model, row, X))
    features = pd.DataFrame([change[:2] for change in changes], columns=["column", "value"])
    # A row that lost its only word would be warned of as blank.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        features["effect"] = score - _mean_scores(score_of, [change[2] for change in changes])
    order = np.argsort(-features["effect"].abs().to_numpy(), kind="stable")[:k]
    return Reasons(score, features.iloc[order].reset_index(drop=True), similar)


def _column(label: str | int, names: list[str]) -> int:
    if str(label) in names:
        return names.index(str(label))
    if isinstance(label, Integral) and not isinstance(label, bool) and 0 <= int(label) < len(names):
        return int(label)
    raise ValueError(f"{label!r} is no label. The labels are {show_some(names)}.")


def _as_rows(X: Any) -> Any:
    """A table, a sparse or dense matrix, or a vector of texts."""
    if isinstance(X := as_frame(X), pd.DataFrame):
        return X
    if sp.issparse(X):
        return sp.csr_array(X)
    return np.asarray(X, object if any(isinstance(row, str) for row in X) else None)


def _like(row: Any, X: Any) -> Any:
    """The row in the form of ``X``, with a length of 1."""
    if isinstance(X, pd.DataFrame):
        if isinstance(given := row, pd.Series | dict):
            row = pd.DataFrame([given])
            row.attrs = getattr(given, "attrs", {})  # They say where its images are.
        row = as_frame(row)
        if not isinstance(row, pd.DataFrame):
            raise ValueError("X is a table, so row must be a table of one row, a Series or a dict.")
    elif X.ndim == 1:
        row = np.atleast_1d(np.asarray(row, object))
    else:
        row = np.atleast_2d(row.toarray() if sp.issparse(row) else row)
        row = sp.csr_array(row) if sp.issparse(X) else row
    if row.shape[0] != 1:
        raise ValueError(f"row must be one row, but its shape is {row.shape}.")
    return row


def _scaled(model: Any, X: Any) -> Any:
    if isinstance(model, Pipeline):
        return _scaled(model[-1], features_of(model, X))
    if isinstance(model.fit_.features, AsGiven):
        raise ValueError("reasons needs columns or words, which an encoder's inputs do not have.")
    features = model._features(X)
    return as_matrix(features) if isinstance(features, Inputs) else features


def _changes(model: Any, row: Any, X: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each column with its value or a word of it, and how to make the rows that lack that."""
    if sp.issparse(row):
        for entry, (column, value) in enumerate(zip(row.indices, row.data, strict=True)):
            others = row.data * (np.arange(row.nnz) != entry)
            yield column, value, sp.csr_array((others, row.indices, row.indptr), row.shape).copy
        return
    if row.ndim == 1:
        for word, rest in _without_each_word(as_strings(row)[0]):
            yield "text", word, np.array([rest], object).copy
        return
    picks = np.random.default_rng(0).permutation(len(X))[:_N_STAND_INS]
    if not isinstance(row, pd.DataFrame):
        stand_ins = X[picks]
        for column, value in enumerate(row[0]):
            yield column, value, partial(np.where, np.arange(X.shape[1]) == column, stand_ins, row)
        return
    kinds = _kinds(model)
    for name in [name for name in row if name in X and kinds.get(str(name)) != "unused"]:
        value = row[name].iloc[0]
        if kinds.get(str(name)) == "text" and isinstance(value, str):
            for word, rest in _without_each_word(value):
                yield name, word, partial(_with_values, row, name, [rest])
        else:
            others = X[name].iloc[picks]
            # The two tables may lie in different folders.
            others = located(others)[:, 0] if kinds.get(str(name)) == "image" else others.array
            yield name, value, partial(_with_values, row, name, others)


def _kinds(model: Any) -> dict[str, str]:
    if not isinstance(model, Pipeline) or not isinstance(model[0], TableEncoder):
        return {}
    columns = model[0].report().itertuples()
    return {str(each.column): each.kind if each.features else "unused" for each in columns}


def _without_each_word(text: str) -> Iterator[tuple[str, str]]:
    for word in dict.fromkeys(map(str.lower, TOKEN.findall(text))):
        yield word, _without(word, text)


def _without(word: str, text: str) -> str:
    return TOKEN.sub(lambda found: "" if found[0].lower() == word else found[0], text)


def _with_values(row: pd.DataFrame, name: Any, values: Any) -> pd.DataFrame:
    copies = row.iloc[[0] * len(values)].reset_index(drop=True)
    copies[name] = values
    return copies


def _mean_scores(score_of: Any, makers: list[Any]) -> np.ndarray:
    """The mean score of each maker's rows. A wide row's are too many to hold at once."""
    means: list[float] = []
    for start in range(0, len(makers), 64):
        parts = [make() for make in makers[start : start + 64]]
        join = sp.vstack if sp.issparse(parts[0]) else np.concatenate
        joined = pd.concat(parts) if isinstance(parts[0], pd.DataFrame) else join(parts)
        ends = np.cumsum([part.shape[0] for part in parts])
        means += [part.mean() for part in np.split(score_of(joined), ends[:-1])]
    return np.array(means)
