"""The kernel member of a blend: several kernel ridge regressions, calibrated by leave-one-out."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.metrics.pairwise import euclidean_distances

from mlemb.features.tokens import to_scipy
from mlemb.functional._arrays import known_labels, ratio
from mlemb.functional.sparse import Features, SparseRows
from mlemb.members.base import Folds, Member, as_evidence, floor_of, label_prior
from mlemb.members.landmarks import basis_of
from mlemb.methods import kernel_ridge
from mlemb.methods.groups import MAX_GROUP, Groups
from mlemb.training import TrainingData
from mlemb.training.data import as_labels
from mlemb.training.loop import static

MOST_FEATURES = 2048
"""Of more features than this, all kernels are plain Gaussian ones."""
_WIDE, _MIDDLE, _NARROW, _MANHATTAN = 0.1, 1.5, 6.0, 2.0
_RELEVANCE_ROWS, _RELEVANCE_TARGETS = 768, 8


class Kernel(Member):
    """Kernel ridge regressions onto the labels. Each gives a column of evidence.

    Attributes:
        gammas: A Gaussian kernel for each of these grids of inverse squared widths. None chooses
            them, and the next two settings, from the data's size.
        config: The regressions' other settings.
        manhattan: Whether to add a kernel on Manhattan distances, which suits skewed measurements.
        relevance: The features' weights for two more kernels, or none. Each is learned from one
            half of the rows, and scores the other.
        models: The fitted regressions. They share the first one's points.
        floor: See ``as_evidence``.
        groups: The groups to leave out, during a fit,
        basis: and its landmarks.
        keep_rows: Whether the rows themselves are the landmarks.
    """

    gammas: Any = None
    config: kernel_ridge.Config = kernel_ridge.Config(max_exact=2048)
    manhattan: bool = static(False)
    relevance: Any = ()
    models: tuple[kernel_ridge.Model, ...] = ()
    floor: Any = None
    groups: Any = None
    basis: Any = None
    keep_rows: bool = static(False)

    def prepare(self, data: TrainingData) -> Self:
        """On many rows a kernel costs much more and adds less, so one will do."""
        is_exact, member = data.n_rows <= self.config.max_exact, self
        if not self.keep_rows:
            member = self.replace(basis=basis_of(data, self.config.n_landmarks))
        if data.groups is not None:
            limit = data.n_rows if is_exact else MAX_GROUP
            member = member.replace(groups=Groups.pack(data.groups, data.weights, limit))
        if self.gammas is not None:
            return member
        if not is_exact:
            return member.replace(gammas=(self.config.gammas,))
        x = data.features
        is_narrow = x.shape[1] <= MOST_FEATURES
        is_dense = not isinstance(x, SparseRows) and np.mean(x[data.weights > 0] != 0) > 0.5
        gammas = ((_WIDE,), (_NARROW,)) + ((_MIDDLE,),) * (not is_narrow)
        relevance = tuple(_relevance(data, _halves(data) != i) for i in range(2 * is_narrow))
        manhattan = bool(is_narrow and is_dense)
        return member.replace(gammas=gammas, manhattan=manhattan, relevance=relevance)

    def fit(self, key: Array, data: TrainingData) -> Self:
        """The member of ``cross_fit``, whose left-out rows choose its settings."""
        return self.cross_fit(key, data, Folds(jnp.arange(data.n_rows), jnp.arange(1), 2))[0]

    def cross_fit(self, key: Array, data: TrainingData, folds: Folds) -> tuple[Self, Array]:
        """Leave each row, or its group, out in closed form."""
        (labels, known), prior = known_labels(data.labels, data.known), label_prior(data)
        # An unknown label sits at its mean, and the known ones make up for its share.
        boost = ratio(data.weights.sum(), data.weights @ known)
        targets = prior[None] + known * (labels - prior[None]) * boost[None]
        rows = folds.rows
        shift = _shift_of_mean(targets, data)[rows]
        config = self.config.replace(data_parallel=self.data_parallel)
        configs = [config.replace(gammas=grid) for grid in self.gammas]
        configs += [config.replace(gammas=(_MANHATTAN,), manhattan=True)] * self.manhattan
        for scales in self.relevance:
            configs.append(config.replace(gammas=(_MIDDLE,), scales=scales))
        shared = {"groups": self.groups, "basis": self.basis}

        def one(config: kernel_ridge.Config) -> tuple[kernel_ridge.Model, Array]:
            model, left_out = kernel_ridge.fit(
                key, config, data.features, targets, data.weights, rows=rows, **shared
            )
            return model, as_evidence(floor_of(prior), left_out - shift)

        stacked, evidence = jax.lax.map(one, _stacked(configs, data.features.shape[1]))
        if self.relevance:
            unseen = jnp.where(
                (jnp.asarray(_halves(data))[rows] == 0)[:, None], evidence[-2], evidence[-1]
            )
            evidence = evidence.at[-2:].set(jnp.stack([unseen, unseen]))
        models = [jax.tree.map(lambda a, i=i: a[i], stacked) for i in range(len(configs))]
        models = [
            model.replace(
                points=None if i else model.points, manhattan=each.manhattan, scales=each.scales
            )
            for i, (model, each) in enumerate(zip(models, configs, strict=True))
        ]
        fitted = self.replace(models=tuple(models), floor=floor_of(prior), groups=None, basis=None)
        return fitted, jnp.moveaxis(evidence, 0, -1)

    def evidence(self, x: Features) -> Array:
        """One column for each regression, shape ``[n, L, E]``."""
        models = (model.replace(points=self.models[0].points) for model in self.models)
        return jnp.stack([as_evidence(self.floor, kernel_ridge.predict(m, x)) for m in models], -1)


def _stacked(configs: list[kernel_ridge.Config], n_features: int) -> kernel_ridge.Config:
    """The configs as one, with the same leaves in each, so that one program fits them all."""
    longest = max(len(config.gammas) for config in configs)
    neutral = {"manhattan": False, "scales": jnp.ones(n_features)}
    used = [name for name in neutral if any(getattr(c, name) is not None for c in configs)]
    alike = [
        config.replace(
            gammas=jnp.resize(jnp.asarray(config.gammas), (longest,)),
            **{name: neutral[name] for name in used if getattr(config, name) is None},
        )
        for config in configs
    ]
    return jax.tree.map(lambda *leaves: jnp.array(leaves), *alike)


def _shift_of_mean(targets: Array, data: TrainingData) -> Array:
    """Leaving rows out moves the mean away from their labels. The stack must not learn that."""
    w, total = data.weights, data.weights.sum()
    pull = w[:, None] * (targets - (w @ targets / total)[None])
    if data.groups is not None:
        w, pull = (jnp.zeros_like(a).at[data.groups].add(a)[data.groups] for a in (w, pull))
    return -ratio(pull, (total - w)[:, None])


def _halves(data: TrainingData) -> Any:
    return (np.arange(data.n_rows) if data.groups is None else data.groups) % 2


def _relevance(data: TrainingData, is_chosen: np.ndarray) -> np.ndarray:
    """A scale for each feature, from how steeply a kernel regression on some rows follows it."""
    rng, x = np.random.default_rng(0), data.features
    rows = rng.permutation(np.flatnonzero(data.weights * is_chosen))[:_RELEVANCE_ROWS]
    x = to_scipy(x[rows]).toarray() if isinstance(x, SparseRows) else x[rows]
    w, t = data.weights[rows], as_labels(data.labels[rows]).astype(np.float32)
    known = np.ones_like(t) if data.known is None else data.known[rows]
    t = known * (t - w @ (known * t) / np.maximum(w @ known, 1e-9))
    if t.shape[1] > _RELEVANCE_TARGETS:
        t = t @ rng.standard_normal((t.shape[1], _RELEVANCE_TARGETS), np.float32)
    scales = np.ones(x.shape[1], np.float32)
    # The second look, with less noise from irrelevant features, moves the scales half as far.
    for power in (0.5, 0.25)[: 2 * (len(rows) > 1)]:
        squares = euclidean_distances(z := (x - x.mean(0)) * scales, squared=True)
        kernel = np.exp(-_MIDDLE * squares * w.sum() ** 2 / (w @ squares @ w + 1e-20))
        dual = np.linalg.solve(w[:, None] * kernel + np.diag(np.ones_like(w)), w[:, None] * t)
        slopes = sum(w @ (kernel * a @ z - (kernel @ a)[:, None] * z) ** 2 for a in dual.T)
        scales *= (slopes / np.mean(slopes)) ** power if np.any(slopes) else 1
    return scales
