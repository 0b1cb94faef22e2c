from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, Mesh, PartitionSpec

from mlemb.training import Objective, Settings, TrainingData, init, step, train

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(16, 2)).astype(np.float32)
DATA = TrainingData.create(X, X[:, :1] > 0)
START = np.zeros((2, 1), np.float32)
ZERO = np.float32(0)
# Two steps a round, so the last round is cut short.
SETTINGS = Settings(learning_rate=0.05, final_rate=0.1, patience=np.inf, n_steps=75, batch_size=8)
PLAIN = SETTINGS.replace(learning_rate=1.0, final_rate=1.0, optimizer=optax.sgd)


def error(w, data):
    return jnp.mean((data.features @ w - data.labels) ** 2)


def ridge_loss(w, penalty, batch, key):
    terms = {"error": error(w, batch), "penalty": penalty * jnp.sum(w**2)}
    return terms["error"] + terms["penalty"], terms | {"noise": jax.random.uniform(key)}


RIDGE = Objective(ridge_loss)
# Plain descent at rate 1 adds 1 to the parameter each step. Held-out rows prefer `best`.
COUNTER = Objective(lambda w, best, batch, key: (-w, {}), lambda w, best, rows: jnp.abs(w - best))


def test_stepping_by_hand_is_training():
    w, report = train(KEY, START, RIDGE, SETTINGS, DATA, 0.1)
    state, records = init(KEY, START, SETTINGS), []
    for _ in range(75):
        state, terms = step(state, RIDGE, SETTINGS, DATA, 0.1)
        records.append(jax.device_get(terms))
    np.testing.assert_allclose(w, state.params, rtol=1e-5)
    assert int(state.step) == int(report.best_step) == 75
    assert set(report.history) == {"loss", "error", "penalty", "noise", "step"}
    for name in records[0]:
        rounds = [np.mean([terms[name] for terms in records[i : i + 2]]) for i in range(0, 75, 2)]
        np.testing.assert_allclose(report.history[name], rounds, rtol=1e-4)
    assert len({float(terms["noise"]) for terms in records}) == 75


@pytest.mark.parametrize("n_steps", [1, 50, 75, 1001])
def test_takes_exactly_the_steps_asked_for(n_steps):
    w, report = train(KEY, ZERO, COUNTER, PLAIN.replace(n_steps=n_steps), DATA, 0.0)
    assert w == report.best_step == report.history["step"][-1] == n_steps
    assert not report.diverged


def test_the_rate_follows_a_cosine():
    w, _ = train(KEY, ZERO, COUNTER, PLAIN.replace(final_rate=0.2), DATA, 0.0)
    rates = 0.2 + 0.8 * (1 + np.cos(np.pi * np.arange(75) / 75)) / 2
    assert float(w) == pytest.approx(rates.sum(), rel=1e-5)


def test_rows_count_by_their_weight():
    def share_drawn(w, config, batch, key):
        return w, {"share": batch.features[:, 0].mean()}

    data = TrainingData.create([[1], [0], [100]], [[0]] * 3, [3, 1, 0])
    _, report = train(KEY, ZERO, Objective(share_drawn), PLAIN, data)
    assert np.mean(report.history["share"]) == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize(
    "optimizer",
    [
        partial(optax.adamw, weight_decay=1e-4),
        optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(optax.linear_schedule(0.2, 0, 75))),
        optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(5)),
        optax.polyak_sgd,
        lambda rate: optax.MultiSteps(optax.sgd(8 * rate), 2),
    ],
    ids=["factory", "finished", "line search", "needs the loss", "accumulating"],
)
def test_any_optimiser_finds_the_least_squares_solution(optimizer):
    whole = Objective(ridge_loss, draw=lambda *_: jnp.arange(16))
    settings = SETTINGS.replace(optimizer=optimizer, learning_rate=0.1)
    w, _ = train(KEY, START, whole, settings, DATA, 0.0)
    np.testing.assert_allclose(w, np.linalg.lstsq(X, DATA.labels * 1.0)[0], atol=0.02)


@pytest.mark.parametrize(("patience", "last"), [(3.0, 26), (np.inf, 75)])
def test_early_stopping_keeps_the_best_parameters(patience, last):
    settings = PLAIN.replace(patience=patience)
    w, report = train(KEY, ZERO, COUNTER, settings, DATA, 20.0, validation=DATA)
    steps = np.asarray(report.history["step"])
    assert w == report.best_step == 20
    assert np.nanmax(steps) == last
    np.testing.assert_array_equal(report.history["validation"], abs(steps - 20))


def test_an_early_stop_does_not_set_off_debug_nans():
    with jax.debug_nans(True):
        _, report = train(
            KEY, ZERO, COUNTER, PLAIN.replace(patience=1.0), DATA, 2.0, validation=DATA
        )
    assert report.history["step"].tolist()[:3] == [2, 4, -1]


