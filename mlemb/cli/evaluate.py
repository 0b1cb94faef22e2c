"""Measure a saved model on labelled rows, overall and for each label.

Use rows that the model was not fitted on.

Examples:
  mlemb evaluate films.mlemb held-out.csv
  mlemb evaluate films.mlemb held-out.csv --cost hamming --json
  mlemb evaluate scene.mlemb scene --part test --format markdown
"""

import argparse
import math
from typing import Any

from mlemb.cli import reading, shared
from mlemb.experiments import tables

_COSTS = ("hamming", "f1", "jaccard", "rank", "subset")
_METRICS = ("micro_f1", "macro_f1", "example_f1")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("model", type=shared.path, metavar="MODEL", help="a file that mlemb fit wrote")
    reading.add_data(parser, labels_help="the label columns (default: as in the training file)")
    add("--cost", help="predict for this cost, not that of the fit (mincost only)")
    formats = [name for name in tables.FORMATS if name != "csv"]
    add("--format", choices=formats, default="terminal", help="of the tables")
    add("--json", action="store_true", help="print JSON in place of the tables")
    add("--quiet", action="store_true", help="show no progress")


def main(arguments: argparse.Namespace) -> int:
    """Predict, and compare with the labels that are known."""
    from mlemb.cli import models

    model = models.Model.read(arguments.model)
    decision = model.deciding_for(arguments.cost)
    model.remind_of_encoding(arguments.encoding)
    data = reading.load(arguments, like=model.like())
    models.check_labels(data)
    X = model.features(data)
    if not arguments.quiet:
        shared.tell(f"predicting {X.shape[0]:,} rows")
    shared.cache_compilations()
    predicted = model.classifier.predict(X, **decision)
    cost = decision.get("cost", getattr(model.classifier, "cost", None))
    found = _overall(data.Y, predicted, cost)
    found["labels"] = list(map(_of_label, model.labels, data.Y.T, predicted.T))
    if idle := sum(each["known"] > 0 and math.isnan(each["f1"]) for each in found["labels"]):
        shared.tell(f"warning: {idle:,} label(s), never true or predicted, count as 1 in macro_f1")
    if arguments.json:
        shared.print_json(found)
    else:
        _print(found, arguments.format)
    return 0


def _overall(truth: Any, predicted: Any, cost: Any) -> dict[str, Any]:
    import jax
    import numpy as np

    from mlemb.functional import costs, metrics

    wanted, name = {name: costs.get(name) for name in _COSTS}, None
    if cost is not None:
        own = costs.get(cost)
        name = f"f{float(own.beta):g}" if isinstance(own, costs.FBeta) else own.name
        wanted[name] = own

    @jax.jit
    def measure(y: Any, guess: Any) -> tuple[list[Any], list[Any]]:
        losses = [metrics.mean_cost(y, guess, cost=each) for each in wanted.values()]
        return losses, [getattr(metrics, each)(y, guess) for each in _METRICS]

    losses, scores = measure(truth, predicted)
    return {
        "n_rows": int((~np.isnan(truth)).any(1).sum()),
        "predicted_for": name,
        "costs": dict(zip(wanted, map(float, losses), strict=True)),
        "metrics": dict(zip(_METRICS, map(float, scores), strict=True)),
    }


def _of_label(name: str, truth: Any, predicted: Any) -> dict[str, Any]:
    hits, false_alarms, misses, rejections = (
        int(((truth == true) & (predicted == guess)).sum())
        for true, guess in ((1, 1), (0, 1), (1, 0), (0, 0))
    )
    support, chosen = hits + misses, hits + false_alarms
    return {
        "label": name,
        "known": support + false_alarms + rejections,
        "support": support,
        "predicted": chosen,
        "precision": hits / chosen if chosen else math.nan,
        "recall": hits / support if support else math.nan,
        "f1": 2 * hits / (support + chosen) if support + chosen else math.nan,
    }


def _print(found: dict[str, Any], format: str) -> None:
    aim = f", predicted for the cost {found['predicted_for']}" if found["predicted_for"] else ""
    rows = [(f"{name} loss", "lower", value) for name, value in found["costs"].items()]
    rows += [(name, "higher", value) for name, value in found["metrics"].items()]
    cells = [(name, better, tables.number(value, 4)) for name, better, value in rows]
    print(f"{found['n_rows']:,} rows with known labels{aim}.", end="\n\n")
    print(tables.render(["measure", "better", "value"], cells, format, text_columns=2), end="\n\n")
    print(shared.records(found["labels"], format))
