"""Train a model on all rows of a data set, and save it.

Examples:
  mlemb fit films.csv --labels Genre -o films.mlemb
  mlemb fit survey.xlsx --labels last:6 --kind zip=category --cost hamming -o survey.mlemb
  mlemb fit tickets.csv --labels tags --text-model sentence-transformers/all-MiniLM-L6-v2 -o t.mlemb
  mlemb fit scene --part train --method facle --set alpha=0.5 -o scene.mlemb
"""

import argparse
from typing import Any

from mlemb import workflows
from mlemb.cli import options, shared
from mlemb.data.errors import show_some
from mlemb.estimators.registry import METHODS
from mlemb.workflows import escaping

_PROMISES = {
    "--precision": "accept labels so that this share of them is true, and refer the doubtful ones",
    "--recall": "reject labels so that this share of the true ones is kept, and refer the doubtful",
    "--confidence": "the probability that both promises hold",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="MODEL", help="the file to write")
    options.add(parser, "source --labels --kind --groups")
    add("--method", metavar="NAME", help=f"mincost by default: {', '.join(METHODS)}, or a plug-in")
    add("--time-limit", type=float, metavar="SECONDS", help="trade accuracy for time (mincost)")
    options.add(parser, "--cost --rules --set --text-model")
    add("--fine-tune", action="store_true", help="train the text model too (mincost)")
    options.add(parser, "--descriptions --seed --json --quiet --plugin")
    group = parser.add_argument_group("triage (with any of these, the others are 0.9)")
    for flag, text in _PROMISES.items():
        group.add_argument(flag, type=float, metavar="SHARE", help=text)


def main(*, json: bool, **given: Any) -> None:
    """Fit and save the model, and say what it learnt from."""
    found = workflows.fit(**given)
    if json:
        return shared.print_json(found)
    if found["columns"]:
        print(shared.column_table(found["columns"]), end="\n\n")
    if "triage" in found:
        shares = ", ".join(f"{share:.1%} {name}" for name, share in found["triage"].items())
        print(f"Of the labels of {found['n_held_out']:,} held-out rows: {shares}.")
    if new := found["appended_labels"]:
        line = f"Appended {len(new):,} described label(s) with no rows: {show_some(new, 3)}."
        print(escaping.terminal(line))
    size = f"{found['n_rows']:,} rows and {len(found['labels']) - len(new):,} labels"
    print(escaping.terminal(f"Saved {found['model']}: {found['method']}, fitted on {size}."))
