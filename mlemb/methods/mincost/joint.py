"""From calibrated labels to a distribution of label sets, by out-of-fold likelihood.

With ``s`` the stack's log odds for a row, a label set ``y`` has the probability

    P(y) ∝ Π_l Bernoulli(y_l; sigmoid(slope · s_l + offset_l)) · size_weight(|y|) · (1 + boost(y))

The boost is 0 for a set that was never seen. For one that was seen ``count`` times, where
independent labels would have given it ``expected`` times,

    log boost(y) = b₀ + b₁ log count(y) − b₂ log expected(y)
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array
from jax.scipy.special import logit

from mlemb.functional._arrays import exact_matmul, known_labels, map_blocks, ratio, rows_per_block
from mlemb.methods._shared import squared_norm
from mlemb.methods.mincost.distribution import Distribution
from mlemb.training import Objective, Settings, TrainingData, train
from mlemb.training.loop import Terms, static

_SETTINGS = Settings(learning_rate=0.08, n_steps=300, batch_size=64)
# The fit starts from independent labels with a mild boost, and penalises each move from there. A
# move of 1 changes its term by this much, so a term with a small scale needs more evidence.
_SCALES = {"slope": 0.25, "shift": 1.0, "rarity": 0.25, "bias": 0.5, "sizes": 2.0, "spread": 0.25}
_BOOST_START, _BOOST_SCALES = (-1.0, 1.0, 0.7), (2.0, 0.5, 0.5)
_BIAS_AT = 7
_MANY_LABELS, _SHORTLIST = 1024, 256
# Nearly all the moves are then biases of rare labels, which stay near 0 however long the fit.
_FOR_MANY_LABELS = Settings(learning_rate=0.08, n_steps=100, batch_size=32)
_CHECKED_LABELS = 2**19
# The stack's loss is that of the rows that it was fitted to, and so a little too good.
_SLACK = 1.03


class SeenSets(struct.PyTreeNode):
    """The most frequent label sets ``[U, L]``, and their weighted counts; 0 for padding."""

    sets: Any
    counts: Any


class Joint(struct.PyTreeNode):
    """How the labels of a row depend on each other: the terms of the formula above.

    Attributes:
        slope: What the stack's log odds are multiplied by.
        offsets: What is added to each label's, shape ``[L]``.
        log_size_weights: For each size from 0 to the largest.
        boost: ``b₀``, ``b₁`` and ``b₂``.
        seen: The sets that get a boost.
        log_expected: The logarithm of how often independent labels would have given each.
        logit_limit: No label is more certain than these log odds.
        blurs_labels: Whether its single labels' probabilities were worse than the stack's out of
            fold. The stack's then stand, and the joint model speaks for whole sets alone.
        shortlist: As in ``Distribution``.
    """

    slope: Any
    offsets: Any
    log_size_weights: Any
    boost: Any
    seen: SeenSets
    log_expected: Any
    logit_limit: Any = 15.0
    blurs_labels: Any = False
    shortlist: int | None = static(None)

    def __call__(self, logits: Array, left_out: Any = 0.0) -> Distribution:
        """One row's distribution. ``left_out`` is what the row itself added to the counts."""
        counts, (b0, b1, b2) = self.seen.counts - left_out, self.boost
        log_boosts = b0 + b1 * jnp.log(jnp.maximum(counts, 1e-3)) - b2 * self.log_expected
        return Distribution(
            self._within_limits(self.slope * logits + self.offsets),
            jnp.exp(self.log_size_weights),
            self.seen.sets.astype(float),
            jnp.where(counts > 1e-3, log_boosts, -1e30),
            stacked=logits,
            keeps_stacked=self.blurs_labels,
            shortlist=self.shortlist,
        )

    def _within_limits(self, logits: Array) -> Array:
        """Far from the training rows the labels could add up to more than the largest size."""
        # Further out a sigmoid rounds to 0, and its logit below would have no gradient.
        logits = jnp.clip(logits, -2 * self.logit_limit, 2 * self.logit_limit)
        excess = jax.nn.sigmoid(logits).sum() / (len(self.log_size_weights) - 1)
        shrunk = logit(jax.nn.sigmoid(logits) / jnp.maximum(excess, 1.01))
        return jnp.clip(jnp.where(excess > 1, shrunk, logits), -self.logit_limit, self.logit_limit)


class Counted(TrainingData):
    """Rows with what each, with its group, added to the count of its set."""

    own_counts: Any = None


