"""Macro- and micro-F1 of one MinCostClassifier under every cost, and of tuned peers.

    python -m benchmarks.decisions.pooled_f1

All are fitted on the training half. A peer's setting and thresholds are chosen on the validation
quarter: one threshold for all labels or, as a peer of its own, one a label. Needs mlemb[peers].
"""

import argparse
import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import mlemb
from benchmarks import peers
from benchmarks.decisions.figures import ROW_COSTS
from benchmarks.figures import ALL_SETS, FOLDER
from benchmarks.mincost_peers import MEMBERS
from benchmarks.result_file import ResultFile
from benchmarks.tuning import Grid, Validation
from mlemb.cli.shared import names, numbers
from mlemb.experiments import editing, read_config
from mlemb.experiments.planning import Run, plan
from mlemb.functional import decoding

MEASURES = ["macro_f1", "micro_f1"]
# On tmc2007 the other peers take many times as long as all the rest of this benchmark.
CHEAP_PEERS = ["logistic", "lightgbm"]
SMALL_SETS = ["emotions", "birds", "medical", "cal500"]
"""With under 250 test rows, one split says too little, so these get five."""

Row = tuple[str, str, float]
"""How the labels were decided, a measure, and its value on the test rows."""


def f1(Y: np.ndarray, labels: np.ndarray, measure: str) -> float:
    """As in scikit-learn, a label that is never true and never predicted scores 0."""
    axis = 0 if measure == "macro_f1" else None
    return np.mean(2 * np.sum(Y * labels, axis) / np.maximum(np.sum(Y + labels, axis), 1))


def of_mincost(model: mlemb.MinCostClassifier, run: Run) -> Iterator[Row]:
    """Both measures under each cost."""
    X, Y = run.data.X[run.split.test], run.data.Y[run.split.test]
    for cost in [*MEASURES, *ROW_COSTS]:
        labels = model.predict(X, cost)
        yield from ((cost, measure, f1(Y, labels, measure)) for measure in MEASURES)


def of_peers(runs: list[Run], with_stronger: bool) -> Iterator[Row]:
    """Both measures of each peer."""
    data, split, grids = runs[0].data, runs[0].split, {}
    X, Y = data.X[split.train], data.Y[split.train]
    new, validation = data.X[np.r_[split.validation, split.test]], data.Y[split.validation]
    for run in runs:
        scores = run.new_estimator().fit(X, Y).predict_proba(new)
        grids.setdefault(run.variant.label, {})[run.variant.choice] = scores
    if with_stronger:
        margins, members = peers.svm_margins(X, Y, new), [grids[name] for name in MEMBERS]
        grids |= Validation(validation).stronger_peers(margins, members)
    for (name, grid), measure in itertools.product(grids.items(), MEASURES):
        for per_label in {False, measure == "macro_f1"}:
            labels = _tuned(grid, validation, measure, per_label)
            yield name + " per label" * per_label, measure, f1(data.Y[split.test], labels, measure)


def _tuned(grid: Grid, Y: np.ndarray, measure: str, per_label: bool) -> np.ndarray:
    def candidates(scores: np.ndarray) -> Iterator[np.ndarray]:
        if per_label:
            yield scores > np.asarray(decoding.macro_f1_thresholds(Y, scores[: len(Y)]))
        else:
            yield from (scores > t for t in np.quantile(scores[: len(Y)], np.linspace(0.3, 1, 500)))

    tried = itertools.chain.from_iterable(map(candidates, grid.values()))
    return max(tried, key=lambda labels: f1(Y, labels[: len(Y)], measure))[len(Y) :]


def runs_of(name: str, split: int) -> list[Run]:
    """The peers' runs on one split."""
    methods = CHEAP_PEERS if name == "tmc2007" else MEMBERS
    chosen = editing.select(read_config(FOLDER / "mincost_peers.toml"), [name], methods)
    return list(itertools.chain(*plan(dataclasses.replace(chosen, splits=[split]))))


def main() -> None:
    """Measure what the output lacks."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--datasets", type=names, default=ALL_SETS)
    parser.add_argument("--methods", type=names, default=["mincost", "peers"])
    parser.add_argument("--splits", type=numbers, help="default: 0-4 on small sets, and else 0")
    parser.add_argument("--output", type=Path, default=FOLDER / "results" / "pooled_f1.csv")
    arguments = parser.parse_args()
    output = ResultFile(arguments.output, ("dataset", "method", "split"))
    wanted = (
        (name, method, split)
        for name in arguments.datasets
        for split in arguments.splits or range(5 if name in SMALL_SETS else 1)
        for method in arguments.methods
    )
    for name, method, split in wanted:
        if output.holds(name, method, split):
            continue
        first = (runs := runs_of(name, split))[0]
        if method == "peers":
            found = of_peers(runs, with_stronger=name != "tmc2007")
        else:
            X, Y = first.data.X[first.split.train], first.data.Y[first.split.train]
            found = of_mincost(mlemb.MinCostClassifier(random_state=split).fit(X, Y), first)
        rows = pd.DataFrame(found, columns=["decided_by", "metric", "test"])
        output.record(rows.assign(dataset=name, method=method, split=split))


if __name__ == "__main__":
    main()
