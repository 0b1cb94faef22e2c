"""``export``: a saved model as a file for serving."""

from typing import Any

import numpy as np

from mlemb import exporting
from mlemb.workflows import inputs, outputs
from mlemb.workflows.dataset_model import DatasetModel


def export(
    model: outputs.File, output: outputs.File, *, cost: Any = None, top_k: int | None = None
) -> dict[str, Any]:
    """Export a model file, and return what ``mlemb export --json`` prints.

    Args:
        model: The model file.
        output: ``NAME.onnx`` or ``NAME.stablehlo``. It gets no wider permissions than the model.
        cost: Another cost to decide for than the model's own.
        top_k: Give only each row's best labels.
    """
    path, opened = outputs.checked(output, [model]), DatasetModel.read(model)
    opened.check_request(cost=cost)
    # Older files have both only in their metadata.
    opened.classifier.layout_ = opened.layout
    opened.classifier.label_names_ = np.array(opened.labels, object)
    options = {"cost": inputs.read_cost(cost), "mode": outputs.widest_mode(path, [model])}
    written = exporting.export(opened.estimator, path, top_k=top_k, **options)
    return {"files": [*map(str, written)], "labels": opened.labels}
