"""How a new model does on rows that it has not seen."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.model_selection import GroupShuffleSplit

from mlemb.data import Dataset
from mlemb.data.alignment import align_labels
from mlemb.data.conversions import label_frame
from mlemb.data.dataset import present_and_unknown
from mlemb.estimators.any_model import as_fit_argument, take
from mlemb.estimators.grouping import find_groups
from mlemb.features.table_groups import numbered
from mlemb.functional import costs
from mlemb.workflows.building import unfitted_copy
from mlemb.workflows.dataset_model import DatasetModel
from mlemb.workflows.outcomes import Outcome, row_cost

_FEWEST_ROWS = 10


def held_out(model: DatasetModel, data: Dataset, share: float, seed: int) -> dict[str, Any] | None:
    """The mean ``cost`` and ``f1`` of some ``rows``, and those of guessing the commonest labels.

    They come from the fit's own folds if it has any, and else from a second fit without ``share``
    of the rows. None if that leaves too few rows to tell.
    """
    classifier = model.classifier
    try:
        # The first fit has given every warning.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            if hasattr(classifier, "_held_out_predictions"):
                truth, predicted, weights = classifier._held_out_predictions()
            elif share and not model.triage:
                truth, predicted, weights = _tried(model, data, share, seed)
            else:
                return None
    except ValueError:  # The other rows cannot be fitted, as when they lack a label.
        return None
    outcome = Outcome(*map(sp.csr_array, (*present_and_unknown(truth), predicted == 1)))
    if len(rows := np.flatnonzero(outcome.counts(1)[:, 0])) < _FEWEST_ROWS:
        return None
    name, cost = row_cost(getattr(classifier, "cost", None), model.labels)
    found, own = {"rows": len(rows), "row_cost": name}, outcome.take(rows)
    baseline, shares = own.baseline(cost, classifier.label_counts_), weights[rows].astype(float)
    for prefix, each in [("", own), ("baseline_", baseline)]:
        found[f"{prefix}cost"] = float(np.average(each.row_costs(cost), weights=shares))
        found[f"{prefix}f1"] = 1 - float(np.average(each.row_costs(costs.f1), weights=shares))
    return found


def _tried(model: DatasetModel, data: Dataset, share: float, seed: int) -> tuple[Any, ...]:
    """The labels, predictions and weights of some rows. Groups and duplicates stay together."""
    X, Y = model.features(data), align_labels(data, model.labels).Y
    owners = [numbered(data.X[c["column"]]) for c in model.columns() if c["kind"] == "group"]
    groups = owners[0] if owners else find_groups(None, X, None, Y)
    ids = np.arange(Y.shape[0]) if groups is None else groups
    training, test = next(
        GroupShuffleSplit(1, test_size=share, random_state=seed).split(ids, groups=ids)
    )
    trial = unfitted_copy(model.classifier)
    routed = {} if groups is None else as_fit_argument(trial, "groups", groups[training])
    trial.fit(take(X, training), label_frame(Y[training], model.labels), **routed)
    return Y[test], trial.predict(take(X, test), as_sparse=True), np.ones(len(test))
