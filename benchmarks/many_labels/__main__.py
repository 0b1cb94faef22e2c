"""Fit and predict thousands of labels beside a release, and bibtex beside napkinXC.

    python -m benchmarks.many_labels --release FOLDER

The folder is a checkout of the release. Run it on a quiet machine, with ``MLEMB_DATA`` set. Runs
that the result file already has are not made again.
"""

import argparse
import os
import pickle
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.impute import SimpleImputer

import mlemb
from benchmarks import peers, scale
from benchmarks.figures import FOLDER
from benchmarks.result_file import ResultFile
from benchmarks.speed.timing import warm_seconds
from benchmarks.waits.checkouts import run
from mlemb.functional import metrics

RESULTS = ResultFile(FOLDER / "results" / "many_labels.csv", ("dataset", "method", "seed"))
FIGURES = ("fit_seconds", "row_seconds", "f1_loss", "peak_gb")
TEST_ROWS = 1024


def eisen_go() -> tuple[Any, ...]:
    """The train and valid files, and the test file."""
    folder = Path(os.environ["MLEMB_DATA"], "hierarchies")
    *seen, new = (
        mlemb.data.load(folder / f"eisen_GO.{p}.arff") for p in ("train", "valid", "test")
    )
    X, Y = (np.vstack([getattr(part, name) for part in seen]) for name in "XY")
    imputer = SimpleImputer().fit(X)
    return imputer.transform(X), Y, imputer.transform(new.X), new.Y


def eurlex() -> tuple[Any, ...]:
    """Real labels and generated features."""
    return _split(*scale.eurlex())


def generated(n: int = 100_000, n_labels: int = 30_000, p: int = 20_000) -> tuple[Any, ...]:
    """About five labels a row, by Zipf's law. A row has half their words, and 30 at random."""
    n, rng = n + TEST_ROWS, np.random.default_rng(0)
    chances = 1 / np.arange(10, n_labels + 10)
    rows = np.repeat(np.arange(n), 1 + rng.poisson(4, n))
    cells = rows, rng.choice(n_labels, len(rows), p=chances / chances.sum())
    Y = sp.csr_array((np.ones(len(rows), bool), cells), (n, n_labels)).astype(np.int8)
    X = Y @ sp.random_array((n_labels, p), density=16 / p, rng=rng, format="csr")
    X.data *= rng.random(X.nnz) < 0.5
    return _split((X + sp.random_array((n, p), density=30 / p, rng=rng) > 0).astype("f"), Y)


def _split(X: Any, Y: Any) -> tuple[Any, ...]:
    test, train = np.split(np.random.default_rng(0).permutation(Y.shape[0]), [TEST_ROWS])
    return X[train], Y[train], X[test], Y[test]


def in_new_process(checkout: Path, arrays: tuple[Any, ...]) -> dict[str, float]:
    """A first fit, compiling included."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "arrays.pickle")).write_bytes(pickle.dumps(arrays))
        _, output = run(checkout, Path(__file__).with_name("one_fit.py"), path)
    return dict(zip(FIGURES, map(float, output.split()[-4:]), strict=True))


def on_bibtex(model: Any) -> dict[str, float]:
    """A warm fit, on the published files."""
    train, test = (mlemb.data.load("bibtex", part=part) for part in ("train", "test"))
    seconds = warm_seconds(lambda: model.fit(train.X, train.Y))
    precision = float(metrics.precision_at_k(test.Y, model.predict_proba(test.X), k=1))
    return {"fit_seconds": seconds, "precision_at_1": precision}


def main() -> None:
    """Measure what the result file lacks."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--release", type=Path, required=True)
    both = {"mlemb": FOLDER.parent, "release": parser.parse_args().release}

    def record(dataset: str, method: str, measure: Any) -> None:
        if not RESULTS.holds(dataset, method, 0):
            RESULTS.record(
                pd.DataFrame([{"dataset": dataset, "method": method, "seed": 0} | measure()])
            )

    for dataset, make in {"eisen_GO": eisen_go, "eurlex": eurlex, "generated": generated}.items():
        # The release would make the generated labels dense, many times over.
        for name in ["mlemb"] if make is generated else both:
            record(dataset, name, lambda n=name, make=make: in_new_process(both[n], make()))
    settings: dict[str, Any] = {"random_state": 0, "verbose": False}
    for name, model in {
        "mlemb": mlemb.MinCostClassifier(**settings),
        "two members": mlemb.MinCostClassifier(members=["boosting", "network"], **settings),
        "napkinxc": peers.NapkinXC(top_k=5, random_state=0),
    }.items():
        record("bibtex", name, lambda model=model: on_bibtex(model))


if __name__ == "__main__":
    main()
