"""Fitting the joint model to the calibration rows, by the likelihood of their label sets.

A set that was seen ``count`` times, where independent labels would have given it ``expected``
times, gets ``log boost = b₀ + b₁ log count − b₂ log expected``.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.scipy.special import logit

from mlemb.blend.calibration import Calibration
from mlemb.functional._arrays import exact_matmul, ratio
from mlemb.members import Sample
from mlemb.methods._shared import distinct_sets, squared_norm
from mlemb.methods.mincost.distribution import Distribution
from mlemb.methods.mincost.joint import Joint
from mlemb.training import Objective, Settings, TrainingData, train
from mlemb.training.compiling import quick_jit
from mlemb.training.data import as_labels, bucket, pad_rows
from mlemb.training.loop import Terms

# With boosts, and without.
_SETTINGS = Settings(0.08, n_steps=300, batch_size=64), Settings(0.05, n_steps=200, batch_size=32)
_MOST_SETS, _CHECKED_ROWS, _WORSE = 1024, 1024, 1.005
# The fit starts from independent labels with a mild boost, and penalises each move from there. A
# move of 1 changes its term by this much, so a term with a small scale needs more evidence.
_SCALES = {
    "slope": 0.25,
    "shift": 1.0,
    "rarity": 0.25,
    "spread": 0.25,
    "b0": 2,
    "b1": 0.5,
    "b2": 0.5,
}
_BOOST_START, _SIZE_SCALE, _BIAS_SCALE = (-1.0, 1.0, 0.7), 2.0, 0.22


class _Seen(NamedTuple):
    """The most frequent sets, their weighted counts, and the labels' frequencies."""

    sets: Any
    counts: Any
    prior: Any
    log_expected: Any = None


class _Row(NamedTuple):
    """A row's log odds, its number of other labels, and what its group added to its set's count."""

    logits: Any
    n_others: Any
    own_count: Any


def fit(seed: int, calibration: Calibration, sample: Sample | None) -> tuple[Joint, float]:
    """The joint model, which boosts the sets of ``sample``, and its log loss over the stack's.

    If it does no better than independent labels, it is those. Single labels keep the stack's
    probabilities if its own are clearly worse.
    """
    truth, n_labels = calibration.truth, calibration.labels.shape[1]
    known = (truth >= 0) | (calibration.indices == n_labels)
    counts = (calibration.labels == 1).sum(1)
    sizes = counts / np.maximum(known.mean(1), 0.25)
    # A decision's work grows with the cube of the largest size, so one odd row must not set it.
    largest = min(int(np.quantile(sizes, 0.998, method="higher") + 11) // 8 * 8, n_labels)
    seen, own = _count_sets(sample, largest) if sample else (None, 0 * counts)
    rows = _Row(calibration.logits, np.int32(counts - (truth == 1).sum(1)), np.float32(own))
    weights = np.float32(calibration.weights * (counts <= largest))
    data = TrainingData(rows, truth == 1, None if known.all() else known, weights)
    data = data.padded(bucket(max(len(weights), 256)))
    joint, loss, has_marginals = jax.device_get(
        _COMPILED[seen is None](jax.random.key(seed), data, seen, n_labels, largest)
    )
    if loss <= 1:
        return joint.replace(has_marginals=bool(has_marginals)), float(loss)
    return Joint(n_labels, np.float32(1), np.float32(0), 0 * joint.log_size_weights, joint.rest), 1


def _count_sets(sample: Sample, largest: int) -> tuple[_Seen, np.ndarray]:
    """The fully known sets, and what each calibration row's group added to the count of its own."""
    labels = as_labels(sample.labels)
    sets, which = distinct_sets(labels == 1)
    counted = sample.weights * ~np.isnan(labels).any(1) * (sets.sum(1) <= largest)[which]
    groups = np.arange(len(which)) if sample.groups is None else sample.groups
    alike = np.unique(groups.astype(np.int64) * len(sets) + which, return_inverse=True)[1]
    counts = np.bincount(which, counted).astype(np.float32)
    kept = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_SETS)]
    # Rounded up, so that splits of one data set share a program.
    room = min(2 ** labels.shape[1], max(256, 2 ** (len(kept) - 1).bit_length()))
    seen = _Seen(*pad_rows((sets[kept], counts[kept]), room), sample.prior)
    return seen, np.bincount(alike, counted)[alike][sample.fold >= 0]


