"""Decoding a point of a cost embedding to any label set, seen in training or not.

A regressor predicts the mean of the truths' points. The least change to the seen sets'
frequencies that has this mean gives every seen set a weight, those weights give any prediction an
expected cost, and a local search lowers it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mlemb.functional import costs
from mlemb.functional._arrays import exact_matmul, map_blocks, rows_per_block
from mlemb.functional.decoding.local_search import runners_up, sampled_risks, search
from mlemb.rules import Graph

MAX_SETS = 2048
"""The most seen sets that are weighed."""


class Weigher(struct.PyTreeNode):
    """The seen sets ``[U, L]`` and their weights at a point z, ``intercept + z @ slopes``."""

    sets: Array
    slopes: Array
    intercept: Array

    def for_each(self, function: Callable[[Array], Any], z: Array) -> Any:
        """Apply a function to the sets' weights at each point."""
        one = jax.vmap(lambda point: function(self.intercept + exact_matmul(point, self.slopes)))
        return map_blocks(one, z, rows_per_block(64 * sum(self.sets.shape)))


@jax.jit
def fit(sets: Array, counts: Array, truths: Array) -> Weigher:
    """Take the seen sets, how often each was seen, and their points as truths ``[U, m]``."""
    shares = counts / counts.sum()
    with jax.default_matmul_precision("highest"):
        mean = shares @ truths
        spread = shares[:, None] * (truths - mean[None])
        covariance = spread.T @ (truths - mean[None])
        ridge = (1e-3 * jnp.trace(covariance) / len(mean) + 1e-20) * jnp.eye(len(mean))
        slopes = jnp.linalg.solve(covariance + ridge, spread.T)
        return Weigher(sets, slopes, shares - mean @ slopes)


def scores(weigher: Weigher, z: Array, cost: costs.Cost, *, rules: Graph | None = None) -> Array:
    """Each label's estimated probability, less 1 where it is not in the best set: ``[n, L]``."""

    def one(weights: Array) -> Array:
        labels, _ = search(cost, weigher.sets, weights, rules=rules)
        return jnp.clip(weights @ weigher.sets.astype(float), 1e-6, 1 - 1e-6) - ~labels

    return weigher.for_each(one, z)


def best_sets(
    weigher: Weigher, z: Array, cost: costs.Cost, *, k: int, rules: Graph | None = None
) -> tuple[Array, Array]:
    """The best set and its runners-up ``[n, k, L]``, with their expected costs ``[n, k]``."""

    def one(weights: Array) -> tuple[Array, Array]:
        best, _ = search(cost, weigher.sets, weights, rules=rules)
        risks_of = partial(sampled_risks, cost, weigher.sets, weights)
        return runners_up(best, weigher.sets, weights, risks_of, k=k, rules=rules)

    return weigher.for_each(one, z)
