"""Show the columns or words that moved one row's labels most, and the most similar rows.

Rows count from 1, as in the output of mlemb issues.

Examples:
  mlemb reasons films.mlemb new.csv --row 3 --training films.csv
  mlemb reasons films.mlemb films.csv --row 17 --label Comedy --top 10
"""

import argparse

from mlemb import data
from mlemb.cli import reading, shared
from mlemb.experiments import escaping, tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    reading.add_model(parser, takes_cost=False)
    reading.add_data(parser, labels_help=None)
    add("--row", type=shared.count, required=True, metavar="N", help="the row of DATA to explain")
    add(
        "--label",
        action="append",
        default=[],
        dest="explained",
        metavar="NAME",
        help="may be repeated (default: the row's predicted labels, or else its best scored one)",
    )
    add(
        "--training",
        metavar="FILE",
        help="the rows to compare it with (default: the other rows of DATA)",
    )
    add("--top", type=shared.count, default=5, metavar="K", help="how many of each (default: 5)")
    add("--json", action="store_true", help="print JSON in place of the tables")


def main(arguments: argparse.Namespace) -> int:
    """Print two tables for each label."""
    from mlemb.experiments.explaining import explain_row

    model = reading.open_model(arguments)
    rows, training = reading.load(arguments, like=model.like()), None
    if arguments.training:
        options = reading.options(arguments)
        training = data.load(arguments.training, **options, like=model.like())
    found = explain_row(model, rows, arguments.row, arguments.explained, training, arguments.top)
    if arguments.json:
        shared.print_json(found)
        return 0
    kind = "probability" if hasattr(model.classifier, "predict_proba") else "score"
    paragraphs = []
    for each in found:
        title = f"{each['label']}: {each['decision']}, with a {kind} of {each['score']:.3f}"
        effects = (
            (one["column"], one["value"], f"{one['effect']:+.3f}") for one in each["features"]
        )
        paragraphs += [
            escaping.terminal(title),
            tables.render(["column", "value", "effect"], effects, text_columns=2),
            escaping.terminal(f"The most similar rows of {(training or rows).name}:"),
            shared.records(each["similar"]),
        ]
    print(*paragraphs, sep="\n\n")
    return 0
