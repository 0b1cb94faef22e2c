"""The distribution of one row's label set.

``P(y) ∝ Π_l Bernoulli(y_l; p_l) · size_weights[|y|] · (1 + boost(y))``: independent labels,
reweighted by the size of the set and, for sets seen in training, by the set itself. Sums over all
2^L sets take O(LS) by dynamic programming over the number of labels, S being the largest size.
Among thousands of labels they run over a shortlist of the row's likeliest. The others are each so
unlikely that their number is taken to be Poisson.

Under rules, what is read from it is moved as little as it takes to obey them. Conditioning on the
allowed sets would undo the calibration: it lowers every label by the odds of all its ancestors.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from scipy.special import gammaln

from mlemb.functional._arrays import exact_matmul, ratio
from mlemb.functional.decoding import allowed
from mlemb.functional.decoding.sizes import others_counts
from mlemb.rules import Graph

SHORTLIST = 256
"""Sums run over at most this many labels of a row, its likeliest."""
_TINY = 1e-30
_SHORTLISTED_SETS = 128


class Distribution(struct.PyTreeNode):
    """One row's distribution.

    Attributes:
        logits: The independent labels' log odds, shape ``[L]``.
        size_weights: The factor of each size from 0 to S, shape ``[S + 1]``.
        sets: Seen label sets as floats, shape ``[U, L]``.
        log_boosts: The logarithm of each one's boost, shape ``[U]``.
        marginals: What stands in for the probabilities of its single labels, or None.
        prefers_own: Whether its own are taken all the same. None spares working them out.
        rules: What its probabilities and samples obey, or None.
    """

    logits: Array
    size_weights: Array
    sets: Array
    log_boosts: Array
    marginals: Any = None
    prefers_own: Any = None
    rules: Graph | None = struct.field(pytree_node=False, default=None)

    def probabilities(self) -> Array:
        """``P(y_l = 1)``, shape ``[L]``: the slope of the normalising constant."""
        if (p := self.marginals) is None or self.prefers_own is not None:
            slope = jax.grad(lambda logits: self.replace(logits=logits)._log_total())(self.logits)
            own = jnp.clip(jax.nn.sigmoid(self.logits) + slope, 0, 1)
            p = own if p is None else jnp.where(self.prefers_own, own, p)
        return p if self.rules is None else allowed.reconcile(p, self.rules)

    def by_size(self) -> Array:
        """``P(y_l = 1, |y| = s)`` for s from 1 to S, shape ``[L, S]``."""
        found = self.by_size_of(None)
        if self.rules is None:
            return found
        # Each size keeps its probability.
        ordered = allowed.monotone(found.T, self.rules).T
        return ordered * ratio(found.sum(0), ordered.sum(0))[None]

    def by_size_of(self, labels: Array | None) -> Array:
        """``by_size`` without the rules, for all labels or for the likeliest ``[K]``."""
        p, largest, sets = jax.nn.sigmoid(self.logits), len(self.size_weights) - 1, self.sets
        total, rest = self._log_total(), jnp.zeros(())
        seen, sizes = jnp.exp(self._log_seen() - total), self.sets.sum(1).astype(int)
        if labels is not None:
            seen, which = jax.lax.top_k(seen, min(_SHORTLISTED_SETS, len(seen)))
            sets, sizes = sets[which[:, None], labels[None]], sizes[which]
            p, rest = p[labels], p.at[labels].set(0).sum()
        others = others_counts(p, poisson(rest, largest))
        of_size = jax.nn.one_hot(sizes - 1, largest) * seen[:, None]
        unboosted = p[:, None] * others * self.size_weights[None, 1:] * jnp.exp(-total)
        return unboosted + exact_matmul(sets.T, of_size)

    def if_empty(self) -> Array:
        """The probability of the empty set."""
        plain = jnp.log(self.size_weights[0] + _TINY) - jax.nn.softplus(self.logits).sum()
        boosted = jax.nn.logsumexp(jnp.where(self.sets.any(1), -1e30, self._log_seen()))
        return jnp.exp(jnp.logaddexp(plain, boosted) - self._log_total())

    def sample(self, uniforms: Array, n_seen: int) -> tuple[Array, Array]:
        """Weighted sets: one for each column of ``uniforms [L, N]``, then the likeliest seen."""
        p = jax.nn.sigmoid(self.logits)
        completions = self._completions(p)

        def draw(count: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            uniform, switched_on, total = step
            present = uniform * total[count] < switched_on[count]
            return count + present, present

        switched_on = p[:, None] * _shift_down(completions[1:])
        start = jnp.zeros(uniforms.shape[1], int)
        drawn = jax.lax.scan(draw, start, (uniforms, switched_on, completions[:-1]))[1].T
        seen = jnp.exp(self._log_seen() - self._log_total())
        seen, which = jax.lax.top_k(seen, min(n_seen, len(self.sets)))
        rest = jnp.full(len(drawn), jnp.maximum(1 - seen.sum(), 0) / len(drawn))
        sets = jnp.vstack([drawn, self.sets[which] > 0])
        if self.rules is not None:
            sets = jax.vmap(partial(allowed.repaired, p=p, graph=self.rules))(sets)
        return sets, jnp.concatenate([rest, seen])

    def _completions(self, p: Array) -> Array:
        """Row l, column c: the mean size weight, given c labels among the first l."""

        def step(later: Array, probability: Array) -> tuple[Array, Array]:
            return (1 - probability) * later + probability * _shift_down(later), later

        first, later = jax.lax.scan(step, self.size_weights, p, reverse=True)
        return jnp.vstack([first, later])

    def _mean_size_weight(self, p: Array) -> Array:
        """Under independent labels of these probabilities."""
        p, _, others = likeliest(p, SHORTLIST)
        rest = poisson(others, len(self.size_weights))
        return exact_matmul(self._completions(p)[0], rest)

    def _log_seen(self) -> Array:
        """The logarithm of the extra mass that each seen set has from its boost."""
        independent = exact_matmul(self.sets, self.logits) - jax.nn.softplus(self.logits).sum()
        sizes = self.sets.sum(1).astype(int)
        return independent + jnp.log(self.size_weights)[sizes] + self.log_boosts

    def _log_total(self) -> Array:
        """The logarithm of the normalising constant."""
        unboosted = self._mean_size_weight(jax.nn.sigmoid(self.logits))
        return jnp.logaddexp(jnp.log(unboosted + _TINY), jax.nn.logsumexp(self._log_seen()))


def likeliest(p: Array, count: int) -> tuple[Array, Array, Any]:
    """At most so many of the highest probabilities, their places, and the sum of the others."""
    if len(p) <= count:
        return p, jnp.arange(len(p)), 0.0
    places = jax.lax.top_k(jax.lax.stop_gradient(p), count)[1]
    return p[places], places, p.at[places].set(0).sum()


def _shift_down(a: Array) -> Array:
    """Entry c becomes entry c + 1, and the last 0."""
    return jnp.concatenate([a[..., 1:], jnp.zeros_like(a[..., :1])], -1)


def poisson(mean: Array, length: int) -> Array:
    """The probabilities of the first counts."""
    return jnp.exp(
        np.arange(length) * jnp.log(mean + _TINY) - mean - gammaln(np.arange(length) + 1)
    )
