"""A stack of fully connected layers."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional.sparse import Features, SparseRows, matmul, to_dense
from mlemb.networks.dropout import dropout


class MLP(nn.Module):
    """Hidden layers with an activation, then a linear output. The input may be sparse.

    Attributes:
        widths: The width of each hidden layer, then of the output.
        activation: Applied after each hidden layer.
        dtype: What dense rows are multiplied in, such as ``"bfloat16"``. The weights, the sums and
            the outputs stay float32.
    """

    widths: tuple[int, ...]
    activation: Callable[[Array], Array] = nn.relu
    dtype: Any = None

    @nn.compact
    def __call__(self, x: Features, key: Array | None = None, rate: ArrayLike = 0.0) -> Array:
        """Map ``[..., p]`` to ``[..., widths[-1]]``. With a key, drop hidden units at ``rate``."""
        for layer, width in enumerate(self.widths):
            shape = (x.shape[-1], width)
            kernel = self.param(f"kernel_{layer}", scaled_normal(), shape)
            bias = self.param(f"bias_{layer}", nn.initializers.zeros, (width,))
            out = add_bias(product(x, kernel, self.dtype), bias)
            x = dropout(key, self.activation(out), rate, stream=layer + 1)
        return out


def product(x: Features, kernel: Array, dtype: Any) -> Array:
    """``x @ kernel`` with factors of this dtype. Sparse rows are gathered, which gains nothing."""
    if dtype is None or (isinstance(x, SparseRows) and x.is_thin):
        return matmul(x, kernel)
    x = to_dense(x).astype(dtype)
    return jnp.matmul(x, kernel.astype(dtype), preferred_element_type=kernel.dtype)


def scaled_normal(scale: float = 1.0) -> nn.initializers.Initializer:
    """Gaussian weights of deviation ``scale / sqrt(inputs)``."""
    return nn.initializers.variance_scaling(scale**2, "fan_in", "normal")


def add_bias(x: Array, bias: Array) -> Array:
    """Add a vector to every row, without implicit rank promotion."""
    return x + jnp.broadcast_to(bias, x.shape)
