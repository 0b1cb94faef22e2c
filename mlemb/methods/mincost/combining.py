"""From the members' out-of-fold evidence to a stack and a joint model, neither of which does harm.

The host leads here: it counts label sets and tries leaving members out, with compiled steps.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse as sp
from flax import struct
from jax import Array
from scipy.special import expit

from mlemb.methods.mincost import joint, stacking
from mlemb.training import TrainingData
from mlemb.training.compiling import quick_jit
from mlemb.training.data import as_labels, pad_rows

# The matrix of seen sets has at most this many cells, unless that leaves it too few sets.
_SEEN_CELLS, _FEWEST_SEEN, _MOST_SEEN = 2**20, 32, 1024
_STACKED_LABELS = 2**21
# A member of less weight is tried without. It goes if the summed loss rises by less than 1, and
# this share of itself.
_LOW_WEIGHT, _NEGLIGIBLE = 0.05, 1e-3
# Weights are evened out if they leave less than the first share of effective rows, to the second.
_SKEWED, _EVEN = 0.5, 0.8


class OutOfFold(struct.PyTreeNode):
    """How a blend did on training rows that its members had not seen.

    Attributes:
        rows: Those rows' numbers.
        probabilities: The stack's probabilities for them.
        losses: The mean log loss of each member, by name.
        labels: The rows' given labels, with -1 for unknown.
        weights: Their weights.
        stages: The same for the ``"best member"``, the ``"stack"`` and the ``"joint"`` model.
    """

    rows: Any
    probabilities: Any
    losses: dict[str, Any]
    labels: Any
    weights: Any
    stages: dict[str, Any]

    def take(self, which: Any) -> Self:
        """Select rows."""
        names = ("rows", "probabilities", "labels", "weights")
        return self.replace(**{name: getattr(self, name)[which] for name in names})


def with_mean_weight_one(data: TrainingData) -> TrainingData:
    """The members' penalties suppose that rows weigh 1 in the mean."""
    weights = np.asarray(data.weights)
    return data.replace(weights=weights * np.float32(np.count_nonzero(weights) / weights.sum()))


