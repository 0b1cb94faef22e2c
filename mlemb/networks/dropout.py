"""Dropout with a traced rate, which Flax's own layer does not accept."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional.sparse import Features, SparseRows


def dropout(key: Array | None, x: Features, rate: ArrayLike, *, stream: int = 0) -> Features:
    """Zero a share ``rate`` of the entries and rescale the rest; without a key, do nothing.

    Args:
        key: A random key, or None outside training.
        x: Dense or sparse rows.
        rate: The share to drop, below 1.
        stream: Different streams draw independent masks from one key.
    """
    if key is None:
        return x
    if isinstance(x, SparseRows):
        rows = jnp.arange(math.prod(x.shape[:-1]), dtype=jnp.uint32).reshape(*x.shape[:-1], 1)
        # Numbering entries by their dense position makes the mask independent of the padding.
        positions = rows * jnp.uint32(x.n_features) + jnp.asarray(x.indices, jnp.uint32)
        return SparseRows(x.indices, _drop(key, x.values, positions, rate, stream), x.n_features)
    positions = jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape)
    return _drop(key, x, positions, rate, stream)


def _drop(key: Array, values: ArrayLike, positions: Array, rate: ArrayLike, stream: int) -> Array:
    # An integer hash fuses with the layer. On a CPU, jax.random costs more than a small matmul.
    words = jax.random.key_data(key)
    bits = _mix(_mix(positions + words[0]) ^ (words[-1] + jnp.uint32(stream * 0x9E3779B9 % 2**32)))
    kept = (bits >> 8).astype(jnp.int32).astype(float) >= rate * 2.0**24
    return jnp.where(kept, jnp.asarray(values, float) / (1 - rate), 0)


def _mix(bits: Array) -> Array:
    """The 32-bit finaliser of MurmurHash3."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
