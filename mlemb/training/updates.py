"""One step of training: what is minimised, what is carried along, and the update."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from mlemb.functional.sampling import sample_rows
from mlemb.training import sharding
from mlemb.training.data import TrainingData
from mlemb.training.settings import Settings, optimizer_at, share_at
from mlemb.training.tables import WithTables, is_lookup, looked_up

Terms: TypeAlias = dict[str, Array]


class Variables(struct.PyTreeNode):
    """Parameters together with state that no gradient changes, such as batch statistics.

    It goes wherever parameters do. The loss is then given a ``Variables``, and returns the new
    state as a third value.

    Attributes:
        params: What the optimiser trains.
        state: What the loss carries from step to step.
    """

    params: Any
    state: Any


def draw_rows(key: Array, step: Array, settings: Settings, config: Any, weights: Array) -> Array:
    """Choose the rows of one step's batch."""
    return sample_rows(jax.random.fold_in(key, step), weights, size=settings.batch_size)


def draw_evenly(key: Array, step: Array, settings: Settings, _: Any, weights: Array) -> Array:
    """Rows by their weights, so evenly that a few passes miss no row of a rare label."""
    ticks = (step * settings.batch_size + jnp.arange(settings.batch_size)).astype(jnp.uint32)
    # The multiples of the golden ratio leave the smallest gaps.
    turns = ticks * jnp.uint32(0x9E3779B9) + jax.random.bits(key, dtype=jnp.uint32)
    ends = jnp.cumsum(weights)
    return jnp.searchsorted(ends, ((turns >> 9) + 0.5) / 2**23 * ends[-1])


@dataclasses.dataclass(frozen=True)
class Objective:
    """What to minimise, as plain functions. ``config`` is any pytree, passed through to them.

    Attributes:
        loss: ``(params, config, batch, key) -> (loss, terms)``, where ``terms`` names the numbers
            to record. Rows are drawn by weight, so a plain mean over the batch is right. If
            ``params`` is a ``Variables``, it may return the new state third.
        held_out: ``(params, config, validation) -> loss`` for early stopping; it must apply the
            row weights itself.
        draw: ``(key, step, settings, config, weights) -> rows``, the row numbers of a batch.
        arrange: ``(key, rows) -> rows``, for a loss that needs a batch in some layout: how
            ``update`` orders or repeats the rows that it is given.
        rates: ``config -> factors``, which multiply the learning rate of parts of the parameters:
            a pytree prefix of them, or None.
        look_up: ``(config, batch, key) -> batch``, for parameters ``WithTables``: it puts a
            ``Lookup`` wherever in the batch the loss needs sums of a table's rows.
    """

    loss: Callable[[Any, Any, Any, Array], tuple[Any, ...]]
    held_out: Callable[[Any, Any, TrainingData], Array] | None = None
    draw: Callable[[Array, Array, Settings, Any, Array], Array] = draw_rows
    arrange: Callable[[Array, Array], Array] | None = None
    rates: Callable[[Any], Any] | None = None
    look_up: Callable[[Any, Any, Array], Any] | None = None


class State(struct.PyTreeNode):
    """All that training needs in order to go on.

    Attributes:
        params: The parameters, or ``Variables``.
        optimizer_state: The optimiser's state.
        step: How many steps were taken.
        key: The run's key. Each step derives its own from this and ``step``.
    """

    params: Any
    optimizer_state: Any
    step: Array
    key: Array


def init(key: Array, params: Any, settings: Settings) -> State:
    """Start training from the given parameters, or ``Variables``."""
    _refuse_statistics(trained(params))
    first = jnp.zeros((), jnp.int32)
    return State(params, optimizer_at(settings, first).init(trained(params)), first, key)


@partial(jax.jit, static_argnames="objective")
def step(
    state: State, objective: Objective, settings: Settings, data: TrainingData, config: Any = None
) -> tuple[State, Terms]:
    """Draw a batch from all the rows and update once, exactly as ``train`` does.

    Returns:
        The new state, and the loss and its terms before the update.
    """
    rows, key = draw(state.key, state.step, objective, settings, data, config)
    return descend(state, objective, settings, data.take(rows), config, key)


