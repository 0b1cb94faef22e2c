"""The decision of least expected cost under one row's distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mlemb.functional import costs, decoding
from mlemb.functional._arrays import exact_matmul, ratio
from mlemb.functional.decoding import allowed
from mlemb.functional.decoding.local_search import runners_up, sampled_risks
from mlemb.functional.decoding.sizes import counts_before
from mlemb.methods.mincost.distribution import SHORTLIST, Distribution, poisson

N_DRAWS, _N_SEEN = 512, 128
"""A search evaluates a set on this many drawn sets, and on this many of the likeliest seen."""


def decide(
    distribution: Distribution, cost: costs.Cost, min_labels: int, max_labels: int | None
) -> tuple[Array, Array]:
    """The best set and its expected cost: exact where the cost allows, and otherwise searched."""
    limits: dict[str, Any] = {"min_labels": min_labels, "max_labels": max_labels}
    limits["rules"] = distribution.rules
    if isinstance(cost, costs.Hamming):
        return decoding.best_for_hamming(distribution.probabilities(), **limits)
    if isinstance(cost, costs.Prices):
        return decoding.best_for_prices(cost, distribution.probabilities(), **limits)
    if isinstance(cost, costs.Rank):
        return decoding.best_for_rank(distribution.by_size(), **limits)

    has_room = max(min_labels, max_labels or 0) <= SHORTLIST < len(distribution.logits)
    if isinstance(cost, costs.FBeta) and has_room:
        return _shortlisted_fbeta(distribution, cost.beta, min_labels, max_labels)

    # Among thousands of labels, trying every size of prediction would cost more than it gains.
    most = max(SHORTLIST, 4 * len(distribution.size_weights), min_labels)
    beta = cost.beta if isinstance(cost, costs.FBeta) else 1.0
    best = decoding.best_for_fbeta(
        distribution.by_size(),
        beta=beta,
        min_labels=min_labels,
        max_labels=most if max_labels is None else max_labels,
        rules=distribution.rules,
    )
    if isinstance(cost, costs.FBeta):
        return best
    samples, weights = _samples(distribution)
    return decoding.search(cost, samples, weights, starts=best[0][None], **limits)


def best_sets(
    distribution: Distribution, cost: costs.Cost, k: int, **limits: Any
) -> tuple[Array, Array]:
    """The decision and its runners-up ``[k, L]``, with their expected costs."""
    best, _ = decide(distribution, cost, **limits)
    samples, weights = _samples(distribution)

    def risks_of(sets: Array) -> Array:
        # The single labels' probabilities need not be the sums of those by size.
        if isinstance(cost, costs.Prices | costs.Hamming):
            return costs.cost_matrix(cost, distribution.probabilities()[None], sets)[0]
        if isinstance(cost, costs.Rank | costs.FBeta):
            return _exact_risks(cost, distribution.by_size(), sets)
        return sampled_risks(cost, samples, weights, sets)

    return runners_up(best, samples, weights, risks_of, k=k, rules=distribution.rules, **limits)


def best_prefix(
    p: Array, rest: Any, size_weights: Array, cost: Any, n_labels: int, least: int, most: int
) -> tuple[Array, Array]:
    """The best choice among candidates ``[K]`` for a cost of the counts alone, and its risk.

    Without boosts, a likelier label is never the worse choice. So the best set is the first few,
    and one pass over the counts prices all of these exactly.
    """
    size = len(size_weights)
    # Only rank loss, which makes a false alarm among many labels cheap, wants long predictions.
    first, order = jax.lax.top_k(
        p, len(p) if isinstance(cost, costs.Rank) else min(len(p), 2 * size)
    )
    others = poisson(rest + p.at[order].set(0).sum(), size)
    # For each length of the prediction: the chances of so many hits, and of so many misses.
    hits = counts_before(jnp.append(first, 0), jnp.zeros(size).at[0].set(1))
    misses = counts_before(jnp.append(first[::-1], 0), others)[::-1]
    n_hits, lengths = np.arange(size)[None, :, None], jnp.arange(len(hits))
    n_true = n_hits + n_hits.mT
    weights = size_weights.at[n_true].get(mode="fill", fill_value=0)
    chances = hits[:, :, None] * misses[:, None] * weights
    each = cost.from_counts(1.0 * n_hits, 1.0 * n_true, 1.0 * lengths[:, None, None], n_labels)
    risks = ratio(jnp.sum(chances * each, (1, 2), where=chances > 0), chances.sum((1, 2)), 1.0)
    is_allowed = (lengths >= least) & (lengths <= jnp.minimum(most, jnp.count_nonzero(p)))
    length = jnp.argmin(jnp.where(is_allowed, risks, jnp.inf))
    return jnp.zeros(len(p), bool).at[order].set(lengths[:-1] < length), risks[length]


def _shortlisted_fbeta(
    distribution: Distribution, beta: Any, least: int, most: int | None
) -> tuple[Array, Array]:
    """``best_for_fbeta`` within the shortlist. The size is chosen with the labels in one order."""
    p, rules = jax.nn.sigmoid(distribution.logits), distribution.rules
    labels = jax.lax.top_k(p, SHORTLIST)[1]
    by_size = distribution.by_size_of(labels)
    alive = jnp.ones(len(p), bool) if rules is None else allowed.survivors(p, rules)
    order = jnp.argsort(~alive[labels], stable=True)[:most]
    counts, sizes = jnp.arange(len(order) + 1.0), jnp.arange(1.0, by_size.shape[1] + 1)
    factors = (1 + beta**2) / (beta**2 * sizes[None] + counts[:, None])
    scores = jnp.sum(factors[1:] * by_size[order].cumsum(0), 1)
    scores = jnp.append(distribution.if_empty(), jnp.where(alive[labels][order], scores, -jnp.inf))
    k = least + jnp.argmax(scores[least:])
    gains = jnp.zeros_like(p).at[labels].set(exact_matmul(by_size, factors[k]))
    if rules is None:
        chosen = jnp.zeros(len(p), bool).at[labels].set(decoding.top_k(gains[labels], k=k))
    else:
        gains = allowed.monotone(gains, rules)
        chosen = allowed.allowed_top_k(jnp.where(alive, gains, -1), k, rules)
    score = jnp.where(k == 0, scores[0], jnp.sum(gains, where=chosen))
    return chosen, jnp.where(chosen.sum() < least, jnp.inf, jnp.maximum(1 - score, 0))


def _exact_risks(cost: costs.CountCost, by_size: Array, sets: Array) -> Array:
    """Given the truth's size these costs are linear in the hits, so the mean hits suffice."""
    sizes = jnp.arange(by_size.shape[1] + 1.0)
    chances = by_size.sum(0) / sizes[1:]
    chances = jnp.concatenate([jnp.maximum(1 - chances.sum(keepdims=True), 0), chances])
    # A size of hardly any chance counts for nothing, but its ratio must stay finite.
    hits = exact_matmul(sets.astype(float), jnp.pad(by_size, [(0, 0), (1, 0)]))
    hits /= jnp.maximum(chances, 1e-20)[None]
    each = cost.from_counts(hits, sizes[None], sets.sum(1, float, keepdims=True), len(by_size))
    return exact_matmul(each, chances)


def _samples(distribution: Distribution) -> tuple[Array, Array]:
    """Weighted sets, from evenly spread numbers for each label that are shuffled apart.

    Every row uses the same numbers, so its prediction does not depend on the rows beside it.
    """
    grid = jnp.tile((jnp.arange(N_DRAWS) + 0.5) / N_DRAWS, (len(distribution.logits), 1))
    uniforms = jax.random.permutation(jax.random.key(0), grid, axis=1, independent=True)
    return distribution.sample(uniforms, _N_SEEN)
