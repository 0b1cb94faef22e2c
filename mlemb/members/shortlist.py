"""Thousands of labels in two steps: a shortlist for each row, and an SVM for each label on it."""

from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import logit
from sklearn.svm import LinearSVC

from mlemb._settings import COUNT, POSITIVE, check_fields
from mlemb.members import rows, svm
from mlemb.members.host import HostMember
from mlemb.members.rows import Sample, present_labels
from mlemb.methods.mincost.members import as_evidence, floor_of

# The mean of few rows is noisy, so a centroid of n rows is shrunk to the length sqrt(n / (n + 4)).
_SHRINKAGE = 4.0
_CENTROID_COLUMNS = 128
_MOST_ROWS, _RANDOM_ROWS = 8192, 16
# A machine keeps this many weights, and two more for each row that has its label.
_FEWEST_WEIGHTS = 256
_OFF_THE_LIST = -2.0
_BLOCK_CELLS = 2**22


class Shortlist(HostMember):
    """A row's shortlist is the labels whose centroids it is most like. Linear SVMs judge those.

    Each machine learns from the rows that have its label, and from those that shortlist it in vain.
    So the work grows with the length of the list, and hardly with the number of labels.

    Attributes:
        length: How many labels a row shortlists.
        C: The weight of the machines' loss, for rows of length 1.
        centroids: How each label's rows differ from the mean row, shape ``(p, L)``.
        offsets: The mean row's product with each.
        coefficients: The machines' weights, sparse, shape ``(L, p)``.
        intercepts: Shape ``(L,)``.
        prior: Each label's frequency.
    """

    takes_sparse_labels: ClassVar[bool] = True
    penalty: ClassVar[str] = "l2"
    length: int = 64
    C: float = 1.0
    centroids: Any = None
    offsets: Any = None
    coefficients: Any = None
    intercepts: Any = None
    prior: Any = None

    def fit(self, seed: int, sample: Sample) -> Self:
        """Find the centroids, shortlist the training rows, and fit the machines."""
        check_fields(self, length=COUNT, C=POSITIVE)
        X, weights = sample.X.astype(np.float32), sample.effective_weights
        X = sp.csr_array(rows.for_sklearn(LinearSVC(), X)) if sp.issparse(X) else X
        present = sp.csc_array(present_labels(sample, self))
        centroids, offsets = _centroids(X, present, weights)
        member = self.replace(centroids=centroids, offsets=offsets, prior=sample.prior)
        lists = rows.in_parts(member._lists, X, 4 * len(offsets))
        starts = np.arange(len(lists) + 1) * lists.shape[1]
        marks = np.ones(lists.size, bool), lists.ravel(), starts
        in_vain = sp.csc_array(sp.csr_array(marks, present.shape) > present)
        counts, rng = present.sum(0), np.random.default_rng(seed)
        varying = np.flatnonzero((counts > 0) & (counts < len(lists)))
        norm = np.sqrt(max(float((X * X).sum()) / len(lists), 1e-12))

        def problem(label: int) -> tuple[Any, np.ndarray, np.ndarray]:
            yes, no = (m.indices[m.indptr[label] : m.indptr[label + 1]] for m in (present, in_vain))
            no = np.union1d(no, _others(rng, yes, len(lists)))
            # Of very many rows a sample will do, with the same share of either kind.
            share = min(_MOST_ROWS / (len(yes) + len(no)), 1)
            yes, no = (rng.permutation(a)[: int(np.ceil(share * len(a)))] for a in (yes, no))
            chosen = np.concatenate([yes, no])
            return X[chosen] / norm, np.arange(len(chosen)) < len(yes), weights[chosen]

        settings = {"penalty": self.penalty, "C": self.C, "random_state": seed}
        entries = lists.shape[1] * (X.nnz if sp.issparse(X) else X.size)
        machines = svm.machines(map(problem, varying.tolist()), settings, entries)
        found = [sp.csr_array((1, X.shape[1]), dtype=np.float32)] * len(counts)
        intercepts = 2 * member.prior - 1
        for label, (coefficients, intercept) in zip(varying, machines, strict=True):
            most = _FEWEST_WEIGHTS + 2 * counts[label] if sp.issparse(X) else None
            found[label], intercepts[label] = svm.pruned(coefficients / norm, most), intercept
        return member.replace(coefficients=sp.vstack(found, "csr"), intercepts=intercepts)

    def evidence(self, X: Any) -> np.ndarray:
        """Three opinions, shape ``(n, L, 3)``, on the scale of log odds.

        The first is the machines' log odds. The second rises only where they come near a yes, so
        that the stack can make it steeper there. The third is the likeness, over the row's largest.
        """
        likeness, base = self._likeness(X), logit(self.prior).astype(np.float32)
        lists = _largest(likeness, self.length)
        dense = (row.toarray().ravel() if sp.issparse(row) else row for row in X)
        margins = [self.coefficients[own] @ row for own, row in zip(lists, dense, strict=True)]
        estimates = (1 + np.array(margins) + self.intercepts[lists]) / 2
        floor = floor_of(self.prior[lists].ravel()) + svm.MARGIN_NOISE
        judged = as_evidence(floor, estimates.reshape(1, -1), np).reshape(lists.shape)
        evidence = np.empty((*likeness.shape, 3), np.float32)
        evidence[..., 0], evidence[..., 1] = base + _OFF_THE_LIST, base
        np.put_along_axis(evidence[..., 0], lists, judged, 1)
        np.put_along_axis(evidence[..., 1], lists, base[lists] + np.logaddexp(0, judged + 2), 1)
        largest = np.maximum(np.abs(likeness).max(1, keepdims=True), 1e-12)
        evidence[..., 2] = base + likeness * (4 / largest)
        return evidence

    def _likeness(self, X: Any) -> np.ndarray:
        products = X.astype(np.float32, copy=False) @ self.centroids
        return (products.toarray() if sp.issparse(products) else products) - self.offsets

    def _lists(self, X: Any) -> np.ndarray:
        return _largest(self._likeness(X), self.length).astype(np.int32)


