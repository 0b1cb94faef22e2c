"""What the caller of ``load`` asked for, as the readers receive it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mlemb.data.errors import DataError
from mlemb.data.selection import Labels, locate


@dataclass(frozen=True)
class Options:
    """The arguments of ``load``. ``like`` is the training file's layout, or empty."""

    labels: Labels | None = None
    like: Mapping[str, Any] = field(default_factory=dict)
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    sheet: str | None = None
    tag_separator: str | None = None
    text_columns: str | Sequence[str] = ()
    index_base: int | None = None

    def __post_init__(self) -> None:
        separator, header = self.separator, self.header
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise DataError(f"separator= must be one character, not {separator!r}")
        if self.decimal not in (None, ".", ","):
            raise DataError(f"decimal= must be '.' or ',', not {self.decimal!r}")
        if header is not None and not (isinstance(header, int) and header >= 0):
            raise DataError(f"header= must be a line number, or 0 for none, not {header!r}")
        if self.index_base not in (None, 0, 1):
            raise DataError(f"index_base= must be 0 or 1, not {self.index_base!r}")
        if self.tag_separator == "":
            raise DataError("tag_separator= must not be empty")

    @property
    def skips_labels(self) -> bool:
        """Whether the caller asked for no labels at all."""
        return isinstance(self.labels, str | list | tuple) and len(self.labels) == 0

    @property
    def follows_training_labels(self) -> bool:
        """Whether ``like``, rather than ``labels``, says which columns hold labels."""
        return "label_names" in self.like and (self.labels is None or self.skips_labels)

    def training_labels_in(self, names: Sequence[str]) -> list[int] | None:
        """The positions of those training labels that ``names`` has; None if not followed."""
        if not self.follows_training_labels:
            return None
        tags = self.like.get("tag_column")
        features = set(self.like.get("feature_names", ()))  # One may share its name with a tag.
        for wanted in ([tags] if tags else [], self.like["label_names"]):
            wanted = [name for name in wanted if name not in features]
            if found := [i for i in locate(wanted, names) if i is not None]:
                return list(dict.fromkeys(found))
        return []
