"""MinCostClassifier's time on either side of each switch by size, and under a time limit.

    python -m benchmarks.sizes

Each fit starts with no compiled program. Run it on a quiet machine, with ``MLEMB_DATA`` set.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp

import mlemb
from benchmarks.figures import FOLDER
from benchmarks.result_file import ResultFile
from benchmarks.text import corpora
from mlemb.cli.shared import names


def generated(n_rows: int, n_labels: int, n_features: int) -> tuple[Any, Any]:
    """Three labels a row, by Zipf's law. Of over 1,000 features, each label fills ten."""
    rng, chances = np.random.default_rng(0), 1 / (5 + np.arange(n_labels))
    drawn = rng.choice(n_labels, 3 * n_rows, p=chances / chances.sum())
    Y = sp.csr_array((np.ones(3 * n_rows), (np.arange(3 * n_rows) // 3, drawn)), (n_rows, n_labels))
    if n_features <= 1000:
        return rng.normal(Y @ rng.normal(0, 0.3, (n_labels, n_features))), Y > 0
    own = sp.random_array((n_labels, n_features), density=10 / n_features, rng=rng)
    return Y @ own + sp.random_array((n_rows, n_features), density=30 / n_features, rng=rng), Y > 0


def titles(n_rows: int, n_labels: int | None = None) -> tuple[Any, Any]:
    """Cooking titles, with their commonest tags."""
    corpus = corpora.cooking(develop=False)
    Y = pd.DataFrame(corpus.Y[:n_rows], columns=corpus.label_names)
    return corpus.texts[:n_rows], Y[Y.sum()[Y.any()].nlargest(n_labels or Y.shape[1]).index]


def table(name: str) -> tuple[Any, Any]:
    """All rows of a data set."""
    data = mlemb.data.load(name)
    return data.X, data.Y


SWITCHES: dict[str, tuple[Callable[[int], Any], tuple[int, ...]]] = {
    "rows, 16 labels": (lambda n: generated(n, 16, 100), (1024, 2048, 2049, 8192)),
    "labels, 2,000 rows": (lambda n: generated(2000, n, 100), (256, 257)),
    "features, 1,000 rows": (partial(generated, 1000, 16), (2048, 2049)),
    "labels, 2,000 sparse rows": (lambda n: generated(2000, n, 5000), (1024, 1025)),
    "sparse rows, 4,096 labels": (lambda n: generated(n, 4096, 5000), (8192, 8193)),
    "dense rows, 4,096 labels": (lambda n: generated(n, 4096, 100), (8192, 8193)),
    "tags, 4,000 titles": (partial(titles, 4000), (128, 129)),
    "titles": (titles, (2000, 12_404)),
}
"""What grows, how to make the data, and the sizes."""
LIMITED = {"yeast": partial(table, "yeast"), "tmc2007": partial(table, "tmc2007")}
LIMITED |= {"cooking": partial(titles, 12_404)}


def seconds(X: Any, Y: Any, time_limit: float | None = None) -> float:
    """Of one fit."""
    jax.clear_caches()
    model = mlemb.MinCostClassifier(random_state=0, verbose=False, time_limit=time_limit)
    start = time.perf_counter()
    model.fit(X, Y)
    return time.perf_counter() - start


def main() -> None:
    """Measure what the output lacks."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kinds", type=names, default=["size", "limit"])
    output = ResultFile(FOLDER / "results" / "sizes.csv", ("case", "kind", "value"))
    runs = [(name, "size", n) for name, (_, sizes) in SWITCHES.items() for n in sizes]
    runs += [(name, "limit", limit) for name in LIMITED for limit in (30, 120)]
    for name, kind, n in runs:
        if kind in parser.parse_args().kinds and not output.holds(name, kind, n):
            found = (
                seconds(*SWITCHES[name][0](n)) if kind == "size" else seconds(*LIMITED[name](), n)
            )
            print(name, kind, n, f"{found:.1f} s", flush=True)
            output.record(pd.DataFrame([(name, kind, n, found)], columns=[*output.keys, "seconds"]))


if __name__ == "__main__":
    main()
