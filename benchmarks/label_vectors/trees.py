"""Fit a label tree on TIB-SID and rank the dev records, on all cores and without mlemb.

    python -m benchmarks.label_vectors.trees omikuji|napkinxc RANKED.npy

It saves the names of each record's best labels. Its last line of output is JSON: the time until
the fit had ended, reading and tokenising included.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.label_vectors import tib_sid

Ranker = Callable[[sp.csr_matrix], list[list[int]]]

# omikuji predicts four times as fast once weights denser than this are stored dense, for 0.9 GB.
_DENSE_FROM = 0.02


def omikuji(X: sp.csr_matrix, Y: list[list[int]], folder: Path) -> Ranker:
    """The default forest. It trains only from a file, and predicts one row a call."""
    from omikuji import Model

    with (path := folder / "train.txt").open("w") as file:
        print(*X.shape, 1 + max(map(max, Y)), file=file)
        for labels, pairs in zip(Y, _pairs(X), strict=True):
            cells = " ".join([f"{feature}:{value:.5g}" for feature, value in pairs])
            print(f"{','.join(map(str, labels))} {cells}".strip(), file=file)
    model = Model.train_on_data(str(path))

    def rank_row(pairs: list[tuple[int, float]]) -> list[int]:
        return [label for label, _ in model.predict(pairs, top_k=tib_sid.K)]

    def rank(new: sp.csr_matrix) -> list[list[int]]:
        model.densify_weights(_DENSE_FROM)
        # One call uses one core and releases the interpreter's lock, so threads fill the others.
        with ThreadPoolExecutor(2 * os.cpu_count()) as threads:
            return list(threads.map(rank_row, _pairs(new)))

    return rank


def napkinxc(X: sp.csr_matrix, Y: list[list[int]], folder: Path) -> Ranker:
    """The default probabilistic label tree."""
    from napkinxc.models import PLT

    model = PLT(str(folder), seed=0, threads=os.cpu_count())
    model.fit(X, Y)
    return lambda new: model.predict(new, top_k=tib_sid.K)


def _pairs(X: sp.csr_matrix) -> Iterator[list[tuple[int, float]]]:
    for start, stop in pairwise(X.indptr):
        yield list(zip(X.indices[start:stop].tolist(), X.data[start:stop].tolist(), strict=True))


def _texts(records: pd.DataFrame) -> pd.Series:
    """The title counts twice: the trees rank much worse where it is lost in the abstract."""
    return (records["title"] + " ") * 2 + records["abstract"]


def main(method: str, ranked: str) -> None:
    """Save the ranking and print the fit's time."""
    fit, train = {"omikuji": omikuji, "napkinxc": napkinxc}[method], tib_sid.read("train")
    names = sorted(set(train["subjects"].explode()))
    places = {name: place for place, name in enumerate(names)}
    Y = [sorted({places[name] for name in row}) for row in train["subjects"]]
    words = TfidfVectorizer(sublinear_tf=True, min_df=2, dtype=np.float32)
    X = words.fit_transform(_texts(train))
    X.sort_indices()
    del train
    with tempfile.TemporaryDirectory() as folder:
        rank = fit(X, Y, Path(folder))
        times = {
            "fit_cpu_seconds": time.process_time(),
            "fit_wall_seconds": time.time() - psutil.Process().create_time(),
        }
        np.save(ranked, np.array(names)[rank(words.transform(_texts(tib_sid.read("dev"))))])
    print(f"\n{json.dumps(times)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