def test_patience_means_nothing_without_held_out_rows():
    assert train(KEY, ZERO, COUNTER, PLAIN.replace(patience=0.0), DATA, 0.0)[0] == 75


def test_runs_under_one_vmap_stop_apart():
    def run(best):
        return train(KEY, ZERO, COUNTER, PLAIN.replace(patience=2.0), DATA, best, validation=DATA)

    w, report = jax.jit(jax.vmap(run))(np.array([10.0, 40.0]))
    assert w.tolist() == [10, 40]
    assert np.nanmax(np.asarray(report.history["step"]), 1).tolist() == [14, 44]


@pytest.mark.parametrize(("rate", "finite"), [(1.5, True), (1e30, False)])
def test_divergence_is_reported_and_stops_training(rate, finite):
    w, report = train(KEY, START, RIDGE, PLAIN.replace(learning_rate=rate), DATA, 0.1)
    assert report.diverged
    assert np.isfinite(w).all() == finite
    assert np.isnan(report.history["step"][-1])


def test_a_traced_fit_reports_divergence_as_an_eager_one_does():
    def report(rate):
        return train(KEY, START, RIDGE, PLAIN.replace(learning_rate=rate), DATA, 0.1)[1]

    traced, eager = jax.device_get((jax.jit(report)(1.5), report(1.5)))
    assert traced.diverged
    chex.assert_trees_all_close(traced, eager, rtol=1e-4)


def fitted_ridge(penalty, data=DATA):
    whole = Objective(ridge_loss, draw=every_row)
    return train(KEY, START, whole, PLAIN.replace(learning_rate=0.2), data, penalty)[0]


def every_row(*_):
    return jnp.arange(16)


def solved_ridge(penalty):
    return np.linalg.solve(X.T @ X / 16 + penalty * np.eye(2), X.T @ DATA.labels / 16)


def test_the_gradient_through_a_fit_is_that_of_the_exact_solution():
    exact = (solved_ridge(0.5001) - solved_ridge(0.4999)).sum() / 0.0002
    assert jax.grad(lambda l2: fitted_ridge(l2).sum())(0.5) == pytest.approx(exact, rel=1e-3)


def test_fits_run_inside_shard_map_and_on_an_explicit_mesh():
    penalties, split = np.float32([0.5, 1.0]), PartitionSpec("runs")
    mesh = Mesh(jax.devices()[:1], "runs")
    mapped = jax.shard_map(jax.vmap(fitted_ridge), mesh=mesh, in_specs=split, out_specs=split)
    found = [jax.jit(mapped)(penalties)]
    with jax.set_mesh(jax.make_mesh((1,), ("runs",), (AxisType.Explicit,))):
        found += [jax.jit(jax.vmap(fitted_ridge))(jax.device_put(penalties, split))]
        by_rows = fitted_ridge(0.5, jax.device_put(DATA, split))
    np.testing.assert_allclose(found, [list(map(solved_ridge, penalties))] * 2, rtol=1e-3)
    np.testing.assert_allclose(by_rows, solved_ridge(0.5), rtol=1e-3)


@pytest.mark.parametrize(
    ("patience", "steps"), [(2.0, [2, 4, 6, 8]), (99.0, [*range(2, 75, 2), 75])]
)
def test_progress_is_told_of_each_round_and_changes_nothing(patience, steps, compilations):
    run = partial(train, KEY, ZERO, COUNTER, PLAIN.replace(patience=patience), DATA, 4.0)
    silent, calls = run(validation=DATA), []
    with compilations() as compiled:
        shown = run(validation=DATA, progress=lambda *call: calls.append(call))
    chex.assert_trees_all_equal(*jax.device_get((shown, silent)))
    assert calls == [(done, 75) for done in steps]
    assert compiled == []


def test_held_out_rows_need_a_held_out_loss():
    with pytest.raises(ValueError, match="held_out"):
        train(KEY, START, RIDGE, SETTINGS, DATA, 0.1, validation=DATA)


@pytest.mark.parametrize("name", ["n_steps", "batch_size"])
@pytest.mark.parametrize("value", [0, 1e3])
def test_counts_must_be_whole_and_positive(name, value):
    with pytest.raises(ValueError, match=name):
        Settings(**{name: value})


def test_a_feature_that_never_varies_leaves_the_gradient_of_a_fit_finite():
    def loss(w, l2, batch, key):
        return jnp.mean((batch.features @ w - batch.labels) ** 2) + l2 * jnp.sum(w**2), {}

    def fitted(l2):
        data, settings = TrainingData.create(np.eye(2, 3), [[1], [0]]), Settings(0.1, n_steps=50)
        w, _ = train(jax.random.key(0), jnp.zeros((3, 1)), Objective(loss), settings, data, l2)
        return w[0, 0]

    # The optimum is 1 / (1 + 2 l2).
    assert float(jax.grad(fitted)(0.5)) == pytest.approx(-0.5, abs=0.2)
