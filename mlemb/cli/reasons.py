"""Show the columns or words that moved one row's labels most, and the most similar rows.

Rows count from 1, as in the output of mlemb issues.

Examples:
  mlemb reasons films.mlemb new.csv --row 3 --training films.csv
  mlemb reasons films.mlemb films.csv --row 17 --label Comedy --top 10
"""

import argparse
from typing import Any

from mlemb import workflows
from mlemb.cli import options, shared
from mlemb.workflows import escaping, tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("--row", type=shared.count, required=True, metavar="N", help="the row of DATA to explain")
    add(
        "--label",
        action="append",
        dest="names",
        metavar="NAME",
        help="may be repeated (default: the row's predicted labels, or else its best scored one)",
    )
    add("--training", metavar="FILE", help="the rows to compare it with (default: those of DATA)")
    add("--top", type=shared.count, metavar="K", help="how many of each (default: 5)")
    options.add(parser, "model source --rules --text-model --image-model --json --plugin")


def main(*, json: bool, **given: Any) -> None:
    """Print two tables for each label."""
    found = workflows.reasons(**given)
    if json:
        return shared.print_json(found)
    paragraphs = []
    for each in found:
        title = f"{each['label']}: {each['decision']}, with a {each['kind']} of {each['score']:.3f}"
        effects = ((f["column"], f["value"], f"{f['effect']:+.3f}") for f in each["features"])
        paragraphs += [
            escaping.terminal(title),
            tables.render(["column", "value", "effect"], effects, text_columns=2),
            escaping.terminal(
                f"The most similar rows of {given.get('training', given['source'])}:"
            ),
            tables.records(each["similar"]),
        ]
    print(*paragraphs, sep="\n\n")
