"""Micro-F1 on bibtex's test file, with half of the true training labels hidden.

python -m benchmarks.positive_only [--develop]
"""

import sys

import numpy as np
import pandas as pd

import mlemb
from benchmarks.figures import FOLDER
from mlemb.functional import metrics

if __name__ == "__main__":
    train, test = (mlemb.data.load("bibtex", part=part) for part in ("train", "test"))
    X, Y, X_test, Y_test = train.X, train.Y, test.X, test.Y
    if develop := "--develop" in sys.argv:
        X, Y, X_test, Y_test = X[1000:], Y[1000:], X[:1000], Y[:1000]
    given = Y * (np.random.default_rng(0).random(Y.shape) < 0.5)
    runs = {
        "all labels": (Y, None),
        "half, the rest as zeros": (given, None),
        "half, positive-only": (given, Y.sum(1).mean()),
    }
    found = {}
    for name, (labels, mean) in runs.items():
        model = mlemb.BinaryRelevance("linear", labels_per_row=mean, random_state=0).fit(X, labels)
        found[name] = float(metrics.micro_f1(Y_test, model.predict(X_test)))
    print(table := pd.Series(found, name="micro_f1").rename_axis("labels").round(4))
    if not develop:
        table.to_csv(FOLDER / "results" / "positive_only.csv")
