"""A new process's first fit and prediction, and then single rows. It suits any release.

    python first_fit.py DATASET METHOD

It prints the time of day at the first prediction's end, its F1 loss, and the seconds of a warm row.
"""

import os
import sys
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mlemb


def new_model(method: str) -> Any:
    """MinCostClassifier, or LightGBM with one model a label."""
    if method == "mincost":
        return mlemb.MinCostClassifier(random_state=0, verbose=False)
    from lightgbm import LGBMClassifier
    from sklearn.multioutput import MultiOutputClassifier

    return MultiOutputClassifier(LGBMClassifier(verbose=-1))


def rows(name: str) -> tuple[Any, np.ndarray, Any]:
    """A table, or 4,000 cooking titles with the names of their tags."""
    if name != "cooking":
        data = mlemb.data.load(name)
        return data.X, data.Y, None
    data = mlemb.data.load(Path(os.environ["MLEMB_DATA"], "text", "cooking.txt"))
    return data.X.iloc[:4000, 0].to_numpy(object), data.Y[:4000], np.array(data.label_names)


if __name__ == "__main__":
    X, Y, names = rows(sys.argv[1])
    train, test = np.array_split(np.random.default_rng(0).permutation(len(Y)), 2)
    seen = Y[train].any(0) | (X.ndim == 2)
    given, truth = Y[train][:, seen], Y[test][:, seen]
    given = given if names is None else pd.DataFrame(given, columns=names[seen])
    model = new_model(sys.argv[2]).fit(X[train], given)
    labels, end, row = model.predict(X[test]), time.time(), X[test[:1]]
    loss = np.mean((labels != truth).sum(1) / np.maximum((labels + truth).sum(1), 1))
    print(end, loss, np.median(timeit.repeat(lambda: model.predict(row), number=1, repeat=30)))
