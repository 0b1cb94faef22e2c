"""List the labels of a data set that are likeliest wrong, as CSV.

It fits mincost, which judges each row by models that have not seen it. Rows count from 1.

Examples:
  mlemb issues films.csv --labels Genre --id Title
  mlemb issues tickets.csv --labels tags --groups customer --top 500 -o doubts.csv
"""

import argparse

from mlemb.cli import reading, shared, text
from mlemb.experiments import tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    reading.add_data(parser, labels_help="the label columns, such as Genre, a,b,c, tag_* or last:6")
    reading.add_kinds(parser)
    add("-o", "--output", type=shared.path, metavar="CSV", help="default: standard output")
    add("--top", type=shared.count, default=50, metavar="K", help="how many to list (default: 50)")
    add("--id", metavar="COLUMN", help="a column to copy to the output; it is no feature")
    add("--groups", metavar="COLUMN", help="what tells the rows of one customer or document")
    text.add_settings(parser, can_fine_tune=False)
    shared.add_settings(add, "a setting of mincost")
    add("--seed", type=int, default=0, help="seeds the fit (default: 0)")
    add("--json", action="store_true", help="print JSON in place of CSV")
    add("--quiet", action="store_true", help="show no progress")


def main(arguments: argparse.Namespace) -> int:
    """Fit, and write one line for each doubtful label."""
    if arguments.output:
        inputs = [arguments.data, arguments.labels, arguments.descriptions]
        shared.check_output(arguments.output, inputs)

    from mlemb.data.selection import select
    from mlemb.experiments.dataset_model import DatasetModel, new_classifier

    settings = dict(arguments.settings) | text.settings(arguments)
    classifier = new_classifier("mincost", None, settings, arguments.seed)
    kinds, copied = dict(arguments.kinds), [arguments.id] if arguments.id else []
    as_text = [*shared.names(arguments.text_columns or ""), *copied]
    data = reading.load(arguments, **{"text_columns": as_text} if copied else {})
    if copied and not hasattr(data.X, "columns"):
        raise ValueError(f"--id needs a table, but {data.name} is a matrix of numbers.")
    ids = [data.feature_names[i] for i in select(copied, data.feature_names)] if copied else []
    if not arguments.quiet:
        shared.tell(f"fitting mincost on {data.Y.shape[0]:,} rows")
    shared.cache_compilations()
    kinds |= dict.fromkeys(ids, "skip")
    model = DatasetModel.fit(classifier, data, kinds, groups=arguments.groups)
    issues = model.classifier.label_issues(arguments.top)
    for name in ids:
        issues.insert(1, "id", data.X[name].fillna("").to_numpy()[issues["row"]])
    issues = issues.assign(row=issues["row"] + 1).round({"probability": 6})
    table = tables.render(list(issues), issues.itertuples(index=False), "csv")
    if arguments.output:
        with shared.writing(arguments.output) as file:
            file.write(f"{table}\n".encode())
    if arguments.json:
        shared.print_json(issues.to_dict("records"))
    elif not arguments.output:
        print(table)
    return 0
