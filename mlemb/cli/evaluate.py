"""Measure a saved model on labelled rows, overall and for each label.

Use rows that the model was not fitted on.

Examples:
  mlemb evaluate films.mlemb held-out.csv
  mlemb evaluate films.mlemb held-out.csv --cost hamming --json
  mlemb evaluate subjects.mlemb dev.jsonl.gz --k 5,20
  mlemb evaluate scene.mlemb scene --part test --format markdown
"""

import argparse
from typing import Any

from mlemb import workflows
from mlemb.cli import options, shared
from mlemb.workflows import tables

_MOST_LABELS, _WORST_LABELS = 50, 20
_TRIAGE = {
    "precision": ("precision of the accepted", "higher"),
    "recall": ("recall of the not rejected", "higher"),
    "referred": ("share referred", "lower"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    options.add(parser, "model source --labels --cost --rules --text-model --json --quiet --plugin")
    add(
        "--k",
        type=lambda text: [shared.count(each.strip()) for each in text.split(",")],
        metavar="K,K",
        help="how many best scored labels count for precision, recall and nDCG (default: 1,3,5,20)",
    )
    formats = [name for name in tables.FORMATS if name != "csv"]
    add("--format", choices=formats, default="terminal", help="of the tables")


def main(*, json: bool, format: str, **given: Any) -> None:
    """Print the tables of sets, of the ranking and of the labels."""
    found = workflows.evaluate(**given)
    if json:
        return shared.print_json(found)
    aim = f", predicted for the cost {found['predicted_for']}" if found["predicted_for"] else ""
    rows = [(f"{name} loss", "lower", value) for name, value in found["costs"].items()]
    rows += [(name, "higher", value) for name, value in found["metrics"].items()]
    rows += [(*_TRIAGE[name], value) for name, value in found.get("triage", {}).items()]
    cells = [(name, better, tables.number(value, 4)) for name, better, value in rows]
    print(f"{found['n_rows']:,} rows with known labels{aim}.", end="\n\n")
    print(tables.render(["measure", "better", "value"], cells, format, text_columns=2), end="\n\n")
    print(_ranking(found, format), end="\n\n")
    labels = found["labels"]
    if format == "terminal" and len(labels) > _MOST_LABELS:
        print(f"The {_WORST_LABELS} of {len(labels):,} labels with most errors; --json has all.\n")
        labels = sorted(labels, key=_errors, reverse=True)[:_WORST_LABELS]
    print(shared.records(labels, format))


def _ranking(found: dict[str, Any], format: str) -> str:
    """A row for each figure at k, with a column for all labels and one for each band."""
    bands = found.get("by_frequency", [])
    header = ["measure", "all labels", *(f"{band['training_rows']} rows" for band in bands)]
    sizes = ("labels", "support") if bands else ()
    rows = [
        [key, f"{sum(b[key] for b in bands):,}", *(f"{b[key]:,}" for b in bands)] for key in sizes
    ]
    for name in found["ranking"]:
        rows.append([name, *(tables.number(each[name], 4) for each in (found["ranking"], *bands))])
    return tables.render(header, rows, format)


def _errors(label: dict[str, Any]) -> int:
    """A label's misses and false alarms."""
    sizes = label["support"] + label["predicted"]
    return sizes and round(sizes * (1 - label["f1"]))
