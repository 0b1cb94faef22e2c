"""Print a data set's size, its labels, and what each column is taken for.

Examples:
  mlemb describe digits
  mlemb describe films.csv                   (suggests which columns hold labels)
  mlemb describe films.csv --labels Genre --kind Year=category
"""

import argparse
import shlex
from typing import Any

from mlemb import workflows
from mlemb.cli import options, shared
from mlemb.workflows import escaping, tables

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
    options.add(parser, "source --labels --kind --json")


def main(*, json: bool, **given: Any) -> None:
    """Print the figures, the columns and the labels."""
    found = workflows.describe(**given)
    if json:
        return shared.print_json(found)
    parts = [_figures(found), shared.column_table(found["columns"])]
    parts.append(tables.records(found["labels"]) or _advice(found))
    print(*filter(None, parts), sep="\n\n")


def _figures(found: dict[str, Any]) -> str:
    shown = list(_FIGURES.items())[: None if found["labels"] else 2]
    rows = [(title, format(found[key], style)) for key, (title, style) in shown]
    return tables.render([found["name"], ""], [row for row in rows if row[1] != "nan"])


def _advice(found: dict[str, Any]) -> str:
    lines = [
        escaping.terminal(f"  --labels {shlex.quote(each['labels'])}  ({each['why']})")
        for each in found["label_candidates"]
    ]
    if not lines:
        return "No labels were read. Name their columns with --labels, as in a,b,c or last:6."
    return "\n".join(["No labels were read. These may hold them:", *lines])
