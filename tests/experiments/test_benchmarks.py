"""The committed configs, and the page and the verdicts that are made from their results."""

import dataclasses
import importlib
import itertools
import re
import shutil
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
import pandas as pd
import pytest

from mlemb.experiments import Data, Method, editing, read_config, run
from mlemb.experiments.planning import Run, plan
from mlemb.experiments.runner import _rows

FOLDER = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER.parent)
    return importlib.import_module("benchmarks.report")


def write_made_up(config, toy, folder, value):
    """Write the file that a config would give if ``value(row)`` were every run's result."""
    experiment = read_config(config)
    datasets = [Data(toy, data.name) for data in experiment.datasets]
    record = {
        "fit_seconds": 1,
        "compile_seconds": 0,
        "batch_size": 1,
        "device": "cpu",
        "status": "done",
    }
    blocks = plan(dataclasses.replace(experiment, datasets=datasets))
    # Working out thousands of identities would take most of the time.
    with patch.object(Run, "id", property(lambda run: run.stamp)):
        rows = pd.DataFrame([row for runs in blocks for one in runs for row in _rows(one, record)])
    values = list(map(value, rows.itertuples()))
    rows.assign(test=values, expected=values).to_csv(folder / f"{config.stem}.csv", index=False)


def write_made_up_peers(folder, benchmarks, factor=1.0):
    """Add stronger peers and generated problems, where MinCost costs ``factor`` times the best."""
    figures = benchmarks.figures
    rows = pd.read_csv(folder / "mincost_peers.csv")
    ours = rows[rows["method"] == "mincost"]
    ours = ours[[row.split in figures.stronger_splits(row.dataset) for row in ours.itertuples()]]
    stronger = [ours.assign(method="svm"), ours.assign(method="ensemble", test=ours.test / factor)]
    pd.concat([rows, *stronger]).to_csv(folder / "mincost_peers.csv", index=False)
    methods = ["mincost", *figures.GENERATED_PEERS, figures.BEST_POSSIBLE]
    runs = itertools.product(benchmarks.PROBLEMS, ["hamming", "f1"], methods, range(3))
    rows = pd.DataFrame(runs, columns=["problem", "metric", "method", "seed"])
    test = rows["method"].map({"svm": 0.2 / factor, "best_possible": 0.1}).fillna(0.2)
    rows.assign(test=test, expected=test).to_csv(folder / "generated.csv", index=False)


def write_made_up_decisions(folder, benchmarks):
    for name in ("triage.csv", "label_errors.csv"):
        shutil.copy(FOLDER / "results" / name, folder)
    every_set = {
        "hierarchies.csv": list(benchmarks.decision_figures.HIERARCHIES),
        "pooled_f1.csv": benchmarks.figures.ALL_SETS,
    }
    for name, sets in every_set.items():
        rows = pd.read_csv(FOLDER / "results" / name)
        first = rows[rows["dataset"] == rows["dataset"][0]]
        pd.concat(first.assign(dataset=each) for each in sets).to_csv(folder / name, index=False)


def test_every_config_fills_its_part_of_the_page(toy, tmp_path, benchmarks):
    for config in FOLDER.glob("*.toml"):
        write_made_up(config, dataclasses.replace(toy, n_train=90), tmp_path, lambda row: 0.5)
    write_made_up_peers(tmp_path, benchmarks)
    times = {"dataset": "yeast", "method": "tsle", "device": "cpu", "loop": 2, "batch": 1}
    pd.DataFrame([times]).to_csv(tmp_path / "batching.csv", index=False)
    timed = ("fit_time", "speed", "scale", "waits", "many_labels", "sizes")
    for name in (*timed, "encoders", "streaming", "shares", "ablation", "positive_only"):
        shutil.copy(FOLDER / "results" / f"{name}.csv", tmp_path)
    for kind in ("text", "label_vectors", "image", "serving", "pretrained"):
        for file in FOLDER.glob(f"results/{kind}*.csv"):
            shutil.copy(file, tmp_path)
    write_made_up_decisions(tmp_path, benchmarks)
    template = (FOLDER / "results.template.md").read_text("utf-8")
    page = benchmarks.page(template, benchmarks.Measured(tmp_path))
    assert "not measured" not in page.lower()
    assert "| tmc2007 | hamming | 0.500 ± 0.000 (0.052 ± 0.002†) |" in re.sub(" +", " ", page)
    for paper in (benchmarks.figures.facle_paper(), benchmarks.figures.tsle_paper()):
        assert all(f"({c.mean:.3f} ± {c.error:.3f}" in page for c in paper.itertuples())


