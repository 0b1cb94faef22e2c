"""From a row's candidates to its probabilities and to its label set of least expected cost.

With ``s`` the stack's log odds, a set of candidates ``y`` and a number ``r`` of further labels have

    P(y, r) ∝ Π_l Bernoulli(y_l; sigmoid(slope · s_l + offset_l)) · Poisson(r; rest)
              · size_weight(|y| + r) · (1 + boost(y))

The boost is 0 for a set that was never seen.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.scipy.special import logit

from mlemb.functional import costs
from mlemb.functional._arrays import map_blocks, rows_per_block
from mlemb.functional.decoding import allowed
from mlemb.functional.decoding.exact import size_limits
from mlemb.methods.mincost import decision
from mlemb.methods.mincost.distribution import SHORTLIST, Distribution
from mlemb.methods.mincost.stack import NEVER, Candidates
from mlemb.rules import Graph

_LOGIT_LIMIT = 15.0


class Joint(struct.PyTreeNode):
    """How the labels of a row depend on each other: the terms of the formula above.

    Attributes:
        n_labels: The number of labels.
        slope: What the stack's log odds are multiplied by,
        offsets: and what is added to them: one number, or with ``sets`` one a label.
        log_size_weights: For each size of a set, from 0 to the largest.
        rest: The mean number of a row's labels that are not among its candidates.
        sets: The sets that get a boost ``[U, L]``, or None. They need every label as a candidate.
        log_boosts: The logarithm of each one's boost.
        has_marginals: Whether single labels' probabilities are sums over sets, or the stack's.
        is_new: Which labels have no rows.
    """

    n_labels: int = struct.field(pytree_node=False)
    slope: Any
    offsets: Any
    log_size_weights: Any
    rest: Any = 0.0
    sets: Any = None
    log_boosts: Any = None
    has_marginals: Any = False
    is_new: Any = False

    def probabilities(self, found: Candidates, rules: Graph | None = None) -> Array:
        """Every label's probability, shape ``[n, L]``. Those of no candidate share the rest."""
        if self.sets is not None:
            return self._each_row(Distribution.probabilities, found, rules, 8)
        p = self._spread(found, rules)
        return p if rules is None else allowed.reconcile(p, rules)

    def top_k(self, found: Candidates, k: int, rules: Graph | None = None) -> tuple[Array, Array]:
        """The labels of the ``k`` highest ``probabilities``, and those."""
        if rules is not None or self.sets is not None:
            return jax.lax.top_k(self.probabilities(found, rules), k)[::-1]
        spare = jnp.arange(min(k + found.indices.shape[1], self.n_labels))
        p = jax.nn.sigmoid(found.logits)
        p = jnp.where((found.indices < self.n_labels) & (p > self._floor), p, -1)
        taken = jnp.where(p > 0, found.indices, len(spare))
        floors = jnp.full((len(p), len(spare)), self._floor)
        floors = floors.at[jnp.arange(len(p))[:, None], taken].set(-1, mode="drop")
        p, best = jax.lax.top_k(jnp.hstack([p, floors]), k)
        labels = jnp.hstack([found.indices, jnp.broadcast_to(spare, floors.shape)])
        return jnp.take_along_axis(labels, best, 1), p

    def decide(
        self,
        found: Candidates,
        cost: costs.Cost,
        rules: Graph | None = None,
        min_labels: int = 0,
        max_labels: int | None = None,
    ) -> tuple[Array, Array]:
        """The sets of least expected cost ``[n, L]``, and those costs ``[n]``."""
        is_of_counts = isinstance(cost, costs.CountCost) and not isinstance(cost, costs.Hamming)
        if is_of_counts and rules is None and self.sets is None and min_labels <= 1:
            limits = size_limits(self.n_labels, min_labels, max_labels)
            best = jax.vmap(partial(self._best_prefix, cost, limits))
            return map_blocks(best, found, rows_per_block(2 * len(self.log_size_weights) ** 3))
        options: Any = {"cost": cost, "min_labels": min_labels, "max_labels": max_labels}
        is_exact = isinstance(cost, costs.Prices | costs.Hamming | costs.FBeta)
        n_sets = 8 if is_exact else decision.N_DRAWS * (1 if cost.has_matmul_form else 8)
        return self._each_row(partial(decision.decide, **options), found, rules, n_sets)

    def best_sets(
        self, found: Candidates, cost: costs.Cost, rules: Graph | None = None, **options: Any
    ) -> tuple[Array, Array]:
        """The best set and its runners-up ``[n, k, L]``, and their expected costs ``[n, k]``."""
        best = partial(decision.best_sets, cost=cost, **options)
        return self._each_row(best, found, rules, 8 * decision.N_DRAWS)

    def distribution(self, logits: Array, rules: Graph | None = None) -> Distribution:
        """One row's distribution over the labels of these log odds."""
        # The boosts learn a hierarchy only by favouring seen sets, which worsens the marginals.
        may_have_marginals = self.sets is not None and not (rules and rules.implies)
        adjusted = jnp.where(logits > logit(self._floor) + 1e-3, self._adjusted(logits), logits)
        sets, log_boosts = self.sets, self.log_boosts
        if sets is None:
            sets, log_boosts = jnp.zeros((1, len(logits))), jnp.full(1, -1e30)
        return Distribution(
            self._within_limits(adjusted if self.sets is None else self._adjusted(logits)),
            jnp.exp(self.log_size_weights),
            jnp.asarray(sets, float),
            log_boosts,
            marginals=jax.nn.sigmoid(logits),
            prefers_own=self.has_marginals if may_have_marginals else None,
            rules=rules,
        )

    def _adjusted(self, logits: Array) -> Array:
        return self.slope * logits + self.offsets

    def _within_limits(self, logits: Array) -> Array:
        """Far from the training rows the labels could add up to more than the largest size."""
        # Further out a sigmoid rounds to 0, and its logit below would have no gradient.
        logits = jnp.clip(logits, -2 * _LOGIT_LIMIT, 2 * _LOGIT_LIMIT)
        excess = jax.nn.sigmoid(logits).sum() / (len(self.log_size_weights) - 1)
        shrunk = logit(jax.nn.sigmoid(logits) / jnp.maximum(excess, 1.01))
        return jnp.clip(jnp.where(excess > 1, shrunk, logits), -_LOGIT_LIMIT, _LOGIT_LIMIT)

    @property
    def _floor(self) -> Array:
        return jnp.maximum(self.rest / self.n_labels, jax.nn.sigmoid(NEVER))

    def _spread(self, found: Candidates, rules: Graph | None) -> Array:
        rows = jnp.arange(len(found.indices))[:, None]
        p = jnp.full((len(rows), self.n_labels), self._floor)
        p = p.at[rows, found.indices].max(jax.nn.sigmoid(found.logits), mode="drop")
        if rules is None:
            return p
        # A parent has learned nothing of a child without rows, and must not hold it down.
        new = p * jnp.broadcast_to(self.is_new, p.shape)
        return jnp.maximum(p, allowed.highest_below(new, rules))

    def _best_prefix(self, cost: Any, limits: tuple[int, int], row: Candidates) -> tuple[Any, ...]:
        p = jax.nn.sigmoid(self._adjusted(row.logits)) * (row.indices < self.n_labels)
        weights = jnp.exp(self.log_size_weights)
        places, risk = decision.best_prefix(p, self.rest, weights, cost, self.n_labels, *limits)
        return jnp.zeros(self.n_labels, bool).at[row.indices].max(places, mode="drop"), risk

    def _each_row(
        self, function: Callable[..., Any], found: Candidates, rules: Graph | None, n_sets: int
    ) -> Any:
        """Apply a function, which holds so many sets, to each row's distribution of all labels."""

        def block(found: Candidates) -> Any:
            logits = found.logits
            if self.sets is None:
                logits = logit(jnp.minimum(self._spread(found, rules), 1 - 1e-6))
            return jax.vmap(lambda row: function(self.distribution(row, rules)))(logits)

        summed = min(self.n_labels, SHORTLIST) if n_sets <= 8 else self.n_labels
        held = max(self.n_labels * n_sets, summed * len(self.log_size_weights) ** 2 // 4)
        return map_blocks(block, found, rows_per_block(held))
