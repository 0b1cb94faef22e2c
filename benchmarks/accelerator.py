"""Run the tests and time each method on whatever device JAX finds, and write a table.

python -m benchmarks.accelerator
"""

import argparse
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.figures import FOLDER
from benchmarks.speed.timing import seconds, warm_seconds
from mlemb.cli import shared
from mlemb.workflows.fitting import new_classifier

N_FEATURES, N_LABELS = 500, 50


def measure(method: str, n_rows: int) -> dict[str, Any]:
    """A fit with default settings on generated rows, and a prediction for as many others."""
    rng = np.random.default_rng(0)
    Y = (rng.random((2 * n_rows, N_LABELS)) < 0.06).astype(np.int8)
    X = rng.normal(Y @ rng.normal(0, 0.2, (N_LABELS, N_FEATURES))).astype(np.float32)
    model = new_classifier(method, {}, 0)
    fit = partial(model.fit, X[:n_rows], Y[:n_rows])
    score = partial(model.score, X[n_rows:], Y[n_rows:])
    return {
        "method": method,
        "rows": n_rows,
        "first fit, s": seconds(fit),
        "second fit, s": seconds(fit),
        "prediction, s": warm_seconds(score),
        "F1 loss": 1 - score(),
    }


def main() -> int:
    """The tests come first, since this process keeps the device once it has used it."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--methods", type=shared.names, default=["mincost", "facle", "tsle"])
    parser.add_argument("--rows", type=shared.numbers, default=[2000, 50_000])
    parser.add_argument("--tests", default="", help="only those whose names have this word")
    parser.add_argument("--output", type=Path, default=FOLDER / "results" / "accelerator.md")
    arguments = parser.parse_args()
    command = [sys.executable, "-m", "pytest", "-q", "-k", arguments.tests]
    variables = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    status = subprocess.call(command, cwd=FOLDER.parent, env=variables)
    rows = [measure(method, n) for n in arguments.rows for method in arguments.methods]
    title = f"{jax.device_count()} x {jax.devices()[0].device_kind}, JAX {jax.__version__}."
    tests = f"`pytest -k '{arguments.tests}'` {'failed' if status else 'passed'}."
    print(page := f"{title} {tests}\n\n{shared.records(rows, 'markdown')}")
    arguments.output.write_text(page + "\n", "utf-8")
    return status


if __name__ == "__main__":
    sys.exit(main())
