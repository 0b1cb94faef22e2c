"""Give a saved model new labels, from their names or descriptions, with no rows and no new fit.

Examples:
  mlemb add-labels tickets.mlemb --descriptions new-labels.csv -o tickets-2.mlemb
  mlemb add-labels recipes.mlemb --label oven --label "slow cooker" -o recipes.mlemb
"""

import argparse
from typing import Any

from mlemb import workflows
from mlemb.cli import options, shared
from mlemb.data.errors import show_some
from mlemb.workflows import escaping


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FILE", help="the new model, which may be MODEL")
    add(
        "--label",
        action="append",
        dest="names",
        metavar="NAME",
        help="a label that goes by its name; may be repeated",
    )
    options.add(parser, "model --descriptions --rules --text-model --json --plugin")


def main(*, json: bool, **given: Any) -> None:
    """Append the labels, and say which."""
    found = workflows.add_labels(**given)
    if json:
        return shared.print_json(found)
    new = found["appended_labels"]
    size = f"{len(found['labels']):,} labels, {len(new):,} of them new"
    print(escaping.terminal(f"Saved {found['model']}: {size}: {show_some(new, 3)}."))
