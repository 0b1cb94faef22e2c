"""Rank TIB-SID's dev records with a saved mlemb model.

    python -m benchmarks.label_vectors.saved_model MODEL RANKED.npy

It saves the names of each record's best labels, and prints the model's other figures as JSON.
"""

import json
import sys
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mlemb
from benchmarks.label_vectors import tib_sid

_CANDIDATES = 64
_TIMED_ROWS = 100


def row_milliseconds(pipeline: Any, frame: pd.DataFrame) -> float:
    """The median time to predict one raw record. Other records warm the model up first."""
    calls = [partial(pipeline.predict, frame.iloc[[row]]) for row in range(2 * _TIMED_ROWS)]
    return 1000 * np.median([timeit.timeit(call, number=1) for call in calls][_TIMED_ROWS:])


def calibration(model: Any, X: Any, truth: pd.Series) -> dict[str, float]:
    """The candidates' summed probability over their true count, for rare labels and the rest."""
    indices, probabilities = model.top_k(X, k=_CANDIDATES)
    found = tib_sid.hits(np.asarray(model.label_names_, str)[indices], truth)
    is_rare = np.asarray(model.label_counts_)[indices] <= tib_sid.RARE
    return {
        f"{name}_sum_over_count": probabilities[where].sum(dtype=float) / found[where].sum()
        for name, where in {"rare": is_rare, "frequent": ~is_rare}.items()
    }


def main(file: Path, ranked: Path) -> None:
    """Save the ranking and print the figures."""
    pipeline, frame = mlemb.load(file), tib_sid.read("dev")
    truth = frame.pop("subjects")
    model, X = pipeline[-1], pipeline[:-1].transform(frame)
    indices, _ = model.top_k(X, k=tib_sid.K)
    np.save(ranked, np.asarray(model.label_names_, str)[indices])
    found = {"file_mb": file.stat().st_size / 1e6, "row_ms": row_milliseconds(pipeline, frame)}
    if isinstance(model, mlemb.MinCostClassifier):
        found |= calibration(model, X, truth)
    print(json.dumps(found))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
