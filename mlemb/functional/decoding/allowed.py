"""Probabilities and label sets that obey rules."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import exact_matmul, keeps_bfloat16, varying_like
from mlemb.functional._meshes import on_any_mesh
from mlemb.functional.decoding.thresholds import top_k
from mlemb.rules import Graph, Rules

RulesLike = Rules | Graph
# Keeps a group's probabilities from adding up to more than 1 by rounding.
_SLACK = 1e-6


@on_any_mesh(rows="probabilities")
@keeps_bfloat16
def reconcile(probabilities: ArrayLike, rules: RulesLike) -> Array:
    """Probabilities in which no child exceeds its parent, and no group adds up to more than 1.

    A label gets the mean of the highest probability below it and the lowest above it, its own among
    them. No other order-keeping change has a smaller largest move. A group that holds too much is
    then scaled down, and its descendants follow.

    Args:
        probabilities: ``P(y_l = 1)``, shape ``[..., L]``.
        rules: ``mlemb.Rules``. For rules by name, pass ``rules.for_labels(L, names)``.

    Example:
        >>> reconcile(jnp.array([0.75, 0.25, 0.125]), Rules(implies=[(0, 1)])).tolist()
        [0.5, 0.5, 0.125]
    """
    names, p = getattr(probabilities, "columns", None), jnp.asarray(probabilities, float)
    graph = rules.for_labels(p.shape[-1], names)
    p, (groups, members) = monotone(p, graph), graph.memberships
    totals = jnp.full((*p.shape[:-1], len(graph.excludes)), _SLACK)
    totals = totals.at[..., groups].add(p[..., members])
    return lowest_above(p / jnp.ones_like(p).at[..., members].max(totals[..., groups]), graph)


def graph_of(rules: RulesLike | None, n_labels: int, names: Any = None) -> Graph | None:
    """The rules by column, or None without any."""
    return None if rules is None else rules.for_labels(n_labels, names)


def highest_below(values: Array, graph: Graph) -> Array:
    """Each label's maximum with its descendants ``[..., L]``. It adds a set's implied labels."""
    below, above = graph.lineage
    return values.at[..., above].max(values[..., below])


def lowest_above(values: Array, graph: Graph) -> Array:
    """Each label's minimum with its ancestors ``[..., L]``. It drops a set's orphans."""
    below, above = graph.lineage
    return values.at[..., below].min(values[..., above])


def monotone(values: Array, graph: Graph) -> Array:
    """The nearest values ``[..., L]`` in which no child exceeds its parent."""
    return (highest_below(values, graph) + lowest_above(values, graph)) / 2


def allows(sets: Array, graph: Graph) -> Array:
    """Whether each of the sets ``[..., L]`` obeys the rules."""
    (children, parents), (groups, members) = graph.edges, graph.memberships
    counts = jnp.zeros((*sets.shape[:-1], len(graph.excludes)), int)
    counts = counts.at[..., groups].add(sets[..., members].astype(int))
    return ~jnp.any(sets[..., children] & ~sets[..., parents], -1) & jnp.all(counts <= 1, -1)


def switched(labels: Array, flipped: Array, graph: Graph) -> Array:
    """An allowed set ``[L]`` with each one-hot row of ``flipped`` applied, and all that follows."""
    added = highest_below(flipped & ~labels[None], graph)
    return lowest_above(added | (labels[None] & ~flipped & ~_best_in_groups(added, graph)), graph)


def survivors(scores: Array, graph: Graph, among: Array | None = None) -> Array:
    """The labels ``[L]`` that stay if each, the best first, puts out those that it excludes."""
    alive = jnp.ones(len(scores), bool) if among is None else among
    if not graph.excludes:
        return alive
    merit = _merits(scores, graph)

    def put_out(state: tuple[Array, Array]) -> tuple[Array, Array]:
        alive = state[0]
        leads = lowest_above(_best_in_groups(jnp.where(alive, merit, 0), graph) == merit, graph)
        beaten = alive & ~leads & _best_in_groups(leads, graph)
        return lowest_above(alive & ~beaten, graph), beaten.any()

    start = varying_like((alive, jnp.array(True)), scores)
    return jax.lax.while_loop(lambda state: state[1], put_out, start)[0]


def repaired(labels: Array, p: Array, graph: Graph) -> Array:
    """A set ``[L]`` with its likely missing parents added, less all that then breaks a rule."""
    labels = lowest_above(labels | (highest_below(labels, graph) & (p > 0.5)), graph)
    return survivors(p, graph, labels)


def allowed_top_k(scores: Array, k: ArrayLike, graph: Graph) -> Array:
    """An allowed set ``[L]`` of the best ``k`` labels, or of fewer if the groups leave no more."""
    alive = survivors(scores, graph)
    return top_k(jnp.where(alive, _merits(scores, graph), 0), k=k) & alive


def sets_within(graph: Graph, least: int, most: int) -> np.ndarray | None:
    """All allowed sets of these sizes, or None if the labels are too many to list them."""
    if graph.sets is None:
        return None
    sizes = graph.sets.sum(1)
    if sizes.max() < least:
        raise ValueError(f"min_labels is {least}, but the rules allow {sizes.max()} at most.")
    return graph.sets[(sizes >= least) & (sizes <= most)]


def greatest_gain(gains: Array, graph: Graph, least: int, most: int) -> Array:
    """The allowed set ``[L]`` whose gains add up to the most."""
    if (sets := sets_within(graph, least, most)) is not None:
        return jnp.asarray(sets)[jnp.argmax(exact_matmul(jnp.asarray(sets, float), gains))]
    labels = _best_closure(gains, graph.edges)
    if graph.excludes:
        # Exclusive labels are compared by what they bring with their chosen descendants.
        own, (below, above) = jnp.where(labels, gains, 0), graph.lineage
        alive = survivors(own.at[above].add(own[below]), graph, labels)
        labels = _best_closure(jnp.where(alive, gains, -jnp.inf), graph.edges)
    if (least, most) == (0, len(gains)):
        return labels
    size = jnp.clip(labels.sum(), least, most)
    return jnp.where(size == labels.sum(), labels, allowed_top_k(gains, size, graph))


def _merits(scores: Array, graph: Graph) -> Array:
    """Ranks from 1 to L, in which every label is above its descendants."""
    depths = jnp.array([len(above) for above in graph.ancestors])
    return len(scores) - jnp.argsort(jnp.lexsort((depths, -highest_below(scores, graph))))


def _best_in_groups(values: Array, graph: Graph) -> Array:
    """Each label's maximum with all that share a group with it. No value is negative."""
    groups, members = graph.memberships
    best = jnp.zeros((*values.shape[:-1], len(graph.excludes)), values.dtype)
    return values.at[..., members].max(best.at[..., groups].max(values[..., members])[..., groups])


