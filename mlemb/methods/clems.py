"""Cost-sensitive label embedding with multidimensional scaling (Huang and Lin, 2017).

Each distinct label set gets a point as a truth and another as a prediction. Weighted SMACOF
places them so that the distance from a truth to a prediction is ``delta(cost)``. A regressor,
fitted afterwards, maps features to the truths' points.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional import costs
from mlemb.functional._arrays import exact_matmul, ratio, safe_sqrt
from mlemb.functional._tracing import as_pytree
from mlemb.functional.decoding import candidate_margins, nearest_candidate
from mlemb.functional.neighbors import squared_distances
from mlemb.methods._functions import with_current_functions
from mlemb.methods._shared import distinct_sets, is_prediction, require_known, resolve, square_root
from mlemb.training import Report, TrainingData
from mlemb.training.loop import Progress, blank, static

__all__ = ["Config", "Model", "embed_labels", "fit", "predict", "prepare", "scores"]

MAX_SETS = 4096
"""The most distinct label sets. Every start holds several matrices of that size squared."""
# Any multiple of the Guttman step below 2 still lowers the stress; this is nearly twice as fast.
_RELAXATION = 1.8


class Config(struct.PyTreeNode):
    """CLEMS's settings.

    Attributes:
        cost: The cost to embed, in any form that ``costs.get`` takes.
        tolerance: A start stops when a step lowers its stress by less than this share.
        n_components: The embedding size, m. None is L, but from 2 to 64.
        n_starts: How many random starts run side by side. The one of least stress is kept.
        n_steps: The most steps of a start.
        delta: The monotonic function from a cost to a distance.
    """

    cost: costs.Cost = costs.f1
    tolerance: Any = 1e-3
    n_components: int | None = static(None)
    n_starts: int = static(8)
    n_steps: int = static(300)
    delta: Callable[[Array], Array] = square_root

    def __post_init__(self) -> None:
        resolve(self, cost=costs.get, delta=as_pytree)


class Model(struct.PyTreeNode):
    """A fitted embedding.

    Attributes:
        config: The settings.
        sets: The label sets ``[U, L]``, as ``prepare`` gave them.
        is_candidate: Which of them may be predicted.
        truths: Their points as truths, shape ``[U, m]``.
        predictions: Their points as predictions, shape ``[U, m]``.
        report: The kept start's mean stress before each step, as ``history["loss"]``.
    """

    config: Config
    sets: Array
    is_candidate: Array
    truths: Array
    predictions: Array
    report: Report


class LabelSets(TrainingData):
    """Distinct label sets as rows, weighted by frequency, and which of them may be predicted."""

    is_candidate: Any = None


def prepare(config: Config, data: TrainingData, candidates: Any = None) -> LabelSets:
    """Reduce the rows to their distinct label sets, weighted by frequency, on the host.

    Args:
        config: The settings.
        data: The training rows.
        candidates: The sets that may be predicted, shape ``[U, L]``. By default, the seen ones.
    """
    require_known(data, "CLEMS")
    data = data.take(np.asarray(data.weights) > 0)
    given = data.labels if candidates is None else np.asarray(candidates, bool)
    sets, which = distinct_sets(np.concatenate([data.labels, given]))
    if len(sets) > MAX_SETS:
        raise ValueError(
            f"CLEMS compares all pairs of distinct label sets and takes at most {MAX_SETS}, but "
            f"there are {len(sets)}. Use FaCLE, which samples the pairs."
        )
    counts = np.bincount(which[: data.n_rows], data.weights, len(sets)).astype(np.float32)
    is_candidate = np.bincount(which[data.n_rows :], minlength=len(sets)) > 0
    no_features = np.zeros((len(sets), 0), np.float32)
    return LabelSets(no_features, sets, None, counts, is_candidate=is_candidate)


def guttman_step(
    truths: Array, predictions: Array, targets: Array, counts: Array, is_candidate: Array
) -> tuple[Array, Array, Array]:
    """One Guttman transform of the mirrored problem, from its ``U x U`` block alone.

    Truth ``i`` and prediction ``j`` weigh ``counts[i] * is_candidate[j]``. Weights of rank one
    let the transform be solved without a pseudo-inverse.

    Returns:
        The new truths and predictions, and the weighted mean stress before the step.
    """
    f, v = counts / counts.sum(), is_candidate / is_candidate.sum()
    distances = safe_sqrt(squared_distances(truths, predictions))
    stress = jnp.sum(f * jnp.sum(v[None] * (distances - targets) ** 2, 1))
    stretch = ratio(targets, distances)
    # The columns of ones make each product give the row sums too, saving two passes over stretch.
    on_truths = exact_matmul(stretch, v[:, None] * _with_ones(predictions))
    on_predictions = exact_matmul((f[:, None] * _with_ones(truths)).T, stretch).T
    m = truths.shape[1]
    t = on_truths[:, -1:] * truths - on_truths[:, :m]
    q = on_predictions[:, -1:] * predictions - on_predictions[:, :m]
    return t, q + exact_matmul(f[None], t), stress


def _with_ones(points: Array) -> Array:
    """Append columns of ones, up to a width that suits vector instructions."""
    return jnp.pad(points, [(0, 0), (0, 16 - points.shape[1] % 16)], constant_values=1)


@with_current_functions
def fit(
    key: Array,
    config: Config,
    data: TrainingData,
    validation: TrainingData | None = None,
    *,
    progress: Progress | None = None,
) -> Model:
    """Embed the sets from ``prepare``. Held-out rows and progress are not needed."""
    if not isinstance(data, LabelSets):
        raise ValueError("CLEMS embeds distinct label sets: call prepare(config, data) first.")
    return _fit(key, config, data, blank())


@jax.jit
def _fit(key: Array, config: Config, data: LabelSets, unused: float) -> Model:
    counts, is_candidate = data.weights, data.is_candidate
    weighed = ((counts > 0) | is_candidate)[:, None] & is_candidate[None]
    targets = config.delta(costs.cost_matrix(config.cost, data.labels, data.labels))
    targets = jnp.where(weighed, targets, 0)
    shape = (data.n_rows, config.n_components or min(max(data.n_labels, 2), 64))

    def improving(state: tuple[Array, ...]) -> Array:
        *_, history, i = state
        gain = history[i - 2] - history[i - 1]
        return (i < config.n_steps) & ((i < 2) | (gain > config.tolerance * history[i - 1]))

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        truths, predictions, history, i = state
        t, q, stress = guttman_step(truths, predictions, targets, counts, is_candidate)
        points = (old + _RELAXATION * (new - old) for old, new in ((truths, t), (predictions, q)))
        return *points, history.at[i].set(stress), i + 1

    def start(key: Array) -> tuple[Array, ...]:
        points = (jax.random.normal(k, shape) for k in jax.random.split(key))
        state = (*points, jnp.full(config.n_steps, unused, float), jnp.zeros((), int))
        return jax.lax.while_loop(improving, step, state)

    runs = jax.vmap(start)(jax.random.split(key, config.n_starts))
    final = jnp.take_along_axis(runs[2], runs[3][:, None] - 1, 1)[:, 0]
    truths, predictions, history, n_steps = (a[jnp.argmin(final)] for a in runs)
    steps = jnp.where(jnp.arange(config.n_steps) < n_steps, jnp.arange(config.n_steps), unused)
    report = Report({"loss": history, "step": steps}, n_steps, ~jnp.isfinite(final.min()))
    return Model(config, data.labels, is_candidate, truths, predictions, report)


def embed_labels(model: Model, y: Any, *, role: str = "truth") -> np.ndarray:
    """Look up label sets ``[n, L]`` as ``"truth"`` or ``"prediction"``, on the host."""
    points = model.predictions if is_prediction(role) else model.truths
    # Padding repeats the empty set at the end, so the first match is the real one.
    places = {row.tobytes(): i for i, row in reversed(list(enumerate(np.asarray(model.sets))))}
    rows = np.array([places.get(row.tobytes(), -1) for row in np.asarray(y, bool)], int)
    if np.any(rows < 0):
        raise ValueError(
            f"CLEMS has points only for the sets that it was fitted on, and row {rows.argmin()} "
            "is not one of them. FaCLE embeds any set."
        )
    return np.asarray(points)[rows]


def predict(model: Model, z: ArrayLike) -> Array:
    """The candidate whose prediction point is nearest to each regressed point ``[n, m]``."""
    return nearest_candidate(z, model.predictions, model.sets, where=model.is_candidate)


def scores(model: Model, z: ArrayLike) -> Array:
    """One score a label, positive exactly where ``predict`` is true."""
    return candidate_margins(z, model.predictions, model.sets, where=model.is_candidate)
