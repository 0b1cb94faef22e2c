"""The decision of least expected cost under one row's distribution."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mlemb.functional import costs, decoding
from mlemb.functional._arrays import exact_matmul
from mlemb.functional.decoding import allowed
from mlemb.functional.decoding.local_search import sampled_risks
from mlemb.methods.alternatives import runners_up
from mlemb.methods.mincost.distribution import Distribution


@dataclass(frozen=True)
class Effort:
    """How far a decision looks.

    Attributes:
        n_draws: A search judges a set on this many sets drawn from the distribution,
        n_seen: and on this many of the likeliest seen sets.
        n_labels: F-beta tries predictions up to this size, or four times the largest true one.
    """

    n_draws: int = 512
    n_seen: int = 128
    n_labels: int = 256


def decide(
    distribution: Distribution,
    cost: costs.Cost,
    uniforms: Array,
    effort: Effort,
    min_labels: int,
    max_labels: int | None,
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

    if isinstance(cost, costs.FBeta) and fits(distribution.shortlist, min_labels, max_labels):
        return _shortlisted_fbeta(distribution, cost.beta, min_labels, max_labels)

    # Among thousands of labels, trying every size of prediction would cost more than it gains.
    most = max(effort.n_labels, 4 * len(distribution.size_weights), min_labels)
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
    samples, weights = distribution.sample(uniforms, effort.n_seen)
    return decoding.search(cost, samples, weights, starts=best[0][None], **limits)


def best_sets(
    distribution: Distribution,
    cost: costs.Cost,
    uniforms: Array,
    effort: Effort,
    k: int,
    **limits: Any,
) -> tuple[Array, Array]:
    """The decision and its runners-up ``[k, L]``, with their expected costs."""
    best, _ = decide(distribution, cost, uniforms, effort, **limits)
    samples, weights = distribution.sample(uniforms, effort.n_seen)

    def risks_of(sets: Array) -> Array:
        # The single labels' probabilities need not be the sums of those by size.
        if isinstance(cost, costs.Prices | costs.Hamming):
            return costs.cost_matrix(cost, distribution.probabilities()[None], sets)[0]
        if isinstance(cost, costs.Rank | costs.FBeta):
            return _exact_risks(cost, distribution.by_size(), sets)
        return sampled_risks(cost, samples, weights, sets)

    return runners_up(best, samples, weights, risks_of, k=k, rules=distribution.rules, **limits)


def fits(shortlist: int | None, min_labels: int, max_labels: int | None) -> bool:
    """Whether there is a shortlist, and it has room for the sizes that were asked for."""
    return shortlist is not None and max(min_labels, max_labels or 0) <= shortlist


def _shortlisted_fbeta(
    distribution: Distribution, beta: Any, least: int, most: int | None
) -> tuple[Array, Array]:
    """``best_for_fbeta`` within the shortlist. The size is chosen with the labels in one order."""
    p, rules = jax.nn.sigmoid(distribution.logits), distribution.rules
    labels = jax.lax.top_k(p, distribution.shortlist or len(p))[1]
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


def stratified_uniforms(n_labels: int, n_draws: int) -> Array:
    """Evenly spread numbers for each label, shuffled apart, shape ``[L, n_draws]``.

    Every row uses the same ones, so its prediction does not depend on the rows beside it.
    """
    grid = jnp.tile((jnp.arange(n_draws) + 0.5) / n_draws, (n_labels, 1))
    return jax.random.permutation(jax.random.key(0), grid, axis=1, independent=True)
