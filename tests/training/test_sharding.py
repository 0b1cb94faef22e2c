"""Fits and experiments on many devices equal those on one.

A process takes seconds to start, so each of these tests asks many things of one.
"""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import mlemb
from mlemb.experiments import Experiment, Method, run

SCRIPT = Path(__file__).with_name("on_many_devices.py")
here = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def output_of(process):
    output, errors = process.communicate(timeout=900)
    assert process.returncode == 0, errors
    return json.loads(output.splitlines()[-1])


def assert_equal_runs_made_one_by_one(runs, store):
    alone = here.nine_runs(store, batch_size=1)
    assert (set(alone["batch_size"]), alone["run"]) == ({1}, runs["run"])
    assert len(set(alone["test"])) > 5
    for part in ("test", "validation"):
        np.testing.assert_allclose(runs[part], alone[part], 1e-5)


def test_on_four_devices_of_one_host(start, tmp_path):
    process = start(SCRIPT, tmp_path / "spread", JAX_NUM_CPU_DEVICES="4")
    expected, found = here.tsle_scores(False), output_of(process)
    np.testing.assert_allclose(found["tsle"], expected, atol=1e-4)
    assert found["table"] == {"rows": [13, 13], "gathers it": False}
    assert {*found["runs"]["device"], *found["runs"]["batch_size"]} == {"4 x cpu", 9}
    assert_equal_runs_made_one_by_one(found["runs"], tmp_path / "alone")


def test_on_two_hosts_of_two_devices(start, free_address, tmp_path):
    hosts = [start(SCRIPT, tmp_path, free_address, i, JAX_NUM_CPU_DEVICES="2") for i in (0, 1)]
    linear, dual = here.linear_scores(False), here.dual_scores(False)
    facle = here.embedding(mlemb.FaCLE, slice(600), regressor="network")
    alone = [here.accuracy(each) for each in (facle, here.embedding(mlemb.TSLE, slice(600)))]
    found, other = map(output_of, hosts)
    assert found == other

    # With the same rows on both.
    np.testing.assert_allclose(found["linear"], linear, atol=1e-4)
    np.testing.assert_allclose(found["dual"], dual, atol=0.01)
    assert found["rows"] == {"exchanges": True, "holds all": False}
    assert "same random_state" in found["other seeds"]

    # With half the rows each. Another seed changes these accuracies by up to 0.05.
    for shared, whole in zip(found["shares"]["accuracies"], alone, strict=True):
        assert shared > whole - 0.05 > 0.8
    assert found["shares"]["candidates"] == 8
    assert "differ in their labels" in found["shares"]["other labels"]

    # Each makes its part of an experiment's runs, in a batch.
    assert [len(list((tmp_path / host).iterdir())) for host in "01"] == [5, 4]
    assert set(found["runs"]["batch_size"]) == {5, 4}
    assert_equal_runs_made_one_by_one(found["runs"], tmp_path / "alone")


def test_an_experiment_refuses_data_parallel(tmp_path):
    with pytest.raises(ValueError, match="drop data_parallel"):
        run(Experiment(["digits"], [Method("tsle", settings={"data_parallel": True})]), tmp_path)
