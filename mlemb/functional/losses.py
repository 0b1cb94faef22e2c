"""Training losses, unreduced: one value a pair or a row."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import known_labels, safe_sqrt
from mlemb.functional.neighbors import squared_distances

__all__ = ["max_margin", "pairwise_exponential", "stress", "stress_matrix"]


def stress(z_true: ArrayLike, z_pred: ArrayLike, target: ArrayLike) -> Array:
    """Squared gap between a distance and its target (Chiu and Lin, 2018, equation 4).

    Args:
        z_true: Embedded truths, shape ``[..., m]``.
        z_pred: Embedded predictions, shape ``[..., m]``.
        target: The distance that each pair should have, ``delta(cost)``, shape ``[...]``.

    Returns:
        ``(‖z_true - z_pred‖ - target)²``, shape ``[...]``.

    Example:
        >>> float(stress(jnp.array([0.0, 0.0]), jnp.array([3.0, 4.0]), 2.0))
        9.0
    """
    z_true, z_pred = jnp.asarray(z_true, float), jnp.asarray(z_pred, float)
    chex.assert_equal_shape_suffix([z_true, z_pred], 1)
    distance = safe_sqrt(_squared_gap(z_true, z_pred))
    distance, target = jnp.broadcast_arrays(distance, jnp.asarray(target, float))
    return (distance - target) ** 2


def stress_matrix(z_true: ArrayLike, z_pred: ArrayLike, target: ArrayLike) -> Array:
    """``stress`` of all pairs by one matmul: ``[n, m] x [k, m] x [n, k] -> [n, k]``."""
    distance, target = safe_sqrt(squared_distances(z_true, z_pred)), jnp.asarray(target, float)
    chex.assert_equal_shape([distance, target])
    return (distance - target) ** 2


def max_margin(
    code_x: ArrayLike,
    code_y: ArrayLike,
    code_neighbors: ArrayLike,
    margins: ArrayLike,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """How far the worst neighbour intrudes on a row's margin (Chen et al., 2019, equation 10).

    A row's feature code should be nearer to the code of its own labels than to that of any
    neighbour's, by the margin, in squared distance.

    Args:
        code_x: Codes of the features, shape ``[..., d]``.
        code_y: Codes of the true labels, shape ``[..., d]``.
        code_neighbors: Codes of the neighbours' labels, shape ``[..., k, d]``.
        margins: The margin owed to each neighbour, shape ``[..., k]``.
        where: Which neighbours count, shape ``[..., k]``.

    Returns:
        The hinge loss, shape ``[...]``.
    """
    code_x, code_y = jnp.asarray(code_x, float), jnp.asarray(code_y, float)
    code_neighbors, margins = jnp.asarray(code_neighbors, float), jnp.asarray(margins, float)
    chex.assert_equal_shape_suffix([code_x, code_y, code_neighbors], 1)
    chex.assert_axis_dimension(code_neighbors, -2, margins.shape[-1])
    own, others, margins = jnp.broadcast_arrays(
        _squared_gap(code_x, code_y)[..., None],
        _squared_gap(code_x[..., None, :], code_neighbors),
        margins,
    )
    counted = None if where is None else jnp.broadcast_to(jnp.asarray(where, bool), own.shape)
    return jnp.max(own - others + margins, -1, initial=0, where=counted)


def pairwise_exponential(
    y_true: ArrayLike, scores: ArrayLike, *, where: ArrayLike | None = None
) -> Array:
    """Mean of ``exp(s_neg - s_pos)`` over a row's label pairs (Chen et al., 2019, equation 11).

    The double sum factorises, so this takes O(L). A row with no positive or no negative label
    has no pairs and gives 0.

    Args:
        y_true: True labels, shape ``[..., L]``.
        scores: Real-valued scores, shape ``[..., L]``.
        where: Which labels are known. An unknown label joins no pair.

    Returns:
        Shape ``[...]``.

    Example:
        >>> float(pairwise_exponential(jnp.array([1, 0]), jnp.array([100.0, 100.0])))
        1.0
    """
    y_true, known = known_labels(y_true, where)
    scores = jnp.asarray(scores, float)
    chex.assert_equal_shape_suffix([y_true, scores], 1)
    positive, negative, scores = jnp.broadcast_arrays(y_true > 0, known > y_true, scores)
    n_pairs = positive.sum(-1) * negative.sum(-1)
    paired = n_pairs > 0

    def log_sum(values: Array, members: Array) -> Array:
        # An empty sum would be -inf, whose gradient is NaN even where the result is unused.
        filler = jnp.where(paired, -jnp.inf, 0.0)[..., None]
        return jax.nn.logsumexp(jnp.where(members & paired[..., None], values, filler), -1)

    log_total = log_sum(-scores, positive) + log_sum(scores, negative)
    return jnp.where(paired, jnp.exp(log_total - jnp.log(jnp.maximum(n_pairs, 1))), 0)


def _squared_gap(a: Array, b: Array) -> Array:
    a, b = jnp.broadcast_arrays(a, b)
    return jnp.sum((a - b) ** 2, -1)
