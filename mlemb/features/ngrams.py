"""Word and character n-grams of text.

Model files store the terms that these functions returned for the training rows, so a change in how
they split text changes the predictions of saved models.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import scipy.sparse as sp

from mlemb.features.table_cells import fold

# Thai, Lao, Burmese, Khmer, kana and Chinese characters have no spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# Accents and vowel signs are parts of words, though \w leaves them out.
_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
TOKEN = re.compile(rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])+|\S")
_LEAST_ROWS, _MOST_TERMS = 2, 200_000
# Character n-grams take about 50 bytes a character in a fit, and add little to long texts.
_MOST_CHARACTERS, _LEAST_REACH = 2**23, 64


@dataclass(frozen=True)
class NGrams:
    """The n-grams of one kind that the training texts share.

    Attributes:
        kind: ``"words"`` are single tokens and pairs of them. A punctuation mark, an emoji and a
            character of a script without spaces are tokens too. ``"characters"`` are runs of two
            to five within a word.
        terms: The n-grams that have a feature.
        idf: Their inverse document frequencies.
        length: The root of the mean sum of idf over the terms of a training text.
        reach: How many of a text's first characters are read, or None for all.
    """

    kind: str
    terms: list[str]
    idf: np.ndarray
    length: float
    reach: int | None = None

    @classmethod
    def fit(cls, kind: str, texts: Sequence[str], terms: list[str] | None = None) -> Self:
        """Learn the idf of the given ``terms``, or else of the most frequent ones."""
        is_large = kind == "characters" and sum(map(len, texts)) > _MOST_CHARACTERS
        reach = max(_MOST_CHARACTERS // len(texts), _LEAST_REACH) if is_large else None
        numbers = {term: i for i, term in enumerate(terms or ())}
        counts = _count(kind, [text[:reach] for text in texts], numbers, grow=terms is None)
        rows = np.bincount(counts.indices, minlength=len(numbers))
        if terms is None:
            # Ties go by the alphabet, so that the order of the rows does not matter.
            frequent = sorted((-rows[i], t) for t, i in numbers.items() if rows[i] >= _LEAST_ROWS)
            terms = [term for _, term in frequent[:_MOST_TERMS]]
            rows = rows[[numbers[term] for term in terms]]
        idf = 1 + np.log((1 + len(texts)) / (1 + rows))
        length = float(np.sqrt(rows @ idf / len(texts))) or 1.0
        return cls(kind, terms, idf.astype(np.float32), length, reach)

    def count(self, texts: Iterable[str]) -> sp.csr_array:
        """How often each term occurs in each text."""
        return _count(self.kind, [text[: self.reach] for text in texts], self._numbers)

    def tf_idf(self, counts: sp.csr_array) -> sp.csr_array:
        """Logarithmic counts times the idf, in rows of length 1."""
        return unit_rows(_with(counts, (1 + np.log(counts.data)) * self.idf[counts.indices]))

    def presence(self, counts: sp.csr_array) -> sp.csr_array:
        """A value for each term that occurs, which the rest of the text does not change."""
        return _with(counts, np.sqrt(self.idf[counts.indices]) / self.length)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {term: i for i, term in enumerate(self.terms)}


def unit_rows(X: sp.csr_array) -> sp.csr_array:
    """Scale each row that is not all zeros to length 1."""
    lengths = np.repeat(np.sqrt(X.power(2).sum(1)), np.diff(X.indptr))
    return _with(X, X.data / lengths)


def words(text: str) -> list[str]:
    """The tokens of a text, and each pair of neighbours with a space between them."""
    tokens = TOKEN.findall(fold(text))
    return [*tokens, *map(" ".join, pairwise(tokens))]


def characters(text: str) -> list[str]:
    """The runs of two to five characters in each word, whose ends a space marks."""
    padded = [f" {word} " for word in fold(text).split()]
    return [w[i : i + n] for w in padded for n in range(2, 6) for i in range(len(w) - n + 1)]


def _with(X: sp.csr_array, values: np.ndarray) -> sp.csr_array:
    return sp.csr_array((values, X.indices.copy(), X.indptr), X.shape)


def _count(
    kind: str, texts: list[str], numbers: dict[str, int], grow: bool = False
) -> sp.csr_array:
    if kind == "words":
        return _matrix(map(words, texts), numbers, grow)
    # Most words recur, so each is taken apart only once.
    distinct: dict[str, int] = {}
    uses = _matrix((fold(text).split() for text in texts), distinct, grow=True)
    return uses @ _matrix(map(characters, distinct), numbers, grow)


def _matrix(documents: Iterable[list[str]], numbers: dict[str, int], grow: bool) -> sp.csr_array:
    """Counts of the terms that have a number. With ``grow``, a new term gets the next one."""
    columns: list[int] = []
    ends = [0]
    for terms in documents:
        if grow:
            columns += [numbers.setdefault(term, len(numbers)) for term in terms]
        else:
            columns += [numbers[term] for term in terms if term in numbers]
        ends.append(len(columns))
    parts = np.ones(len(columns), np.float32), np.array(columns, np.int32), np.array(ends, np.int32)
    counts = sp.csr_array(parts, (len(ends) - 1, len(numbers)))
    counts.sum_duplicates()
    return counts