@pytest.mark.parametrize(
    ("factor", "statuses"),
    [(0.99, ["met"] * 3), (1.04, ["missed", "met", "met"]), (1.3, ["missed"] * 3)],
)
def test_verdicts_follow_the_figures(toy, tmp_path, benchmarks, factor, statuses):
    paper = benchmarks.figures.facle_paper()["mean"].to_dict()

    def value(row):
        return (
            factor
            * paper[row.dataset, row.metric, "DCLE" if row.dataset == "enron" else row.method]
        )

    def verdicts():
        return [each.status for each in benchmarks.targets.verdicts(benchmarks.Measured(tmp_path))]

    write_made_up(FOLDER / "facle_table2.toml", toy, tmp_path, value)
    assert verdicts()[:3] == statuses
    # The paper's own FaCLE has a higher rank loss on tmc2007 than its DCLE.
    assert verdicts()[3] == "missed"
    assert set(verdicts()[4:]) == {"not measured"}
    rows = pd.read_csv(tmp_path / "facle_table2.csv")
    rows.loc[rows["method"].eq("FaCLE").idxmax(), "test"] = np.nan
    rows.to_csv(tmp_path / "facle_table2.csv", index=False)
    assert verdicts()[:2] == ["not measured"] * 2


@pytest.mark.parametrize(("factor", "status"), [(1.01, "met"), (1.04, "missed")])
def test_stronger_peers_are_compared_on_their_own_splits(toy, tmp_path, benchmarks, factor, status):
    def value(row):
        return 0.001 * (1 + row.split) if row.method == "mincost" else 0.5

    write_made_up(FOLDER / "mincost_peers.toml", toy, tmp_path, value)
    write_made_up_peers(tmp_path, benchmarks, factor)
    measured = benchmarks.Measured(tmp_path)
    np.testing.assert_allclose(benchmarks.figures.over_stronger_peers(measured), [factor] * 32)
    verdicts = benchmarks.targets.verdicts(measured)
    found = [each for each in verdicts if each.found.startswith(f"at most {factor:.3f}")]
    assert [each.status for each in found] == [status] * 2


def test_the_timed_batch_and_loop_do_the_same_work(toy, benchmarks):
    timed = importlib.import_module("benchmarks.batching")
    jobs = timed.jobs_of(toy, Method("plst", grid={"l2": [1.0, 9.0]}), [100])
    alone, together = (jax.tree.leaves(way(jobs)) for way in (timed.loop, timed.batch))
    for ours, expected in zip(together, alone, strict=True):
        np.testing.assert_allclose(np.abs(ours), np.abs(expected), atol=1e-3)


def write_mulan(path, n_labels):
    rng = np.random.default_rng(0)
    labels = [f"tag{i}" for i in range(n_labels)]
    Y = rng.random((60, n_labels)) < np.linspace(0.1, 0.6, n_labels)[None]
    header = ["@relation stand-in", *(f"@attribute word{i} numeric" for i in range(n_labels))]
    header += [*(f"@attribute {label} {{0,1}}" for label in labels), "@data"]
    rows = [",".join(f"{i} 1" for i in np.flatnonzero(row)) for row in np.c_[Y, Y]]
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(header + [f"{{{row}}}" for row in rows]))
    names = "".join(f'<label name="{label}"/>' for label in labels)
    path.with_suffix(".xml").write_text(f"<labels>{names}</labels>")


@pytest.mark.parametrize(("config", "n_labels"), [("tsle_eurlex", 10), ("tsle_nuswide", 14)])
def test_local_sets_run_on_a_stand_in(tmp_path, monkeypatch, config, n_labels):
    monkeypatch.setenv("MLEMB_DATA", str(tmp_path))
    experiment = editing.select(read_config(FOLDER / f"{config}.toml"), methods=["CPLST"])
    experiment = dataclasses.replace(experiment, splits=[100], metrics=["micro_f1"])
    for data in experiment.datasets:
        write_mulan(data.source, 14)
    assert {block[0].data.Y.shape[1] for block in plan(experiment)} == {n_labels}
    assert (run(experiment, tmp_path / "store", progress=False).frame["test"] > 0.8).all()
