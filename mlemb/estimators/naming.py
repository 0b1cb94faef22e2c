"""What the labels are called, and labels that come without rows."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from mlemb._settings import Rule
from mlemb.data.conversions import from_sparse_frame, label_frame
from mlemb.data.errors import DataError, Option, show_some, suggest
from mlemb.features.table_cells import fold

# A letter, or a sign such as an emoji.
_WORD = re.compile(r"[A-Za-z]|[^\x00-\x7f]")


def _are_texts(value: Any) -> bool:
    texts = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(text, str) for text in texts)


DESCRIPTIONS: Rule = (
    lambda v: isinstance(v, Mapping) and all(map(_are_texts, v.values())),
    "a dict from label to a text or a list of texts",
)


def describe(labels: Sequence[str], descriptions: Mapping[Any, Any] | None) -> list[list[str]]:
    """Each label's descriptions, and its name as words, unless a digit shows it to be a code."""
    given = {str(label): texts for label, texts in (descriptions or {}).items()}
    for label in given.keys() - set(labels):
        raise DataError(
            Option("descriptions"),
            f" names the label {label!r}{suggest(label, labels)}, but the labels are "
            f"{show_some(labels)}.",
        )
    found = []
    for label in labels:
        texts = given.get(label, [])
        texts = [text.strip() for text in ([texts] if isinstance(texts, str) else texts)]
        is_code = any(texts) and re.search(r"\d", label)
        found.append([*filter(None, dict.fromkeys([*texts, "" if is_code else _as_words(label)]))])
    return found


def with_described(tags: pd.DataFrame, descriptions: Mapping[Any, Any] | None) -> pd.DataFrame:
    """Labels that were lists of tags, with an empty column for each other described label."""
    known = set(tags.columns)
    if not (new := [label for label in map(str, descriptions or ()) if label not in known]):
        return tags
    warnings.warn(
        f"{len(new):,} described label(s) have no rows, and are appended: {show_some(new)}"
        f"{suggest(new[0], list(known)) if len(new) == 1 else ''}.",
        stacklevel=5,
    )
    old = sp.csr_array(from_sparse_frame(tags))
    both = sp.hstack([old, sp.csr_array((len(tags), len(new)), dtype=old.dtype)], "csr")
    return label_frame(both, [*tags.columns, *new])


def check_new(labels: Any, known: Sequence[str], descriptions: Any) -> dict[str, list[str]]:
    """The argument of ``add_labels`` as a dict from each new label to its texts.

    A listed name has the estimator's ``descriptions``. Case and outer spaces make no other label.
    """
    is_listed = isinstance(labels, Iterable) and not isinstance(labels, str | bytes | Mapping)
    names = [*(sorted(labels, key=str) if isinstance(labels, set) else labels)] if is_listed else []
    if not (all(isinstance(name, str) for name in names) if is_listed else DESCRIPTIONS[0](labels)):
        raise ValueError(
            f"add_labels takes a list of names or {DESCRIPTIONS[1]}, not {labels!r:.80}."
        )
    names = list(map(str, names if is_listed else labels))
    if not all(name.strip() for name in names):
        raise ValueError("A new label's name is blank.")
    counts = Counter(map(fold, names))
    if twice := [*dict.fromkeys(name for name in names if counts[fold(name)] > 1)]:
        raise ValueError(f"These labels are given more than once: {show_some(twice)}.")
    if old := [name for name in known if fold(name) in counts]:
        raise ValueError(f"The model already has the label(s) {show_some(old)}.")
    given = {k: v for k, v in (descriptions or {}).items() if k in names} if is_listed else labels
    found = dict(zip(names, describe(names, given), strict=True))
    if mute := [name for name, texts in found.items() if not _WORD.search("".join(texts))]:
        raise ValueError(
            f"A label without rows needs words, but these have none: {show_some(mute)}. Describe "
            f"them, as in {{{mute[0]!r}: 'a lost parcel'}}."
        )
    return found


def note_new(estimator: Any, new: Mapping[str, list[str]]) -> None:
    """Append labels to what an estimator says of its labels."""
    estimator.label_names_ = np.array([*estimator._label_names, *new], object)
    estimator.label_counts_ = np.pad(estimator.label_counts_, (0, len(new)))
    estimator.descriptions_ = [*estimator.descriptions_, *new.values()]
    estimator._set_label_count(len(estimator.label_names_))


def _as_words(name: str) -> str:
    spaced = re.sub(r"[-_/]+|(?<=[a-z])(?=[A-Z])", " ", name).strip()
    return "" if spaced.replace(".", "").replace(" ", "").isdigit() else spaced