def _best_closure(gains: Array, edges: np.ndarray) -> Array:
    """The smallest set ``[L]`` of greatest gain that holds the parent of each child (Picard, 1976).

    It is a minimum cut. A label's gain flows up the edges ``[2, E]`` to pay for ancestors that have
    a loss, and may be sent back the way it came. When no more can be paid, the labels with gain
    left over, and all that they can reach, are worth taking. A round pushes along shortest paths.
    """
    n_labels, n_edges = len(gains), edges.shape[1]
    if not n_edges:
        return gains > 0
    tails, heads = np.concatenate([edges, edges[::-1]], 1)
    arcs = jnp.arange(2 * n_edges)

    def capacities(flow: Array) -> Array:
        return jnp.concatenate([jnp.full_like(flow, jnp.inf), flow])

    def with_distances(left: Array, flow: Array) -> tuple[Array, Array, Array]:
        return left, flow, _distances(left < 0, tails, heads, capacities(flow) > 0)

    def push(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        left, flow, distance = state
        room = capacities(flow)
        is_open = (room > 0) & (left[tails] > 0) & (distance[tails] == distance[heads] + 1)
        chosen = jnp.full(n_labels, -1).at[tails].max(jnp.where(is_open, arcs, -1))
        sent = jnp.where(chosen[tails] == arcs, jnp.minimum(left[tails], room), 0)
        left = left.at[tails].add(-sent).at[heads].add(sent)
        return with_distances(left, flow + sent[:n_edges] - sent[n_edges:])

    def can_pay(state: tuple[Array, Array, Array]) -> Array:
        return jnp.any((state[0] > 0) & (state[2] < n_labels))

    start = with_distances(gains, varying_like(jnp.zeros(n_edges, gains.dtype), gains))
    left, flow, _ = jax.lax.while_loop(can_pay, push, start)
    return _distances(left > 0, heads, tails, capacities(flow) > 0) < n_labels


def _distances(is_goal: Array, tails: np.ndarray, heads: np.ndarray, is_open: Array) -> Array:
    """The fewest open arcs from each label to a goal, or L where there is no way."""
    far = len(is_goal)

    def relax(state: tuple[Array, Array]) -> tuple[Array, Array]:
        distance = state[0]
        return distance.at[tails].min(jnp.where(is_open, distance[heads] + 1, far)), distance

    start = jnp.where(is_goal, 0, far).astype(int)
    return jax.lax.while_loop(lambda s: jnp.any(s[0] != s[1]), relax, (start, start + 1))[0]