def _fit(key: Array, data: TrainingData, seen: Any, n_labels: int, largest: int) -> Any:
    (logits, n_others, _), total = data.features, data.weights.sum()
    if seen is not None:
        log_p = exact_matmul(logits, seen.sets.T.astype(float))
        log_p -= jax.nn.softplus(logits).sum(1, keepdims=True)
        # The rows may be a sample of those that the sets were counted in.
        weights = data.weights * jnp.maximum(seen.counts.sum() / total, 1)
        seen = seen._replace(log_expected=jax.nn.logsumexp(log_p, 0, b=weights[:, None]))
    start = Joint(n_labels, 1.0, 0.0, jnp.zeros(largest + 1), data.weights @ n_others / total)
    # One vector of moves, for which the optimiser compiles once and not for each term.
    moves = jnp.zeros(len(_SCALES) + largest + 1 + n_labels * (seen is not None))
    context, settings = (start, seen, 0.5 / total), _SETTINGS[seen is None]
    moves, report = train(key, moves, Objective(_loss), settings, data, context)
    # The moves hardly change in the last rounds, whose rows thus serve to compare the two.
    together, alone = (report.history[name][-16:].sum() for name in ("together", "alone"))
    joint, loss = _moved(moves, start, seen), ratio(together, alone, 1.0)
    if seen is None:
        return joint, loss, False
    some = data.take(jnp.arange(_CHECKED_ROWS) * data.n_rows // _CHECKED_ROWS)
    p = jax.vmap(lambda row: _distribution(moves, start, seen, row).probabilities())(some)
    own, stacked = _log_loss(logit(p.clip(1e-7, 1 - 1e-7)), some), _log_loss(some.features[0], some)
    return joint, loss, some.weights @ (own - _WORSE * stacked) < 0


# With boosts the labels are few, and optimising the program would take longer than it saves.
_COMPILED = [quick_jit(_fit, is_brief=brief, static_argnums=(3, 4)) for brief in (True, False)]


def _moved(moves: Array, start: Joint, seen: Any, left_out: Any = 0.0) -> Joint:
    """The model that lies these moves from the start. ``left_out`` is taken off the counts."""
    numbers, sizes, biases = jnp.split(
        moves, np.cumsum([len(_SCALES), len(start.log_size_weights)])
    )
    move = {name: scale * numbers[i] for i, (name, scale) in enumerate(_SCALES.items())}
    slope, log_weights = jnp.exp(move["slope"]), _SIZE_SCALE * sizes
    if seen is None:
        return start.replace(slope=slope, offsets=move["shift"], log_size_weights=log_weights)
    # The slope turns each label's log odds about those of its frequency.
    base, mean_size = logit(seen.prior), seen.prior.sum()
    offsets = (1 - slope) * base + move["shift"] + move["rarity"] * (base - base.mean())
    log_weights += move["spread"] * (jnp.arange(len(sizes)) - mean_size) ** 2 / (1 + mean_size)
    b0, b1, b2 = (first + move[f"b{i}"] for i, first in enumerate(_BOOST_START))
    counts = seen.counts - left_out
    log_boosts = b0 + b1 * jnp.log(jnp.maximum(counts, 1e-3)) - b2 * seen.log_expected
    return start.replace(
        slope=slope,
        offsets=offsets + _BIAS_SCALE * biases,
        log_size_weights=jnp.clip(log_weights, -20, 20),
        sets=seen.sets,
        has_marginals=True,
        log_boosts=jnp.where(counts > 1e-3, log_boosts, -1e30),
    )


def _distribution(moves: Array, start: Joint, seen: Any, row: Any) -> Distribution:
    """A calibration row's. A set must not be boosted by the row that it is scored on."""
    (logits, _, own_count), y = row.features, row.labels
    is_own = 0 if seen is None else seen.sets.astype(float) @ (1.0 - 2 * y) + y.sum() == 0
    joint = _moved(moves, start, seen, is_own * own_count)
    return joint.distribution(logits).replace(rest=start.rest)


def _log_loss(logits: Any, rows: TrainingData) -> Array:
    return jnp.sum(optax.sigmoid_binary_cross_entropy(logits, rows.labels), 1, where=rows.known)


def _loss(moves: Array, context: Any, batch: TrainingData, key: Array) -> tuple[Array, Terms]:
    start, seen, l2 = context

    def log_likelihood(row: Any) -> Array:
        distribution = _distribution(moves, start, seen, row)
        return distribution.log_likelihood(row.labels, row.known, row.features.n_others)

    together = -jax.vmap(log_likelihood)(batch).mean()
    terms = {"together": together, "alone": _log_loss(batch.features.logits, batch).mean()}
    return l2 * squared_norm(moves) + together, terms
