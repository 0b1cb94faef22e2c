"""Time and peak memory on large data, each fit in a process of its own.

    python -m benchmarks.scale --output benchmarks/results/scale.csv

The folder ``MLEMB_DATA`` must hold ``formats/Imdb.arff.bz2``, and ``nuswide.txt`` and
``eurlex_eurovoc.txt`` in ``label-matrices/``. Rows that the output already has are not run again.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp

import mlemb
from benchmarks import peers
from mlemb.cli import shared
from mlemb.estimators import registry
from mlemb.experiments.timing import Stopwatch
from mlemb.features.scaling import Scaler
from mlemb.functional import metrics, neighbors
from mlemb.members import Network, rows
from mlemb.methods._neighbors import other_rows

METHODS = ["facle", "tsle", "mincost"]
NUSWIDE_ROWS, PREDICTED_ROWS, EPOCHS = 269_648, 2048, 5


def imdb() -> tuple[Any, np.ndarray]:
    """Real features and labels, in the order of split 0."""
    data = mlemb.data.load(Path(os.environ["MLEMB_DATA"], "formats", "Imdb.arff.bz2"))
    order = np.random.default_rng(0).permutation(len(data.Y))
    return data.X[order], data.Y[order]


def nuswide(n_rows: int = NUSWIDE_ROWS) -> tuple[Any, np.ndarray]:
    """Real labels, and 500 dense features: a point for each label, a style, and noise."""
    Y, rng = np.zeros((NUSWIDE_ROWS, 81), np.int8), np.random.default_rng(0)
    for row, *labels in _lines("nuswide.txt"):
        Y[int(row), list(map(int, labels))] = 1
    Y, causes = Y[rng.permutation(len(Y))[:n_rows]], rng.standard_normal((81 + 16, 500), np.float32)
    X = rng.standard_normal((n_rows, 500), np.float32)
    for part in np.array_split(np.arange(n_rows), 64):
        X[part] += np.hstack([Y[part], rng.standard_normal((len(part), 16)) / 4]) @ causes / 2
    return X, Y


def eurlex() -> tuple[Any, np.ndarray]:
    """Real labels, and 5,000 sparse features: 20 words for each label, and 130 at random."""
    columns = np.array(_lines("eurlex_eurovoc.txt")).T
    labels, documents, _ = (np.unique(column, return_inverse=True)[1] for column in columns)
    Y, rng = np.zeros((documents.max() + 1, labels.max() + 1), np.int8), np.random.default_rng(0)
    Y[documents, labels] = 1
    topics = sp.random_array((Y.shape[1], 5000), density=20 / 5000, rng=rng)
    noise = sp.random_array((len(Y), 5000), density=130 / 5000, rng=rng)
    return sp.csr_array(sp.csr_array(Y) @ topics + noise, dtype=np.float32), Y


DATA = {"imdb": imdb, "nuswide": nuswide, "eurlex": eurlex}


def _lines(name: str) -> list[list[str]]:
    text = Path(os.environ["MLEMB_DATA"], "label-matrices", name).read_text("utf-8")
    return [line.split() for line in text.splitlines()]


def with_defaults(dataset: str, method: str) -> dict[str, Any]:
    """Imdb is split 80 to 20 and scored. Generated features are all fitted, and not scored."""
    X, Y = DATA[dataset]()
    model = peers.Boomer() if method == "boomer" else registry.create(method, verbose=False)
    if dataset != "imdb":
        return _measure(model, X, Y, X[:PREDICTED_ROWS])[0]
    n = int(0.8 * len(Y))
    if method != "boomer":
        figures, predicted = _measure(model, X[:n], Y[:n], X[n:])
    else:
        # BOOMER's own threshold of 0.5 predicts hardly any label here, so it gets a tuned one.
        fitted = n - 4096
        figures, _ = _measure(model, X[:fitted], Y[:fitted], X[n:])
        held_out, scores = model.predict_proba(X[fitted:n]), model.predict_proba(X[n:])
        cuts = np.linspace(0.02, 0.5, 49)
        losses = [metrics.mean_cost(Y[fitted:n], held_out > cut, cost="f1") for cut in cuts]
        predicted = scores > cuts[np.argmin(losses)]
    return figures | {"f1_loss": float(metrics.mean_cost(Y[n:], predicted, cost="f1"))}


def with_equal_epochs(n_rows: int, method: str) -> dict[str, Any]:
    """A fit on some of NUS-WIDE, with steps in proportion to the rows and no early stop."""

    def steps(batch_size: int) -> int:
        return round(EPOCHS * n_rows / batch_size / 50) * 50

    X, Y = nuswide(n_rows)
    settings = {"n_steps": steps(64), "patience": None}
    if method == "mincost":
        network = Network(mlemb.training.Settings(3e-3, n_steps=steps(256), batch_size=256))
        settings = {"members": ["kernel", network, "forest"]}
    model = registry.create(method, **settings)
    return _measure(model.set_params(verbose=False), X, Y, X[:PREDICTED_ROWS])[0]


def recall(dataset: str, method: str) -> dict[str, Any]:
    """The share of three approximate neighbours that are no farther than the exact third."""
    X, _ = DATA[dataset]()
    # Imdb's few blank rows are the nearest to nearly every other, and too easy to find.
    X = X[np.diff(X.indptr) > 0] if sp.issparse(X) else X
    x = jax.device_put(rows.as_rows(Scaler.fit(X, np.ones(X.shape[0])).transform(X)))
    start = time.perf_counter()
    found = np.asarray(other_rows(x, 3, np.ones(X.shape[0], bool)).distances[:PREDICTED_ROWS])
    figures = {"rows": X.shape[0], "search_seconds": time.perf_counter() - start}
    exact = neighbors.nearest_neighbors(x[:PREDICTED_ROWS], x, k=3, exclude_self=True).distances
    return figures | {"recall": float(np.mean(found**2 <= exact[:, -1:] ** 2 + 1e-3))}


def _measure(model: Any, X: Any, Y: np.ndarray, X_new: Any) -> tuple[dict[str, Any], np.ndarray]:
    jax.config.update("jax_enable_compilation_cache", False)
    fitting, predicting = Stopwatch(), Stopwatch()
    with fitting.running():
        model.set_params(random_state=1).fit(X, Y)
    with predicting.running():
        predicted = model.predict(X_new)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "rows": len(Y),
        "fit_seconds": fitting.seconds,
        "compile_seconds": fitting.compiling,
        "predict_seconds": predicting.seconds,
        "peak_gb": peak * (1 if sys.platform == "darwin" else 1024) / 1e9,
    }, predicted


RUNS = [
    *((with_defaults, dataset, method) for dataset in DATA for method in METHODS),
    (with_defaults, "imdb", "boomer"),
    *((with_equal_epochs, NUSWIDE_ROWS // part, name) for name in METHODS for part in (10, 1)),
    *((recall, dataset, "neighbours") for dataset in ("imdb", "nuswide")),
]


def main() -> None:
    """Make the runs that are missing, and write each as it ends."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", type=shared.names, default=[], help="words that a run must have")
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()
    done = pd.read_csv(arguments.output).to_dict("records") if arguments.output.exists() else []
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for function, data, method in RUNS:
            names = {"kind": function.__name__, "data": str(data), "method": method}
            is_done = any(all(str(row[k]) == v for k, v in names.items()) for row in done)
            if not is_done and set(arguments.only) <= set(names.values()):
                done.append(names | pool.submit(function, data, method).result())
                print(done[-1], flush=True)
                pd.DataFrame(done).to_csv(arguments.output, index=False, float_format="%.6g")


if __name__ == "__main__":
    main()
