"""Why a saved model scored the labels of one row of a file as it did."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlemb.data import Dataset
from mlemb.data.dataset import has_known
from mlemb.data.errors import DataError, Option
from mlemb.estimators.reasons import reasons
from mlemb.experiments.dataset_model import DatasetModel, some_rows


def explain_row(
    model: DatasetModel,
    data: Dataset,
    number: int,
    labels: Sequence[str] = (),
    training: Dataset | None = None,
    k: int = 5,
) -> list[dict[str, Any]]:
    """Each label's ``decision``, ``score``, ``features`` and ``similar`` rows, in plain values.

    Args:
        model: The model.
        data: Rows that were read like its training file.
        number: The row to explain. Here and in the result, rows count from 1.
        labels: By default those that are predicted or referred, or else the best scored one.
        training: The rows to compare it with. By default the other rows of ``data``.
        k: The most features, and the most similar rows.
    """
    n, position = data.Y.shape[0], np.array([number - 1])
    if not 1 <= number <= n:
        raise DataError(Option("row"), f" must be from 1 to {n:,}, the rows of {data.name}.")
    if training is None and n == 1:
        raise DataError(f"{data.name} has no other row to compare with. Give ", Option("training"))
    others = (
        np.delete(np.arange(n), position) if training is None else np.arange(training.Y.shape[0])
    )
    row, compared = some_rows(data, position), some_rows(training or data, others)
    outputs = model.predict(row, scores=True)
    words = np.select([outputs["labels"], outputs.get("review", False)], ["yes", "review"], "no")
    decisions = dict(zip(model.labels, words[0].tolist(), strict=True))
    if not labels:
        scores = outputs["probability" if "probability" in outputs else "score"]
        chosen = [name for name in model.labels if decisions[name] != "no"]
        labels = chosen or [model.labels[scores.argmax()]]
    x, X = model.inputs(row), model.inputs(compared)
    y = compared.Y if has_known(compared.Y) else None
    found = []
    for label in labels:
        # What there is to say of the row, its prediction has said once.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            score, features, similar = reasons(model.estimator, x, label, X, y, k=k)
        if not hasattr(X, "columns"):
            features["column"] = [data.feature_names[column] for column in features["column"]]
        similar["row"] = others[similar["row"]] + 1
        found.append(
            {
                "label": label,
                "decision": decisions[label],
                "score": score,
                "features": features.assign(value=features["value"].map(_text)).to_dict("records"),
                "similar": similar.to_dict("records"),
            }
        )
    return found


def _text(value: Any) -> str:
    if pd.isna(value) is True:
        return ""
    return f"{value:g}" if isinstance(value, float) else str(value)
