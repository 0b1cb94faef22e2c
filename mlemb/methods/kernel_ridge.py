"""A fitted kernel ridge regression. ``members.kernel_fitting`` fits it, on the host."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array

from mlemb.functional._arrays import exact_matmul, map_blocks, rows_per_block
from mlemb.functional.neighbors import squared_distances
from mlemb.functional.sparse import Features, SparseRows, to_dense
from mlemb.training.loop import static

__all__ = ["Model", "predict"]


class Model(struct.PyTreeNode):
    """The function ``exp(-gamma · distance(x, points)) @ coefficients + intercept``.

    Attributes:
        penalty: The ridge penalty that the fit chose.
        manhattan: Whether the distance is the Manhattan one, or else the squared Euclidean one.
        scales: What each feature is multiplied by in it, if anything.
        columns: With ``slopes``, ``x[:, columns] @ slopes`` is added.
    """

    points: Features
    coefficients: Any
    intercept: Any
    gamma: Any
    penalty: Any
    manhattan: bool = static(False)
    scales: Any = None
    columns: Any = None
    slopes: Any = None


def predict(model: Model, x: Features) -> Array:
    """Predict the targets of rows ``[n, p]``."""

    def block(rows: Features) -> Array:
        rows = to_dense(rows)
        exponents = model.gamma * _distances(rows, model)
        # Without the cut, JAX 0.10 on a CPU fuses the distances into the next matmul, which then
        # takes twenty times as long.
        kernel = jnp.where(exponents > 80, 0, jnp.exp(-exponents))
        sums = exact_matmul(kernel, model.coefficients) + model.intercept[None]
        if model.slopes is None:
            return sums
        return sums + exact_matmul(rows[:, model.columns], model.slopes)

    return map_blocks(block, x, max(rows_per_block(max(x.shape[1], len(model.coefficients))), 256))


def _distances(a: Array, model: Model) -> Array:
    """From rows to the points, of which only a block is dense at a time."""
    scales = jnp.ones(a.shape[1]) if model.scales is None else jnp.asarray(model.scales)
    if a.shape[0] == 1:
        return _from_one_row(a[0], model.points, scales, jnp.abs if model.manhattan else jnp.square)
    a = a * scales[None]

    def to_rows(points: Features) -> Array:
        b = to_dense(points) * scales[None]
        if model.manhattan:
            return jnp.abs(b[:, None] - a[None]).sum(-1)
        return squared_distances(a, b).T

    width = a.shape[1] * (256 if model.manhattan else 1)
    return map_blocks(to_rows, model.points, max(rows_per_block(width), 16)).T


def _from_one_row(a: Array, b: Features, scales: Array, term: Any) -> Array:
    """Plain differences take one pass over ``b``, which all kernels on those points share."""
    weights = term(scales)
    if not isinstance(b, SparseRows):
        return exact_matmul(term(b - a[None]), weights)[None]
    # The distance from the origin, corrected where a point is not 0.
    changes = (term(b.values - a[b.indices]) - term(a[b.indices])) * weights[b.indices]
    return jnp.maximum(exact_matmul(term(a), weights) + changes.sum(1), 0)[None]
