"""The kernel member of a blend: several kernel ridge regressions, calibrated by leave-one-out."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax import Array
from sklearn.metrics.pairwise import euclidean_distances

from mlemb.functional.sparse import Features
from mlemb.members import kernel_fitting
from mlemb.members.base import HostMember, as_evidence, floor_of
from mlemb.members.kernel_fitting import side_by_side
from mlemb.members.landmarks import MOST_LANDMARKS, basis_of
from mlemb.members.rows import Sample, as_matrix
from mlemb.methods import kernel_ridge
from mlemb.training.data import as_labels
from mlemb.training.loop import static

MOST_ROWS, MOST_FEATURES = 2048, 2048
"""Of more rows, a kernel costs much more and adds less. Of more features, all are Gaussian."""
_WIDE, _MIDDLE, _NARROW, _MANHATTAN = 0.1, 1.5, 6.0, 2.0
_RELEVANCE_ROWS, _RELEVANCE_TARGETS = 768, 8


class Kernel(HostMember):
    """Kernel ridge regressions onto the labels. Each gives a column of evidence.

    By default there are a wide and a narrow Gaussian one, one on Manhattan distances, which suits
    skewed measurements, and two on features that are weighted by their relevance. Each of those
    two learns its weights from one half of the rows, and scores the other.

    Attributes:
        gammas: In place of those, a Gaussian one for each of these grids of inverse squared widths.
        n_landmarks: The most points that span them.
        keep_rows: Whether the rows themselves are those points.
        models: The fitted regressions. They share the first one's points.
        floor: See ``as_evidence``.
    """

    on_host: ClassVar[bool] = False
    gammas: Any = None
    n_landmarks: int = static(MOST_LANDMARKS)
    keep_rows: bool = static(False)
    models: tuple[kernel_ridge.Model, ...] = ()
    floor: Any = None

    def fit(self, seed: int, sample: Sample) -> Self:
        """The member of ``cross_fit``, whose left-out rows choose its settings."""
        return self.cross_fit(seed, sample.replace(fold=np.full(len(sample.weights), -1)))[0]

    def cross_fit(self, seed: int, sample: Sample) -> tuple[Self, np.ndarray]:
        """Leave each row, or its group, out in closed form."""
        labels, prior, w = as_labels(sample.labels), sample.prior, sample.weights
        # An unknown label sits at its mean, and the known ones make up for its share.
        known = ~np.isnan(labels)
        boost = np.float32(w.sum() / np.maximum(w @ known, 1e-30))
        groups = np.arange(len(w)) if sample.groups is None else sample.groups
        targets = prior + known * ((labels == 1) - prior) * boost
        sample = sample.replace(X=as_matrix(sample.X), labels=targets, groups=groups)
        rows, kernels = np.flatnonzero(sample.fold >= 0), self._kernels(sample)
        basis = basis_of(sample, self.keep_rows, self.n_landmarks)
        fits = side_by_side(lambda each: kernel_fitting.fit(sample, basis, rows, **each), kernels)
        models, found = zip(*fits, strict=True)
        if "scales" in kernels[-1]:
            found = *found[:-2], *[np.where(groups[rows, None] % 2, found[-1], found[-2])] * 2
        floor, shift = floor_of(prior), _shift_of_mean(sample, rows)
        models = models[0], *(model.replace(points=None) for model in models[1:])
        evidence = np.dstack([as_evidence(floor, each - shift, np) for each in found])
        return self.replace(models=models, floor=floor), evidence

    def evidence(self, x: Features) -> Array:
        """One column for each regression, shape ``[n, L, E]``."""
        models = (model.replace(points=self.models[0].points) for model in self.models)
        return jnp.stack([as_evidence(self.floor, kernel_ridge.predict(m, x)) for m in models], -1)

    def _kernels(self, sample: Sample) -> list[dict[str, Any]]:
        X, (n, p) = sample.X, sample.X.shape
        if self.gammas is not None or n > MOST_ROWS:
            return [{"gammas": grid} for grid in self.gammas or [kernel_fitting.GAMMAS]]
        kernels: list[dict[str, Any]] = [{"gammas": [_WIDE]}, {"gammas": [_NARROW]}]
        if p > MOST_FEATURES:
            return [*kernels, {"gammas": [_MIDDLE]}]
        if not sp.issparse(X) and np.mean(X != 0) > 0.5:
            kernels.append({"gammas": [_MANHATTAN], "manhattan": True})
        halves = [sample.take(sample.groups % 2 != half) for half in range(2)]
        scales = side_by_side(_relevance, halves)
        return kernels + [{"gammas": [_MIDDLE], "scales": each} for each in scales]


def _shift_of_mean(sample: Sample, rows: np.ndarray) -> np.ndarray:
    """Leaving rows out moves the mean away from their labels. The stack must not learn that."""
    w, t, n = sample.weights, sample.labels, len(sample.weights)
    held, which = np.unique(sample.groups[rows], return_inverse=True)
    in_group = sp.csr_array((np.float32(w), (sample.groups, np.arange(n))))[held]
    left_out = in_group.sum(1)[:, None]
    pull = in_group @ t - left_out * np.float32(w @ t / w.sum())
    return -(pull / np.maximum(np.float32(w.sum()) - left_out, 1e-3 * left_out))[which]


def _relevance(sample: Sample) -> np.ndarray:
    """A scale for each feature, from how steeply a kernel regression on some rows follows it."""
    rng, scales = np.random.default_rng(0), np.ones(sample.X.shape[1], np.float32)
    if len(sample.weights) < 2:
        return scales
    some = sample.take(rng.permutation(len(sample.weights))[:_RELEVANCE_ROWS])
    x, w = as_labels(some.X), (some.weights / some.weights.mean()).astype(np.float32)
    t = some.labels - w @ some.labels / w.sum()
    if t.shape[1] > _RELEVANCE_TARGETS:
        t = t @ rng.standard_normal((t.shape[1], _RELEVANCE_TARGETS), np.float32)
    # The second look, with less noise from irrelevant features, moves the scales half as far.
    for power in (0.5, 0.25):
        squares = euclidean_distances(z := (x - x.mean(0)) * scales, squared=True)
        kernel = np.exp(-_MIDDLE * squares * w.sum() ** 2 / (w @ squares @ w + 1e-20))
        dual = np.linalg.solve(w[:, None] * kernel + np.diag(np.ones_like(w)), w[:, None] * t)
        slopes = sum(w @ (kernel * a @ z - (kernel @ a)[:, None] * z) ** 2 for a in dual.T)
        scales *= (slopes / np.mean(slopes)) ** power if np.any(slopes) else 1
    return scales
