"""``issues``: the labels of a file that are likeliest wrong."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from mlemb.data.selection import select
from mlemb.features.images import are_images
from mlemb.workflows import inputs, outputs, tables
from mlemb.workflows.dataset_model import labelled_rows
from mlemb.workflows.fitting import fit_dataset, new_classifier


def issues(
    source: Any,
    output: outputs.File | None = None,
    *,
    top: int = 50,
    id: str | None = None,
    settings: Mapping[str, Any] | None = None,
    text_model: Any = None,
    image_model: Any = None,
    descriptions: Any = None,
    kinds: Mapping[str, str] | None = None,
    groups: str | None = None,
    seed: int = 0,
    progress: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Fit ``MinCostClassifier``, and return its ``top`` label issues.

    They are also written as CSV to ``output``, which may be ``"-"`` for standard output. ``id``
    names a column to copy, which is then no feature, unless it has the images. The other
    arguments are those of ``fit``.
    """
    if output is not None:
        output = outputs.checked(output, [source, options.get("labels"), descriptions])
    given = {"text_model": text_model, "image_model": image_model}
    given["descriptions"] = inputs.described(descriptions)
    classifier = new_classifier("mincost", settings or {}, seed, **given)
    if id is not None:
        as_text = options.get("text_columns") or ()
        as_text = as_text.split(",") if isinstance(as_text, str) else as_text
        options["text_columns"] = [*map(str.strip, as_text), id]
    (data, rows), kinds = labelled_rows(inputs.read_rows(source, **options)), dict(kinds or {})
    inputs.require_table(data, id=id)
    if id is not None:
        ids = data.X.iloc[:, select([id], data.feature_names)[0]].fillna("")
        kinds.setdefault(ids.name, "image" if image_model and are_images(ids) else "skip")
        if output is not None:
            tables.require_exact(map(str, ids), "--json")
    if progress:
        outputs.tell(f"fitting mincost on {data.Y.shape[0]:,} rows")
    found = fit_dataset(classifier, data, kinds, groups).classifier.label_issues(top)
    if id is not None:
        found.insert(1, "id", ids.to_numpy()[found["row"]])
    found = found.assign(row=rows[found["row"]] + 1).round({"probability": 6})
    if output is not None:
        tables.write_csv(found, output)
    return found
