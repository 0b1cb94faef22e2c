"""Training losses, unreduced: one value a pair, a row or a label.

Those with one value a label also take soft labels, from 0 to 1.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import keeps_bfloat16, safe_sqrt
from mlemb.functional._labels import checked_labels
from mlemb.functional.neighbors import squared_distances

__all__ = [
    "asymmetric",
    "focal",
    "max_margin",
    "pairwise_exponential",
    "positive_only",
    "sampled_softmax",
    "stress",
    "stress_matrix",
]


@keeps_bfloat16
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


@keeps_bfloat16
def stress_matrix(z_true: ArrayLike, z_pred: ArrayLike, target: ArrayLike) -> Array:
    """``stress`` of all pairs by one matmul: ``[n, m] x [k, m] x [n, k] -> [n, k]``."""
    distance, target = safe_sqrt(squared_distances(z_true, z_pred)), jnp.asarray(target, float)
    chex.assert_equal_shape([distance, target])
    return (distance - target) ** 2


@keeps_bfloat16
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


@keeps_bfloat16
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
    y_true, known = checked_labels(y_true, where)
    scores = jnp.asarray(scores, float)
    chex.assert_equal_shape_suffix([y_true, scores], 1)
    positive, negative, scores = jnp.broadcast_arrays(y_true > 0, known > y_true, scores)
    n_pairs = positive.sum(-1, float) * negative.sum(-1, float)
    paired = n_pairs > 0

    def log_sum(values: Array, members: Array) -> Array:
        # An empty sum would be -inf, whose gradient is NaN even where the result is unused.
        filler = jnp.where(paired, -jnp.inf, 0.0)[..., None]
        return jax.nn.logsumexp(jnp.where(members & paired[..., None], values, filler), -1)

    log_total = log_sum(-scores, positive) + log_sum(scores, negative)
    return jnp.where(paired, jnp.exp(log_total - jnp.log(jnp.maximum(n_pairs, 1))), 0)


@keeps_bfloat16
def asymmetric(
    y_true: ArrayLike,
    logits: ArrayLike,
    *,
    gamma_positive: ArrayLike = 0.0,
    gamma_negative: ArrayLike = 4.0,
    margin: ArrayLike = 0.05,
    where: ArrayLike | None = None,
) -> Array:
    """Cross-entropy in which the many easy negatives count for little (Ridnik et al., 2021).

    With ``p = sigmoid(logit)`` and ``q = max(p - margin, 0)``, a true label costs
    ``-(1 - p)^gamma_positive log p`` and a false one ``-q^gamma_negative log(1 - q)``.

    Args:
        y_true: True labels, shape ``[..., L]``.
        logits: Log odds, shape ``[..., L]``.
        gamma_positive: How strongly easy true labels are discounted.
        gamma_negative: How strongly easy false labels are discounted.
        margin: A false label whose probability is below this costs nothing.
        where: Which labels are known. An unknown label gives 0.

    Returns:
        One value a label, shape ``[..., L]``.
    """
    y_true, known = checked_labels(y_true, where)
    logits, margin = jnp.asarray(logits, float), jnp.asarray(margin, float)
    chex.assert_equal_shape_suffix([y_true, logits], 1)
    y_true, known, logits, margin = jnp.broadcast_arrays(y_true, known, logits, margin)
    log_p, log_not_p = jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits)

    # Without a margin the logarithms above are exact however large the logit is.
    shifted, q = margin > 0, jnp.exp(log_p) - margin
    counts = ~shifted | (q > 0)
    q = jnp.where(shifted & counts, q, 0.5)
    log_q = jnp.where(shifted, jnp.log(q), log_p)
    log_not_q = jnp.where(shifted, jnp.log1p(-q), log_not_p)

    if_true = _focused(log_p, log_not_p, gamma_positive)
    if_false = jnp.where(counts, _focused(log_not_q, log_q, gamma_negative), 0)
    return y_true * if_true + (known - y_true) * if_false


@keeps_bfloat16
def focal(
    y_true: ArrayLike,
    logits: ArrayLike,
    *,
    gamma: ArrayLike = 2.0,
    alpha: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """``-(1 - p)^gamma log p``, where ``p`` is the probability of the truth (Lin et al., 2017).

    Args:
        y_true: True labels, shape ``[..., L]``.
        logits: Log odds, shape ``[..., L]``.
        gamma: How strongly easy labels are discounted. 0 gives the cross-entropy.
        alpha: The weight of true labels, with ``1 - alpha`` for false ones. None weighs both by 1.
        where: Which labels are known. An unknown label gives 0.

    Returns:
        One value a label, shape ``[..., L]``.

    Example:
        >>> round(float(focal(jnp.array([1]), jnp.array([0.0]))[0]), 4)  # ln(2) / 4
        0.1733
    """
    y_true, known = checked_labels(y_true, where)
    gammas = {"gamma_positive": gamma, "gamma_negative": gamma}
    loss = asymmetric(y_true, logits, **gammas, margin=0.0, where=known)
    if alpha is None:
        return loss
    loss, y_true, alpha = jnp.broadcast_arrays(loss, y_true, jnp.asarray(alpha, float))
    return loss * (alpha * y_true + (1 - alpha) * (1 - y_true))


@keeps_bfloat16
def positive_only(
    y_true: ArrayLike, logits: ArrayLike, *, observed: ArrayLike, where: ArrayLike | None = None
) -> Array:
    """Cross-entropy for tags of which only some were given (Elkan and Noto, 2008).

    A true label is given with probability ``observed``, so a 0 may be a true one that was missed.

    Args:
        y_true: The given labels, shape ``[..., L]``.
        logits: The log odds of the true ones, shape ``[..., L]``.
        observed: The share of the true labels that are given, above 0 and at most 1.
        where: Which labels count.

    Returns:
        The log loss of ``observed * sigmoid(logits)``, shape ``[..., L]``.

    Example:
        >>> round(float(positive_only(jnp.array([0]), jnp.array([99.0]), observed=0.5)[0]), 4)
        0.6931
    """
    (y_true, known), logits = checked_labels(y_true, where), jnp.asarray(logits, float)
    chex.assert_equal_shape_suffix([y_true, logits], 1)
    observed = jnp.asarray(observed, float)
    y_true, known, logits, observed = jnp.broadcast_arrays(y_true, known, logits, observed)
    log_p, log_missed = jax.nn.log_sigmoid(logits), jnp.log(jnp.maximum(1 - observed, 1e-30))
    if_absent = jnp.logaddexp(jax.nn.log_sigmoid(-logits), log_p + log_missed)
    return -y_true * (log_p + jnp.log(observed)) - (known - y_true) * if_absent


def _focused(log_right: Array, log_wrong: Array, gamma: ArrayLike) -> Array:
    """``-wrong^gamma log(right)``. As an exponential, the power has a finite gradient at 0."""
    gamma = jnp.broadcast_to(jnp.asarray(gamma, float), log_wrong.shape)
    return -jnp.exp(gamma * log_wrong) * log_right


def _squared_gap(a: Array, b: Array) -> Array:
    a, b = jnp.broadcast_arrays(a, b)
    return jnp.sum((a - b) ** 2, -1)


@keeps_bfloat16
def sampled_softmax(
    y_true: ArrayLike,
    scores: ArrayLike,
    *,
    chances: ArrayLike | None = None,
    threshold: ArrayLike | None = None,
    threshold_weight: ArrayLike = 1.0,
    where: ArrayLike | None = None,
) -> Array:
    """A softmax in which each true label meets only the row's false ones (Gupta et al., 2024).

    Args:
        y_true: The truth of a pool of labels, shape ``[..., m]``.
        scores: Their scores, shape ``[..., m]``.
        chances: Each label's chance of being in the pool, shape ``[m]``. A false label then stands
            for all those like it that were not drawn; see ``sampling.pool_chances``.
        threshold: A score that should part the true labels from the false, shape ``[...]``. It is
            one more false label to the former, and one more true label to the latter.
        threshold_weight: How much it counts as either.
        where: Which labels are known.

    Returns:
        ``Σ_true log(1 + Σ_false exp(s_false - s_true) / chance_false)``, shape ``[...]``.

    Example:
        >>> round(float(sampled_softmax(jnp.array([1, 1, 0]), jnp.zeros(3)) / jnp.log(2)), 3)
        2.0
    """
    (y_true, known), scores = checked_labels(y_true, where), jnp.asarray(scores, float)
    chex.assert_equal_shape([y_true, scores])
    chances = jnp.ones(scores.shape[-1]) if chances is None else jnp.asarray(chances, float)
    chex.assert_shape(chances, scores.shape[-1:])
    weights = (known - y_true) / jnp.broadcast_to(chances, scores.shape)
    top = jax.lax.stop_gradient(scores).max(-1, initial=-1e30, where=weights > 0)
    total = jnp.sum(weights * jnp.exp(jnp.where(weights > 0, scores - top[..., None], 0)), -1)
    false, of_threshold = jnp.log(jnp.where(total > 0, total, 1)) + top, jnp.zeros_like(top)
    if threshold is not None:
        threshold = jnp.broadcast_to(jnp.asarray(threshold, float), top.shape)
        weight = jnp.asarray(threshold_weight, float)
        of_threshold = weight * jax.nn.softplus(false - threshold)
        false = jnp.logaddexp(false, threshold + jnp.log(weight))
    return jnp.sum(y_true * jax.nn.softplus(false[..., None] - scores), -1) + of_threshold