def fit(key: Array, data: Counted, seen: SeenSets, prior: Array, largest: int) -> Joint:
    """Fit to rows whose features are out-of-fold log odds. No set is larger than ``largest``."""
    logits = jnp.asarray(data.features)
    log_p = exact_matmul(logits, seen.sets.T.astype(float))
    log_p -= jax.nn.softplus(logits).sum(1, keepdims=True)
    # The rows may be a sample of those that the sets were counted in.
    weights = data.weights * jnp.maximum(seen.counts.sum() / data.weights.sum(), 1)
    fixed = prior, seen, jax.nn.logsumexp(log_p, 0, b=weights[:, None])
    start, l2 = jnp.zeros(_BIAS_AT + len(prior) + largest + 1), 0.5 / data.weights.sum()
    settings = _FOR_MANY_LABELS if len(prior) > _MANY_LABELS else _SETTINGS
    moves, report = train(key, start, _OBJECTIVE, settings, data, (fixed, l2))
    # The starting values are a sound model, only a less exact one.
    return _moved(jnp.where(report.diverged, start, moves), *fixed)


def harmless(fitted: Joint, data: TrainingData) -> tuple[Joint, Array]:
    """The fitted model if it does better than the stack alone, and otherwise independent labels.

    It must give the rows' sets a higher likelihood, and not spoil their single labels' for that.

    Returns:
        The model, and its log loss on whole sets over the stack's.
    """
    rows = data.take(slice(max(_CHECKED_LABELS // data.n_labels, 256)))
    labels, known = known_labels(rows.labels, rows.known)

    def loss(logits: Any) -> Array:
        errors = optax.sigmoid_binary_cross_entropy(logits, labels)
        return rows.weights @ jnp.sum(errors * known, 1)

    def judged(row: TrainingData) -> tuple[Array, Array]:
        distribution = _without_itself(fitted, row)
        return distribution.log_likelihood(row.labels, row.known), distribution.probabilities()

    size = rows_per_block((fitted.shortlist or data.n_labels) * len(fitted.log_size_weights))
    likelihoods, p = map_blocks(jax.vmap(judged), rows, size)
    on_sets = ratio(-rows.weights @ likelihoods, loss(rows.features), 1.0)
    on_labels = ratio(loss(logit(jnp.clip(p, 1e-7, 1 - 1e-7))), loss(rows.features), 1.0)
    independent = fitted.replace(
        slope=jnp.ones(()),
        offsets=jnp.zeros_like(fitted.offsets),
        log_size_weights=jnp.zeros_like(fitted.log_size_weights),
        boost=jnp.array([-1e30, 0, 0]),
    )
    helps = (on_sets <= 1) & (on_labels <= _SLACK)
    chosen = optax.tree.where(helps, fitted, independent)
    return chosen.replace(blurs_labels=helps & (on_labels > 1)), jnp.where(helps, on_sets, 1)


def _without_itself(joint: Joint, row: Any) -> Distribution:
    """A training row's distribution. A set must not be boosted by the row that it is scored on."""
    is_own = joint.seen.sets.astype(float) @ (1.0 - 2 * row.labels) + row.labels.sum() == 0
    return joint(row.features, is_own * row.own_counts)


def _named(moves: Array, n_labels: int) -> dict[str, Array]:
    """The moves are one vector, for which the optimiser compiles once and not for each term."""
    numbers, boost, bias, sizes = jnp.split(moves, [4, _BIAS_AT, _BIAS_AT + n_labels])
    named = dict(zip(("slope", "shift", "rarity", "spread"), numbers, strict=True))
    return named | {"boost": boost, "bias": bias, "sizes": sizes}


def _moved(vector: Array, prior: Array, seen: SeenSets, log_expected: Array) -> Joint:
    """The joint model that lies these moves from the start."""
    moves = _named(vector, len(prior))
    move, base = {name: scale * moves[name] for name, scale in _SCALES.items()}, logit(prior)
    # The slope turns each label's log odds about those of its frequency.
    slope = jnp.exp(move["slope"])
    offsets = (1 - slope) * base + move["shift"] + move["rarity"] * (base - base.mean())
    from_mean_size = (jnp.arange(len(move["sizes"])) - prior.sum()) ** 2 / (1 + prior.sum())
    log_size_weights = jnp.clip(move["sizes"] + move["spread"] * from_mean_size, -20, 20)
    boost = jnp.array(_BOOST_START) + jnp.array(_BOOST_SCALES) * moves["boost"]
    terms = slope, offsets + move["bias"], log_size_weights, boost, seen, log_expected
    return Joint(*terms, shortlist=_SHORTLIST if len(prior) > _SHORTLIST else None)


def _loss(moves: Any, context: Any, batch: TrainingData, key: Array) -> tuple[Array, Terms]:
    joint, l2 = _moved(moves, *context[0]), context[1]

    def log_likelihood(row: Any) -> Array:
        return _without_itself(joint, row).log_likelihood(row.labels, row.known)

    penalty = l2 * (squared_norm(moves) + 4 * squared_norm(_named(moves, batch.n_labels)["bias"]))
    return penalty - jax.vmap(log_likelihood)(batch).mean(), {}


_OBJECTIVE = Objective(_loss)
