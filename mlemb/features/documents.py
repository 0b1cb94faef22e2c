"""Rows that hold raw text or images."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mlemb.data.errors import warn
from mlemb.serving.cells import as_strings, joined


@dataclass(frozen=True)
class Documents:
    """Each row's texts and images, and the features of its other columns.

    Attributes:
        texts: Strings, shape ``(n, k)``. A missing one is empty.
        table: An array or a CSR matrix, shape ``(n, p)``, where ``p`` may be 0.
        images: Paths or Pillow images, shape ``(n, m)``, or None.
        index: What a message calls each row, or None for its position.
        verbose: Whether embedding the texts shows progress: always, never, or for ``"auto"``.
    """

    texts: np.ndarray
    table: Any
    images: Any = None
    index: Any = None
    verbose: bool | str = False

    @classmethod
    def of_numbers(cls, table: Any) -> Self:
        """Rows that have no text."""
        return cls(np.empty((table.shape[0], 0), object), table)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows, and of texts and features together."""
        return len(self.texts), self.texts.shape[1] + self.table.shape[1]

    @property
    def joined(self) -> np.ndarray:
        """One string a row, with a line for each of its texts."""
        return np.array([*map(joined, self.texts)], object)

    def check_shape(self, n_texts: int, n_columns: int) -> None:
        """Refuse rows of another form than a model was fitted on."""
        if (found := (self.texts.shape[1], self.table.shape[1])) != (n_texts, n_columns):
            raise ValueError(
                f"The model was fitted on {n_texts} text column(s) and {n_columns} other "
                f"feature(s), but X has {found[0]} and {found[1]}."
            )

    def __getitem__(self, which: Any) -> Self:
        images = None if self.images is None else self.images[which]
        return type(self)(self.texts[which], self.table[which], images, verbose=self.verbose)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        if self.images is not None:
            raise ValueError(
                "Only a model with an image_model reads images. Leave out keep_images."
            )
        raise ValueError(
            "Only MinCostClassifier and DualEncoder read the raw text that "
            "TableEncoder(keep_text=True) passes on. For this model, leave out keep_text."
        )


def as_documents(X: Any, is_expected: bool = False) -> Documents | None:
    """Documents as they are, or made of a vector. Unless text is expected, that must hold some."""
    if isinstance(X, Documents):
        return X
    if isinstance(X, str | bytes):
        raise ValueError("X is a single string. Pass a list of texts, such as [text].")
    if not isinstance(X, list | tuple) and len(getattr(X, "shape", ())) != 1:
        return None
    if not (is_expected or any(isinstance(cell, str) for cell in X)):
        return None
    if not len(X):
        raise ValueError("X has no rows.")
    texts = as_strings(X)
    if any(texts) and not any(isinstance(cell, str) for cell in X):
        raise ValueError("The model was fitted on raw text, but X holds no string.")
    if len(blank := np.flatnonzero(texts == "")):
        warn(
            f"{len(blank):,} text(s) are blank or missing, the first of them row {blank[0]}. What "
            "is predicted for them rests on no evidence."
        )
    return Documents(texts[:, None], np.zeros((len(X), 0)))
