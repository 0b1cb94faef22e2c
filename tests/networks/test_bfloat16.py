"""The matmul in bfloat16."""

import re

import jax
import numpy as np

from mlemb.networks import bfloat16


def test_the_product_and_its_gradients_multiply_in_bfloat16_and_sum_in_float32():
    rng = np.random.default_rng(0)
    # Whole numbers below 256 are exact in bfloat16, but the sums of their products are not.
    x, kernel, g = (rng.integers(-99, 99, s).astype("f") for s in [(5, 7), (7, 3), (5, 3)])

    @jax.jit
    def products(x, kernel, g):
        y, backward = jax.vjp(bfloat16.matmul, x, kernel)
        return y, *backward(g)

    for ours, exact in zip(
        products(x, kernel, g), [x @ kernel, g @ kernel.T, x.T @ g], strict=True
    ):
        np.testing.assert_array_equal(ours, exact)
    text = products.trace(x, kernel, g).lower(lowering_platforms=("cuda",)).as_text()
    assert len(re.findall(r"dot_general.*xbf16>, tensor<\w+xbf16>\) -> tensor<\w+xf32>", text)) == 3