@partial(jax.jit, static_argnames="objective")
def update(
    state: State, objective: Objective, settings: Settings, batch: Any, config: Any = None
) -> tuple[State, Terms]:
    """Update once on exactly this batch: a ``TrainingData``, or any pytree that the loss takes.

    A loss takes a plain mean, so rows of unequal weight are first resampled by their weights.

    Returns:
        The new state, and the loss and its terms before the update.

    Example:
        >>> objective = Objective(lambda w, config, batch, key: ((w - batch.mean()) ** 2, {}))
        >>> settings = Settings(learning_rate=0.5, optimizer=optax.sgd)
        >>> state = init(jax.random.key(0), 0.0, settings)
        >>> float(update(state, objective, settings, jnp.array([1.0, 5.0]))[0].params)
        3.0
    """
    rows_key, loss_key = (jax.random.fold_in(k, state.step) for k in jax.random.split(state.key))
    if isinstance(batch, TrainingData):
        (weights_key, order_key), n = jax.random.split(rows_key), batch.n_rows
        by_weight = sample_rows(weights_key, batch.weights, size=n)
        rows = jnp.where(jnp.ptp(batch.weights) == 0, jnp.arange(n), by_weight)
        batch = batch.take(
            rows if objective.arrange is None else objective.arrange(order_key, rows)
        )
    return descend(state, objective, settings, batch, config, loss_key)


def draw(
    key: Array, i: Array, objective: Objective, settings: Settings, data: TrainingData, config: Any
) -> tuple[Array, Array]:
    """The rows of step ``i``, and the key for its loss."""
    rows_key, loss_key = jax.random.split(key)
    rows = objective.draw(rows_key, i, settings, config, data.weights)
    return rows, jax.random.fold_in(loss_key, i)


# Compiled apart, so that the loop traces a loss once, both for its shapes and for its steps.
@partial(jax.jit, static_argnames="objective", inline=True)
def descend(
    state: State,
    objective: Objective,
    settings: Settings,
    batch: Any,
    config: Any,
    key: Array,
    is_taken: Any = True,
) -> tuple[State, Terms]:
    """Take one step of the optimiser down the loss of a batch.

    A step that the caller will discard must say so, and then changes no table: tables are too large
    to choose between two versions of them.
    """
    if settings.data_parallel:
        batch = sharding.split_batch(batch)
    if objective.look_up is not None:
        n_rows, (key, lookup_key) = batch.n_rows, jax.random.split(key)
        batch = objective.look_up(config, batch, lookup_key)
    has_tables = isinstance(state.params, WithTables)
    old, tables = (state.params.params, state.params.tables) if has_tables else (state.params, {})
    leaves, structure = jax.tree.flatten(batch, is_lookup)
    lookups = {i: leaf for i, leaf in enumerate(leaves) if is_lookup(leaf)}
    params, sums = trained(old), looked_up(lookups, tables)

    def loss_of(params: Any, sums: dict[int, Array]) -> tuple[Array, Any]:
        filled = jax.tree.unflatten(structure, [sums.get(i, leaf) for i, leaf in enumerate(leaves)])
        loss, *others = objective.loss(_replaced(old, params), config, filled, key)
        return loss, others

    # The gradient of a table itself would be as large as the table.
    slopes = jax.value_and_grad(loss_of, (0, 1), has_aux=True)
    (loss, (terms, *carried)), (grads, sum_grads) = slopes(params, sums)
    # The extra arguments serve line searches and Polyak steps; other optimisers ignore them.
    changes, optimizer_state = optimizer_at(settings, state.step).update(
        grads,
        state.optimizer_state,
        params,
        value=loss,
        grad=grads,
        value_fn=lambda params: loss_of(params, sums)[0],
    )
    if objective.rates is not None and (rates := objective.rates(config)) is not None:
        changes = jax.tree.map(optax.tree.scale, rates, changes)
    params = _replaced(old, optax.apply_updates(params, changes), *carried)
    if has_tables:
        share, params = share_at(settings, state.step), WithTables(params, {})
        for name, table in tables.items():
            # A row counts as much in a small batch as in a large one.
            own = [i for i, each in lookups.items() if each.table == name]
            used = [(lookups[i], is_taken * n_rows * sum_grads[i]) for i in own]
            params.tables[name] = table.updated(used, share)
    result = State(params, optimizer_state, state.step + 1, state.key), {"loss": loss, **terms}
    return sharding.place(result) if settings.data_parallel else result


def trained(params: Any) -> Any:
    """The part that the optimiser trains."""
    return trained(params.params) if isinstance(params, Variables | WithTables) else params


def _replaced(old: Any, params: Any, *new_state: Any) -> Any:
    if isinstance(old, Variables):
        return Variables(params, *(new_state or [old.state]))
    if new_state:
        raise ValueError("A loss that returns a new state needs its parameters as Variables.")
    return params


def _refuse_statistics(params: Any) -> None:
    """Batch statistics among the parameters would never follow the data."""

    def is_statistic(node: Any) -> bool:
        # The first is linen's collection and the second nnx's class, which is slow to import.
        is_linen = isinstance(node, Mapping) and "batch_stats" in node
        return is_linen or type(node).__name__ == "BatchStat"

    if any(map(is_statistic, jax.tree.leaves(params, is_statistic))):
        raise ValueError(
            "The parameters hold batch statistics, which no optimiser can train. Pass "
            "training.Variables(params, statistics), and return the new ones from the loss."
        )
