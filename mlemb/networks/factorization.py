"""The first stage of TSLE's encoders."""

from typing import Any

import flax.linen as nn
from jax import Array

from mlemb.functional.pooling import factorization_layer
from mlemb.functional.sparse import Features, SparseRows, to_dense
from mlemb.networks.mlp import add_bias, product, scaled_normal


class FactorizationLayer(nn.Module):
    """A bias, a linear term and pooled pairwise interactions (Chen et al., 2019, equation 7).

    Attributes:
        n_factors: The output width, t.
        factor_init: Initialiser of the factors. The pooled term grows with the number of
            inputs, so the default shrinks with it.
        dtype: As for ``MLP``.
    """

    n_factors: int
    factor_init: nn.initializers.Initializer = scaled_normal(0.5)
    dtype: Any = None

    @nn.compact
    def __call__(self, x: Features, *, binary: bool = False) -> Array:
        """Map dense or sparse rows ``[..., p]`` to ``[..., n_factors]``; ``binary`` means 0/1."""
        shape = (x.shape[-1], self.n_factors)
        factors = self.param("factors", self.factor_init, shape)
        linear = self.param("linear", scaled_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.n_factors,))
        if self.dtype is None or isinstance(x, SparseRows):
            return add_bias(factorization_layer(x, factors, linear, binary=binary), bias)
        x = to_dense(x)
        pairs = product(x, factors, self.dtype) ** 2 - product(x**2, factors**2, self.dtype)
        return add_bias(product(x, linear, self.dtype) + pairs / 2, bias)
