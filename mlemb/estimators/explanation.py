"""What a model has decided or learned, as tables with names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlemb.estimators.fit import Goal
from mlemb.estimators.validation import check_count, check_names
from mlemb.functional._arrays import rows_per_block


def label_names(model: Any, given: Sequence[str] | None, otherwise: Any = None) -> list[str]:
    """The given names, or those that the model was fitted with, or ``otherwise``, or numbers."""
    own = getattr(model, "label_names_", otherwise)
    return check_names(given, own, model.n_labels_, "label_names")


def explain(model: Any, X: Any, goal: Goal, k: int, given_names: Any) -> pd.DataFrame:
    """A line for each of a row's ``k`` best sets whose value is finite. A table keeps its index."""
    sets, values = model._decode(X, "best_sets", goal, k=check_count(k, "k"))
    names, column = label_names(model, given_names), model.fit_.decoder.measure
    rows, places = np.nonzero(np.isfinite(values))
    named = [tuple(names[label] for label in np.flatnonzero(one)) for one in sets[rows, places]]
    ids = X.index.to_flat_index()[rows] if isinstance(X, pd.DataFrame) else rows
    index = pd.MultiIndex.from_arrays([ids, places + 1], names=["row", "rank"])
    return pd.DataFrame({"labels": named, column: values[rows, places].astype(float)}, index)


def strongest_pairs(factors: np.ndarray, names: list[str], k: int) -> pd.DataFrame:
    """The ``k`` pairs of rows of ``factors`` whose elementwise product is longest."""
    squares, k = np.square(factors, dtype=float), check_count(k, "k")
    found, size = [], rows_per_block(len(squares))
    for start in range(0, len(squares), size):
        block = squares[start : start + size] @ squares.T
        block[np.tri(len(block), len(squares), start, bool)] = -1
        best = np.argpartition(-block, min(k, block.size) - 1, None)[:k]
        for row, column in zip(*np.unravel_index(best, block.shape), strict=True):
            if block[row, column] >= 0:
                found.append((names[start + row], names[column], block[row, column] ** 0.5))
    pairs = pd.DataFrame(found, columns=["first", "second", "strength"])
    return pairs.sort_values("strength", ascending=False, ignore_index=True).head(k)
