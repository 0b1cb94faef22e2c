"""From calibrated labels to a distribution of label sets, by out-of-fold likelihood."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from mlemb.functional._arrays import exact_matmul
from mlemb.methods._shared import squared_norm
from mlemb.methods.mincost.distribution import Distribution
from mlemb.training import Objective, Settings, TrainingData, train
from mlemb.training.loop import Terms

_SETTINGS = Settings(learning_rate=0.08, n_steps=300, batch_size=64)
_LOGIT_LIMIT = 15.0


class SeenSets(struct.PyTreeNode):
    """The most frequent label sets ``[U, L]``, and their weighted counts; 0 for padding."""

    sets: Any
    counts: Any


class Joint(struct.PyTreeNode):
    """How the labels of a row depend on each other.

    Attributes:
        params: What the likelihood fits, all 0 at the start. ``slope``, ``shift``, ``prior`` and
            each label's ``bias`` adjust the log odds; ``sizes`` and ``spread`` weigh the sizes;
            ``boost`` is a constant and the powers of a set's seen and expected counts. The fixed
            factors beside them set how far the one penalty lets each move.
        seen: The sets that get a boost.
        log_expected: The logarithm of how often independent labels would have given each.
        prior: Each label's frequency.
    """

    params: Any
    seen: SeenSets
    log_expected: Array
    prior: Array

    def __call__(self, logits: Array, left_out: Any = 0.0) -> Distribution:
        """One row's distribution. ``left_out`` is what the row itself added to the counts."""
        p, base = self.params, jax.scipy.special.logit(self.prior)
        logits = base + (logits - base) * jnp.exp(p["slope"] / 4) + p["bias"] / 2
        logits += p["shift"] + p["prior"] / 4 * (base - base.mean())
        # Further out a sigmoid rounds to 0, and its logit below would have no gradient.
        logits = jnp.clip(logits, -2 * _LOGIT_LIMIT, 2 * _LOGIT_LIMIT)
        sizes = jnp.arange(len(p["sizes"]))
        # Far from the training rows the labels could add up to more than the largest size.
        excess = jax.nn.sigmoid(logits).sum() / sizes[-1]
        tamed = jax.scipy.special.logit(jax.nn.sigmoid(logits) / jnp.maximum(excess, 1.01))
        logits = jnp.clip(jnp.where(excess > 1, tamed, logits), -_LOGIT_LIMIT, _LOGIT_LIMIT)

        spread = (sizes - self.prior.sum()) ** 2 / (1 + self.prior.sum())
        log_weights = jnp.clip(2 * p["sizes"] + p["spread"] / 4 * spread, -20, 20)
        counts = self.seen.counts - left_out
        a, b, c = p["boost"]
        log_boosts = 2 * a - 1 + (1 + b / 2) * jnp.log(jnp.maximum(counts, 1e-3))
        log_boosts -= (0.7 + c / 2) * self.log_expected
        log_boosts = jnp.where(counts > 1e-3, log_boosts, -1e30)
        return Distribution(logits, jnp.exp(log_weights), self.seen.sets.astype(float), log_boosts)


def fit(key: Array, data: TrainingData, seen: SeenSets, prior: Array, largest: int) -> Joint:
    """Fit to rows whose features are out-of-fold log odds. No set is larger than ``largest``."""
    logits = jnp.asarray(data.features)
    log_p = exact_matmul(logits, seen.sets.T.astype(float))
    log_p -= jax.nn.softplus(logits).sum(1, keepdims=True)
    # The rows may be a sample of those that the sets were counted in.
    weights = data.weights * jnp.maximum(seen.counts.sum() / data.weights.sum(), 1)
    log_expected = jax.nn.logsumexp(log_p, 0, b=weights[:, None])
    params = {name: jnp.zeros(()) for name in ("slope", "shift", "prior", "spread")}
    params |= {
        "bias": jnp.zeros(len(prior)),
        "sizes": jnp.zeros(largest + 1),
        "boost": jnp.zeros(3),
    }
    joint = Joint(None, seen, log_expected, prior)
    context = (joint, 0.5 / data.weights.sum())
    fitted, report = train(key, params, _OBJECTIVE, _SETTINGS, data, context)
    # The starting values are a sound model, only a less exact one.
    return joint.replace(params=optax.tree.where(report.diverged, params, fitted))


def _loss(params: Any, context: Any, batch: TrainingData, key: Array) -> tuple[Array, Terms]:
    joint, l2 = context[0].replace(params=params), context[1]

    def log_likelihood(row: TrainingData) -> Array:
        # A set must not be boosted by the very row that it is scored on.
        is_own = joint.seen.sets.astype(float) @ (1.0 - 2 * row.labels) + row.labels.sum() == 0
        was_counted = True if row.known is None else row.known.all()
        distribution = joint(row.features, is_own * was_counted * row.weights)
        return distribution.log_likelihood(row.labels, row.known)

    penalty = l2 * (squared_norm(params) + 4 * squared_norm(params["bias"]))
    return penalty - jax.vmap(log_likelihood)(batch).mean(), {}


_OBJECTIVE = Objective(_loss)
