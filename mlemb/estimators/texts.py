"""What a blend does about raw text: its settings, and the members that read it."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from mlemb._settings import FLAG, Rule, either
from mlemb.data.errors import DataError, Option, show_some, suggest
from mlemb.features.documents import Documents, as_documents
from mlemb.features.text import Views
from mlemb.members.names import Meanings, Mentions
from mlemb.members.shortlist import KeywordShortlist, TextShortlist
from mlemb.members.svm import KeywordSvm, Svm
from mlemb.members.tuned import Tuned
from mlemb.pretrained.text_model import TextModel

RULES: dict[str, Rule] = {
    "text_model": either(
        (lambda v: isinstance(v, str | os.PathLike | TextModel), "a name, a folder or a TextModel"),
        None,
    ),
    "fine_tune": FLAG,
    "descriptions": either(
        (
            lambda v: isinstance(v, Mapping) and all(isinstance(t, str) for t in v.values()),
            "a dict from label to text",
        ),
        None,
    ),
}
# Up to this many texts the usual members take little time, and add to those for n-grams.
_FEW_TEXTS = 4096
_LEAST_TO_TUNE = 20


def load(text_model: Any, fine_tune: bool, n_rows: int) -> TextModel | None:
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


def refuse_without_text(settings: Mapping[str, Any]) -> None:
    """A setting for text must not go unheeded because X has none."""
    for name in RULES:
        if settings[name] is not None and settings[name] is not False:
            raise DataError(
                Option(name),
                " needs raw text, but the rows have none. If a column is text, say so with ",
                Option("kinds", {"NAME": "text"}),
                ". In Python, pass a list of strings, or use TableEncoder(keep_text=True).",
            )


def describe(label_names: list[str], descriptions: Mapping[Any, str] | None) -> list[str]:
    """Each label's description, or else its name as words. Empty for a name without a letter."""
    given = {}
    for label, text in (descriptions or {}).items():
        if str(label) not in label_names:
            raise DataError(
                Option("descriptions"),
                f" names the label {label!r}{suggest(str(label), label_names)}, but the labels "
                f"are {show_some(label_names)}.",
            )
        given[str(label)] = text
    return [given.get(name) or _as_words(name) for name in label_names]


def _as_words(name: str) -> str:
    spaced = re.sub(r"[-_/]+|(?<=[a-z])(?=[A-Z])", " ", name).strip()
    return "" if spaced.replace(".", "").replace(" ", "").isdigit() else spaced


def members(
    views: Views,
    names: list[str],
    model: TextModel | None,
    fine_tune: bool,
    verbose: Any,
    shortlisted: bool,
) -> dict[str, Any]:
    """The unfitted members that read text or the labels' ``names``, by their own names."""
    found: dict[str, Any] = {}
    if views.words.nnz:
        found["keywords"] = KeywordShortlist() if shortlisted else KeywordSvm()
    if views.ngrams.nnz:
        found["ngrams"] = TextShortlist() if shortlisted else Svm()
    is_named, vectors = np.array([bool(name) for name in names]), None
    if is_named.any():
        found["mentions"] = Mentions(names=names)
        vectors = None if model is None else model.embed(names, verbose=False) * is_named[:, None]
    if fine_tune:
        found["transformer"] = Tuned(model, vectors if is_named.all() else None, verbose)
    elif vectors is not None:
        found["meanings"] = Meanings(vectors=vectors)
    return found


def worth_their_time(usual: list[str], views: Views) -> list[str]:
    """Of the members for a matrix, those that add to the members for text."""
    if views.n_others or len(views.texts) <= _FEW_TEXTS:
        return usual
    on_embeddings = ("kernel", "network", "low_rank") if views.embeddings.size else ()
    return [name for name in usual if name in on_embeddings]
