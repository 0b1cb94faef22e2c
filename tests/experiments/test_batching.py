"""A batch equals the same fits made one by one, however it is padded, cut and spread."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.sparse as sp

import mlemb
from mlemb.experiments import Experiment, Method, batching, run, runner
from mlemb.experiments.fitting import Attempt
from mlemb.experiments.planning import plan
from mlemb.functional.sparse import SparseRows
from mlemb.methods import binary_relevance

LINEAR = {"estimator": "linear", "n_steps": 50}
TINY = {"n_steps": 10, "n_components": 3, "hidden": (4,), "batch_size": 8}


def jobs_of(method, settings, X, Y, sizes):
    estimators = [
        mlemb.estimators.registry.create(method, **settings, random_state=seed)
        for seed in range(len(sizes))
    ]
    return [
        each._begin(X[:n], Y[:n]).jobs["model"] for each, n in zip(estimators, sizes, strict=True)
    ]


def assert_batch_equals_loop(jobs, part=lambda model: model.params):
    assert len({batching.structure(job) for job in jobs}) == 1
    for job, model in zip(jobs, batching.Batcher(jobs).fit(jobs), strict=True):
        alone = jax.tree.leaves(part(job.fit(*job.arguments)))
        for ours, expected in zip(jax.tree.leaves(part(model)), alone, strict=True):
            np.testing.assert_allclose(ours, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("facle", TINY | {"feature_hidden": (4,)}),
        ("tsle", TINY | {"n_factors": 4, "decoder_hidden": (4,)}),
    ],
)
def test_a_batch_gives_the_models_of_single_fits(toy, method, settings):
    assert_batch_equals_loop(jobs_of(method, settings, toy.X, toy.Y, [120, 118]))


def test_padding_rows_and_sparse_widths_changes_nothing(toy):
    X = sp.random_array((360, 6000), density=0.001, rng=0, format="lil")
    X[359, :40] = 1
    jobs = jobs_of("br", LINEAR, X.tocsr(), np.tile(toy.Y, (3, 1)), [60, 360])
    assert all(isinstance(job.data.features, SparseRows) for job in jobs)
    assert np.all(np.less(*(job.data.features.values.shape for job in jobs)))
    assert_batch_equals_loop(jobs)


@pytest.mark.parametrize(
    ("jobs", "devices", "most", "each"), [(20, 1, 8, 5), (9, 4, 8, 3), (3, 1, 8, 3), (7, 1, 1, 1)]
)
def test_batches_are_cut_to_waste_little(jobs, devices, most, each):
    assert batching._shard_size(jobs, devices, most) == each


def test_batches_shrink_to_fit_in_memory(toy, monkeypatch):
    jobs = [mlemb.PLST(l2=l2)._begin(toy.X, toy.Y).jobs["model"] for l2 in (1.0, 2.0, 3.0, 4.0)]
    whole = batching.Batcher(jobs)
    needed = batching._bytes_per_device(whole._program)
    monkeypatch.setattr(batching, "device_budget", lambda: needed * 3 // 4)
    assert (whole.size, batching.Batcher(jobs).size) == (4, 2)


def test_five_splits_and_four_rates_compile_their_training_once(
    toy, tmp_path, monkeypatch, compilations
):
    traces, original = [], binary_relevance.fit

    def counting_fit(*arguments, **options):
        traces.append(1)
        return original(*arguments, **options)

    monkeypatch.setattr(binary_relevance, "fit", counting_fit)
    method = Method("br", settings=LINEAR, grid={"learning_rate": [1e-3, 1e-2, 3e-2, 0.1]})
    experiment = Experiment([toy], [method], ["f1"])
    with compilations() as compiled:
        runs = run(experiment, tmp_path, progress=False).runs
    assert runs["run"].nunique() == 20
    assert (runs["status"] == "done").all()
    assert (runs["batch_size"] > 1).all()
    assert len(traces) == 1
    assert len([name for name in compiled if "fit_batch" in name or "_advance" in name]) == 1

    alone = run(experiment, tmp_path, fresh=True, batch_size=1, progress=False).runs
    assert (set(alone["batch_size"]), alone["test"].nunique() > 15) == ({1}, True)
    np.testing.assert_allclose(runs[["test", "validation"]], alone[["test", "validation"]], 1e-5)


def test_waiting_runs_hold_equal_rows_once(toy):
    (runs,) = plan(Experiment([toy], ["plst"], ["f1"], splits=[0, 1], seeds=[0, 1]))
    fits, pool = [Attempt(each) for each in runs], {}
    for fit in fits:
        fit.begin()
        fit.share_arrays(pool)
    assert len({id(fit.job.data.features) for fit in fits}) == 2


def test_runs_that_differ_only_in_their_regressor_share_a_job(toy):
    forest, kernel, other = (
        mlemb.FaCLE(random_state=0, **settings)._begin(toy.X, toy.Y).jobs["model"]
        for settings in ({"regressor": "forest"}, {}, {"learning_rate": 0.5})
    )
    assert batching.fingerprint(forest) == batching.fingerprint(kernel)
    assert batching.fingerprint(other) != batching.fingerprint(kernel)
    assert batching.fingerprint(dataclasses.replace(kernel, seed=1)) != batching.fingerprint(kernel)


def test_the_hosts_get_equal_shares_and_every_run_once(toy, monkeypatch):
    methods = ["plst", "cplst", "mlknn", Method("plst", "again")]
    blocks = plan(Experiment([toy], methods, splits=[0, 1]))
    monkeypatch.setattr(jax, "process_count", lambda: 5)
    shares = []
    for host in range(5):
        monkeypatch.setattr(jax, "process_index", lambda host=host: host)
        own = runner._own_shard(blocks, {blocks[0][0].id})
        shares.append([each.id for block in own for each in block])
    assert shares == [[each.id] for block in blocks[:3] for each in block][1:]


class ReadsItsNumbers(mlemb.PLST):
    """Its fit cannot be traced."""

    def jobs(self, sample):
        job = super().jobs(sample)["model"]
        return {"model": job.replace(fit=untraceable)}


def untraceable(key, config, *others, **options):
    return mlemb.methods.plst.fit(key, config.replace(l2=float(config.l2)), *others)


def test_a_batch_that_fails_says_why_and_its_runs_go_on_alone(toy, tmp_path):
    experiment = Experiment([toy], [ReadsItsNumbers()], splits=[100, 101])
    with pytest.warns(UserWarning, match="one by one. ConcretizationTypeError"):
        runs = run(experiment, tmp_path, progress=False).runs
    assert set(zip(runs["status"], runs["batch_size"], strict=True)) == {("done", 1)}
