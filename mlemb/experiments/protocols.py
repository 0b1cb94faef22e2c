"""From a data set's description to its training, validation and test rows."""

import dataclasses
import inspect
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mlemb.data import DataError, Dataset, IterativeStratifiedKFold, load
from mlemb.data.dataset import dense_labels, stacked
from mlemb.data.errors import suggest
from mlemb.experiments.description import Data


class Split(NamedTuple):
    """Row numbers. ``validation`` may be empty."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def load_data(data: Data) -> Dataset:
    """Read the rows, with those of the test source last, and keep the labels asked for."""
    known = inspect.signature(load).parameters.keys() - {"source", "like"}
    for option in data.options.keys() - known:
        raise DataError(f"{option!r} is not an option of mlemb.data.load{suggest(option, known)}")
    rows = data.source if isinstance(data.source, Dataset) else load(data.source, **data.options)
    if (test := data.test) is not None:
        options: dict[str, Any] = {**data.options, "part": None, "like": rows}
        test = test if isinstance(test, Dataset) else load(test, **options)
        if rows.label_names != test.label_names:
            raise DataError("the test rows do not have the labels of the training rows")
        rows = stacked(rows, test)
    if data.top_labels is not None:
        counts = (rows.Y[: rows.n_train] == 1).sum(0)
        kept = np.sort(np.argsort(-counts, kind="stable")[: data.top_labels])
        names = [rows.label_names[column] for column in kept]
        rows = dataclasses.replace(rows, Y=rows.Y[:, kept], label_names=names)
    X = rows.X.tocsr() if sp.issparse(rows.X) else rows.X
    return dataclasses.replace(rows, X=X, Y=dense_labels(rows.Y), name=data.name)


def make_split(data: Dataset, protocol: str, number: int, n_folds: int = 5) -> Split:
    """Split ``number`` of a protocol. Only the FaCLE paper's has validation rows."""
    n, none = len(data.Y), np.arange(0)
    order = np.random.default_rng(number).permutation(n)
    if protocol == "facle":
        split = Split(order[: n // 2], order[n // 2 : 3 * n // 4], order[3 * n // 4 :])
    elif protocol == "tsle":
        split = Split(order[: int(0.8 * n)], none, order[int(0.8 * n) :])
    elif protocol == "kfold":
        # Numbers past the last fold go on into further, differently seeded rounds of folds.
        seed, fold = divmod(number, n_folds)
        folds = IterativeStratifiedKFold(n_folds, random_state=seed).split(data.Y, data.Y)
        train, test = list(folds)[fold]
        split = Split(train, none, test)
    elif data.n_train is None:
        raise DataError(f"the protocol 'given' needs a test file, and {data.name!r} has none")
    else:
        split = Split(np.arange(data.n_train), none, np.arange(data.n_train, n))
    if len(split.train) < 2 or np.isnan(data.Y[split.test]).all():
        raise DataError(f"{data.name!r} has too few labelled rows to train and test on")
    return split


def with_validation(split: Split, number: int) -> Split:
    """Hold out a fifth of the training rows, unless the split has validation rows."""
    if len(split.validation):
        return split
    order = np.random.default_rng([number, 1]).permutation(len(split.train))
    held, kept = np.split(order, [max(len(order) // 5, 1)])
    return Split(split.train[np.sort(kept)], split.train[np.sort(held)], split.test)


def hide(Y: np.ndarray, share: float, hide_as: str, number: int) -> np.ndarray:
    """Hide labels at random. The same ones are hidden whatever takes their place."""
    if not share:
        return Y
    hidden = np.random.default_rng([number, 2]).random(Y.shape) < share
    return np.where(hidden, np.nan if hide_as == "unknown" else 0, Y)
