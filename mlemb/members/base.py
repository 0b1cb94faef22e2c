"""What a member of a blend is: one that is fitted in JAX, or one that is fitted on the host.

A member gives *evidence*: for every row and label a number on the scale of log odds. For the
calibration rows, the evidence comes from a fit that did not see the row.
"""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mlemb.functional.sparse import Features
from mlemb.members import rows
from mlemb.members.rows import Sample
from mlemb.methods._shared import in_blocks
from mlemb.training import TrainingData, sharding
from mlemb.training.loop import static


class Folds(struct.PyTreeNode):
    """The plan's folds, for a member in JAX.

    Attributes:
        of_row: The fold of each row, or -1 for one that is never held out.
        rows: The calibration rows, which are those of all folds, and then padding.
        count: The number of folds.
    """

    of_row: Any
    rows: Any
    count: int = static()


class Member(struct.PyTreeNode):
    """A member written in JAX. Its fields are its settings and, after ``fit``, its state.

    A subclass writes ``fit`` and ``evidence``, which run under ``jit`` and ``vmap``. Row weights
    have mean 1, and a row of weight 0 must change nothing: it is padding, or left out.

    Attributes:
        data_parallel: Whether to spread the fit over all devices. The estimator sets it.
    """

    on_host: ClassVar[bool] = False
    view: ClassVar[str] = "matrix"
    data_parallel: bool = struct.field(pytree_node=False, default=False, kw_only=True)

    def prepare(self, data: TrainingData) -> Self:
        """Choose the settings that follow the data, on the host, before anything is compiled."""
        return self

    def fit(self, key: Array, data: TrainingData) -> Self:
        """Return a copy that has learned from these rows."""
        raise NotImplementedError

    def evidence(self, x: Features) -> Array:
        """About the log odds of each label ``[n, L]``, or E columns of them ``[n, L, E]``."""
        raise NotImplementedError

    def cross_fit(self, key: Array, data: TrainingData, folds: Folds) -> tuple[Self, Array]:
        """The fitted member, and evidence for ``folds.rows`` from fits that did not see them."""
        data = sharding.split_batch(data) if self.data_parallel else data
        return self.fit(key, data), self._fit_folds(key, data, folds)[1]

    def _fit_folds(self, key: Array, data: TrainingData, folds: Folds) -> tuple[Self, Array]:
        """One fit without each fold, stacked, and each row's evidence from the one without it."""

        def without(fold: Array) -> tuple[Self, Array]:
            weights = data.weights * (folds.of_row != fold)
            others = data.replace(weights=jnp.where(weights.any(), weights, data.weights))
            fitted = self.fit(jax.random.fold_in(key, fold), others)
            return fitted, in_blocks(fitted.evidence, data.features[folds.rows])

        # One small fit cannot keep an accelerator busy, while a CPU's caches hold only one.
        at_once = None if jax.default_backend() == "cpu" or self.data_parallel else folds.count
        fitted, evidence = jax.lax.map(without, jnp.arange(folds.count), batch_size=at_once)
        return fitted, evidence[folds.of_row[folds.rows], jnp.arange(len(folds.rows))]


class HostMember(struct.PyTreeNode):
    """A member fitted with NumPy or another library. Its fields are its settings and its state.

    A subclass writes ``fit`` and ``evidence``. If the latter is pure JAX, it sets ``on_host`` to
    False. Where the rows hold raw text, its ``view`` may be ``"texts"``, to get one string a row
    in place of the ``"matrix"``. One that ``fits_once`` is fitted without the calibration rows
    alone. One that ``takes_sparse_labels`` may be given a CSR matrix as labels.
    """

    on_host: ClassVar[bool] = True
    view: ClassVar[str] = "matrix"
    fits_once: ClassVar[bool] = False
    takes_sparse_labels: ClassVar[bool] = False

    def fit(self, seed: int, sample: Sample) -> Self:
        """Return a copy that has learned from these rows."""
        raise NotImplementedError

    def evidence(self, X: Any) -> Any:
        """About the log odds of each label, shape ``(n, L)``, for an array or a CSR matrix."""
        raise NotImplementedError

    def cross_fit(self, seed: int, sample: Sample) -> tuple[Self, np.ndarray]:
        """The fitted member, and evidence for the rows of each ``sample.fold`` from a fit without.

        The evidence is for those rows in their order, or for all rows.
        """
        parts, places = [], []
        for fold in range(sample.fold.max() + 1):
            is_out = sample.fold == fold
            member = self.fit(seed, sample if is_out.all() else sample.take(~is_out))
            parts.append(member.host_evidence(sample.X[is_out]))
            places.append(np.flatnonzero(is_out))
            if len(parts[-1]) != is_out.sum():
                raise ValueError(
                    f"{type(self).__name__} must give one number for each row and label, but its "
                    f"evidence for {is_out.sum()} rows has shape {np.shape(parts[-1])}."
                )
        evidence = np.concatenate(parts)[np.argsort(np.concatenate(places))]
        return member if self.fits_once else self.fit(seed, sample), evidence

    def host_evidence(self, X: Any) -> np.ndarray:
        """The evidence for rows on the host, wherever it runs."""
        return np.asarray(rows.evidence(self, X))


def label_prior(data: TrainingData) -> Array:
    """Each label's smoothed frequency, for weights of mean 1."""
    present, known = data.label_totals()
    return (present + 0.5) / (known + 1)


def floor_of(prior: Any) -> Any:
    """The size of a regression's noise for labels of these frequencies."""
    return 0.2 * (prior * (1 - prior)) ** 0.5 + 2e-4


def as_evidence(floor: Any, estimates: Any, xp: Any = jnp) -> Any:
    """Log odds from estimated probabilities. Those below ``floor [L]``, or 0, are much alike.

    ``xp`` is ``jax.numpy``, or on the host NumPy.
    """
    # log(v + sqrt(v² + floor²)) is log(2v) well above the floor, and stays finite below it.
    return xp.arcsinh(estimates / floor[None]) - xp.arcsinh((1 - estimates) / floor[None])
