"""The training loop: rounds of scanned optax steps, with a check after each round."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from mlemb.functional._arrays import is_traced, varying_like
from mlemb.functional._meshes import on_any_mesh
from mlemb.training import sharding, updates
from mlemb.training.data import TrainingData
from mlemb.training.settings import Settings, static
from mlemb.training.tables import is_table
from mlemb.training.updates import Objective, State, Terms

__all__ = ["Progress", "Report", "Terms", "static", "train"]

Progress: TypeAlias = Callable[[int, int], None]

BLOW_UP = 1e4
"""A whole round this many times above the first loss counts as diverged, though it is finite."""


class Logged(NamedTuple):
    """A ``progress`` that is also given the step and each term's mean over the last round."""

    callback: Callable[[int, dict[str, float]], None]
    progress: Progress | None = None

    def __call__(self, done: int, total: int) -> None:
        """Pass the progress on."""
        if self.progress is not None:
            self.progress(done, total)


class Report(struct.PyTreeNode):
    """How training went.

    Attributes:
        history: For ``"loss"`` and each term, its mean over each round; ``"validation"``, with
            held-out rows; and ``"step"``, where each round ended. NaN after training stopped
            (-1 under ``jax.debug_nans``).
        best_step: The step whose parameters were kept.
        diverged: Whether the loss blew up. The parameters are then of no use.
    """

    history: Terms
    best_step: Array
    diverged: Array


def train(
    key: Array,
    params: Any,
    objective: Objective,
    settings: Settings,
    data: TrainingData,
    config: Any = None,
    *,
    validation: TrainingData | None = None,
    progress: Progress | None = None,
) -> tuple[Any, Report]:
    """Train to the last step, to an early stop, or to divergence.

    It works under ``jit``, ``vmap`` and ``shard_map``. Without held-out rows it also works under
    ``grad``, by the parameters, the settings' numbers, the data or the ``config``.

    Args:
        key: A random key.
        params: The initial parameters, or ``Variables``.
        objective: What to minimise.
        settings: How to optimise.
        data: The training rows.
        config: Any pytree, passed to the objective's functions.
        validation: Held-out rows. With them, the parameters that did best there are kept.
        progress: Called on the host after each round with the steps done and the most steps.
            Leave it out under ``jit`` and ``vmap``.

    Returns:
        The parameters and a report.

    Example:
        >>> def loss(w, config, batch, key):
        ...     return jnp.mean((batch.features @ w - batch.labels) ** 2), {}
        >>> data = TrainingData.create(jnp.eye(2), [[1], [0]])
        >>> settings = Settings(learning_rate=0.1, n_steps=200)
        >>> w, report = train(jax.random.key(0), jnp.zeros((2, 1)), Objective(loss), settings, data)
        >>> round(float(w[0, 0]), 2), bool(report.diverged)
        (1.0, False)
    """
    if validation is not None and objective.held_out is None:
        raise ValueError("Held-out rows need an objective with a held_out function.")
    if settings.data_parallel:
        sharding.check_hosts_agree(key, data)
        key, params, settings, config = sharding.place((key, params, settings, config))
        rows = sharding.split_rows(data), validation and sharding.split_rows(validation)
        problem = _Problem(objective, settings, *rows, config)
    else:
        problem = _Problem(objective, settings, data, validation, config)
        problem = jax.tree.map(lambda a: a if is_traced(a) else jax.device_put(a), problem)
    run = _start(key, params, problem, blank())
    if progress is None and validation is None and is_traced((key, params, problem)):
        run = _advance_to_end(run, problem)
    elif progress is None:
        run = _advance(run, problem, settings.n_rounds)
    else:
        for until in range(1, settings.n_rounds + 1):
            run = _advance(run, problem, until)
            progress(int(run.state.step), settings.n_steps)
            if isinstance(progress, Logged):
                history = jax.device_get(run.report.history)
                terms = {name: float(values[until - 1]) for name, values in history.items()}
                progress.callback(int(terms.pop("step")), terms)
            if run.stopped:
                break
    result = (run.state.params if validation is None else run.best_params), run.report
    # Whatever comes next computes with the rows too, so the result must lie where they do.
    is_local = settings.data_parallel and not sharding.is_split(data)
    return sharding.local_copy(result) if is_local else result


def blank() -> float:
    """What a history holds where no step was taken. NaN would set off ``jax.debug_nans``."""
    return -1.0 if jax.config.jax_debug_nans else float("nan")  # type: ignore[attr-defined]


class _Problem(struct.PyTreeNode):
    objective: Objective = struct.field(pytree_node=False)
    settings: Settings
    data: TrainingData
    validation: TrainingData | None
    config: Any


class _Run(struct.PyTreeNode):
    state: State
    report: Report
    best_params: Any
    best_loss: Array
    first_loss: Array
    rounds_done: Array
    stopped: Array


