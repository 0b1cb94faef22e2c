"""Predict the labels of each row with a saved model, and write CSV or JSON Lines.

Examples:
  mlemb predict films.mlemb new.csv -o genres.csv
  mlemb predict films.mlemb new.csv --id Title --scores --expected-cost -o genres.csv
  mlemb predict films.mlemb new.csv --cost hamming --json
  zcat new.jsonl.gz | mlemb predict films.mlemb - --jsonl
"""

import argparse
from typing import Any

from mlemb import workflows
from mlemb.cli import options, shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="default: standard output")
    add("--id", action="append", dest="ids", metavar="COLUMN", help="one to copy; may be repeated")
    add(
        "--as",
        choices=("tags", "indicators"),
        dest="form",
        help="one column of tags, or a 0/1 column a label (default: as in the training file)",
    )
    add("--top-k", type=shared.count, metavar="K", help="give each row its K best scored labels")
    add("--scores", action="store_true", help="add each label's probability, or else its score")
    add("--expected-cost", action="store_true", help="add each row's expected cost (mincost only)")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--json", action="store_true", help="print one JSON document in place of CSV")
    either("--jsonl", action="store_true", help="write JSON Lines, as -o NAME.jsonl does")
    options.add(parser, "model source --cost --rules --text-model --image-model")
    options.add(parser, "--quiet --plugin")


def main(*, json: bool, output: str | None = None, **given: Any) -> None:
    """Write one row of predictions for each row of the data."""
    found = workflows.predict(output=output or (None if json else "-"), keep_rows=json, **given)
    if json:
        shared.print_json(found)
