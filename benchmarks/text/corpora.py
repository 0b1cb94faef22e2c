"""The two sets of raw text, read from ``MLEMB_DATA``, and the file of their results.

GoEmotions is by Demszky et al. (2020). The cooking titles are from Cooking Stack Exchange.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

import mlemb
from benchmarks.figures import FOLDER
from benchmarks.result_file import ResultFile

RESULTS = ResultFile(FOLDER / "results" / "text.csv", ("dataset", "method", "seed"))
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
AVERAGES = {"micro_f1": "micro", "macro_f1": "macro", "f1": "samples"}
_COOKING_TRAINING = 12_404


class Corpus(NamedTuple):
    """Texts and their labels, to train on and to test on."""

    texts: list[str]
    Y: np.ndarray
    test_texts: list[str]
    Y_test: np.ndarray
    label_names: list[str]


def goemotions(*, develop: bool = False) -> Corpus:
    """The train file and the test file, or to ``develop`` on, the dev file."""
    folder = Path(os.environ["MLEMB_DATA"], "text", "goemotions")
    names, parts = (folder / "labels.txt").read_text().split(), []
    for part in ("train", "dev" if develop else "test"):
        table = pd.read_csv(folder / f"{part}.tsv", sep="\t", header=None, dtype=str)
        labels = table[1].str.get_dummies(",")[[str(i) for i in range(len(names))]]
        parts += [table[0].tolist(), labels.to_numpy()]
    return Corpus(*parts, names)


def cooking(*, develop: bool = False) -> Corpus:
    """The first 12,404 lines and the last 3,000. To ``develop`` on, 2,400 of the former test."""
    data = mlemb.data.load(Path(os.environ["MLEMB_DATA"], "text", "cooking.txt"))
    start = _COOKING_TRAINING - 2400 * develop
    train, test = slice(start), slice(start, _COOKING_TRAINING if develop else None)
    texts = data.X["text"].tolist()
    return Corpus(texts[train], data.Y[train], texts[test], data.Y[test], data.label_names)


def measure(
    Y: np.ndarray, scores: np.ndarray, predictions: Mapping[str, np.ndarray]
) -> dict[str, float]:
    """Precision@1 of the scores, and each F1 of the labels that were predicted for it."""
    found = {
        name: f1_score(Y, labels, average=AVERAGES[name], zero_division=0)
        for name, labels in predictions.items()
    }
    return found | {"precision_at_1": Y[np.arange(len(Y)), scores.argmax(1)].mean()}


def record(
    dataset: str,
    method: str,
    Y: np.ndarray,
    scores: np.ndarray,
    predictions: Mapping[str, np.ndarray],
    cpu_seconds: float,
    seed: int = 0,
) -> None:
    """Write one run's measures, in place of an earlier one's."""
    run = {"dataset": dataset, "method": method, "seed": seed, "cpu_seconds": round(cpu_seconds)}
    RESULTS.record(pd.DataFrame([run | measure(Y, scores, predictions)]))
