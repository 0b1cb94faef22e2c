"""A data-parallel fit equals the fit on one device."""

import json
import subprocess

import numpy as np
import pytest

import mlemb
from mlemb.experiments import Experiment, Method, run

FIT = """
from functools import partial
import numpy as np
import optax
import mlemb

def scores(data_parallel, random_state=0):
    X = np.random.default_rng(0).normal(size=(100, 6))
    model = mlemb.TSLE(
        n_components=4, n_factors=8, hidden=(), decoder_hidden=(), n_steps=50, batch_size=18,
        # Where a gradient is truly 0, Adam's usual epsilon turns rounding error into a full step.
        optimizer=partial(optax.adam, eps=1e-4),
        data_parallel=data_parallel, random_state=random_state,
    )
    return model.fit(X, X[:, :3] > 0).decision_function(X).tolist()
"""
WORKER = f"""
import json, sys
import jax

if sys.argv[1:]:
    address, host = sys.argv[1], int(sys.argv[2])
    jax.distributed.initialize(
        address, 2, host, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
{FIT}
found = {{"scores": scores(True), "devices": jax.device_count()}}

from mlemb import training
objective = training.Objective(lambda w, _, batch, key: ((batch.features @ w).sum() ** 2, {{}}))
settings = training.Settings(data_parallel=True)
state = training.init(jax.random.key(0), np.ones(2), settings)
data = training.TrainingData.create(np.eye(2), np.eye(2))
program = training.step.lower(state, objective, settings, data).compile().as_text()
found["exchanges"] = "all-reduce" in program

many = training.TrainingData.create(np.ones((4000, 2)), np.ones((4000, 2)))
many = training.sharding.split_rows(many)
program = training.step.lower(state, objective, settings, many).compile().as_text()
found["holds_all_rows"] = "[4000,2]" in program

if sys.argv[1:]:
    try:
        scores(True, random_state=host)
    except ValueError as error:
        found["error"] = str(error)
print(json.dumps(found))
"""
PROBLEM = """
import numpy as np
import mlemb

X = np.random.default_rng(0).normal(size=(1200, 6))
Y = X[:, :3] + X[:, 3:] > 0

def fit(cls, rows, Y=Y, **settings):
    model = cls(n_steps=100, hidden=(16,), learning_rate=0.02, random_state=0, **settings)
    return model.set_params(verbose=False).fit(X[rows], Y[rows])
"""
SHARES = f"""
import json, sys
import jax

address, host = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, host, cluster_detection_method="deactivate", coordinator_bind_address=address
)
{PROBLEM}
# The shares differ in size. Only the first has unknown labels, and only the second a full set.
rows = np.flatnonzero(~Y[:280].all(1)) if host == 0 else np.arange(280, 600)
gaps = np.where(np.arange(1200)[:, None] < 9, np.nan, Y)
gaps[:9, 0] = Y[:9, 0]
models = [fit(c, rows, y, data_parallel=True) for c, y in [(mlemb.FaCLE, Y), (mlemb.TSLE, gaps)]]
found = {{"right": [np.mean(m.predict(X[600:]) == Y[600:]) for m in models]}}
found["scores"] = [m.decision_function(X[:5]).tolist() for m in models]
found["candidates"] = len(models[0].candidates_)
try:
    fit(mlemb.TSLE, rows, Y[:, host:], data_parallel=True)
except ValueError as error:
    found["error"] = str(error)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def on_one_device():
    names = {}
    exec(FIT, names)
    return names["scores"](False)


def output_of(process: subprocess.Popen):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return json.loads(output.splitlines()[-1])


def test_on_four_devices_that_do_not_divide_the_batch(start, on_one_device):
    found = output_of(start("-c", WORKER, JAX_NUM_CPU_DEVICES="4"))
    assert (found["devices"], found["exchanges"], found["holds_all_rows"]) == (4, True, False)
    np.testing.assert_allclose(found["scores"], on_one_device, atol=1e-4)


def test_on_two_hosts_which_must_agree_on_the_seed(start, free_address, on_one_device):
    hosts = [start("-c", WORKER, free_address, host) for host in range(2)]
    for found in map(output_of, hosts):
        assert (found["devices"], found["exchanges"], found["holds_all_rows"]) == (2, True, False)
        np.testing.assert_allclose(found["scores"], on_one_device, atol=1e-4)
        assert "same random_state" in found["error"]


def test_two_hosts_with_half_the_rows_each_do_as_well_as_one_with_all(start, free_address):
    hosts, names = [start("-c", SHARES, free_address, host) for host in range(2)], {}
    exec(PROBLEM, names)
    X, Y, fit, rows = names["X"][600:], names["Y"][600:], names["fit"], slice(600)
    alone = fit(mlemb.FaCLE, rows, regressor="network"), fit(mlemb.TSLE, rows)
    first, second = map(output_of, hosts)
    assert first == second
    assert (first["candidates"], "differ in their labels" in first["error"]) == (8, True)
    # Another seed changes these accuracies by up to 0.05.
    for model, right in zip(alone, first["right"], strict=True):
        assert right > np.mean(model.predict(X) == Y) - 0.05 > 0.8


def test_an_experiment_refuses_it(tmp_path):
    with pytest.raises(ValueError, match="drop data_parallel"):
        run(Experiment(["digits"], [Method("tsle", settings={"data_parallel": True})]), tmp_path)
