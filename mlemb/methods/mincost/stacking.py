"""Weighing and calibrating the members' evidence by logistic regression.

One regression is shared by all labels. A second, for each label, may depart from it as far as that
label's data justify. Both are fitted on the host: they take less time to solve than to compile.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from scipy.special import expit

from mlemb.methods.mincost import recall

_SHARED_PENALTY, _LABEL_PENALTY, _BIAS_PENALTY = 20.0, 30.0, 10.0
_NEWTON_STEPS, _STEP_SIZES, _CONVERGED = 8, (1.0, 0.3, 0.03), 1e-3
_SMOOTHING = 0.1
# Of more labels, only this many, the most frequent, have a regression of their own.
_MANY_LABELS, _LIKELY, _LEAST_CHANCE = 1024, 0.05, 0.01


class Stack(struct.PyTreeNode):
    """The weights of K columns of evidence.

    Attributes:
        prior: The labels' frequencies, shape ``[L]``.
        shared: The weights for all labels: of each column, then of five terms of context.
        own: Each label's departure from them, shape ``[L, K + 2]``.
        smoothing: Added to a row's expected number of labels, before its logarithm is taken.
        heard: Which columns count for each label, shape ``[L, K]``. None is all.
        strength: With two more columns, the counts of a row's copies: see ``recall.updated``.
    """

    prior: Any
    shared: Any
    own: Any
    smoothing: Any = _SMOOTHING
    heard: Any = None
    strength: Any = None

    @property
    def n_columns(self) -> int:
        """How many columns of evidence it takes."""
        return self.own.shape[1] - 2 * (self.strength is None)

    @property
    def used(self) -> Any:
        """Which columns count for any label, shape ``[K]``."""
        return np.ones(self.own.shape[1] - 2, bool) if self.heard is None else self.heard.any(0)

    def __call__(self, evidence: Array) -> Array:
        """Calibrated log odds from the evidence of K members: ``[n, L, K] -> [n, L]``."""
        evidence, counts = jnp.split(evidence, [self.own.shape[1] - 2], -1)
        terms = _terms(jnp, evidence, self.prior, self.smoothing, self.heard)
        shared, own = (jnp.concatenate(each, -1) for each in terms)
        logits = jnp.sum(shared * self.shared[None, None], -1) + jnp.sum(own * self.own[None], -1)
        return logits if self.strength is None else recall.updated(logits, counts, self.strength)


def fit(
    evidence: np.ndarray,
    prior: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    heard: np.ndarray,
    start: np.ndarray,
) -> tuple[Stack, np.ndarray]:
    """Fit to out-of-fold evidence ``[n, L, K]``, with a weight for every label of every row.

    With no data to say otherwise, the result is the mean of the columns, weighted by ``start``.

    Returns:
        The stack, and its log odds for these rows.
    """
    terms, own_terms = _terms(np, evidence, prior, _SMOOTHING, heard)
    start = np.array([*start, 0, 1, 1, 0, 0], np.float32)
    logits = _weighted(terms, start)
    cells, counted = _telling_cells(logits, labels, weights)
    flat = np.concatenate([each[cells] for each in terms], -1)
    flat, offsets, y, w = (a[None] for a in (flat, logits[cells], labels[cells], counted))
    move = _logistic(flat, offsets, y, w, [_SHARED_PENALTY] * len(start))[0][0]
    logits += _weighted(terms, move)

    penalty = [_LABEL_PENALTY] * (evidence.shape[2] + 1) + [_BIAS_PENALTY]
    frequent = np.sort(np.argsort(-prior, kind="stable")[:_MANY_LABELS])
    flat = np.concatenate([each.swapaxes(0, 1)[frequent] for each in own_terms], -1)
    own = np.zeros((len(prior), len(penalty)), np.float32)
    offsets, y, w = (a.T[frequent] for a in (logits, labels, weights))
    own[frequent], logits.T[frequent] = _logistic(flat, offsets, y, w, penalty)
    return Stack(prior, start + move, own, heard=heard), logits


def log_loss(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The log loss of each label, on the host."""
    return np.maximum(logits, 0) - logits * labels + np.log1p(np.exp(-np.abs(logits)))


