"""``reasons``: why a saved model scored the labels of one row of a file as it did."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlemb.data.dataset import has_known
from mlemb.data.errors import DataError, Option
from mlemb.estimators.reasons import reasons as reasons_for_label
from mlemb.workflows.dataset_model import DatasetModel, some_rows
from mlemb.workflows.inputs import as_text, read_rows
from mlemb.workflows.outputs import File


def reasons(
    model: File,
    source: Any,
    row: int,
    *,
    names: Sequence[str] = (),
    training: Any = None,
    top: int = 5,
    rules: Any = None,
    text_model: Any = None,
    image_model: Any = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Each label's ``decision``, ``score``, ``features`` and ``similar`` rows, for one row.

    Args:
        model: The model file.
        source: The file that holds the row.
        row: Its number.
        names: The labels. By default those predicted or referred, or else the best scored one.
        training: The rows to compare it with. By default the other rows of ``source``.
        top: The most features, and the most similar rows.
        rules: As in ``predict``.
        text_model: As in ``predict``.
        image_model: As in ``predict``.
        **options: For ``mlemb.data.load``, and for both files.
    """
    opened = DatasetModel.for_file(model, options, rules, text_model, image_model)
    data = read_rows(source, **options, like=opened.like())
    if not 1 <= row <= (n := data.Y.shape[0]):
        raise DataError(Option("row"), f" must be from 1 to {n:,}, the rows of {data.name}.")
    if training is not None:
        compared = read_rows(training, **options, like=opened.like())
        others = np.arange(compared.Y.shape[0])
    elif n > 1:
        others = np.delete(np.arange(n), row - 1)
        compared = some_rows(data, others)
    else:
        raise DataError(f"{data.name} has no other row to compare with. Give ", Option("training"))
    own = some_rows(data, np.array([row - 1]))
    outputs = opened.predict(own, scores=True)
    kind = "probability" if "probability" in outputs else "score"
    words = np.select([outputs["labels"], outputs.get("review", False)], ["yes", "review"], "no")
    decisions = dict(zip(opened.labels, words[0].tolist(), strict=True))
    chosen = [name for name in opened.labels if decisions[name] != "no"]
    x, X = opened.inputs(own), opened.inputs(compared)
    y = compared.Y if has_known(compared.Y) else None
    found = []
    for label in names or chosen or [opened.labels[outputs[kind].argmax()]]:
        # `predict` has already warned about this row.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            score, features, similar = reasons_for_label(opened.estimator, x, label, X, y, k=top)
        if not hasattr(X, "columns"):
            features["column"] = [data.feature_names[column] for column in features["column"]]
        similar["row"] = others[similar["row"]] + 1
        found.append(
            {
                "label": label,
                "decision": decisions[label],
                "score": score,
                "kind": kind,
                "features": features.assign(value=features["value"].map(as_text)).to_dict(
                    "records"
                ),
                "similar": similar.to_dict("records"),
            }
        )
    return found
