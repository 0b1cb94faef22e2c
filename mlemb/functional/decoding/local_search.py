"""The label set of least expected cost under any cost, by local search, and its runners-up."""

from collections.abc import Callable
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional import costs
from mlemb.functional._arrays import exact_matmul, keeps_bfloat16, varying_like
from mlemb.functional._labels import as_sets
from mlemb.functional._meshes import on_any_mesh
from mlemb.functional.decoding import allowed
from mlemb.functional.decoding.exact import size_limits
from mlemb.functional.decoding.thresholds import top_k
from mlemb.rules import Graph

_BREADTH = 32


@on_any_mesh()
@keeps_bfloat16
def search(
    cost: costs.CostLike,
    samples: ArrayLike,
    weights: ArrayLike,
    *,
    starts: ArrayLike | None = None,
    min_labels: int = 0,
    max_labels: int | None = None,
    rules: allowed.RulesLike | None = None,
    breadth: int = _BREADTH,
    n_steps: int = 32,
) -> tuple[Array, Array]:
    """Search for the set of least expected cost under a weighted sample of label sets.

    The search starts from the best of the heaviest samples, the sets of the k likeliest labels,
    and any given ``starts``. It then flips one label at a time while that lowers the cost, so it
    can reach sets that are in no sample. Use ``jax.vmap`` for many rows.

    Args:
        cost: A cost, its name or a function.
        samples: Label sets, shape ``[N, L]``.
        weights: Their probabilities, shape ``[N]``. Negative ones, as from a linear smoother, work.
        starts: More sets to start from, shape ``[C, L]``.
        min_labels: Predict at least this many labels.
        max_labels: Predict at most this many.
        rules: Predict only sets that obey these. A flip then takes along the labels that it implies
            or rules out. Up to 10 labels every allowed set is tried.
        breadth: How many samples and how many values of k start, and how many flips are tried
            at once, the most doubtful labels first.
        n_steps: The most flips.

    Returns:
        The set, shape ``[L]``, and its expected cost.

    Example:
        >>> samples = jnp.array([[1, 1, 0], [1, 0, 1], [0, 1, 1]])
        >>> search("jaccard", samples, jnp.ones(3) / 3)[0].tolist()
        [True, True, True]
    """
    names = getattr(samples, "columns", None)
    samples, weights = as_sets(samples), jnp.asarray(weights, float)
    chex.assert_shape([samples], (*weights.shape, None))
    chex.assert_rank(weights, 1)
    cost = costs.get(cost).for_labels(samples.shape[1], names)
    limits = size_limits(samples.shape[1], min_labels, max_labels)
    starts = samples[:0] if starts is None else as_sets(starts)
    graph = allowed.graph_of(rules, samples.shape[1], names)
    if graph is not None and (listed := allowed.sets_within(graph, *limits)) is not None:
        risks = _within_limits(listed, sampled_risks(cost, samples, weights, listed), *limits)
        return jnp.asarray(listed)[jnp.argmin(risks)], risks.min()
    return _search(cost, samples, weights, starts, n_steps, limits, breadth, graph)


