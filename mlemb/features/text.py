"""From raw text to the views that the members of a blend take."""

import hashlib
import json
import warnings
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy.sparse as sp

from mlemb.features.documents import Documents
from mlemb.features.ngrams import NGrams, unit_rows
from mlemb.features.scaling import Features, Scaler, Unscaled
from mlemb.features.table_cells import fold

if TYPE_CHECKING:
    from mlemb.pretrained.text_model import TextModel

_MATRIX_WORDS = 20_000


@dataclass(frozen=True)
class Views:
    """The same rows in several forms. A member's ``view`` names the one that it takes.

    Attributes:
        matrix: The table's other columns and the embeddings, or without those the words, scaled.
        words: The presence of words and word pairs.
        ngrams: Their tf-idf, and that of character n-grams.
        embeddings: The frozen text model's vectors; no columns without one.
        texts: One string a row.
        n_others: How many of the matrix's first columns are not from the texts.
    """

    matrix: Any
    words: sp.csr_array
    ngrams: sp.csr_array
    embeddings: np.ndarray
    texts: np.ndarray
    n_others: int

    @property
    def shape(self) -> tuple[int, int]:
        """That of the matrix."""
        return self.matrix.shape

    @property
    def whole(self) -> Self:
        """The view of a member that takes several."""
        return self

    @property
    def identity(self) -> np.ndarray:
        """A digest of each row. The matrix knows neither word order nor the end of a long text."""
        others = sp.csr_array(self.matrix[:, : self.n_others]).sorted_indices()
        digests = []
        for text, (start, end) in zip(self.texts, pairwise(others.indptr), strict=True):
            row = fold(text), others.indices[start:end].tolist(), others.data[start:end].tolist()
            digests.append(hashlib.blake2b(json.dumps(row).encode()).digest())
        return np.frombuffer(b"".join(digests), "<i2").reshape(len(digests), -1) / np.float32(2**15)

    def __getitem__(self, which: Any) -> Self:
        views = {name: v[which] for name, v in vars(self).items() if name != "n_others"}
        return replace(self, **views)


@dataclass(frozen=True)
class TextFeatures:
    """The n-grams of each text column, a frozen text model, and the scaling of the matrix.

    Attributes:
        words: For each text column, its word n-grams.
        characters: And its character n-grams.
        in_matrix: For each text column, which of the former join the matrix.
        n_others: The number of features of the table's other columns.
        model: The frozen text model, or None.
        scaler: Scales the matrix.
    """

    words: list[NGrams]
    characters: list[NGrams]
    in_matrix: list[np.ndarray]
    n_others: int
    model: "TextModel | None"
    scaler: Features

    @classmethod
    def fit_transform(
        cls, X: Documents, weights: np.ndarray, model: "TextModel | None", scale: bool, verbose: Any
    ) -> tuple[Self, Views]:
        """Learn from the training rows, and return their views too, to embed them only once."""
        words, characters = (
            [NGrams.fit(kind, column) for column in X.texts.T] for kind in ("words", "characters")
        )
        in_matrix = [
            np.flatnonzero([" " not in term for term in each.terms])[:_MATRIX_WORDS]
            for each in words
        ]
        raw = cls(words, characters, in_matrix, X.table.shape[1], model, Unscaled())
        views = raw._views(X, verbose)
        if not views.matrix.shape[1]:
            raise ValueError(
                f"No word occurs in two of these {len(weights):,} texts, so there is nothing to "
                "learn from. Give more rows, or a text_model without fine_tune."
            )
        scaler = Scaler.fit(views.matrix, weights) if scale else Unscaled()
        # A text without a known word is nothing unusual, and has other views.
        scaler = replace(scaler, expects_empty=True) if isinstance(scaler, Scaler) else scaler
        return replace(raw, scaler=scaler), replace(views, matrix=scaler.transform(views.matrix))

    def transform(self, X: Documents) -> Views:
        """The views of new rows."""
        if (found := (X.texts.shape[1], X.table.shape[1])) != (len(self.words), self.n_others):
            raise ValueError(
                f"The model was fitted on {len(self.words)} text column(s) and {self.n_others} "
                f"other feature(s), but X has {found[0]} and {found[1]}."
            )
        views = self._views(X, "auto")
        if not self.n_others and self.model is None:
            _warn_of_unknown(views)
        return replace(views, matrix=self.scaler.transform(views.matrix))

    def _views(self, X: Documents, verbose: Any) -> Views:
        present, words, characters = [], [], []
        for of_words, of_characters, column in zip(
            self.words, self.characters, X.texts.T, strict=True
        ):
            present.append(of_words.presence(counts := of_words.count(column)))
            words.append(of_words.tf_idf(counts))
            characters.append(of_characters.tf_idf(of_characters.count(column)))
        texts, embeddings = X.joined, np.zeros((X.shape[0], 0), np.float32)
        if self.model is None:
            own = [unit_rows(w[:, kept]) for w, kept in zip(words, self.in_matrix, strict=True)]
        else:
            own = [embeddings := self.model.embed(texts, verbose=verbose)]
        matrix, ngrams = _side_by_side([X.table, *own]), _side_by_side(words + characters)
        return Views(matrix, _side_by_side(present), ngrams, embeddings, texts, self.n_others)


def _side_by_side(blocks: list[Any]) -> Any:
    if not any(map(sp.issparse, blocks)):
        return np.hstack(blocks)
    return sp.hstack([sp.csr_array(block) for block in blocks], "csr")


def _warn_of_unknown(views: Views) -> None:
    if len(unknown := np.flatnonzero((np.diff(views.ngrams.indptr) == 0) & (views.texts != ""))):
        warnings.warn(
            f"{len(unknown):,} text(s) share no n-gram with the training texts, first row "
            f"{unknown[0]}. What is predicted for them rests on no evidence.",
            stacklevel=2,
        )
