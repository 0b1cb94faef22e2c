"""The settings for raw text, and checks of rows that hold it."""

import os
from collections.abc import Mapping
from typing import Any

from mlemb._settings import FLAG, Rule, either
from mlemb.data.errors import DataError, Option
from mlemb.estimators import naming, validation
from mlemb.features import Features
from mlemb.features.documents import Documents, as_documents
from mlemb.pretrained.text_model import TextModel

RULES: dict[str, Rule] = {
    "text_model": either(
        (lambda v: isinstance(v, str | os.PathLike | TextModel), "a name, a folder or a TextModel"),
        None,
    ),
    "fine_tune": FLAG,
    "descriptions": either(naming.DESCRIPTIONS, None),
}
_LEAST_TO_TUNE = 20


def load(text_model: Any, fine_tune: bool = False, n_rows: int = 0) -> TextModel | None:
    """The text model that the settings ask for."""
    if fine_tune and text_model is None:
        example = Option("text_model", "sentence-transformers/all-MiniLM-L6-v2")
        raise DataError(Option("fine_tune"), " needs a model to start from, such as ", example)
    if fine_tune and n_rows < _LEAST_TO_TUNE:
        problem = f"{n_rows} rows are too few to train a transformer on and to judge it. Leave out "
        raise DataError(problem, Option("fine_tune"))
    is_loaded = isinstance(text_model, TextModel | None)
    return text_model if is_loaded else TextModel.load(text_model)


def check_documents(X: Any) -> Documents:
    """New rows for a model of raw text."""
    if (documents := as_documents(X, is_expected=True)) is None:
        raise ValueError(
            "The model was fitted on raw text, so X must be a list of strings, or a table that has "
            "passed through the same TableEncoder."
        )
    return documents


def as_rows(estimator: Any, X: Any, fitted: Features | None) -> Documents:
    """Checked rows of raw text, or of numbers, which are documents without a text."""
    if fitted is None and (documents := as_documents(X)) is not None:
        estimator.n_features_in_ = documents.shape[1]
        return documents
    if getattr(fitted, "n_texts", 0):
        return check_documents(X)
    return Documents.of_numbers(validation.check_features(estimator, X, reset=fitted is None))


def refuse_without_text(settings: Mapping[str, Any]) -> None:
    """A setting for text must not go unheeded because X has none."""
    for name in RULES:
        if settings.get(name) is not None and settings[name] is not False:
            raise DataError(
                Option(name),
                " needs raw text, but the rows have none. If a column is text, say so with ",
                Option("kinds", {"NAME": "text"}),
                ". In Python, pass a list of strings, or use TableEncoder(keep_text=True).",
            )
