"""Print a data set's size, its labels, and what each column is taken for.

Examples:
  mlemb describe digits
  mlemb describe films.csv                   (suggests which columns hold labels)
  mlemb describe films.csv --labels Genre --kind Year=category
"""

import argparse
import dataclasses
import shlex
from typing import Any

import mlemb.data
from mlemb.cli import reading, shared
from mlemb.data.errors import DataError, Option
from mlemb.experiments import escaping, tables

_FIGURES = {
    "n_rows": ("rows", ","),
    "n_features": ("feature columns", ","),
    "n_labels": ("labels", ","),
    "cardinality": ("cardinality (labels a row)", ".3f"),
    "density": ("density", ".3f"),
    "distinct_sets": ("distinct label sets", ","),
    "mean_imbalance": ("mean imbalance ratio", ".2f"),
    "max_imbalance": ("greatest imbalance ratio", ".2f"),
    "unknown_share": ("unknown labels", ".1%"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    reading.add_data(parser, labels_help="the label columns, such as Genre, a,b,c, tag_* or last:6")
    reading.add_kinds(parser)
    parser.add_argument("--json", action="store_true", help="print JSON in place of the tables")


def main(arguments: argparse.Namespace) -> int:
    """Read the data and describe them."""
    from mlemb.data.dataset import present_and_unknown
    from mlemb.features import table_report as columns

    data = _load(arguments)
    report = columns.report(data, dict(arguments.kinds))
    counts = zip(data.label_names, *(m.getnnz(0) for m in present_and_unknown(data.Y)), strict=True)
    found = dataclasses.asdict(mlemb.data.describe(data)) | {
        "labels": [{"label": name, "support": int(n), "unknown": int(u)} for name, n, u in counts],
        "columns": report,
        "label_candidates": [] if data.label_names else columns.label_candidates(data, report),
    }
    if arguments.json:
        shared.print_json(found)
        return 0
    parts = [_figures(data.name, found), shared.column_table(report) if report else ""]
    parts.append(shared.records(found["labels"]) if data.label_names else _advice(found))
    print(*filter(None, parts), sep="\n\n")
    return 0


def _load(arguments: argparse.Namespace) -> "mlemb.data.Dataset":
    try:
        return reading.load(arguments)
    except DataError as error:
        if arguments.labels is not None or Option("labels") not in error.args:
            raise
    return reading.load(arguments, labels=[])


def _figures(name: str, found: dict[str, Any]) -> str:
    shown = list(_FIGURES.items())[: None if found["labels"] else 2]
    rows = [(title, format(found[key], style)) for key, (title, style) in shown]
    return tables.render([name, ""], [row for row in rows if row[1] != "nan"])


def _advice(found: dict[str, Any]) -> str:
    lines = [
        escaping.terminal(f"  --labels {shlex.quote(each['labels'])}  ({each['why']})")
        for each in found["label_candidates"]
    ]
    if not lines:
        return "No labels were read. Name their columns with --labels, as in a,b,c or last:6."
    return "\n".join(["No labels were read. These may hold them:", *lines])
