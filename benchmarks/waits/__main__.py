"""Time first fits, commands and single rows beside a release and LightGBM, with empty caches.

    python -m benchmarks.waits --release FOLDER

The folder is a checkout of the release. Run it on a quiet machine, with ``MLEMB_DATA`` set.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.figures import FOLDER
from benchmarks.waits.checkouts import run

Figures = Iterator[tuple[str, float]]


def in_python(checkout: Path, method: str) -> Figures:
    """From the start of Python to the first prediction, and then one row."""
    for name in ("yeast", "enron", "cooking")[: 3 if method == "mincost" else 2]:
        start, output = run(checkout, Path(__file__).with_name("first_fit.py"), name, method)
        end, loss, row = map(float, output.split()[-3:])
        yield f"First fit and prediction, {name} (s)", end - start
        yield f"One warm row, {name} (ms)", 1000 * row
        if method == "mincost":
            yield f"F1 loss, {name}", loss


def commands(checkout: Path) -> Figures:
    """The README's first command, and a model of a table."""

    def seconds(*arguments: Any) -> float:
        start, _ = run(checkout, "-m", "mlemb", *arguments, "--quiet")
        return time.time() - start

    yield "mlemb compare digits (s)", seconds("compare", "digits")
    movies = Path(os.environ["MLEMB_DATA"], "formats", "movies.csv")
    with tempfile.TemporaryDirectory() as folder:
        model, row = Path(folder, "movies.mlemb"), Path(folder, "row.csv")
        pd.read_csv(movies, dtype=str).head(1).to_csv(row, index=False)
        seconds("fit", movies, "--labels", "Genre", "-o", model)
        yield "mlemb predict, one row of movies.csv (s)", seconds("predict", model, row)
        yield "The model of movies.csv (MB)", model.stat().st_size / 1e6


def main() -> None:
    """Measure everything once."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--release", type=Path, required=True)
    checkouts = {"mlemb": FOLDER.parent, "release": parser.parse_args().release}
    found = {}
    for name, checkout in checkouts.items():
        run(checkout, "-m", "compileall", "-q", checkout / "mlemb")
        found[name] = dict([*in_python(checkout, "mincost"), *commands(checkout)])
    found["lightgbm"] = dict(in_python(FOLDER.parent, "lightgbm"))
    print(table := pd.DataFrame(found).rename_axis("wait"))
    table.to_csv(FOLDER / "results" / "waits.csv", float_format="%.4g")


if __name__ == "__main__":
    main()
