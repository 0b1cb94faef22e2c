"""The label set of least expected cost, where a few moments of the distribution determine it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional import costs
from mlemb.functional._arrays import exact_matmul, is_traced, keeps_bfloat16, ratio
from mlemb.functional.decoding import allowed
from mlemb.functional.decoding.allowed import RulesLike, graph_of
from mlemb.functional.decoding.thresholds import top_k
from mlemb.rules import Graph

# Probabilities that were estimated label by label may add up to somewhat more than 1.
_MOST_TOTAL = 1.5


@keeps_bfloat16
def best_for_hamming(
    probabilities: ArrayLike,
    *,
    min_labels: int = 0,
    max_labels: int | None = None,
    rules: RulesLike | None = None,
) -> tuple[Array, Array]:
    """The set of least expected Hamming loss.

    Args:
        probabilities: ``P(y_l = 1)``, shape ``[..., L]``.
        min_labels: Predict at least this many labels.
        max_labels: Predict at most this many.
        rules: Predict only sets that obey these. The result is exact up to 10 labels. With more,
            it is exact for implications, and for groups that share no label with another rule.
            It is found greedily for other rules, and where a size limit binds while a child is
            worth more than its parent. The cost is infinite if no set of ``min_labels`` is found.

    Returns:
        The sets, shape ``[..., L]``, and their expected costs, shape ``[...]``.

    Example:
        >>> labels, risk = best_for_hamming(jnp.array([0.75, 0.25]))
        >>> labels.tolist(), float(risk)
        ([True, False], 0.25)
    """
    p, names = jnp.asarray(probabilities, float), getattr(probabilities, "columns", None)
    graph = graph_of(rules, p.shape[-1], names)
    return _cheaper_side(p / p.shape[-1], (1 - p) / p.shape[-1], min_labels, max_labels, graph)


@keeps_bfloat16
def best_for_prices(
    prices: costs.Prices,
    probabilities: ArrayLike,
    *,
    min_labels: int = 0,
    max_labels: int | None = None,
    rules: RulesLike | None = None,
) -> tuple[Array, Array]:
    """The set of least expected price, and that price; see ``best_for_hamming``."""
    p, names = jnp.asarray(probabilities, float), getattr(probabilities, "columns", None)
    alarm, miss = prices.for_labels(p.shape[-1], names).per_label(p.shape)
    graph = graph_of(rules, p.shape[-1], names)
    return _cheaper_side(miss * p, alarm * (1 - p), min_labels, max_labels, graph)


@keeps_bfloat16
def best_for_rank(
    by_size: ArrayLike,
    *,
    min_labels: int = 0,
    max_labels: int | None = None,
    rules: RulesLike | None = None,
) -> tuple[Array, Array]:
    """The set of least expected rank loss, and that loss; see ``best_for_fbeta``."""
    by_size = _checked(by_size)
    n_labels, sizes = by_size.shape[-2], jnp.arange(1.0, by_size.shape[-1] + 1)
    per_negative = ratio(0.5, n_labels - sizes)
    miss = exact_matmul(by_size, jnp.where(sizes < n_labels, 0.5 / sizes, 0))
    any_alarm = exact_matmul(by_size.sum(-2, keepdims=True), per_negative / sizes)
    alarm = jnp.maximum(any_alarm - exact_matmul(by_size, per_negative), 0)
    return _cheaper_side(miss, alarm, min_labels, max_labels, graph_of(rules, n_labels))


@keeps_bfloat16
def best_for_fbeta(
    by_size: ArrayLike,
    *,
    beta: ArrayLike = 1.0,
    min_labels: int = 0,
    max_labels: int | None = None,
    rules: RulesLike | None = None,
) -> tuple[Array, Array]:
    """The set of least expected F-beta loss (Dembczyński et al., 2011).

    Args:
        by_size: ``P(y_l = 1, |y| = s)`` for ``s`` from 1 to S, shape ``[..., L, S]``. S is the
            largest size that has any probability; the empty set has what is left.
        beta: Above 1 favours recall.
        min_labels: Predict at least this many labels.
        max_labels: Predict at most this many. The time grows with it, so set it if L is large.
        rules: As in ``best_for_hamming``. Above 10 labels, implications are exact if ``by_size``
            obeys them too, as it does for any distribution of allowed sets.

    Returns:
        The sets, shape ``[..., L]``, and their expected costs, shape ``[...]``.
    """
    by_size = _checked(by_size)
    least, most = size_limits(by_size.shape[-2], min_labels, max_labels)
    sizes, counts = jnp.arange(1.0, by_size.shape[-1] + 1), jnp.arange(most + 1.0)
    weight, graph = jnp.asarray(beta, float) ** 2, graph_of(rules, by_size.shape[-2])

    def one(joint: Array) -> tuple[Array, Array]:
        # What each label adds to the expected score, if k labels are predicted in all.
        gains = exact_matmul((1 + weight) / (weight * sizes[None] + counts[:, None]), joint.T)
        if_empty = 1 - exact_matmul(joint.sum(0), 1 / sizes)
        if graph is None:
            k, score = _best_size(gains, if_empty, least)
            labels = top_k(gains[k], k=k)
        else:
            labels, score = _best_allowed(gains, if_empty, least, graph)
        return labels, jnp.maximum(1 - score, 0)

    return jnp.vectorize(one, signature="(l,s)->(l),()")(by_size)


def _best_size(gains: Array, if_empty: Array, least: int) -> tuple[Array, Array]:
    """The k whose k largest ``gains[k]`` add up to the most, and that score."""
    counts = jnp.arange(len(gains))
    largest = jax.lax.top_k(gains, len(gains) - 1)[0]
    scores = jnp.sum(largest, 1, where=counts[None, :-1] < counts[:, None]).at[0].set(if_empty)
    k = least + jnp.argmax(scores[least:])
    return k, scores[k]


def _best_allowed(gains: Array, if_empty: Array, least: int, graph: Graph) -> tuple[Array, Array]:
    """The allowed set of any size k with the most of ``gains[k]``, and that score."""
    if (listed := allowed.sets_within(graph, least, len(gains) - 1)) is not None:
        sets = jnp.asarray(listed)
    else:
        alive = jax.vmap(partial(allowed.survivors, graph=graph))(gains)
        k, _ = _best_size(jnp.where(alive, gains, -jnp.inf), if_empty, least)
        sets = allowed.allowed_top_k(gains[k], k, graph)[None]
    sizes = sets.sum(1)
    scores = jnp.where(sizes == 0, if_empty, jnp.sum(gains[sizes], 1, where=sets))
    scores = jnp.where(sizes < least, -jnp.inf, scores)
    return sets[jnp.argmax(scores)], scores.max()


def size_limits(n_labels: int, min_labels: int, max_labels: int | None) -> tuple[int, int]:
    """The least and the greatest number of labels to predict."""
    most = n_labels if max_labels is None else min(max_labels, n_labels)
    if not 0 <= min_labels <= most:
        raise ValueError(
            f"min_labels must be from 0 to max_labels and to the number of labels, here {most}, "
            f"but it is {min_labels}."
        )
    return min_labels, most


def _checked(by_size: ArrayLike) -> Array:
    """Plain probabilities ``[n, L]`` could pass for one row's, but add up to far more."""
    by_size = jnp.asarray(by_size, float)
    is_wrong = by_size.ndim < 2 or not 1 <= by_size.shape[-1] <= by_size.shape[-2]
    if not is_wrong and by_size.ndim == 2 and not is_traced(by_size):
        joint = np.asarray(by_size)
        total = joint.sum(0) @ (1 / np.arange(1, joint.shape[1] + 1))
        is_wrong = max(total, joint.sum(1).max()) > _MOST_TOTAL
    if is_wrong:
        raise ValueError(
            "This decoder needs P(y_l = 1, |y| = s) for each label and each size of a set, shape "
            f"[..., L, S] with S up to L, and this array of shape {by_size.shape} cannot be that. "
            "For plain probabilities, use best_for_hamming or best_for_prices, or give sampled "
            "sets to search."
        )
    return by_size


def _cheaper_side(
    miss: Array, alarm: Array, min_labels: int, max_labels: int | None, graph: Graph | None
) -> tuple[Array, Array]:
    """Decode a cost that is a sum over labels, from the expected price of each choice."""
    labels = miss > alarm
    least, most = size_limits(miss.shape[-1], min_labels, max_labels)
    if graph is not None:
        best = partial(allowed.greatest_gain, graph=graph, least=least, most=most)
        labels = jnp.vectorize(best, signature="(l)->(l)")(miss - alarm)
    elif (least, most) != (0, miss.shape[-1]):
        labels = top_k(miss - alarm, k=jnp.clip(labels.sum(-1), least, most))
    risks = jnp.where(labels, alarm, miss).sum(-1)
    return labels, jnp.where(labels.sum(-1) < least, jnp.inf, risks)