def _terms(xp: Any, evidence: Any, prior: Any, smoothing: Any, heard: Any) -> tuple[Any, Any]:
    """The terms of the shared regression, and those of each label's own, in NumPy or JAX.

    The shared ones are each column's lift over the prior, the prior itself, and how the row's other
    labels look. A label's own are how each column differs from the rest, their mean lift, and 1.
    Each is a list of arrays ``[n, L, ...]``.
    """
    base = xp.log(prior / (1 - prior))
    heard = xp.ones(evidence.shape[1:], bool) if heard is None else heard
    lifts = xp.where(heard[None], evidence - base[None, :, None], 0)
    count = xp.maximum(heard.sum(1, dtype=lifts.dtype), 1)
    lift = lifts.sum(-1, keepdims=True) / count[None, :, None]
    # Where a column has no opinion, the mean of the others stands in.
    lifts = xp.where((heard | ~heard.any(0, keepdims=True))[None], lifts, lift)
    mean, ones = lift[..., 0] + base[None], xp.ones_like(lift)
    expected = xp.sum(1 / (1 + xp.exp(xp.minimum(-mean, 80))), 1, keepdims=True)
    size = (expected + smoothing) / (prior.sum() + smoothing)
    context = (base - base.mean(), base.mean(), mean.max(1, keepdims=True), xp.log(size))
    columns = [xp.broadcast_to(term, mean.shape)[..., None] for term in context]
    own = [(lifts - lift) * heard[None], lift, ones]
    return [lifts, ones, *columns], own


def _weighted(terms: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """The weighted sum of the shared terms, without joining them into one array."""
    lifts, *others = terms
    total = lifts @ weights[: lifts.shape[2]]
    for term, weight in zip(others, weights[lifts.shape[2] :], strict=True):
        total += weight * term[..., 0]
    return total


def _telling_cells(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[Any, np.ndarray]:
    """The cells that the shared regression learns from, and their weights.

    Of thousands of labels a row, those are the true and the likely ones. A sample of the others,
    which are all much alike, stands in for the rest.
    """
    if labels.shape[1] <= _MANY_LABELS:
        cells = np.nonzero(np.ones(labels.shape, bool))
        return cells, weights[cells]
    chances = np.clip(expit(logits) / _LIKELY + labels, _LEAST_CHANCE, 1)
    cells = np.nonzero(np.random.default_rng(0).random(logits.shape, np.float32) < chances)
    return cells, weights[cells] / chances[cells]


def _logistic(
    terms: np.ndarray, logits: np.ndarray, y: np.ndarray, weights: np.ndarray, penalty: list[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Ridge-penalised logistic regressions by Newton's method, with a short line search.

    Each of m regressions has terms ``[n, d]``, and adds to its own log odds ``[n]``.

    Returns:
        The coefficients ``[m, d]``, and the log odds with them ``[m, n]``.
    """

    def loss(w: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return np.sum(weights * log_loss(logits, y), 1, float) + w**2 @ penalty / 2

    w = np.zeros((len(terms), len(penalty)), np.float32)
    least = loss(w, logits)
    for _ in range(_NEWTON_STEPS):
        p = expit(logits)
        hessian = terms.mT @ ((weights * p * (1 - p))[..., None] * terms) + np.diag(penalty)
        slope = terms.mT @ (weights * (y - p))[..., None] - (w * penalty)[..., None]
        move = np.linalg.solve(hessian, slope)[..., 0].astype(np.float32)
        shift, is_short = np.matmul(terms, move[..., None])[..., 0], abs(move).max(1) < _CONVERGED
        waiting = np.ones(len(w), bool)
        for size in _STEP_SIZES:
            tried = w + size * move, logits + size * shift
            found = loss(*tried)
            # What a short step gains is lost in the rounding of the loss.
            taken = waiting & (is_short | (found < least))
            w[taken], least[taken] = tried[0][taken], found[taken]
            logits, waiting = np.where(taken[:, None], tried[1], logits), waiting & ~taken
            if not waiting.any():
                break
        if np.all(is_short | waiting):
            break
    return w, logits
