"""Weighted ridge regression with a free intercept, which the linear methods build on."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mlemb.functional._arrays import exact_matmul, rows_per_block, sum_blocks
from mlemb.functional.sparse import Features, SparseRows, matmul, to_dense
from mlemb.methods._shared import in_blocks

# Past this many features the p x p system is solved by conjugate gradients, and never formed.
_DIRECT_FEATURES = 4096


class Linear(struct.PyTreeNode):
    """The map ``x @ weights + intercept``."""

    weights: Array
    intercept: Array

    def __call__(self, x: Features) -> Array:
        """Map rows ``[n, p]`` to ``[n, t]``."""
        with jax.default_matmul_precision("highest"):
            return in_blocks(lambda rows: matmul(rows, self.weights), x) + self.intercept[None]


def solve(x: Features, targets: Array, weights: Array, penalty: Any) -> Linear:
    """Minimise ``Σ w_i ‖x_i W + b - t_i‖² + penalty ‖W‖²``."""
    p, shares = x.shape[1], weights / weights.sum()

    def over_rows(function: Any, *columns: Array) -> Any:
        return sum_blocks(
            lambda block: function(to_dense(block[0]), *block[1:]),
            (x, *columns),
            max(rows_per_block(p), 16),
        )

    with jax.default_matmul_precision("highest"):
        x_mean, t_mean = over_rows(lambda rows, share: share @ rows, shares), shares @ targets

        def moment(rows: Array, w: Array, other: Array) -> Array:
            return (rows - x_mean[None]).T @ (w[:, None] * other)

        right = over_rows(moment, weights, targets - t_mean[None])
        if p <= _DIRECT_FEATURES:
            gram = over_rows(lambda rows, w: moment(rows, w, rows - x_mean[None]), weights)
            # The floor keeps the system definite where rounding would swamp the penalty.
            ridge = jnp.diag(jnp.maximum(penalty, 1e-6 * jnp.diag(gram) + 1e-20))
            solution = jnp.linalg.solve(gram + ridge, right)
        else:
            solution = _conjugate_gradients(x, x_mean, weights, penalty, right)
    return Linear(solution, t_mean - exact_matmul(x_mean, solution))


def _conjugate_gradients(x: Features, mean: Array, w: Array, penalty: Any, right: Array) -> Array:
    def centred(v: Array) -> Array:
        dots = jnp.sum(x.values * v[x.indices], 1) if isinstance(x, SparseRows) else x @ v
        return dots - mean @ v

    def normal(v: Array) -> Array:
        (product,) = jax.linear_transpose(centred, v)(w * centred(v))
        return product + penalty * v

    def one(column: Array) -> Array:
        return jax.scipy.sparse.linalg.cg(normal, column, tol=1e-5, maxiter=300)[0]

    return jax.lax.map(one, right.T, batch_size=rows_per_block(jax.tree.leaves(x)[0].size)).T
