"""Small array helpers that the primitives share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

BLOCK_ELEMENTS = 2**22
"""How many numbers a blockwise computation may hold at once."""


def exact_matmul(a: Array, b: Array) -> Array:
    """Multiply in full float32, which GPUs and TPUs do not do unless asked."""
    return jnp.matmul(a, b, precision="highest")


def ratio(numerator: ArrayLike, denominator: ArrayLike, empty: ArrayLike = 0.0) -> Array:
    """Divide, giving ``empty`` and a finite gradient where the denominator is 0."""
    zero = jnp.equal(denominator, 0)
    return jnp.where(zero, empty, numerator / jnp.where(zero, 1, denominator))


def safe_sqrt(x: Array) -> Array:
    """Take a square root whose value and gradient are 0 at 0 and below. NaN stays NaN."""
    zero = x <= 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, x)))


def known_labels(y_true: ArrayLike, where: ArrayLike | None) -> tuple[Array, Array]:
    """Split labels into float values, 0 where unknown, and a float mask of the known ones."""
    y_true = jnp.asarray(y_true)
    known = ~jnp.isnan(y_true)
    if where is not None:
        known = jnp.logical_and(*jnp.broadcast_arrays(known, jnp.asarray(where, bool)))
    return jnp.where(known, y_true, 0).astype(float), known.astype(float)


def map_blocks(function: Callable[[Any], Any], rows: Any, block_size: int) -> Any:
    """Apply a function of a block of rows to all rows, a block at a time."""
    n = len(jax.tree.leaves(rows)[0])
    if n <= block_size:
        return function(rows)
    results = jax.lax.map(function, split_blocks(rows, block_size))
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:n], results)


def split_blocks(rows: Any, block_size: int) -> Any:
    """Reshape ``[n, ...]`` to ``[blocks, at most block_size, ...]``, padding with zeros."""
    n = len(jax.tree.leaves(rows)[0])
    count = -(-n // block_size)
    size = -(-n // count)

    def split(a: Array) -> Array:
        padding = [(0, count * size - n)] + [(0, 0)] * (a.ndim - 1)
        return jnp.pad(a, padding).reshape(count, size, *a.shape[1:])

    return jax.tree.map(split, rows)


def rows_per_block(elements_per_row: int) -> int:
    """How many rows fit in one block."""
    return max(1, BLOCK_ELEMENTS // max(1, elements_per_row))


def sum_blocks(function: Callable[[Any], Any], rows: Any, block_size: int) -> Any:
    """Add up a function of blocks of rows. It must give 0 for the all-zero rows that pad them."""
    if len(jax.tree.leaves(rows)[0]) <= block_size:
        return function(rows)
    blocks = split_blocks(rows, block_size)
    shapes = jax.eval_shape(function, jax.tree.map(lambda a: a[0], blocks))
    zero = jax.tree.map(jnp.zeros_like, shapes)
    return jax.lax.scan(lambda t, b: (jax.tree.map(jnp.add, t, function(b)), None), zero, blocks)[0]
