"""Each translated operation gives in onnxruntime what it gives in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax

from mlemb.exporting.graph import Graph
from mlemb.exporting.operations import RULES


def arithmetic(x, i):
    size, flags = jnp.abs(x) + 0.5, x > 0
    return (
        *(f(x) for f in (jnp.sin, jnp.cos, jnp.tanh, jnp.arcsinh, jnp.sign, jnp.floor, jnp.round)),
        *(f(size) for f in (jnp.log, jnp.sqrt, lax.rsqrt, lambda a: a**x, lambda a: a**-2)),
        *(jax.nn.gelu(x, False), jax.nn.softmax(x), jax.nn.softplus(50 * x), jnp.square(x)),
        *(
            jnp.isfinite(1 / x),
            jnp.isnan(x / x),
            lax.clamp(-1.0, x, 0.5),
            x.astype(jnp.float16) * 2,
        ),
        *(i // 3, i % -3, i & 6, i.astype(jnp.int8) * 100, jnp.maximum(flags, ~flags[::-1])),
        *(
            flags ^ (x >= 1),
            jnp.where(flags, flags[::-1], x != 0),
            lax.select_n(i % 3, i, -i, i * i),
        ),
        *(x.prod(0), x.max(), flags.any(1), flags.all((0, 2)), flags.sum(2), x.sum(())),
        *(x.argmax(1), flags.argmin(2), x.cumsum(1), lax.cumsum(i, 0, reverse=True)),
    )


def tiny_values(x, i):
    return jnp.log1p(x * 1e-9) * 1e9, jnp.expm1(x * 1e-9) * 1e9, jnp.log(jax.nn.sigmoid(x - 40))


def shapes(x, i):
    return (
        *(x.transpose(2, 0, 1), x[::-1, 1:, ::2], jnp.tile(x, (1, 2, 1)), *jnp.split(x, [1], 1)),
        *(jnp.stack([x, -x], 2), *jnp.unstack(x), jnp.concatenate([x, x[:, :0], x], 1)),
        *(lax.pad(x, 7.0, [(1, 0, 0), (-1, 2, 0), (0, 0, 0)]), jnp.broadcast_to(x[0, 0], (2, 5))),
        *(jnp.einsum("abc,dbc->bda", x, x), x[0, 0] @ x[0].T, jnp.outer(x[0, 0], x[1, 1])),
    )


def orders(x, i):
    """``x`` has many ties."""
    both = lax.sort((x > 0, -x, jnp.cumsum(x, 1)), dimension=1, num_keys=2)
    return *both, jnp.argsort(x), jnp.argsort(i, 0), *lax.top_k(x, 3), jnp.searchsorted(i[0], i[1])


def gathers(x, i):
    """``i`` runs past both ends."""
    window = jax.vmap(lambda start: lax.dynamic_slice_in_dim(x, start, 2, 1))(i[0])
    return (
        *(x[i], x[:, i], x[i, :, i[::-1]], x[..., i], (x > 0)[i, i], window),
        *(x.at[i].get(mode="fill", fill_value=9), x.at[i, i].get(mode="fill", fill_value=9)),
        *(jnp.take_along_axis(x, i[:, :, None], 2, mode="clip"), jax.vmap(lambda a, b: a[b])(x, i)),
        lax.dynamic_slice(x, (i[0, 0], 1, i[1, 1]), (2, 2, 3)),
        lax.dynamic_update_slice(x, -x[:2, :2, :3], (i[0, 0], 1, i[1, 1])),
    )


def scatters(x, i):
    return (
        *(x.at[i].add(x[i]), x.at[:, i[0]].max(0.5), x.at[i, i].min(-1.0, mode="clip")),
        *(x.at[i[0, 0]].set(5.0), (x > 0).at[i, :, 1].max(True), x.at[i[0]].multiply(2.0)),
        jax.vmap(lambda row, at: row.at[at].add(row, mode="drop"))(x, i),
        jax.grad(lambda a: (a[i] ** 2).sum())(x),
    )


def control(x, i):
    def step(total, row):
        return total / 2 + row, lax.cond(row.sum() > 0, jnp.sin, lambda _: x[0], total)

    noise = jax.random.permutation(jax.random.key(0), 5)
    return (
        *(*lax.scan(step, x[0], x), *lax.scan(step, x[0], x, reverse=True), x[0, 0] * noise),
        *lax.scan(step, x[0], x[:1]),
        *lax.scan(lambda same, row: (same, row), x[0], x),
        lax.while_loop(lambda a: a.sum() < 9, lambda a: a + jnp.abs(x[0]) + 0.1, x[1]),
        lax.switch(i[0, 0], [jnp.sin, jnp.cos, jnp.tanh], x),
        lax.fori_loop(0, 3, lambda k, a: a * x[k], x[0]),
    )


@pytest.mark.parametrize(
    "function", [arithmetic, tiny_values, shapes, orders, gathers, scatters, control]
)
def test_onnxruntime_agrees_with_jax(function):
    rng = np.random.default_rng(0)
    xs = np.float32(rng.integers(-4, 5, (20, 3, 4, 5)) / 2)
    indices = rng.integers(-7, 8, (20, 3, 4), np.int32)
    names = [f"y{k}" for k in range(len(jax.eval_shape(function, xs[0], indices[0])))]
    model = Graph(RULES).model(function, {"x": xs[0], "i": indices[0]}, names)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for x, i in zip(xs, indices, strict=True):
        both = zip(session.run(None, {"x": x, "i": i}), jax.jit(function)(x, i), strict=True)
        for number, (found, expected) in enumerate(both):
            np.testing.assert_allclose(
                found, expected, 1e-5, 1e-6, err_msg=str(number), strict=True
            )
