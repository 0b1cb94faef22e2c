"""The parts of a blend that only files of format 2 hold. They predict, and cannot be fitted."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from flax import struct
from scipy.special import logit
from sklearn.preprocessing import normalize

from mlemb.features.documents import Documents
from mlemb.features.inputs import Inputs
from mlemb.features.table_cells import fold
from mlemb.features.terms import TOKEN, unit_rows
from mlemb.features.views import side_by_side
from mlemb.functional._arrays import map_blocks, rows_per_block
from mlemb.functional.sparse import SparseRows, matmul
from mlemb.members.base import as_evidence, floor_of
from mlemb.methods.mincost.stack import Candidates, Stack
from mlemb.training.loop import static


@dataclass(frozen=True)
class NGrams:
    """A vocabulary of ``"words"`` and their pairs, or of runs of two to five ``"characters"``."""

    kind: str
    terms: list[str]
    idf: np.ndarray
    length: float
    reach: int | None = None

    def count(self, texts: np.ndarray) -> sp.csr_array:
        """How often each term occurs in the first ``reach`` characters of each text."""
        numbers = self._numbers
        rows = [Counter(numbers[t] for t in self._split(text) if t in numbers) for text in texts]
        entries = np.array([pair for row in rows for pair in sorted(row.items())], "i").reshape(
            -1, 2
        )
        parts = np.float32(entries[:, 1]), entries[:, 0], np.cumsum([0, *map(len, rows)])
        return sp.csr_array(parts, (len(rows), len(numbers)))

    def tf_idf(self, counts: sp.csr_array) -> sp.csr_array:
        """Logarithmic counts times the idf, in rows of length 1."""
        values = (1 + np.log(counts.data)) * self.idf[counts.indices]
        return unit_rows(sp.csr_array((values, counts.indices, counts.indptr), counts.shape))

    def _split(self, text: str) -> list[str]:
        if self.kind == "words":
            tokens = TOKEN.findall(fold(text[: self.reach]))
            return [*tokens, *map(" ".join, pairwise(tokens))]
        padded = [f" {word} " for word in fold(text[: self.reach]).split()]
        return [w[i : i + n] for w in padded for n in range(2, 6) for i in range(len(w) - n + 1)]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {term: i for i, term in enumerate(self.terms)}


@dataclass(frozen=True)
class NGramFeatures:
    """The views of raw text, from each column's vocabularies and a frozen text model.

    ``mentions`` is the vocabulary of the labels' names, and ``center`` the mean embedding.
    """

    words: list[NGrams]
    characters: list[NGrams]
    in_matrix: list[np.ndarray]
    n_others: int
    model: Any
    scaler: Any
    mentions: NGrams | None = None
    center: Any = None
    keeps_texts: bool = False

    @property
    def n_texts(self) -> int:
        """The number of text columns."""
        return len(self.words)

    def transform(self, X: Documents) -> Inputs:
        """The views of new rows."""
        X.check_shape(self.n_texts, self.n_others)
        counts = [each.count(column) for each, column in zip(self.words, X.texts.T, strict=True)]
        words = list(map(NGrams.tf_idf, self.words, counts))
        runs = [a.tf_idf(a.count(col)) for a, col in zip(self.characters, X.texts.T, strict=True)]
        present = [
            (c > 0) * (a.idf**0.5 / a.length) for a, c in zip(self.words, counts, strict=True)
        ]
        sparse = {"words": side_by_side(present), "ngrams": side_by_side(words + runs)}
        if self.mentions is not None:
            sparse["mentions"] = self.mentions.count(X.joined) > 0
        views: dict[str, Any] = {
            k: SparseRows.from_scipy(v, multiple=256) for k, v in sparse.items()
        }
        own = [unit_rows(w[:, kept]) for w, kept in zip(words, self.in_matrix, strict=True)]
        if self.model is not None:
            views["embeddings"], *_ = own = [self.model.embed(X.joined, verbose=X.verbose)]
            views["meanings"] = normalize(own[0] - (0 if self.center is None else self.center))
        views["matrix"] = self.scaler.transform(side_by_side([X.table, *own]))
        views["identity"] = _digests(X.joined, views["matrix"][:, : self.n_others])
        return Inputs(views | ({"texts": X.joined} if self.keeps_texts else {}))


def _digests(texts: np.ndarray, others: Any) -> np.ndarray:
    others, digests = sp.csr_array(others).sorted_indices(), []
    for text, (start, end) in zip(texts, pairwise(others.indptr), strict=True):
        row = fold(text), others.indices[start:end].tolist(), others.data[start:end].tolist()
        digests.append(hashlib.blake2b(json.dumps(row).encode()).digest())
    return np.frombuffer(b"".join(digests), "<i2").reshape(len(digests), -1) / np.float32(2**15)


class Duplicates(struct.PyTreeNode):
    """For a row near a projected training row: how many of those had each label, and lacked it."""

    on_host = False
    projection: Any
    points: Any
    counts: Any
    radius: Any
    view: str = static()

    def evidence(self, x: Any) -> jax.Array:
        """The counts, or 0, shape ``[n, L, 2]``."""

        def counts(z: jax.Array) -> jax.Array:
            squares = jnp.sum((z[:, None] - self.points[None]) ** 2, -1)
            return (
                self.counts[squares.argmin(1)] * (squares.min(1) <= self.radius**2)[:, None, None]
            )

        with jax.default_matmul_precision("highest"):
            return map_blocks(counts, matmul(x, self.projection), rows_per_block(self.points.size))


class StackWithDuplicates(Stack):
    """Takes the stack's log odds as a beta prior of this ``strength``, and adds those counts."""

    strength: Any = None

    def __call__(self, evidence: dict[str, Any]) -> Candidates:
        """Each row's candidates."""
        (indices, logits), counts = super().__call__(evidence), evidence["copies"]
        yes, no = (self.strength * jax.nn.sigmoid(sign * logits) + 1e-30 for sign in (1, -1))
        after = jnp.log(yes + counts[..., 0]) - jnp.log(no + counts[..., 1])
        return Candidates(indices, jnp.where(counts.any(-1), after, logits))


@dataclass(frozen=True)
class Shortlist:
    """Linear SVMs for the ``length`` labels whose centroids a row is most like."""

    on_host = True
    length: int
    centroids: Any
    offsets: Any
    coefficients: Any
    intercepts: Any
    prior: Any
    view: str

    def evidence(self, X: Any) -> np.ndarray:
        """The SVMs' log odds, a version that is flat at the low end, and the likeness."""
        likeness, margins = (
            _dense(X.astype("f") @ a) for a in (self.centroids, self.coefficients.T)
        )
        likeness, base = likeness - self.offsets, logit(self.prior)
        is_listed, length = np.zeros(likeness.shape, bool), min(self.length, len(base))
        np.put_along_axis(is_listed, np.argpartition(likeness, -length, 1)[:, -length:], True, 1)
        scores = as_evidence(floor_of(self.prior) + 0.02, (1 + margins + self.intercepts) / 2, np)
        largest = np.maximum(np.abs(likeness).max(1, keepdims=True), 1e-12)
        flat = base + is_listed * np.logaddexp(0, scores + 2)
        return np.dstack(
            [np.where(is_listed, scores, base - 2), flat, base + 4 * likeness / largest]
        )


def _dense(X: Any) -> np.ndarray:
    return X.toarray() if sp.issparse(X) else X
