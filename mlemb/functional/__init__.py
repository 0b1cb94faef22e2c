"""Pure JAX functions: arrays in, arrays out.

Every function gives the same answer eagerly, under ``jit`` and ``vmap`` and inside ``shard_map``,
and runs under ``jax.debug_nans`` and strict dtype promotion. bfloat16 comes back as bfloat16.
Labels are bool, integer or float, as 0 and 1 or as -1 and +1. Truth comes first in every signature.
Where a function takes ``where``, false entries mark true labels that are unknown; so does NaN in
the labels themselves.
"""

from mlemb.functional import (
    costs,
    decoding,
    losses,
    metrics,
    neighbors,
    pooling,
    retrieval,
    sampling,
    sparse,
)

__all__ = [
    "costs",
    "decoding",
    "losses",
    "metrics",
    "neighbors",
    "pooling",
    "retrieval",
    "sampling",
    "sparse",
]
