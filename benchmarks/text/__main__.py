"""MinCostClassifier on raw text, beside a linear SVM on n-grams and an earlier release.

    python -m benchmarks.text --methods ngrams,frozen,svm

Each is fitted once with default settings, and predicts anew for each measure. The CPU time is that
of the fit, with compiling.
"""

import argparse
import itertools
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

import mlemb
from benchmarks.text import corpora
from benchmarks.text.corpora import AVERAGES, MINILM, Corpus

Outputs = tuple[np.ndarray, dict[str, np.ndarray], float]
"""The test rows' scores, their labels by measure, and the CPU seconds of the fit."""


def mincost(corpus: Corpus, **settings: Any) -> Outputs:
    """One fit, and each measure as the cost."""
    Y, start = pd.DataFrame(corpus.Y, columns=corpus.label_names), time.process_time()
    # Other processes' time would not be counted.
    with joblib.parallel_config("sequential"):
        model = mlemb.MinCostClassifier(random_state=0, **settings).fit(corpus.texts, Y)
    seconds = time.process_time() - start
    print(model.members_, flush=True)
    labels = {cost: model.predict(corpus.test_texts, cost) for cost in AVERAGES}
    return model.predict_proba(corpus.test_texts), labels, seconds


def svm(corpus: Corpus) -> Outputs:
    """LinearSVC, with C and a threshold for each measure chosen on a tenth of the rows."""
    start, shared = time.process_time(), {"sublinear_tf": True, "min_df": 2}
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|\S", **shared),
        TfidfVectorizer(ngram_range=(2, 5), analyzer="char_wb", **shared),
    )
    X, Y = features.fit_transform(corpus.texts), corpus.Y
    held_out = np.random.default_rng(0).random(len(Y)) < 0.1

    def margins(C: float, rows: np.ndarray, new: Any) -> np.ndarray:
        some, machine = X[rows], LinearSVC(C=C, tol=0.1, random_state=0)
        return np.column_stack(
            [
                machine.fit(some, y).decision_function(new) if y.any() else -np.ones(new.shape[0])
                for y in Y[rows].T
            ]
        )

    def best(scores: np.ndarray, name: str) -> tuple[float, float]:
        """The measure on the held-out rows at its best threshold, and that threshold."""
        return max(
            (corpora.measure(Y[held_out], scores, {name: scores > cut})[name], cut)
            for cut in np.linspace(-0.9, 0, 19)
        )

    tried = {C: margins(C, ~held_out, X[held_out]) for C in (0.1, 0.5)}
    C = max(tried, key=lambda C: best(tried[C], "micro_f1"))
    scores = margins(C, np.ones(len(Y), bool), features.transform(corpus.test_texts))
    labels = {name: scores > best(tried[C], name)[1] for name in AVERAGES}
    return scores, labels, time.process_time() - start


def release(folder: Path, corpus: Corpus) -> Outputs:
    """The checkout in this folder, in a process of its own. It predicts once, for F1 loss."""
    script, given = Path(__file__).with_name("release.py"), pickle.dumps(corpus[:3])
    paths = os.environ | {"PYTHONPATH": str(folder)}
    output = subprocess.check_output([sys.executable, "-P", script], input=given, env=paths)
    scores, labels, seconds = pickle.loads(output)
    return scores, dict.fromkeys(AVERAGES, labels), seconds


METHODS: dict[str, Callable[[Corpus], Outputs]] = {
    "ngrams": mincost,
    "frozen": partial(mincost, text_model=MINILM),
    "fine-tuned": partial(mincost, text_model=MINILM, fine_tune=True),
    "svm": svm,
}


def main() -> None:
    """Measure what the results lack."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--datasets", default="goemotions,cooking")
    parser.add_argument("--methods", default=",".join(METHODS))
    parser.add_argument("--develop", action="store_true", help="print figures of held-out rows")
    parser.add_argument("--release", type=Path, help="a checkout, for the method release")
    arguments = parser.parse_args()
    methods = METHODS | {"release": partial(release, arguments.release)}
    runs = itertools.product(arguments.datasets.split(","), arguments.methods.split(","))
    for name, method in runs:
        if corpora.RESULTS.holds(name, method, 0) and not arguments.develop:
            continue
        corpus = getattr(corpora, name)(develop=arguments.develop)
        scores, labels, seconds = methods[method](corpus)
        print(name, method, corpora.measure(corpus.Y_test, scores, labels), f"{seconds:.0f} s")
        if not arguments.develop:
            corpora.record(name, method, corpus.Y_test, scores, labels, seconds)


if __name__ == "__main__":
    main()
