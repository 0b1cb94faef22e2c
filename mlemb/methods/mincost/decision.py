"""The decision of least expected cost under one row's distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mlemb.functional import costs, decoding
from mlemb.functional._arrays import exact_matmul
from mlemb.functional.decoding.local_search import sampled_risks
from mlemb.methods.alternatives import runners_up
from mlemb.methods.mincost.distribution import Distribution

N_DRAWS, N_SEEN = 512, 128


def decide(
    distribution: Distribution,
    cost: costs.Cost,
    uniforms: Array,
    min_labels: int,
    max_labels: int | None,
) -> tuple[Array, Array]:
    """The best set and its expected cost: exact where the cost allows, and otherwise searched."""
    limits: dict[str, Any] = {"min_labels": min_labels, "max_labels": max_labels}
    if isinstance(cost, costs.Hamming):
        return decoding.best_for_hamming(distribution.probabilities(), **limits)
    if isinstance(cost, costs.Prices):
        return decoding.best_for_prices(cost, distribution.probabilities(), **limits)
    if isinstance(cost, costs.Rank):
        return decoding.best_for_rank(distribution.by_size(), **limits)

    # Among thousands of labels, trying every size of prediction would cost more than it gains.
    most = max(256, 4 * len(distribution.size_weights), min_labels)
    beta = cost.beta if isinstance(cost, costs.FBeta) else 1.0
    best = decoding.best_for_fbeta(
        distribution.by_size(),
        beta=beta,
        min_labels=min_labels,
        max_labels=most if max_labels is None else max_labels,
    )
    if isinstance(cost, costs.FBeta):
        return best
    samples, weights = distribution.sample(uniforms, N_SEEN)
    return decoding.search(cost, samples, weights, starts=best[0][None], **limits)


def best_sets(
    distribution: Distribution, cost: costs.Cost, uniforms: Array, k: int, **limits: Any
) -> tuple[Array, Array]:
    """The decision and its runners-up ``[k, L]``, with their expected costs."""
    best, _ = decide(distribution, cost, uniforms, **limits)
    samples, weights = distribution.sample(uniforms, N_SEEN)

    def risks_of(sets: Array) -> Array:
        if isinstance(cost, costs.Prices):
            return costs.cost_matrix(cost, distribution.probabilities()[None], sets)[0]
        if isinstance(cost, costs.Hamming | costs.Rank | costs.FBeta):
            return _exact_risks(cost, distribution.by_size(), sets)
        return sampled_risks(cost, samples, weights, sets)

    return runners_up(best, samples, weights, risks_of, k=k, **limits)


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


def stratified_uniforms(n_labels: int) -> Array:
    """Evenly spread numbers for each label, shuffled apart, shape ``[L, N]``.

    Every row uses the same ones, so its prediction does not depend on the rows beside it.
    """
    grid = jnp.tile((jnp.arange(N_DRAWS) + 0.5) / N_DRAWS, (n_labels, 1))
    return jax.random.permutation(jax.random.key(0), grid, axis=1, independent=True)
