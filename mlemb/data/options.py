"""What the caller of ``load`` asked for, as the readers receive it."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from mlemb.data.errors import DataError, Option
from mlemb.data.selection import NUMBER, Labels, fold, locate, select

_FORMS = ("tags", "vector", "questions", "levels")
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "separator": (lambda v: len(v) == 1 and v not in '"\r\n', "one character"),
    "decimal": (lambda v: v in (".", ","), "'.' or ','"),
    "header": (lambda v: isinstance(v, int) and v >= 0, "a line number, or 0 for none"),
    "index_base": (lambda v: v in (0, 1), "0 or 1"),
    "label_base": (lambda v: v in (0, 1), "0 or 1"),
    "tag_separator": (bool, "some text"),
    "label_form": (lambda v: v in _FORMS, "one of " + ", ".join(map(repr, _FORMS))),
    "threshold": (lambda v: isinstance(v, Real) and math.isfinite(v), "a number"),
    "blank": (lambda v: v in ("no", "unknown"), "'no' or 'unknown'"),
    "minus_one": (lambda v: v in ("no", "yes", "unknown"), "'no', 'yes' or 'unknown'"),
}
KEPT = ("label_form", "threshold", "blank", "minus_one", "key")
"""The options that a layout passes on to later files."""


@dataclass(frozen=True)
class Options:
    """The arguments of ``load``. ``like`` is the training file's layout, or empty."""

    labels: Labels | None = None
    columns: Labels | None = None
    drop: Labels | None = None
    like: Mapping[str, Any] = field(default_factory=dict)
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    sheet: str | None = None
    tag_separator: str | None = None
    text_columns: str | Sequence[str] = ()
    index_base: int | None = None
    label_base: int | None = None
    label_form: str | None = None
    threshold: float | None = None
    blank: str | None = None
    minus_one: str | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        for name, (is_valid, rule) in _RULES.items():
            if (value := vars(self)[name]) is not None and not is_valid(value):
                raise DataError(Option(name), f" must be {rule}, not {value!r}")

    @property
    def skips_labels(self) -> bool:
        """Whether the caller asked for no labels at all."""
        return isinstance(self.labels, str | list | tuple) and len(self.labels) == 0

    @property
    def follows_training_labels(self) -> bool:
        """Whether ``like``, rather than ``labels``, says which columns hold labels."""
        return "label_names" in self.like and (self.labels is None or self.skips_labels)

    @property
    def tag_columns(self) -> list[str]:
        """The columns whose cells held the training file's labels, unless each had its own."""
        return list(filter(None, [self.like.get("tag_column"), *self.like.get("more_tags", ())]))

    @property
    def expected_names(self) -> set[str]:
        """Folded column names that the options suggest the header has."""
        names = [*self.like.get("feature_names", ()), *self.tag_columns]
        if isinstance(self.labels, str):
            names += [self.labels, *self.labels.split(",")]
        elif isinstance(self.labels, list | tuple):
            names += map(str, self.labels)
        return {fold(name) for name in names if not NUMBER.fullmatch(name)} - {""}

    def refuse_labels(self, reason: str) -> None:
        """Raises if the caller names label columns in a source that has its own."""
        if self.labels is not None and not self.skips_labels:
            raise DataError(Option("labels"), f" does not apply: {reason}")

    def dropped(self, names: Sequence[str]) -> set[int]:
        """The positions that ``drop`` names. A later file need not have them."""
        with suppress(*[DataError] if self.like else []):
            return set(select([] if self.drop is None else self.drop, names))
        return set()

    def features(self, names: Sequence[str], bookkeeping: Sequence[str] = ()) -> list[int]:
        """The positions of the columns that may be features. A model's own are always kept."""
        like = self.like
        asked = locate([*like.get("feature_names", ()), *like.get("text_columns", ())], names)
        asked += select(self.text_columns, names)
        unused = locate([*bookkeeping, *like.get("left_out", ())], names)
        kept = set(range(len(names))).difference(unused)
        with suppress(*[DataError] if like else []):
            kept = kept if self.columns is None else set(select(self.columns, names))
        return sorted(kept.union(i for i in asked if i is not None) - self.dropped(names))

    def label_columns(self, names: Sequence[str]) -> list[int] | None:
        """The positions that ``labels`` names, or else ``like``. None if neither does."""
        if not self.follows_training_labels:
            return None if self.labels is None else select(self.labels, names)
        features = set(self.like.get("feature_names", ()))  # One may share its name with a tag.
        for wanted in (self.tag_columns, self.like["label_names"]):
            wanted = [name for name in wanted if name not in features]
            if found := [i for i in locate(wanted, names) if i is not None]:
                return list(dict.fromkeys(found))
        return []
