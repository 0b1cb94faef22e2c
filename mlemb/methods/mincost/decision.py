"""The decision of least expected cost under one row's distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mlemb.functional import costs, decoding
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


def stratified_uniforms(n_labels: int) -> Array:
    """Evenly spread numbers for each label, shuffled apart, shape ``[L, N]``.

    Every row uses the same ones, so its prediction does not depend on the rows beside it.
    """
    grid = jnp.tile((jnp.arange(N_DRAWS) + 0.5) / N_DRAWS, (n_labels, 1))
    return jax.random.permutation(jax.random.key(0), grid, axis=1, independent=True)
