"""Kernel ridge regression, tuned by closed-form leave-one-out.

Up to ``max_exact`` rows the solution is exact. Past that it is the Nyström approximation on
``n_landmarks`` rows, whose time and memory are linear in the number of rows. Given a ``Basis``, it
is that approximation on any points, and the model holds no row.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mlemb.functional._arrays import (
    exact_matmul,
    map_blocks,
    ratio,
    rows_per_block,
    sum_blocks,
    take_rows,
)
from mlemb.functional.neighbors import squared_distances
from mlemb.functional.sparse import Features, SparseRows, to_dense
from mlemb.methods.groups import Groups
from mlemb.training import sharding
from mlemb.training.loop import static

__all__ = ["Basis", "Config", "Model", "fit", "predict"]

_SEARCH_ROWS = 768
_BLOCK_ROWS = 2048
_SKETCHED_TARGETS = 256


class Config(struct.PyTreeNode):
    """The grids to search, and where the approximation starts.

    Attributes:
        gammas: Inverse squared widths, in units of one over the mean squared distance of rows.
            They are compared on at most 768 rows.
        penalties: Ridge penalties, for row weights of mean 1.
        max_exact: The most rows for the exact solution.
        n_landmarks: How many rows span the approximation.
        data_parallel: Spread the rows of each kernel over all devices.
        manhattan: True for a kernel on Manhattan distances, in place of a Gaussian one.
        scales: What each feature is multiplied by, if anything.
    """

    gammas: Any = (0.25, 0.5, 1.0, 2.0, 4.0)
    penalties: Any = (0.003, 0.01, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0, 4.0, 10.0, 30.0)
    max_exact: int = static(3072)
    n_landmarks: int = static(2048)
    data_parallel: bool = static(False)
    manhattan: Any = None
    scales: Any = None


class Basis(NamedTuple):
    """Landmarks ``[m, p]``, and the columns of a linear term ``[c]``.

    That term is the first of the kernel's Taylor series. Among many features, a few landmarks
    would span too little of it.
    """

    points: Any
    columns: Any


class Model(struct.PyTreeNode):
    """The function ``exp(-gamma ‖x - points‖²) @ coefficients + intercept``, and its penalty.

    ``manhattan`` and ``scales`` change the distance, as in ``Config``. With a ``Basis``,
    ``x[:, columns] @ slopes`` is added.
    """

    points: Features
    coefficients: Array
    intercept: Array
    gamma: Array
    penalty: Array
    manhattan: Any = None
    scales: Any = None
    columns: Any = None
    slopes: Any = None


@jax.jit
def fit(
    key: Array,
    config: Config,
    x: Features,
    targets: Array,
    weights: Array,
    *,
    rows: Array | None = None,
    groups: Groups | None = None,
    basis: Basis | None = None,
) -> tuple[Model, Array]:
    """Fit with the width and penalty of least leave-one-out error. The intercept is free.

    Args:
        key: A random key, for the landmarks.
        config: The grids.
        x: Dense or sparse rows, shape ``[n, p]``.
        targets: Shape ``[n, t]``.
        weights: Row weights, shape ``[n]``; 0 for padding.
        rows: The rows whose left-out predictions are wanted, if not all.
        groups: Rows that are left out together.
        basis: What spans the model, in place of the rows.

    Returns:
        The model, and each row's prediction by the model fitted without it, shape ``[n, t]``.
    """
    n, targets = len(weights), jnp.asarray(targets, float)
    weights = weights * jnp.count_nonzero(weights) / weights.sum()
    penalties = jnp.asarray(config.penalties, float)
    rows = jnp.arange(n) if rows is None else rows

    def kernel(a: Features, b: Features) -> Array:
        a = sharding.split_batch(a) if config.data_parallel else a
        return _decay(gamma * _distances(a, b, config))

    with jax.default_matmul_precision("highest"):
        some = np.linspace(0, n - 1, min(n, _SEARCH_ROWS)).astype(int)
        among = None if groups is None else groups.among(jnp.asarray(some), n)
        gamma, relative = _choose_gamma(
            config, x[some], _sketch(targets[some]), weights[some], penalties, among
        )
        if basis is None and n <= config.max_exact:
            dual, intercept, penalty, left_out = _exact(
                kernel(x, x), targets, weights, penalties, groups
            )
            model = Model(x, dual, intercept, gamma, penalty, config.manhattan, config.scales)
            return model, left_out[rows]
        if basis is None:
            shuffled = jnp.argsort(jnp.where(weights > 0, jax.random.uniform(key, (n,)), 2))
            basis = Basis(x[shuffled[: config.n_landmarks]], jnp.arange(0))
        points, columns = basis
        inner = kernel(points, points) + 1e-3 * jnp.eye(m := points.shape[0])
        whiten = jax.scipy.linalg.solve_triangular(
            jnp.linalg.cholesky(inner), jnp.eye(m), lower=True
        ).T
        # Nearly centring the features first keeps the sums of their products from cancelling.
        centre, shares = inner.mean(0, keepdims=True), weights[some] / weights[some].sum()
        mean = shares @ (chosen := _columns(x[some], columns))
        gains = jnp.ones(len(columns)) if config.scales is None else config.scales[columns]
        variance = shares @ (chosen - mean[None]) ** 2 @ gains**2
        gains *= jnp.sqrt(ratio(relative * jnp.exp(-relative), variance))

        def features(block: Features) -> Array:
            linear = (_columns(block, columns) - mean[None]) * gains[None]
            return jnp.hstack([(kernel(block, points) - centre) @ whiten, linear])

        if n <= m + len(columns):
            phi = features(x)
            dual, intercept, penalty, left_out = _exact(
                phi @ phi.T, targets, weights, penalties, groups
            )
            both, left_out = phi.T @ dual, left_out[rows]
        else:
            given, read = (features(x), jnp.asarray) if n <= 2 * _BLOCK_ROWS else (x, features)
            both, intercept, penalty, left_out = _ridge(
                (given, targets, weights), read, penalties, rows, groups
            )
        coefficients, slopes = whiten @ both[:m], gains[:, None] * both[m:]
        intercept -= centre[0] @ coefficients + mean @ slopes
    model = Model(points, coefficients, intercept, gamma, penalty, config.manhattan, config.scales)
    return model.replace(columns=columns, slopes=slopes), left_out


def predict(model: Model, x: Features) -> Array:
    """Predict the targets of rows ``[n, p]``."""

    def block(rows: Features) -> Array:
        kernel = _decay(model.gamma * _distances(rows, model.points, model))
        sums = exact_matmul(kernel, model.coefficients) + model.intercept[None]
        if model.slopes is None:
            return sums
        return sums + exact_matmul(_columns(rows, model.columns), model.slopes)

    return map_blocks(block, x, _BLOCK_ROWS)


def _columns(x: Features, columns: Array) -> Array:
    return map_blocks(lambda rows: to_dense(rows)[:, columns], x, rows_per_block(x.shape[1]))


def _decay(exponents: Array) -> Array:
    """``exp(-exponents)``, cut off where it is all but 0.

    Without the cut, JAX 0.10 on a CPU fuses the distances into the next matmul, which then takes
    twenty times as long.
    """
    return jnp.where(exponents > 80, 0, jnp.exp(-exponents))


def _distances(a: Features, b: Features, metric: Config | Model) -> Array:
    """Squared or Manhattan distances, with only a block of either side dense at a time."""
    if a.shape[0] == 1:
        return _from_one_row(to_dense(a)[0], b, metric)[None]
    size = max(rows_per_block(a.shape[1]), 16)

    def scaled(rows: Features) -> Array:
        return to_dense(rows) if metric.scales is None else to_dense(rows) * metric.scales[None]

    def between(left: Array, right: Array) -> Array:
        if metric.manhattan is None:
            return squared_distances(left, right)
        return jax.lax.cond(metric.manhattan, _manhattan, squared_distances, left, right)

    def from_block(rows: Features) -> Array:
        left = scaled(rows)
        return map_blocks(lambda others: between(left, scaled(others)).T, b, size).T

    return map_blocks(from_block, a, size)


def _from_one_row(a: Array, b: Features, metric: Config | Model) -> Array:
    """Plain differences take one pass over ``b``, which all kernels on those points share."""
    scales = jnp.ones(len(a)) if metric.scales is None else metric.scales

    def total(term: Callable[[Any], Array]) -> Array:
        weights = term(scales)
        if not isinstance(b, SparseRows):
            return exact_matmul(term(b - a[None]), weights)
        # The distance from the origin, corrected where a point is not 0.
        changes = (term(b.values - a[b.indices]) - term(a[b.indices])) * weights[b.indices]
        return jnp.maximum(exact_matmul(term(a), weights) + changes.sum(1), 0)

    if metric.manhattan is None:
        return total(jnp.square)
    return jnp.where(metric.manhattan, total(jnp.abs), total(jnp.square))


def _manhattan(a: Array, b: Array) -> Array:
    return jax.lax.map(
        lambda row: jnp.abs(b - row[None]).sum(1), a, batch_size=rows_per_block(8 * b.size)
    )


def _choose_gamma(
    config: Config, x: Features, t: Array, w: Array, penalties: Array, groups: Groups | None
) -> tuple[Array, Array]:
    """The best of the grid, in the units of the distances and in the grid's own."""
    squares, grid = _distances(x, x, config), jnp.asarray(config.gammas, float)
    gammas = grid * ratio(w.sum() ** 2, w @ squares @ w, 1.0)

    def error(gamma: Array) -> Array:
        return _error(t - _exact(jnp.exp(-gamma * squares), t, w, penalties, groups)[-1], w)

    best = 0 if len(gammas) == 1 else jnp.argmin(jax.lax.map(error, gammas))
    return gammas[best], grid[best]


