"""``add_labels``: new labels for a saved model, with no rows and no new fit."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from mlemb.data.errors import DataError, Option, show_some
from mlemb.data.selection import locate
from mlemb.rules import Rules
from mlemb.workflows import inputs, outputs
from mlemb.workflows.building import as_rules
from mlemb.workflows.dataset_model import DatasetModel


def add_labels(
    model: outputs.File,
    output: outputs.File,
    *,
    descriptions: Any = None,
    names: Sequence[str] = (),
    rules: Any = None,
    text_model: Any = None,
) -> dict[str, Any]:
    """Append labels, save the model, and return what ``mlemb add-labels --json`` prints.

    Args:
        model: The model file.
        output: The new file, which may be the same. It gets no wider permissions.
        descriptions: New labels with their descriptions, or a file of those. They come first.
        names: New labels that go by their names.
        rules: ``mlemb.Rules``, or a file of them, which join those that the model has.
        text_model: Another copy of the model's frozen text model.
    """
    path = outputs.checked_for_model(output, [descriptions, rules])
    described = inputs.described(descriptions) or {}
    new = [*described, *(" ".join(name.split()) for name in names)]
    if not new:
        raise DataError(
            "Name the new labels with ", Option("descriptions"), " or ", Option("names")
        )
    if "" in new:
        raise DataError(Option("names"), " needs a name that is not blank.")
    counts = Counter(map(str.casefold, new))
    if twice := [name for name in dict.fromkeys(new) if counts[name.casefold()] > 1]:
        raise ValueError(f"These labels are given more than once: {show_some(twice)}.")
    opened = DatasetModel.read(model, text_model=text_model)
    opened.check_request(rules=rules)
    if not hasattr(opened.classifier, "add_labels"):
        raise DataError(
            f"A {type(opened.classifier).__name__} model cannot take new labels. Fit with ",
            *(Option("method", "mincost"), " or ", Option("method", "dual")),
        )
    # A file's tags are matched without case, so these could not be told from the model's.
    old = opened.labels
    if known := [old[at] for at in locate(new, old) if at is not None]:
        raise DataError(f"The model already has the label(s) {show_some(known)}.")
    (opened.triage or opened.classifier).add_labels({name: described.get(name, []) for name in new})
    opened.layout["label_names"] = old + new
    if rules is not None:
        own, more = opened.classifier.rules or Rules(), as_rules(rules)
        opened.classifier.rules = Rules(own.implies + more.implies, own.excludes + more.excludes)
        opened.classifier.rules.for_labels(len(opened.labels), opened.labels)
    opened.write(path, [model, descriptions])
    return {"model": str(path), "labels": opened.labels, "appended_labels": new}