@partial(jax.jit, static_argnames=("limits", "breadth", "graph"))
def _search(
    cost: costs.Cost,
    samples: Array,
    weights: Array,
    starts: Array,
    n_steps: int,
    limits: tuple[int, int],
    breadth: int,
    graph: Graph | None,
) -> tuple[Array, Array]:
    (least, most), n_labels = limits, samples.shape[1]
    probabilities = exact_matmul(weights, samples.astype(float))

    def best_of(sets: Array) -> tuple[Array, Array]:
        risks = _within_limits(
            sets, sampled_risks(cost, samples, weights, sets), least, most, graph
        )
        return sets[jnp.argmin(risks)], risks.min()

    # A count cost treats all labels alike, so only the most doubtful are worth a flip. Any other
    # may put a high price on an unlikely label, and gets them all, a block at a time.
    width = min(breadth, n_labels)
    n_blocks = 1 if isinstance(cost, costs.CountCost) else -(-n_labels // width)

    def flip(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        labels, risk, block, flips = state
        order = _largest(jnp.abs(labels.astype(float) - probabilities), n_blocks * width)
        tried = jax.lax.dynamic_slice_in_dim(order, block * width, width)
        new, new_risk = best_of(_single_flips(labels, tried, graph))
        better = new_risk < risk
        block = jnp.where(better, 0, block + 1)
        flips = jnp.where(better, flips + 1, flips)
        return jnp.where(better, new, labels), jnp.minimum(new_risk, risk), block, flips

    sizes = jnp.array(_sizes_to_try(least, most, breadth))
    first = top_k if graph is None else partial(allowed.allowed_top_k, graph=graph)
    likeliest = jax.vmap(lambda k: first(probabilities, k=k))(sizes)
    best = best_of(jnp.concatenate([likeliest, samples[_largest(weights, breadth)], starts]))
    state = varying_like((*best, jnp.array(0), jnp.array(0)), best)
    return jax.lax.while_loop(lambda s: (s[2] < n_blocks) & (s[3] < n_steps), flip, state)[:2]


def runners_up(
    best: Array,
    samples: Array,
    weights: Array,
    risks_of: Callable[[Array], Array],
    *,
    k: int,
    min_labels: int = 0,
    max_labels: int | None = None,
    rules: Graph | None = None,
) -> tuple[Array, Array]:
    """The best set ``[L]``, then the cheapest of its single flips and of the heaviest samples.

    Returns:
        Up to ``k`` sets and their expected costs, which are infinite where no set was left.
    """
    doubt = jnp.abs(best - exact_matmul(weights, samples.astype(float)))
    flips = _single_flips(best, _largest(doubt, _BREADTH), rules)
    sets = jnp.vstack([best[None], flips, samples[_largest(weights, _BREADTH)]])
    risks = _within_limits(
        sets, risks_of(sets), *size_limits(len(best), min_labels, max_labels), rules
    )
    repeated = jnp.tril(costs.cost_matrix(costs.subset, sets, sets) == 0, -1).any(1)
    risks = jnp.where(repeated, jnp.inf, risks)
    order = jnp.argsort(risks.at[0].set(-jnp.inf))[:k]
    return sets[order], risks[order]


def sampled_risks(cost: costs.Cost, samples: Array, weights: Array, sets: ArrayLike) -> Array:
    """The expected cost of each of ``sets`` under weighted samples of the truth."""
    # The cost need not be defined for a sample of weight 0, such as padding.
    matrix = jnp.where(weights[:, None] != 0, costs.cost_matrix(cost, samples, sets), 0)
    return exact_matmul(weights, matrix)


def _within_limits(
    sets: Any, risks: Array, least: int, most: int, graph: Graph | None = None
) -> Array:
    """Make a set's expected cost infinite if it is NaN, or the set or its size is not allowed."""
    fine = (sets.sum(1) >= least) & (sets.sum(1) <= most) & ~jnp.isnan(risks)
    return jnp.where(fine if graph is None else fine & allowed.allows(sets, graph), risks, jnp.inf)


def _single_flips(labels: Array, which: Array, graph: Graph | None = None) -> Array:
    """One copy of a set ``[L]`` for each label number in ``which``, with that label flipped."""
    flipped = jax.nn.one_hot(which, len(labels), dtype=bool)
    return labels[None] ^ flipped if graph is None else allowed.switched(labels, flipped, graph)


def _largest(values: Array, count: int) -> Array:
    """The positions of up to ``count`` values, the largest first."""
    return jax.lax.top_k(values, min(count, len(values)))[1]


def _sizes_to_try(least: int, most: int, count: int) -> list[int]:
    """Every small size, then geometrically spaced ones up to the greatest."""
    sizes = [least]
    while sizes[-1] < most:
        left = max(count - len(sizes), 1)
        offset = sizes[-1] - least + 1
        growth = ((most - least + 1) / offset) ** (1 / left)
        sizes.append(min(least - 1 + max(offset + 1, round(offset * growth)), most))
    return sizes
