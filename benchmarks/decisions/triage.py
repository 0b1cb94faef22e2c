"""How often Triage keeps its promises, and how much it refers beside MAPIE. Needs mlemb[peers].

    python -m benchmarks.decisions.triage

Logistic regression is fitted once, and scores the other rows. Those are the population: calibration
rows are drawn from it with replacement, so a threshold's true precision and recall are known.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

import mlemb
from benchmarks.figures import FOLDER
from benchmarks.peers import Logistic
from benchmarks.result_file import ResultFile
from mlemb.cli.shared import names

PRECISION, RECALL, CONFIDENCE = 0.8, 0.9, 0.9
N_CALIBRATION, MOST_ROWS = 1000, 3000
# MAPIE takes far longer, so the two are compared on the first draws only.
N_COMPARED = 40


class Scores(BaseEstimator):
    """A classifier whose features are its probabilities."""

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Nothing to learn."""
        self.fitted_ = True
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """The features."""
        return X


def population(name: str, split: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The scores and labels of unseen rows, and the largest training set."""
    data = mlemb.data.load(name)
    order = np.random.default_rng(split).permutation(len(data.Y))[: 2 * MOST_ROWS]
    train, rest = np.array_split(order, 2)
    model = Logistic(C=1.0 if hasattr(data.X, "nnz") else 0.03).fit(data.X[train], data.Y[train])
    return model.predict_proba(data.X[rest]), data.Y[rest], int(data.Y[train].sum(1).max())


def by_triage(p: np.ndarray, Y: np.ndarray, draws: np.ndarray, limit: int) -> Iterator[np.ndarray]:
    """The population's decisions after each draw."""
    promise = {"precision": PRECISION, "recall": RECALL, "confidence": CONFIDENCE}
    triage = mlemb.Triage(FrozenEstimator(Scores().fit()), row_limit=limit, **promise)
    for seed, rows in enumerate(draws):
        yield (
            triage.set_params(random_state=seed)
            .fit(p[rows], Y[rows], groups=np.arange(len(rows)))
            .predict(p)
        )


def by_mapie(p: np.ndarray, Y: np.ndarray, draws: np.ndarray) -> Iterator[np.ndarray]:
    """The same from Learn-then-Test for precision, and RCPS with its best bound for recall."""
    from mapie.risk_control import MultiLabelClassificationController as Controller

    level = 1 - (1 - CONFIDENCE) / 2
    controllers = [
        Controller(np.asarray, "precision", "ltt", PRECISION, level).compute_risks(p, Y),
        Controller(np.asarray, "recall", "rcps", RECALL, level, "wsr").compute_risks(p, Y),
    ]
    # A row's risks are the same in every draw, and MAPIE takes seconds to find them.
    risks = [controller._risks for controller in controllers]
    for rows in draws:
        for controller, of_rows in zip(controllers, risks, strict=True):
            controller._risks = of_rows[rows]
        accepted, kept = (c.compute_best_predict_param().predict(p)[..., 0] for c in controllers)
        yield np.where(accepted, 1, np.where(kept, np.nan, 0))


def judge(decisions: np.ndarray, Y: np.ndarray, per_row: bool) -> dict[str, float]:
    """Whether both promises hold, over all cells or in the mean over rows, and the shares."""

    def share(hits: np.ndarray, cells: np.ndarray) -> float:
        hits, cells = (a.sum(1)[cells.any(1)] for a in (hits & cells, cells))
        return np.average(hits / cells, weights=None if per_row else cells) if len(cells) else 1.0

    held = share(Y == 1, decisions == 1) >= PRECISION and share(decisions != 0, Y == 1) >= RECALL
    shares = {
        "accepted": decisions == 1,
        "rejected": decisions == 0,
        "referred": np.isnan(decisions),
    }
    return {"held": float(held)} | {name: cells.mean() for name, cells in shares.items()}


def main() -> None:
    """Measure what the output lacks, and record the means over the draws."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--datasets", type=names, default=["scene", "yeast", "tmc2007"])
    parser.add_argument("--split", type=int, default=0)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--output", type=Path, default=FOLDER / "results" / "triage.csv")
    arguments = parser.parse_args()
    output = ResultFile(arguments.output, ("dataset", "method", "split"))
    warnings.simplefilter("ignore", UserWarning)
    for name in arguments.datasets:
        p, Y, largest = population(name, arguments.split)
        draws = np.random.default_rng(0).integers(len(Y), size=(arguments.draws, N_CALIBRATION))
        for method, per_row, decisions in [
            ("triage", False, by_triage(p, Y, draws, largest)),
            ("triage_per_row", True, by_triage(p, Y, draws[:N_COMPARED], 1)),
            ("mapie", True, by_mapie(p, Y, draws[:N_COMPARED])),
        ]:
            if output.holds(name, method, arguments.split):
                continue
            found = pd.DataFrame(judge(each, Y, per_row) for each in decisions)
            run = {"dataset": name, "method": method, "split": arguments.split, "draws": len(found)}
            output.record(pd.DataFrame([run | dict(found.mean())]))


if __name__ == "__main__":
    main()
