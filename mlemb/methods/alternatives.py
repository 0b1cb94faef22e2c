"""The label sets that come next after the one of least expected cost."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from mlemb.functional import costs
from mlemb.functional._arrays import exact_matmul
from mlemb.functional.decoding.exact import size_limits

_BREADTH = 32


def runners_up(
    best: Array,
    samples: Array,
    weights: Array,
    risks_of: Callable[[Array], Array],
    *,
    k: int,
    min_labels: int = 0,
    max_labels: int | None = None,
) -> tuple[Array, Array]:
    """The best set ``[L]``, then the cheapest of its single flips and of the heaviest samples.

    Returns:
        Up to ``k`` sets and their expected costs, which are infinite where no set was left.
    """
    n_labels = len(best)
    doubt = jnp.abs(best - exact_matmul(weights, samples.astype(float)))
    flipped = jax.lax.top_k(doubt, min(_BREADTH, n_labels))[1]
    flips = best[None] ^ jax.nn.one_hot(flipped, n_labels, dtype=bool)
    heaviest = samples[jax.lax.top_k(weights, min(_BREADTH, len(weights)))[1]]
    sets = jnp.vstack([best[None], flips, heaviest])

    least, most = size_limits(n_labels, min_labels, max_labels)
    repeated = jnp.tril(costs.cost_matrix(costs.subset, sets, sets) == 0, -1).any(1)
    risks = risks_of(sets)
    allowed = ~repeated & (sets.sum(1) >= least) & (sets.sum(1) <= most) & ~jnp.isnan(risks)
    risks = jnp.where(allowed, risks, jnp.inf)
    order = jnp.argsort(risks.at[0].set(-jnp.inf))[:k]
    return sets[order], risks[order]
