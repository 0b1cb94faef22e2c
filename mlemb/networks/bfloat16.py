"""Matmuls with factors in bfloat16 and sums in float32, and where they pay."""

from functools import cache, partial
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import Array

_product = partial(jnp.einsum, preferred_element_type=jnp.float32)


@cache
def is_preferred(training: bool) -> bool:
    """Always on an accelerator. On a CPU only in training, and if it has the instructions."""
    if jax.default_backend() != "cpu":
        return True
    features = Path("/proc/cpuinfo")
    return training and features.exists() and "avx512_bf16" in features.read_text()


@jax.custom_vjp
def matmul(x: Array, kernel: Array) -> Array:
    """``x @ kernel`` for two matrices. JAX's own gradient of it would have a float32 factor."""
    return _forward(x, kernel)[0]


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    x, kernel = x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return _product("ni,ij->nj", x, kernel), (x, kernel)


def _backward(factors: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    (x, kernel), gradient = factors, gradient.astype(jnp.bfloat16)
    # On a CPU, XLA would widen a product with a transposed array to float32.
    return _product("nj,ij->ni", gradient, kernel), _product("ni,nj->ij", x, gradient)


matmul.defvjp(_forward, _backward)
