"""Time MinCostClassifier's fit beside LightGBM's and extra trees', on the training half of split 0.

    python -m benchmarks.fit_time

Run it on a quiet machine. A fit that compiles is repeated, and the second is timed.
"""

import dataclasses
import itertools
from functools import partial

import pandas as pd

from benchmarks.figures import FOLDER, TIMED
from benchmarks.speed.timing import warm_seconds
from mlemb.experiments import editing, read_config
from mlemb.experiments.planning import plan


def main() -> None:
    """Fit each method on each data set, in turn."""
    experiment = editing.select(read_config(FOLDER / "mincost_peers.toml"), methods=TIMED)
    rows = []
    for run in itertools.chain(*plan(dataclasses.replace(experiment, splits=[0]))):
        fit = partial(run.new_estimator().fit, run.data.X[run.split.train], run.training_labels())
        names = {"dataset": run.data.name, "method": run.variant.label}
        rows.append(names | {"seconds": warm_seconds(fit)})
        pd.DataFrame(rows).round(2).to_csv(FOLDER / "results" / "fit_time.csv", index=False)


if __name__ == "__main__":
    main()
