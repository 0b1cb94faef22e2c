"""Time a batch of 5 splits x 4 learning rates against a loop of the same fits.

Only the compiled stage is timed, so host-side regressors are left out of both.

    python -m benchmarks.batching --output benchmarks/results/batching.csv
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import pandas as pd

from mlemb.cli import shared
from mlemb.estimators.fit import Job
from mlemb.experiments import Experiment, Method, batching
from mlemb.experiments.fitting import Attempt
from mlemb.experiments.planning import plan
from mlemb.experiments.timing import Stopwatch
from mlemb.workflows import tables

LEARNING_RATES = [5e-4, 1e-3, 2e-3, 4e-3]


def jobs_of(dataset: str, method: Method, splits: list[int]) -> list[Job]:
    """The compiled stage of every run."""
    (runs,) = plan(Experiment([dataset], [method], costs=["f1"], splits=splits))
    jobs = []
    for attempt in map(Attempt, runs):
        attempt.begin()
        if attempt.plan is None or "model" not in attempt.plan.jobs:
            raise ValueError(attempt.outcome.get("error", f"{method.label} has no compiled stage."))
        jobs.append(attempt.plan.jobs["model"])
    return jobs


def loop(jobs: list[Job]) -> list[Any]:
    """Fit one by one."""
    return [jax.device_get(job.fit(*job.arguments)) for job in jobs]


def batch(jobs: list[Job]) -> list[Any]:
    """Fit as an experiment does."""
    batcher = batching.Batcher(jobs)
    starts = range(0, len(jobs), batcher.size)
    return [model for start in starts for model in batcher.fit(jobs[start : start + batcher.size])]


def seconds(work: Callable[[], Any]) -> float:
    """Wall time."""
    clock = Stopwatch()
    with clock.running():
        work()
    return clock.seconds


def compare(jobs: list[Job], repeats: int) -> dict[str, float]:
    """Each way's first time, with compilation, and the least of its later times."""
    jax.clear_caches()
    ways = {"loop": partial(loop, jobs), "batch": partial(batch, jobs)}
    first = {f"{name}_first": seconds(way) for name, way in ways.items()}
    # Taking turns spreads any other load on the machine over both.
    later = pd.DataFrame(
        [{name: seconds(way) for name, way in ways.items()} for _ in range(repeats)]
    )
    return first | later.min().to_dict()


def main() -> None:
    """Print the times, and write them if asked to."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--dataset", default="yeast")
    parser.add_argument("--methods", type=shared.names, default=["facle", "tsle"])
    parser.add_argument("--splits", type=shared.numbers, default=list(range(5)))
    parser.add_argument("--set", type=shared.setting, action="append", default=[])
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--output", type=Path)
    arguments = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    device, rows = f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}", []
    for name in arguments.methods:
        method = Method(name, settings=dict(arguments.set), grid={"learning_rate": LEARNING_RATES})
        jobs = jobs_of(arguments.dataset, method, arguments.splits)
        names = {"dataset": arguments.dataset, "method": name, "device": device, "runs": len(jobs)}
        rows.append(names | compare(jobs, arguments.repeats))
    frame = pd.DataFrame(rows).round(2)
    print(tables.render(list(frame), frame.itertuples(index=False), text_columns=3))
    if arguments.output:
        frame.to_csv(arguments.output, index=False)


if __name__ == "__main__":
    main()