class TextShortlist(Shortlist):
    """The same on the n-grams of raw text, as model files of format 2 may hold it."""

    view: ClassVar[str] = "ngrams"


class KeywordShortlist(Shortlist):
    """The same on the presence of words, with an L1 penalty, as those files may hold it too."""

    view: ClassVar[str] = "words"
    penalty: ClassVar[str] = "l1"
    C: float = 4.0


def _centroids(X: Any, present: sp.csc_array, weights: np.ndarray) -> tuple[Any, np.ndarray]:
    """Directions that are shorter for rarer labels, and the mean row's product with them."""
    totals, mean = weights @ present, weights @ X / weights.sum()
    shares = sp.csr_array(present.T * weights / np.maximum(totals, 1e-30)[:, None], dtype="f")
    size, blocks = max(_BLOCK_CELLS // X.shape[1], 1), []
    for start in range(0, len(totals), size):
        means = shares[start : start + size] @ X
        if sp.issparse(means):
            means.data = np.maximum(np.abs(means.data) - np.abs(mean[means.indices]), 0) * np.sign(
                means.data
            )
            blocks += [svm.pruned(means[[i]], _CENTROID_COLUMNS) for i in range(means.shape[0])]
        else:
            blocks.append(means - mean)
    centroids = sp.vstack(blocks, "csr") if sp.issparse(X) else np.vstack(blocks)
    norms = np.sqrt((centroids * centroids).sum(1))
    factors = np.sqrt(totals / (totals + _SHRINKAGE)) / np.maximum(norms, 1e-12)
    centroids = (centroids.T * factors).astype(np.float32)
    centroids = sp.csr_array(centroids) if sp.issparse(X) else centroids
    return centroids, (mean @ centroids).astype(np.float32)


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's largest values, in no order."""
    count = min(count, values.shape[1])
    return np.argpartition(values, -count, 1)[:, -count:]


def _others(rng: np.random.Generator, taken: np.ndarray, n: int) -> np.ndarray:
    """A few random numbers below ``n`` that are not among the sorted ``taken``."""
    places = rng.integers(n - len(taken), size=_RANDOM_ROWS)
    return places + np.searchsorted(taken - np.arange(len(taken)), places, "right")