def judged_rows(seed: int, data: TrainingData) -> np.ndarray:
    """The rows that the stack is fitted on: all, or of very many a sample. Padding comes last."""
    order = np.where(data.weights > 0, np.random.default_rng(seed).random(data.n_rows), 2)
    most = min(max(_STACKED_LABELS // data.n_labels, 1024), 16384)
    return np.argsort(order, kind="stable")[:most]


def combine(
    key: Array,
    evidence: dict[str, Any],
    data: TrainingData,
    rows: np.ndarray,
    *,
    are_copies: bool = False,
    may_drop: bool = False,
) -> tuple[stacking.Stack, joint.Joint, OutOfFold]:
    """Fit the stack and the joint model.

    Args:
        key: A random key.
        evidence: By member, its out-of-fold evidence for ``rows``.
        data: All training rows, whose labels may be a CSR matrix.
        rows: The rows that are judged.
        are_copies: Whether the rows of a group are copies, and so count as one observation.
        may_drop: Whether to leave out members that add nothing.
    """
    groups = np.arange(data.n_rows) if data.groups is None else data.groups
    labels, known = jax.device_get((data.labels, data.known))
    labels = sp.csr_array(labels)
    weights = _evened(np.asarray(data.weights, float), labels)
    # Penalties follow the effective number of observations, (Σw)²/Σw².
    units = np.bincount(groups, weights) if are_copies else weights
    weights = (weights * (units.sum() / (units @ units))).astype(np.float32)
    data = TrainingData(None, labels, known, weights)  # type: ignore[arg-type, call-arg]
    seen, own_counts, largest = _count_sets(data, groups)
    judged, prior = joint.Counted.extend(data, own_counts=own_counts).take(rows), _prior(data)
    judged = judged.replace(labels=as_labels(judged.labels))
    columns = [
        np.where(judged.weights[:, None, None] > 0, np.atleast_3d(e), 0) for e in evidence.values()
    ]
    owners = np.repeat(np.eye(len(columns), dtype=bool), [each.shape[-1] for each in columns], 1)
    found = np.dstack(columns).astype(np.float32)
    stack, logits, loss, losses = _stack(found, owners, judged, prior, may_drop)
    fitted, joint_loss = _fit_joint(key, judged.replace(features=logits), seen, prior, largest)
    given = np.where(True if judged.known is None else judged.known, judged.labels, -1)
    stages = {"best member": losses.min(), "stack": loss, "joint": np.asarray(joint_loss) * loss}
    named = dict(zip(evidence, losses, strict=True))
    probabilities = expit(logits)
    return (
        stack,
        fitted,
        OutOfFold(rows, probabilities, named, given.astype(np.int8), judged.weights, stages),
    )


def _evened(weights: np.ndarray, labels: sp.csr_array) -> np.ndarray:
    """Even out very skewed weights, as far as they have nothing to do with the labels.

    A calibration on a few heavy rows is mostly noise. What the labels explain of the weights, as
    when a rare label is emphasised, changes the probabilities, and so it stays.
    """
    real = weights > 0

    def share(w: np.ndarray) -> float:
        return float(w.sum() ** 2 / (w @ w) / len(w))

    if share(weights[real]) >= _SKEWED:
        return weights
    from sklearn.linear_model import RidgeCV  # It is slow to import, and few fits need it.

    logs, common = np.log(weights[real]), np.argsort(-labels.sum(0))[:256]
    terms = np.column_stack([labels[real][:, common].toarray(), labels[real].sum(1) > 0]).astype(
        float
    )
    explained = RidgeCV(np.logspace(-2, 6, 9)).fit(terms, logs).predict(terms)
    rest = logs - explained
    power = next(a for a in np.linspace(1, 0, 21) if share(np.exp(a * rest)) >= _EVEN)
    evened = np.zeros_like(weights)
    evened[real] = np.exp(explained + power * rest)
    return evened


def _label_weights(data: TrainingData) -> np.ndarray:
    """The weight of every label of every row: the row's, or 0 where the label is unknown."""
    known = np.ones(data.labels.shape, bool) if data.known is None else data.known
    return data.weights[:, None] * known


def _prior(data: TrainingData) -> np.ndarray:
    """Each label's smoothed frequency."""
    counted = data.weights.sum() if data.known is None else data.weights @ data.known
    return (data.weights @ data.labels + 0.5) / (counted + 1)


def _stack(
    evidence: np.ndarray, owners: np.ndarray, data: TrainingData, prior: np.ndarray, may_drop: bool
) -> tuple[stacking.Stack, np.ndarray, Any, np.ndarray]:
    """The stack, its log odds, its loss, and the members' losses. ``owners`` has their columns."""
    # Evidence that is the same in every row, as for a label without trees, is no opinion.
    has_opinion = np.ptp(evidence[data.weights > 0], axis=0) > 0
    has_opinion |= ~has_opinion.any()
    labels, weights = data.labels.astype(np.float32), _label_weights(data)
    total = weights.sum()

    def fitted(kept: np.ndarray, start: np.ndarray | None = None) -> Any:
        used = kept @ owners
        start = used & has_opinion.any(0) if start is None else start
        heard = has_opinion & used
        stack, logits = stacking.fit(evidence, prior, labels, weights, heard, start / start.sum())
        return stack, logits, _mean_loss(logits, labels, weights)

    losses, signals = np.array([_judge(evidence[..., own], labels, weights) for own in owners]).T
    kept = np.ones(len(owners), bool)
    best = fitted(kept)
    for member in _doubtful(best[0], owners, signals) if may_drop else ():
        others = kept & (np.arange(len(kept)) != member)
        if has_opinion[:, others @ owners].any() and member != losses.argmin():
            without = fitted(others)
            if signals[member] <= 0 or without[2] <= best[2] * (1 + _NEGLIGIBLE) + 1 / total:
                kept, best = others, without
    if best[2] > losses.min():
        # The penalty held the stack too near the members' mean. From the best one it can only gain.
        alone = owners[losses.argmin()]
        has_opinion |= alone
        best = fitted(kept, alone)
    return best[0], best[1], best[2], losses


def _doubtful(stack: stacking.Stack, owners: np.ndarray, signals: np.ndarray) -> Iterable[int]:
    weights = owners @ stack.shared[: owners.shape[1]]
    return [int(i) for i in np.argsort(weights) if weights[i] < _LOW_WEIGHT or signals[i] <= 0]


def _judge(
    evidence: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[np.float32, np.float32]:
    """The log loss of a member's mean evidence, and its covariance with the labels."""
    logits, totals = evidence.mean(-1), weights.sum(0)
    share = np.sum(weights * labels, 0) / np.where(totals > 0, totals, 1)
    signal = np.sum(weights * (logits - logits[:1]) * (labels - share))
    return _mean_loss(logits, labels, weights), signal


def _mean_loss(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.float32:
    return np.average(stacking.log_loss(logits, labels), weights=weights)


@partial(quick_jit, static_argnames="largest")
def _fit_joint(key: Array, data: Any, seen: joint.SeenSets, prior: Array, largest: int) -> Any:
    return joint.harmless(joint.fit(key, data, seen, prior, largest), data)


def _count_sets(data: TrainingData, groups: np.ndarray) -> tuple[joint.SeenSets, np.ndarray, int]:
    """Count the fully known sets.

    Returns:
        The most frequent; what each row's group added to the count of its set; and a size that no
        set is taken to exceed.
    """
    labels = data.labels
    share = np.ones(data.n_rows) if data.known is None else np.asarray(data.known).mean(1)
    hashes = labels @ np.random.default_rng(0).integers(2**64, size=data.n_labels, dtype=np.uint64)
    _, first, which = np.unique(hashes, return_index=True, return_inverse=True)
    counted = data.weights * (share == 1)
    counts = np.bincount(which, counted).astype(np.float32)
    alike = np.unique(groups.astype(np.int64) * len(first) + which, return_inverse=True)[1]
    power_of_two = 2 ** np.floor(np.log2(_SEEN_CELLS / data.n_labels))
    most = int(np.clip(power_of_two, _FEWEST_SEEN, _MOST_SEEN))
    kept = np.argsort(-counts, kind="stable")[:most]
    # Both sizes are rounded up, so that folds share a program.
    room = min(2**data.n_labels, most, max(256, 2 ** (len(kept) - 1).bit_length()))
    largest = int(np.max(labels.sum(1) / np.maximum(share, 0.25))) + 2
    step = 8 if largest <= 16 else 16
    seen = pad_rows(joint.SeenSets(labels[first[kept]].toarray(), counts[kept]), room)
    own = np.bincount(alike, counted).astype(np.float32)[alike]
    return seen, own, min(-(-largest // step) * step, data.n_labels)
