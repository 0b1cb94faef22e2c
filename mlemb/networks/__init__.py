"""The Flax linen modules that the methods are built from."""

from mlemb.networks.factorization import FactorizationLayer
from mlemb.networks.mlp import MLP

__all__ = ["MLP", "FactorizationLayer"]
