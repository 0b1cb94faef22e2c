"""Members that compare a text with each label's name or description.

They learn two numbers for all labels together, so they serve a label however few its rows are.
"""

import re
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit, logit

from mlemb.features.ngrams import NGrams, characters
from mlemb.features.table_cells import fold
from mlemb.members.host import HostMember
from mlemb.members.rows import Sample
from mlemb.training.data import as_labels

_MATCHED_LABELS, _FITTED_LABELS, _FEWEST_ROWS = 2**24, 2**19, 128


class _Match(HostMember):
    """Log odds that rise in a straight line with how well a text matches a label."""

    takes_sparse_labels: ClassVar[bool] = True
    slope: Any = None
    intercepts: Any = None

    def prepared(self, X: Any) -> Self:
        """A copy that has learned what ``match`` needs from the training rows."""
        raise NotImplementedError

    def match(self, X: Any) -> np.ndarray:
        """How well each row matches each label, shape ``(n, L)``."""
        raise NotImplementedError

    def cross_fit(self, seed: int, sample: Sample) -> tuple[Self, np.ndarray]:
        """Two numbers cannot memorise a row, so the evidence needs no folds."""
        fitted = self.fit(seed, sample)
        return fitted, fitted.evidence(sample.X)

    def fit(self, seed: int, sample: Sample) -> Self:
        """Find the line."""
        member, base = self.prepared(sample.X), logit(sample.prior)
        order = np.random.default_rng(seed).permutation(len(sample.weights))
        match = member.match(sample.X[order[: _MATCHED_LABELS // len(base)]])
        center, spread = match.mean(0), max(float(np.sqrt(match.var(0).mean())), 1e-6)
        some = order[: max(_FITTED_LABELS // len(base), min(len(match), _FEWEST_ROWS))]
        z, labels = (match[: len(some)] - center) / spread, as_labels(sample.labels[some])
        weights = sample.effective_weights[some, None] * ~np.isnan(labels)

        def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
            logits = base + line[0] * z + line[1]
            errors = np.logaddexp(0, logits) - logits * (labels == 1)
            slopes = weights * (expit(logits) - (labels == 1))
            gradient = np.array([np.sum(slopes * z), slopes.sum()])
            return np.sum(weights * errors) + line @ line / 2, gradient + line

        slope, shift = minimize(loss, np.zeros(2), jac=True, bounds=[(0, None), (None, None)]).x
        slope /= spread
        return member.replace(slope=float(slope), intercepts=base + shift - slope * center)

    def evidence(self, X: Any) -> np.ndarray:
        """Log odds, shape ``(n, L)``."""
        return self.slope * self.match(X) + self.intercepts


class Mentions(_Match):
    """How much of a label's name a text holds, in character n-grams weighted by their rarity.

    Attributes:
        names: Each label's name or description, or a list of them, of which the best counts.
        ngrams: Those of all names.
        shares: Each one's share of each name, sparse, shape ``(terms, names)``.
    """

    view: ClassVar[str] = "texts"
    names: Any = None
    ngrams: Any = None
    shares: Any = None

    def prepared(self, X: Any) -> Self:
        """Learn how rare the names' n-grams are."""
        names = [name for each in self._lists for name in each]
        terms = sorted({term for name in names for term in characters(name)})
        ngrams = NGrams.fit("characters", X, terms)
        weights = (ngrams.count(names) > 0).multiply(ngrams.idf[None])
        shares = weights.multiply(1 / np.maximum(weights.sum(1), 1e-6)[:, None])
        return self.replace(ngrams=ngrams, shares=sp.csr_array(shares.T, dtype=np.float32))

    def match(self, X: Any) -> np.ndarray:
        """The shares."""
        shares = ((self.ngrams.count(X) > 0) @ self.shares).toarray()
        return np.maximum.reduceat(shares, np.cumsum([0, *map(len, self._lists[:-1])]), 1)

    @property
    def _lists(self) -> list[list[str]]:
        return [[each] if isinstance(each, str) else each or [""] for each in self.names]


class Meanings(_Match):
    """The cosine between a text's embedding and a label's, seen from the mean of their kinds.

    Attributes:
        vectors: The labels' embeddings, shape ``(L, d)``; zeros for one without a name.
        center: The mean embedding of the training texts.
    """

    view: ClassVar[str] = "embeddings"
    vectors: Any = None
    center: Any = None

    def prepared(self, X: Any) -> Self:
        """Take away what all names have in common, and what all texts have."""
        center, is_named = X.mean(0), self.vectors.any(1, keepdims=True)
        own = self.vectors.mean(0, where=is_named) if is_named.sum() > 1 else center
        return self.replace(vectors=_unit(self.vectors - own) * is_named, center=center)

    def match(self, X: Any) -> np.ndarray:
        """The cosines."""
        return _unit(X - self.center) @ self.vectors.T


class WordMeanings(_Match):
    """The cosine between a label's embedding and that of the text's nearest word.

    As a whole, a text with several labels means each only a little. One of its words may mean it.

    Attributes:
        model: The text model.
        vectors: As in ``Meanings``.
        center: The mean embedding of the training texts' words.
    """

    view: ClassVar[str] = "texts"
    model: Any = None
    vectors: Any = None
    center: Any = None

    def prepared(self, X: Any) -> Self:
        """Take away what all names have in common, and what all words have."""
        meanings = Meanings(vectors=self.vectors).prepared(self._embedded(X)[1])
        return self.replace(vectors=meanings.vectors, center=meanings.center)

    def match(self, X: Any) -> np.ndarray:
        """The cosines."""
        rows, words = self._embedded(X)
        cosines = _unit(words - self.center) @ self.vectors.T
        return np.array([cosines[row].max(0, initial=0) for row in rows])

    def _embedded(self, X: Any) -> tuple[list[list[int]], np.ndarray]:
        """The numbers of each text's words, and the embedding of each number."""
        numbers = {".": 0}
        rows = [
            [numbers.setdefault(w, len(numbers)) for w in re.findall(r"\w+", fold(t))] for t in X
        ]
        return rows, self.model.embed(list(numbers), verbose=False)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
