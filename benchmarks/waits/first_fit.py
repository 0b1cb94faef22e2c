"""A new process's first fit and prediction, and then single rows. It suits any release.

    python first_fit.py DATASET METHOD

It prints the time of day at the first prediction's end, its F1 loss, and the seconds of a warm row.
"""

import sys
import time
import timeit
from typing import Any

import numpy as np

import mlemb


def new_model(method: str) -> Any:
    """MinCostClassifier, or LightGBM with one model a label."""
    if method == "mincost":
        return mlemb.MinCostClassifier(random_state=0, verbose=False)
    from lightgbm import LGBMClassifier
    from sklearn.multioutput import MultiOutputClassifier

    return MultiOutputClassifier(LGBMClassifier(verbose=-1))


if __name__ == "__main__":
    data = mlemb.data.load(sys.argv[1])
    train, test = np.array_split(np.random.default_rng(0).permutation(len(data.Y)), 2)
    model = new_model(sys.argv[2]).fit(data.X[train], data.Y[train])
    labels, end, row = model.predict(data.X[test]), time.time(), data.X[test[:1]]
    sizes = (labels + data.Y[test]).sum(1)
    loss = np.mean((labels != data.Y[test]).sum(1) / np.maximum(sizes, 1))
    print(end, loss, np.median(timeit.repeat(lambda: model.predict(row), number=1, repeat=30)))