def _sketch(t: Array) -> Array:
    """At most 256 columns, with about the same sums of squares, to compare errors on."""
    if t.shape[1] <= _SKETCHED_TARGETS:
        return t
    signed = t * np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (1, t.shape[1]))
    padded = jnp.pad(signed, [(0, 0), (0, -t.shape[1] % _SKETCHED_TARGETS)])
    return padded.reshape(len(t), -1, _SKETCHED_TARGETS).sum(1)


def _error(residuals: Array, w: Array) -> Array:
    return w @ jnp.sum(residuals**2, 1)


def _exact(
    kernel: Array, t: Array, w: Array, penalties: Array, groups: Groups | None
) -> tuple[Array, ...]:
    """Solve for every penalty from one eigendecomposition, and keep the best."""
    root = jnp.sqrt(w)
    # Padding gets distinct eigenvalues of its own, so that it mixes with no real row.
    apart = jnp.diag(jnp.where(w > 0, 0, -1 - jnp.arange(len(w)) / len(w)))
    values, vectors = jnp.linalg.eigh(root[:, None] * kernel * root[None] + apart)
    mean = w @ t / w.sum()
    ones, rotated = root @ vectors, vectors.T @ (root[:, None] * (t - mean[None]))

    def solve(penalty: Array, rotated: Array) -> tuple[Array, Array, Array]:
        inverse = 1 / (jnp.maximum(values, 0) + penalty)
        total = ones @ (inverse * ones)
        shift = (inverse * ones) @ rotated / total
        dual = vectors @ (inverse[:, None] * (rotated - jnp.outer(ones, shift)))
        # The residuals without a row, or a group, follow from its part of the inverse kernel.
        pull = vectors @ (inverse * ones)
        if groups is None:
            residuals = ratio(dual, (vectors**2 @ inverse - pull**2 / total)[:, None])
        else:
            parts = _gram(groups.take(vectors), inverse) - _gram(
                groups.take(pull[:, None]), 1 / total[None]
            )
            residuals = groups.put(groups.solve(parts, groups.take(dual)), len(w))
        return root[:, None] * dual, shift, ratio(residuals, root[:, None])

    sketch = _sketch(rotated)
    errors = jax.lax.map(lambda penalty: _error(solve(penalty, sketch)[2], w), penalties)
    coefficients, shift, residuals = solve(penalty := penalties[jnp.argmin(errors)], rotated)
    return coefficients, mean + shift, penalty, t - residuals


