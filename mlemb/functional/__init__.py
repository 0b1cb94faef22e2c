"""Pure JAX functions: arrays in, arrays out.

Every function gives the same answer eagerly, under ``jit`` and under ``vmap``, and takes bool,
integer or float labels. Truth comes first in every signature. Where a function takes ``where``,
false entries mark true labels that are unknown; so does NaN in the labels themselves.
"""

from mlemb.functional import costs, decoding, losses, metrics, neighbors, pooling, sampling, sparse

__all__ = ["costs", "decoding", "losses", "metrics", "neighbors", "pooling", "sampling", "sparse"]