@jax.jit
@on_any_mesh()
def _start(key: Array, params: Any, problem: _Problem, blank: float) -> _Run:
    settings, state = problem.settings, updates.init(key, params, problem.settings)
    _, terms = jax.eval_shape(lambda: _update(state, problem, *_draw(key, state.step, problem)))
    names = [*terms, "step"] + ["validation"] * (problem.validation is not None)
    history = {name: jnp.full(settings.n_rounds, blank, float) for name in names}
    run = _Run(
        state=state,
        report=Report(history, best_step=state.step, diverged=jnp.array(False)),
        best_params=None if problem.validation is None else params,
        best_loss=jnp.array(jnp.inf, float),
        first_loss=jnp.array(0, float),
        rounds_done=state.step,
        stopped=jnp.array(False),
    )
    return varying_like(run, (key, params, problem))


# The run is updated in place, since a copy of large tables would take longer than a round.
@partial(jax.jit, donate_argnums=0)
@on_any_mesh()
def _advance(run: _Run, problem: _Problem, until: int) -> _Run:
    return jax.lax.while_loop(
        lambda run: (run.rounds_done < until) & ~run.stopped,
        lambda run: _check(run, problem, *_scan_round(run.state, problem)),
        run,
    )


@jax.jit
@on_any_mesh()
def _advance_to_end(run: _Run, problem: _Problem) -> _Run:
    """``_advance`` in a loop of fixed length, which has a gradient. Only its report stops early."""

    def one_round(_: int, old: _Run) -> _Run:
        new = _check(old, problem, *_scan_round(old.state, problem))
        report, stopped = _select(old.stopped, old.report, new.report), old.stopped | new.stopped
        return new.replace(report=report, stopped=stopped)

    return jax.lax.fori_loop(0, problem.settings.n_rounds, one_round, run)


def _scan_round(state: State, problem: _Problem) -> tuple[State, Terms]:
    """Take one round of steps. Steps past the last one change nothing."""
    settings = problem.settings

    def update(state: State, drawn: tuple[Array, Array]) -> tuple[State, Terms]:
        if not settings.n_steps % settings.round_length:
            return _update(state, problem, *drawn)
        is_taken = state.step < settings.n_steps
        new, terms = _update(state, problem, *drawn, is_taken)

        def chosen(new: Any, old: Any) -> Any:
            return new if is_table(new) else jax.lax.select(is_taken, new, old)

        return jax.tree.map(chosen, new, state, is_leaf=is_table), terms

    # Drawing a whole round at once is much faster on a CPU than drawing inside each step.
    steps = state.step + jnp.arange(settings.round_length, dtype=state.step.dtype)
    drawn = jax.vmap(lambda i: _draw(state.key, i, problem))(steps)
    return jax.lax.scan(update, state, drawn)


def _check(run: _Run, problem: _Problem, state: State, terms: Terms) -> _Run:
    """Record a round, keep the best parameters, and decide whether to stop."""
    settings, held_out = problem.settings, problem.objective.held_out
    taken = jnp.arange(settings.round_length) < state.step - run.state.step
    record = {name: v.mean(where=taken) for name, v in terms.items()} | {"step": state.step}
    first_loss = jnp.where(run.rounds_done == 0, terms["loss"][0], run.first_loss)
    finite = jnp.isfinite(record["loss"] + optax.tree.norm(updates.trained(state.params)))
    diverged = ~finite | (terms["loss"].min() > BLOW_UP * (1 + jnp.abs(first_loss)))
    best_step = state.step
    if problem.validation is not None and held_out is not None:
        loss = record["validation"] = held_out(state.params, problem.config, problem.validation)
        improved = (loss < run.best_loss) | (run.rounds_done == 0)
        best_step = jnp.where(improved, state.step, run.report.best_step)
        run = run.replace(
            best_params=_select(improved, state.params, run.best_params),
            best_loss=jnp.where(improved & ~jnp.isnan(loss), loss, run.best_loss),
        )
    waited = (state.step - best_step) / settings.round_length
    history = {k: v.at[run.rounds_done].set(record[k]) for k, v in run.report.history.items()}
    return run.replace(
        state=state,
        report=Report(history, best_step, diverged),
        first_loss=first_loss,
        rounds_done=run.rounds_done + 1,
        stopped=diverged | ((waited > 0) & (waited >= settings.patience)),
    )


def _draw(key: Array, step: Array, problem: _Problem) -> tuple[Array, Array]:
    objective, settings = problem.objective, problem.settings
    return updates.draw(key, step, objective, settings, problem.data, problem.config)


def _update(
    state: State, problem: _Problem, rows: Array, key: Array, *is_taken: Array
) -> tuple[State, Terms]:
    objective, settings, batch = problem.objective, problem.settings, problem.data.take(rows)
    return updates.descend(state, objective, settings, batch, problem.config, key, *is_taken)


def _select(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jax.lax.select(condition, a, b), new, old)