def _gram(blocks: Array, weights: Array) -> Array:
    """``B diag(weights) Bᵀ`` for each block."""
    return jnp.einsum("bim,m,bjm->bij", blocks, weights, blocks)


def _ridge(
    rows: tuple[Any, Array, Array],
    features: Callable[..., Array],
    penalties: Array,
    wanted: Array,
    groups: Groups | None,
) -> tuple[Array, ...]:
    """Ridge regression on some features of the rows, a block of them at a time."""
    _, t, w = rows
    t_mean = w @ t / w.sum()

    def moments(block: tuple[Features, Array, Array]) -> tuple[Array, Array, Array]:
        phi = features(block[0])
        weighted = block[2][:, None] * phi
        return weighted.sum(0), weighted.T @ phi, weighted.T @ (block[1] - t_mean[None])

    total, gram, right = sum_blocks(moments, rows, _BLOCK_ROWS)
    values, vectors = jnp.linalg.eigh(gram - jnp.outer(total, total) / w.sum())
    offset, right = total @ vectors / w.sum(), vectors.T @ right

    def left_out(ids: Array, together: Groups | None) -> Callable[..., Array]:
        """From a penalty to the residuals of some rows, when they or their groups are left out."""
        block, t_rows, w_rows = take_rows(rows, ids)
        phi = features(block) @ vectors - offset[None]

        def residuals(penalty: Array, narrow: Callable[[Array], Array] = lambda t: t) -> Array:
            inverse = 1 / (jnp.maximum(values, 0) + penalty)
            gaps = narrow(t_rows - t_mean[None]) - phi @ (inverse[:, None] * narrow(right))
            if together is None:
                leverage = w_rows * (phi**2 @ inverse + 1 / w.sum())
                return gaps / jnp.maximum(1 - leverage, 1e-4)[:, None]
            shape = together.ids.shape
            hat = (_gram(phi.reshape(*shape, -1), inverse) + 1 / w.sum()) * w_rows.reshape(shape)[
                :, None
            ]
            kept = (1 + 1e-6) * jnp.eye(shape[1])[None] - hat
            return together.solve(kept, gaps.reshape(*shape, -1)).reshape(gaps.shape)

        return residuals

    # The error of a few thousand rows is enough to choose among a dozen penalties.
    stride = slice(None, None, -(-len(w) // (2 * _BLOCK_ROWS)))
    some = jax.tree.map(lambda a: a[stride], groups)
    ids = jnp.arange(len(w))[stride] if some is None else some.rows.ravel()
    with_penalty, some_w = left_out(ids, some), take_rows(w, ids)
    errors = jax.lax.map(lambda penalty: _error(with_penalty(penalty, _sketch), some_w), penalties)
    penalty = penalties[jnp.argmin(errors)]
    solution = right / (jnp.maximum(values, 0) + penalty)[:, None]
    coefficients, intercept = vectors @ solution, t_mean - offset @ solution

    def of_groups(part: Groups) -> Array:
        return left_out(part.rows.ravel(), part)(penalty).reshape(*part.ids.shape, -1)

    if stride.step == 1:
        residuals = with_penalty(penalty)
        residuals = (
            residuals if some is None else some.put(residuals.reshape(*some.ids.shape, -1), len(w))
        )[wanted]
    elif groups is None:
        residuals = map_blocks(lambda ids: left_out(ids, None)(penalty), wanted, _BLOCK_ROWS)
    else:
        blocks = map_blocks(of_groups, groups, max(_BLOCK_ROWS // groups.ids.shape[1], 1))
        residuals = groups.put(blocks, len(w))[wanted]
    return coefficients, intercept, penalty, t[wanted] - residuals
