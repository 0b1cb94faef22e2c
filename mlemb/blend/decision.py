"""From a row's candidates to its probabilities and to its label set of least expected cost.

With ``s`` the stack's log odds, a set of candidates ``y`` and a number ``r`` of further labels have

    P(y, r) ∝ Π_l Bernoulli(y_l; sigmoid(slope · s_l + shift)) · Poisson(r; rest) · weight(|y| + r)

A likelier label is never the worse choice under a cost of the counts alone. So the best set is the
first few candidates, and one pass over the counts prices all of these exactly.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.scipy.special import logit

from mlemb.blend.model import N_CANDIDATES, NEVER, Candidates
from mlemb.functional import costs
from mlemb.functional._arrays import map_blocks, ratio, rows_per_block
from mlemb.functional.decoding import allowed
from mlemb.functional.decoding.exact import size_limits
from mlemb.methods._shared import squared_norm
from mlemb.methods.mincost import decision
from mlemb.methods.mincost.distribution import Distribution, counts_before, poisson
from mlemb.rules import Graph
from mlemb.training import Objective, Settings, TrainingData, train
from mlemb.training.compiling import quick_jit
from mlemb.training.loop import Terms, static

_SETTINGS = Settings(learning_rate=0.05, n_steps=200, batch_size=64)
_SIZE_SCALE, _SHORTLIST = 3.0, 256


class WithOthers(TrainingData):
    """Candidates' log odds and truth, with the number of each row's other labels."""

    n_others: Any = None


class Sets(struct.PyTreeNode):
    """The terms of the formula above, and what a decision must keep to.

    Attributes:
        slope: What the stack's log odds are multiplied by,
        shift: and what is added to them.
        log_weights: For each size of a set, from 0.
        rest: The mean number of a row's labels that are not among its candidates.
        n_labels: The number of labels.
        is_new: Which of them have no rows.
    """

    slope: Any
    shift: Any
    log_weights: Any
    rest: Any
    n_labels: int = static()
    is_new: Any = False

    @classmethod
    @partial(quick_jit, static_argnames=("cls", "n_labels", "largest"))
    def fit(cls, key: Array, data: WithOthers, n_labels: int, largest: int) -> "Sets":
        """Fit to candidates' log odds and truth."""
        rest = ratio(data.weights @ data.n_others, data.weights.sum())
        start = cls(1.0, 0.0, jnp.zeros(largest + 1), rest, n_labels)
        context = start, 0.5 * ratio(data.weights @ data.weights, data.weights.sum() ** 2, 1.0)
        moves, _ = train(key, jnp.zeros(largest + 3), Objective(_loss), _SETTINGS, data, context)
        return _moved(start, jnp.where(data.weights.any(), moves, 0))

    def probabilities(self, found: Candidates, rules: Graph | None = None) -> Array:
        """Every label's probability, shape ``[n, L]``. Those of no candidate share the rest."""
        p = self._spread(found, rules)
        return p if rules is None else allowed.reconcile(p, rules)

    def _spread(self, found: Candidates, rules: Graph | None) -> Array:
        rows = jnp.arange(len(found.indices))[:, None]
        p = jnp.full((len(rows), self.n_labels), self._floor)
        p = p.at[rows, found.indices].max(jax.nn.sigmoid(found.logits), mode="drop")
        if rules is None:
            return p
        # A parent has learned nothing of a child without rows, and must not hold it down.
        return jnp.maximum(
            p, allowed.highest_below(p * jnp.broadcast_to(self.is_new, p.shape), rules)
        )

    def top_k(self, found: Candidates, k: int) -> tuple[Array, Array]:
        """The first ``k`` of ``probabilities`` by size, without making those."""
        spare = jnp.arange(min(k + found.indices.shape[1], self.n_labels))
        p = jax.nn.sigmoid(found.logits)
        p = jnp.where((found.indices < self.n_labels) & (p > self._floor), p, -1)
        is_taken = jnp.any((found.indices[..., None] == spare[None, None]) & (p > 0)[..., None], 1)
        p, best = jax.lax.top_k(jnp.hstack([p, jnp.where(is_taken, -1, self._floor)]), k)
        labels = jnp.hstack([found.indices, jnp.broadcast_to(spare, is_taken.shape)])
        return jnp.take_along_axis(labels, best, 1), p

    def decide(
        self, found: Candidates, cost: costs.Cost, rules: Graph | None = None, **limits: Any
    ) -> tuple[Array, Array]:
        """The sets of least expected cost ``[n, L]``, and those costs ``[n]``."""
        least, most = size_limits(self.n_labels, **limits)
        is_symmetric = isinstance(cost, costs.CountCost) and not isinstance(cost, costs.Hamming)
        if rules is not None or not is_symmetric or least > 1:
            return self._over_all_labels(partial(decision.decide, **limits), found, cost, rules)
        best = partial(self._best_prefix, cost=cost, least=least, most=most)
        return jax.vmap(best)(found)

    def best_sets(
        self, found: Candidates, cost: costs.Cost, rules: Graph | None = None, **options: Any
    ) -> tuple[Array, Array]:
        """The best set and its runners-up ``[n, k, L]``, and their expected costs ``[n, k]``."""
        return self._over_all_labels(partial(decision.best_sets, **options), found, cost, rules)

    @property
    def _floor(self) -> Array:
        return jnp.maximum(self.rest / self.n_labels, jax.nn.sigmoid(NEVER))

    def _likeliest(self, p: Array, count: int) -> tuple[Array, Array, Array]:
        """Some candidates' probabilities and places. The others' number counts as Poisson too."""
        order = jax.lax.top_k(jax.lax.stop_gradient(p), min(len(p), count))[1]
        return p[order], order, self.rest + p.at[order].set(0).sum()

    def _best_prefix(
        self, row: Candidates, cost: Any, least: int, most: int
    ) -> tuple[Array, Array]:
        p = jax.nn.sigmoid(self.slope * row.logits + self.shift) * (row.indices < self.n_labels)
        size = len(self.log_weights)
        # Only rank loss, which makes a false alarm among many labels cheap, wants long predictions.
        longest = max(2 * size, N_CANDIDATES * isinstance(cost, costs.Rank))
        likeliest, order, rest = self._likeliest(p, longest)
        # For each length of the prediction: the chances of so many hits, and of so many misses.
        hits = counts_before(jnp.append(likeliest, 0), jnp.zeros(size).at[0].set(1))
        misses = counts_before(jnp.append(likeliest[::-1], 0), poisson(rest, size))[::-1]
        n_hits, lengths = np.arange(size)[None, :, None], jnp.arange(len(hits))
        n_true = n_hits + n_hits.mT
        weights = jnp.exp(self.log_weights).at[n_true].get(mode="fill", fill_value=0)
        chances = hits[:, :, None] * misses[:, None] * weights
        each = cost.from_counts(
            1.0 * n_hits, 1.0 * n_true, 1.0 * lengths[:, None, None], self.n_labels
        )
        risks = ratio(jnp.sum(chances * each, (1, 2), where=chances > 0), chances.sum((1, 2)), 1.0)
        is_allowed = (lengths >= least) & (lengths <= jnp.minimum(most, jnp.count_nonzero(p)))
        length = jnp.argmin(jnp.where(is_allowed, risks, jnp.inf))
        labels = jnp.zeros(self.n_labels, bool)
        return labels.at[row.indices[order]].set(lengths[:-1] < length, mode="drop"), risks[length]

    def _over_all_labels(
        self, function: Any, found: Candidates, cost: costs.Cost, rules: Graph | None
    ) -> Any:
        """Rules, prices and the user's own costs tell labels apart, and may need any of them."""
        effort, n_labels = decision.Effort(), self.n_labels
        uniforms = decision.stratified_uniforms(n_labels, effort.n_draws)
        weights = jnp.exp(self.log_weights[: n_labels + 1])
        none = jnp.zeros((1, n_labels)), jnp.full(1, -1e30)
        shortlist = _SHORTLIST if n_labels > _SHORTLIST else None

        def one(stacked: Array) -> Any:
            is_candidate = stacked > logit(self._floor) + 1e-3
            logits = jnp.where(is_candidate, self.slope * stacked + self.shift, stacked)
            distribution = Distribution(logits, weights, *none, rules, stacked, True, shortlist)
            return function(distribution, cost=cost, uniforms=uniforms, effort=effort)

        def block(found: Candidates) -> Any:
            return jax.vmap(one)(logit(jnp.minimum(self._spread(found, rules), 1 - 1e-6)))

        is_light = isinstance(cost, costs.Prices | costs.Hamming | costs.FBeta)
        return map_blocks(
            block, found, rows_per_block(n_labels * (8 if is_light else effort.n_draws))
        )


def _moved(start: Sets, moves: Array) -> Sets:
    terms = {
        "slope": jnp.exp(moves[0] / 4),
        "shift": moves[1],
        "log_weights": _SIZE_SCALE * moves[2:],
    }
    return start.replace(**terms)


def _loss(moves: Array, context: Any, batch: TrainingData, key: Array) -> tuple[Array, Terms]:
    sets = _moved(context[0], moves)

    def log_likelihood(row: Any) -> Array:
        logits = sets.slope * row.features + sets.shift
        likeliest, _, rest = sets._likeliest(jax.nn.sigmoid(logits), 2 * len(sets.log_weights))
        sizes = counts_before(jnp.append(likeliest, 0), poisson(rest, len(sets.log_weights)))[-1]
        independent = jax.nn.log_sigmoid(jnp.where(row.labels, logits, -logits)).sum()
        total = jnp.log(sizes @ jnp.exp(sets.log_weights) + 1e-30)
        return independent + sets.log_weights[row.labels.sum() + row.n_others] - total

    return context[1] * squared_norm(moves) - jax.vmap(log_likelihood)(batch).mean(), {}
