"""``mlemb fit`` and ``mlemb predict`` on photographs, beside a tuned logistic regression.

    python -m benchmarks.images.scenes

The 2,000 scenes of Zhou and Zhang (2006) are read from ``$MLEMB_DATA/images/scenes``. Both methods
learn from the same embeddings of half of them. The regression also gets the next quarter, on which
it chooses its penalty and its threshold for each cost. The last quarter is the test.
"""

import os
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler, normalize

import mlemb
from benchmarks.figures import FOLDER
from mlemb import cli
from mlemb.features import images
from mlemb.functional import costs

MODEL, COSTS, SPLITS = "facebook/dinov2-small", ("f1", "hamming"), range(5)


def by_commands(train: pd.DataFrame, test: pd.DataFrame, folder: Path) -> Iterator[pd.Series]:
    """The test rows' tags for each cost, from one fit."""
    old, new, model, found = (str(folder / n) for n in ("old.csv", "new.csv", "m.mlemb", "out.csv"))
    train.to_csv(old, index=False)
    test[["Filenames"]].to_csv(new, index=False)
    assert not cli.main(["fit", old, "--labels", "labels", "--image-model", MODEL, "-o", model])
    for cost in COSTS:
        assert not cli.main(["predict", model, new, "--cost", cost, "-o", found])
        yield pd.read_csv(found, keep_default_na=False)["labels"]


def regressions(X: np.ndarray, Y: np.ndarray, train: np.ndarray) -> Iterator[np.ndarray]:
    """Labels for all rows, by each scaling, penalty and threshold, with or without the best one."""
    for scaled in StandardScaler().fit(X[train]).transform(X), normalize(X) * X.shape[1] ** 0.5:
        for C in np.logspace(-3, 1, 9):
            model = OneVsRestClassifier(LogisticRegression(C=C, max_iter=1000))
            p = model.fit(scaled[train], Y[train]).predict_proba(scaled)
            for threshold in np.arange(0.2, 0.71, 0.05):
                yield p >= threshold
                yield p >= np.minimum(threshold, p.max(1, keepdims=True))


def mean_cost(name: str, truth: np.ndarray, predicted: np.ndarray) -> float:
    """Over the rows."""
    return float(costs.get(name)(truth, predicted).mean())


def measure(table: pd.DataFrame, folder: Path, split: int) -> Iterator[tuple[object, ...]]:
    """Each method's test cost."""
    labels, n = table["labels"].str.get_dummies(","), len(table)
    order, Y = np.random.default_rng(split).permutation(n), labels.to_numpy()
    train, validation, test = np.split(order, [n // 2, 3 * n // 4])
    tags = list(by_commands(table.iloc[train], table.iloc[test], folder))
    # The commands have embedded most of the images, and this process still has their vectors.
    paths = images.located([folder / name for name in table["Filenames"]])
    grid = list(
        regressions(images.embeddings(mlemb.ImageModel.load(MODEL), paths, "auto"), Y, train)
    )
    for cost, found in zip(COSTS, tags, strict=True):
        ours = found.str.get_dummies(",")[labels.columns].to_numpy()
        best = np.argmin([mean_cost(cost, Y[validation], each[validation]) for each in grid])
        yield split, "mincost", cost, mean_cost(cost, Y[test], ours)
        yield split, "logistic", cost, mean_cost(cost, Y[test], grid[best][test])


if __name__ == "__main__":
    source = Path(os.environ["MLEMB_DATA"], "images", "scenes")
    with tempfile.TemporaryDirectory() as unpacked, tarfile.open(source / "images.tar") as archive:
        archive.extractall(unpacked, filter="data")
        scenes = pd.read_csv(source / "labels.csv")
        rows = [row for s in SPLITS for row in measure(scenes, Path(unpacked, "images"), s)]
    results = pd.DataFrame(rows, columns=["split", "method", "cost", "test"])
    results.to_csv(FOLDER / "results" / "image_scenes.csv", index=False, float_format="%.5f")
    print(results.groupby(["cost", "method"])["test"].agg(["mean", "sem"]))
