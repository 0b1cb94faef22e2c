"""The calibration rows' candidates and weights, and the prices that stand for a pooled F1."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from flax import struct
from scipy.special import expit

from mlemb.functional import costs

_SHRINKAGE = 30.0
# Weights are evened out until they leave this share of effective rows.
_EVEN = 0.8


class Calibration(struct.PyTreeNode):
    """Training rows as members that had not seen them scored them.

    Attributes:
        rows: Their positions in ``X``.
        indices: Their candidates, shape ``(n, K)``,
        logits: and the stack's log odds of those.
        labels: A CSR array with 1 for a true label. -1 is for one that is unknown, or that no
            member could propose since the other folds lack it.
        weights: Their weights, which add up to the effective number of rows.
    """

    rows: np.ndarray
    indices: Any
    logits: Any
    labels: sp.csr_array
    weights: np.ndarray

    @property
    def truth(self) -> np.ndarray:
        """The ``labels`` of the candidates, shape ``(n, K)``."""
        return labels_at(self.labels, self.indices)

    def take(self, which: np.ndarray) -> Self:
        """Select rows."""
        return type(self)(*(part[which] for part in vars(self).values()))

    def f1_prices(self) -> dict[str, costs.Prices]:
        """``decoding.prices_for_f1`` over the candidates, by the name of the average."""
        (n, n_labels), shares = self.labels.shape, self.weights / self.weights.sum()
        is_real = (self.indices < n_labels) & ((truth := self.truth) >= 0)
        p, truth = expit(self.logits[is_real].astype(float)), truth[is_real]
        owners, weights = self.indices[is_real], shares[is_real.nonzero()[0]]
        counts, totals = (self.labels == 1).sum(0), shares @ (self.labels == 1)
        micro = _best_f1(0 * owners, p, truth, weights, counts.sum()[None], totals.sum()[None])
        best, mass = _best_f1(owners, p, truth, weights, counts, totals)
        # Of a label that was never a candidate, nothing is known but what holds for all.
        best = np.where(mass > 0, best, micro[0])
        mass = np.maximum(mass, 0.5 / n) * n_labels
        return {"micro_f1": _prices(*(a[0] for a in micro)), "macro_f1": _prices(best, mass)}


def evened(weights: np.ndarray, labels: sp.csr_array) -> np.ndarray:
    """Even out skewed weights, as far as they have nothing to do with the labels.

    A calibration on a few heavy rows is mostly noise. What the labels explain of the weights, as
    when a rare label is emphasised, changes the probabilities, and so it stays.
    """

    def is_even(w: np.ndarray) -> bool:
        return bool(w.sum() ** 2 >= _EVEN * len(w) * (w @ w))

    if is_even(weights):
        return weights
    from sklearn.linear_model import RidgeCV  # It is slow to import, and few fits need it.

    logs, common = np.log(weights), np.argsort(-labels.sum(0))[:256]
    terms = np.column_stack([labels[:, common].toarray(), labels.sum(1) > 0]).astype(float)
    explained = RidgeCV(np.logspace(-2, 6, 9)).fit(terms, logs).predict(terms)
    power = next(a for a in np.linspace(1, 0, 21) if is_even(np.exp(a * (logs - explained))))
    return np.exp(explained + power * (logs - explained))


def labels_at(labels: sp.csr_array, indices: np.ndarray) -> np.ndarray:
    """Each row's values of some of its labels ``(n, K)``. One past the last label has 0."""
    at = np.arange(len(indices))[:, None], np.minimum(indices, labels.shape[1] - 1)
    return labels[at].toarray() * (indices < labels.shape[1])


def _prices(f1: Any, n_true: Any) -> costs.Prices:
    n_true = np.maximum(n_true, 1e-9)
    return costs.Prices(np.float32(f1 / 2 / n_true), np.float32((1 - f1 / 2) / n_true))


def _best_f1(
    owners: np.ndarray, p: Any, truth: Any, weights: Any, counts: Any, totals: Any
) -> tuple[np.ndarray, np.ndarray]:
    """For each owner of cells, the best F1 of any threshold, and the weight of its true cells.

    The best F1 of a few positives is mostly luck, so their truth is mixed with the probabilities.
    """
    order, trust = np.lexsort((-p, owners)), counts / (counts + _SHRINKAGE)
    owners, p, truth, weights = owners[order], p[order], truth[order], weights[order]
    hits = weights * (trust[owners] * truth + (1 - trust[owners]) * p)
    missed = totals - np.bincount(owners, weights * truth, len(counts))
    mass, first = (
        np.bincount(owners, hits, len(counts)) + trust * missed,
        owners.searchsorted(owners),
    )

    def running(values: np.ndarray) -> np.ndarray:
        return values.cumsum() - (values.cumsum() - values)[first]

    best = np.zeros(len(counts))
    np.maximum.at(best, owners, 2 * running(hits) / (running(weights) + mass[owners]))
    return best, mass
