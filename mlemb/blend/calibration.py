"""The calibration rows' candidates, and what is read from them beside the stack."""

from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from mlemb.blend.decision import Sets, WithOthers
from mlemb.blend.model import Candidates
from mlemb.functional import costs
from mlemb.training.data import bucket

_SHRINKAGE = 30.0


class Calibration(NamedTuple):
    """Training rows as members that had not seen them scored them. It is never saved.

    Attributes:
        rows: Their positions in ``X``.
        found: Their candidates.
        labels: Their labels, as a CSR array,
        unseen: but for these, which no row of the other folds has.
        weights: Their weights.
    """

    rows: np.ndarray
    found: Candidates
    labels: sp.csr_array
    unseen: Any
    weights: np.ndarray

    @property
    def truth(self) -> np.ndarray:
        """Whether each candidate is true, shape ``(n, K)``."""
        return is_true(self.labels, self.found.indices)

    def fit_sets(self, seed: int) -> Sets:
        """The model of the number of labels."""
        truth, sizes, n_labels = self.truth, self.labels.sum(1), self.labels.shape[1]
        others = (sizes - truth.sum(1)).astype(np.int32)
        # A decision's work grows with the cube of the largest size, so one odd row must not set it.
        largest = int(np.quantile(sizes, 0.998)) // 8 * 8 + 15
        weights = np.float32(self.weights * (sizes <= largest))
        data = WithOthers(self.found.logits, truth, None, weights, n_others=others)
        data = data.padded(bucket(max(len(truth), 256)))
        return jax.device_get(Sets.fit(jax.random.key(seed), data, n_labels, largest))

    def f1_prices(self) -> dict[str, costs.Prices]:
        """``decoding.prices_for_f1`` over the candidates, by the name of the average."""
        (n, n_labels), shares = self.labels.shape, self.weights / self.weights.sum()
        is_real = self.found.indices < n_labels
        p, truth = expit(self.found.logits[is_real].astype(float)), self.truth[is_real]
        owners, weights = self.found.indices[is_real], shares[is_real.nonzero()[0]]
        counts, totals = self.labels.sum(0), shares @ self.labels
        micro = _best_f1(0 * owners, p, truth, weights, counts.sum()[None], totals.sum()[None])
        best, mass = _best_f1(owners, p, truth, weights, counts, totals)
        # Of a label that was never a candidate, nothing is known but what holds for all.
        best = np.where(mass > 0, best, micro[0])
        mass = np.maximum(mass, 0.5 / n) * n_labels
        return {"micro_f1": _prices(*(a[0] for a in micro)), "macro_f1": _prices(best, mass)}


def is_true(labels: sp.csr_array, indices: np.ndarray) -> np.ndarray:
    """Whether each row has each of its labels ``(n, K)``. One past the last label is false."""
    at = np.arange(len(indices))[:, None], np.minimum(indices, labels.shape[1] - 1)
    return (labels[at].toarray() > 0) & (indices < labels.shape[1])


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
