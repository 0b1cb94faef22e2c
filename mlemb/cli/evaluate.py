"""Measure a saved model on labelled rows, overall and for each label.

Use rows that the model was not fitted on.

Examples:
  mlemb evaluate films.mlemb held-out.csv
  mlemb evaluate films.mlemb held-out.csv --cost hamming --json
  mlemb evaluate scene.mlemb scene --part test --format markdown
"""

import argparse
from typing import Any

from mlemb.cli import deciding, reading, shared
from mlemb.experiments import tables

_TRIAGE = {
    "precision": ("precision of the accepted", "higher"),
    "recall": ("recall of the not rejected", "higher"),
    "referred": ("share referred", "lower"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    reading.add_model(parser)
    reading.add_data(parser, labels_help="the label columns (default: as in the training file)")
    formats = [name for name in tables.FORMATS if name != "csv"]
    add("--format", choices=formats, default="terminal", help="of the tables")
    add("--json", action="store_true", help="print JSON in place of the tables")
    add("--quiet", action="store_true", help="show no progress")


def main(arguments: argparse.Namespace) -> int:
    """Predict, and compare with the labels that are known."""
    model = reading.open_model(arguments)
    data = reading.load(arguments, like=model.like())
    if not arguments.quiet:
        shared.tell(f"predicting {data.Y.shape[0]:,} rows")
    found = model.evaluate(data, deciding.cost(arguments))
    if arguments.json:
        shared.print_json(found)
    else:
        _print(found, arguments.format)
    return 0


def _print(found: dict[str, Any], format: str) -> None:
    aim = f", predicted for the cost {found['predicted_for']}" if found["predicted_for"] else ""
    rows = [(f"{name} loss", "lower", value) for name, value in found["costs"].items()]
    rows += [(name, "higher", value) for name, value in found["metrics"].items()]
    rows += [(*_TRIAGE[name], value) for name, value in found.get("triage", {}).items()]
    cells = [(name, better, tables.number(value, 4)) for name, better, value in rows]
    print(f"{found['n_rows']:,} rows with known labels{aim}.", end="\n\n")
    print(tables.render(["measure", "better", "value"], cells, format, text_columns=2), end="\n\n")
    print(shared.records(found["labels"], format))
