"""Measure a saved model on labelled rows that it was not fitted on.

Examples:
  mlemb evaluate films.mlemb held-out.csv --report report.html
  mlemb evaluate films.mlemb held-out.csv --cost hamming --json
  mlemb evaluate subjects.mlemb dev.jsonl.gz --k 5,20 --all
  mlemb evaluate scene.mlemb scene --part test --format markdown
"""

import argparse
from typing import Any

from mlemb import workflows
from mlemb.cli import options, shared
from mlemb.workflows import reports, tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("--report", metavar="FILE.html", help="write a page with plots, mistakes and worst rows")
    add("--all", action="store_true", help="print every label, the bands and the confusions too")
    add(
        "--k",
        type=lambda text: [shared.count(each.strip()) for each in text.split(",")],
        metavar="K,K",
        help="how many best scored labels count for precision, recall and nDCG (default: 1,3,5,20)",
    )
    formats = [name for name in tables.FORMATS if name != "csv"]
    add("--format", choices=formats, default="terminal", help="all but terminal imply --all")
    options.add(parser, "model source --labels --cost --rules --text-model --image-model")
    options.add(parser, "--json --quiet --plugin")


def main(*, json: bool, format: str, all: bool, **given: Any) -> None:
    """Print the summary and the labels that cost most."""
    found = workflows.evaluate(**given)
    if json:
        return shared.print_json(found)
    print(reports.as_text(found, format, all or format != "terminal"))
