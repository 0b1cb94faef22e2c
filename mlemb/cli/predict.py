"""Predict the labels of each row with a saved model, and write CSV or JSON Lines.

Examples:
  mlemb predict films.mlemb new.csv -o genres.csv
  mlemb predict films.mlemb new.csv --id Title --scores --expected-cost -o genres.csv
  mlemb predict films.mlemb new.csv --cost hamming --json
  zcat new.jsonl.gz | mlemb predict films.mlemb - --jsonl
"""

import argparse
import sys
from contextlib import nullcontext

from mlemb.cli import deciding, reading, shared

_NOT_CSV = ".arff .bz2 .gz .json .mat .mlemb .npz .parquet .tsv .xls .xlsx .xml .xz .zip"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    reading.add_model(parser)
    reading.add_data(parser, labels_help=None)
    add("-o", "--output", type=shared.path, metavar="FILE", help="default: standard output")
    add(
        "--id",
        action="append",
        default=[],
        dest="ids",
        metavar="COLUMN",
        help="a column to copy to the output; may be repeated",
    )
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
    add("--quiet", action="store_true", help="show no progress")


def main(arguments: argparse.Namespace) -> int:
    """Write one row of predictions for each row of the data, a block at a time."""
    output, is_lines = arguments.output, arguments.jsonl
    if output:
        shared.check_output(
            output, [arguments.data, arguments.model, arguments.cost, arguments.rules]
        )
        is_lines |= output.suffix.lower() in (".jsonl", ".ndjson")
        if output.suffix.lower() in _NOT_CSV.split():
            raise ValueError(f"--output is written as CSV or .jsonl, not as {output.suffix}.")

    from mlemb.experiments import predictions

    model, records, n_rows = reading.open_model(arguments), [], 0
    blocks = predictions.read_blocks(
        model, arguments.data, arguments.ids, **reading.options(arguments)
    )
    wanted = {
        "scores": arguments.scores,
        "risks": arguments.expected_cost,
        "top_k": arguments.top_k,
    }
    cost = deciding.cost(arguments)
    with shared.writing(output) if output else nullcontext() as file:
        for data, ids in blocks:
            outputs = model.predict(data, cost, **wanted)
            if arguments.json:
                records += predictions.as_records(model, ids, outputs)
            if file or not arguments.json:
                columns = predictions.as_columns(model, ids, outputs, arguments.form)
                text = (
                    predictions.as_json_lines(columns)
                    if is_lines
                    else predictions.as_csv(model, columns, header=not n_rows)
                )
                file.write(text.encode()) if file else sys.stdout.write(text)
            n_rows += data.Y.shape[0]
    if arguments.json:
        shared.print_json({"labels": model.labels, "rows": records})
    if not arguments.quiet:
        shared.tell(f"predicted {n_rows:,} rows")
    return 0
