"""List the labels of a data set that are likeliest wrong, as CSV.

It fits mincost, which scores each row by models that have not seen it. Rows count from 1.

Examples:
  mlemb issues films.csv --labels Genre --id Title
  mlemb issues tickets.csv --labels tags --groups customer --top 500 -o doubts.csv
"""

import argparse
from typing import Any

from mlemb import workflows
from mlemb.cli import options, shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("-o", "--output", metavar="CSV", help="default: standard output")
    add("--top", type=shared.count, metavar="K", help="how many to list (default: 50)")
    add("--id", metavar="COLUMN", help="a column to copy to the output; it is no feature")
    options.add(parser, "source --labels --kind --groups --set --text-model --image-model")
    options.add(parser, "--descriptions --seed --json --quiet --plugin")


def main(*, json: bool, output: str | None = None, **given: Any) -> None:
    """Write one line for each doubtful label."""
    found = workflows.issues(output=output or (None if json else "-"), **given)
    if json:
        shared.print_json(found.to_dict("records"))
