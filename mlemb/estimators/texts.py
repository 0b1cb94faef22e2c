"""The settings for raw text and images, and checks of rows that hold them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlemb._settings import COUNT, FLAG, POSITIVE, Rule, either
from mlemb.data.errors import DataError, Option
from mlemb.estimators import naming, validation
from mlemb.features import Features, images
from mlemb.features.documents import Documents, as_documents
from mlemb.features.tokens import embed_names
from mlemb.features.views import side_by_side
from mlemb.members.tuned import Tuned
from mlemb.pretrained.image_model import ImageModel
from mlemb.pretrained.text_model import TextModel

_TUNING = {"epochs": POSITIVE, "batch_size": COUNT, "learning_rate": POSITIVE}
_LEAST_TO_TUNE = 20


def _are_tuning_settings(value: Any) -> bool:
    items = value.items() if isinstance(value, Mapping) else ()
    return bool(items) and all(name in _TUNING and _TUNING[name][0](each) for name, each in items)


def _model_rule(cls: type) -> Rule:
    wanted = f"a name, a folder or a loaded {cls.__name__}"
    return either((lambda value: isinstance(value, str | os.PathLike | cls), wanted), None)


RULES: dict[str, Rule] = {
    "text_model": _model_rule(TextModel),
    "image_model": _model_rule(ImageModel),
    "fine_tune": (
        lambda value: FLAG[0](value) or _are_tuning_settings(value),
        "True, False, or a dict with a positive epochs, batch_size or learning_rate",
    ),
    "descriptions": either(naming.DESCRIPTIONS, None),
}


def load(model: Any, cls: Any = TextModel) -> Any:
    """The pretrained model that a setting asks for, or None."""
    return model if model is None or isinstance(model, cls) else cls.load(model)


def check_tuning(estimator: Any, n_rows: int) -> None:
    """Refuse to fine-tune without a model or without enough rows."""
    if estimator.fine_tune and estimator.text_model is None and estimator.image_model is None:
        example = Option("text_model", "sentence-transformers/all-MiniLM-L6-v2")
        raise DataError(Option("fine_tune"), " needs a model to start from, such as ", example)
    if estimator.fine_tune and n_rows < _LEAST_TO_TUNE:
        problem = f"{n_rows} rows are too few to train a transformer on and to judge it. Leave out "
        raise DataError(problem, Option("fine_tune"))


def tuned(estimator: Any) -> Tuned:
    """The member that fine-tunes the text model, or without one the image model."""
    model, names, settings = estimator.text_model_, estimator.descriptions_, estimator.fine_tune
    return Tuned(
        model or estimator.image_model_,
        embed_names(model, names) if all(names) else None,
        estimator.verbose,
        bool(estimator.data_parallel),
        dict(settings) if isinstance(settings, Mapping) else None,
        "texts" if model else "images",
    )


def embed_images(estimator: Any, X: Any, fitted: Features | None) -> Any:
    """The rows with their images' embeddings as further features. A fit sets ``image_model_``.

    The result is a matrix, unless it has texts too, or the images are to be fine-tuned on.
    """
    model = getattr(estimator, "image_model" if fitted is None else "image_model_", None)
    is_vector = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) in (1, 4)
    has_encoder = getattr(estimator, "encoder", None) is not None
    if model is None:
        is_named = is_vector and fitted is None and not has_encoder
        if getattr(X, "images", None) is not None or (is_named and images.are_images(X)):
            example = Option("image_model", "facebook/dinov2-small")
            raise DataError("The rows hold images, which need a fit with a model such as ", example)
        return X
    if is_vector and len(X):
        X = replace(Documents.of_numbers(np.zeros((len(X), 0), "f")), images=images.located(X))
    if has_encoder:
        raise ValueError("Give image_model or encoder, not both.")
    if getattr(X, "images", None) is None:
        raise DataError(
            Option("image_model"),
            " needs images. If a column names them, say so with ",
            Option("kinds", {"NAME": "image"}),
            ". In Python, pass a list of paths or images, even of one, or use "
            "TableEncoder(keep_images=True).",
        )
    verbose, keeps = estimator.verbose and "auto", getattr(fitted, "keeps_images", False)
    if fitted is None:
        model = estimator.image_model_ = load(model, ImageModel)
        verbose, tunes = estimator.verbose, getattr(estimator, "fine_tune", False)
        keeps = tunes and estimator.text_model is None
    table = side_by_side([X.table, images.embeddings(model, X.images, verbose, X.index)])
    if not (keeps or X.texts.shape[1]):
        return table
    return replace(X, table=table, images=X.images if keeps else None)


def as_rows(estimator: Any, X: Any, fitted: Features | None) -> Documents:
    """Checked rows of raw text, or of numbers, which are documents without a text."""
    is_expected = bool(getattr(fitted, "n_texts", 0))
    may_be = fitted is None or is_expected or getattr(fitted, "keeps_images", False)
    if may_be and (documents := as_documents(X, is_expected)) is not None:
        if fitted is None:
            estimator.n_features_in_ = documents.shape[1]
        return replace(documents, verbose=estimator.verbose and "auto")
    if is_expected:
        raise ValueError(
            "The model was fitted on raw text, so X must be a list of strings, or a table that has "
            "passed through the same TableEncoder."
        )
    return Documents.of_numbers(validation.check_features(estimator, X, reset=fitted is None))


def refuse_without_text(settings: Mapping[str, Any]) -> None:
    """A setting for text must not go unheeded because X has none."""
    for name in ("text_model", "fine_tune", "descriptions"):
        if settings.get(name) is not None and settings[name] is not False:
            raise DataError(
                Option(name),
                " needs raw text, but the rows have none. If a column is text, say so with ",
                Option("kinds", {"NAME": "text"}),
                ". In Python, pass a list of strings, or use TableEncoder(keep_text=True).",
            )
