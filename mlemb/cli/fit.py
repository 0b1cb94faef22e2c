"""Train a model on all rows of a data set, and save it.

Examples:
  mlemb fit films.csv --labels Genre -o films.mlemb
  mlemb fit survey.xlsx --labels last:6 --kind zip=category --cost hamming -o survey.mlemb
  mlemb fit tickets.csv --labels tags --text-model sentence-transformers/all-MiniLM-L6-v2 -o t.mlemb
  mlemb fit scene --part train --method facle --set alpha=0.5 -o scene.mlemb
"""

import argparse
import time
import zipfile
from pathlib import Path
from typing import Any

from mlemb.cli import deciding, reading, shared, text
from mlemb.data.errors import show_some
from mlemb.estimators.registry import METHODS
from mlemb.experiments import escaping


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add(
        "-o", "--output", type=shared.path, required=True, metavar="MODEL", help="the file to write"
    )
    reading.add_data(parser, labels_help="the label columns, such as Genre, a,b,c, tag_* or last:6")
    reading.add_kinds(parser)
    add(
        "--method",
        default="mincost",
        metavar="NAME",
        help=f"one of {', '.join(METHODS)}, or a plug-in's (default: mincost)",
    )
    deciding.add_goal(parser, "f1")
    deciding.add_promises(parser)
    text.add_settings(parser)
    shared.add_settings(add, "a setting of the method")
    add("--groups", metavar="COLUMN", help="what tells the rows of one customer or document")
    add("--seed", type=int, default=0, help="seeds the fit (default: 0)")
    add("--json", action="store_true", help="print JSON in place of the summary")
    add("--quiet", action="store_true", help="show no progress")


def main(arguments: argparse.Namespace) -> int:
    """Fit and save the model, and say what it learnt from."""
    shared.check_output(
        arguments.output, [arguments.data, arguments.labels, arguments.descriptions]
    )
    check_replaceable(arguments.output)

    if arguments.method not in METHODS:
        arguments.method = arguments.method.lower()
    if arguments.method not in METHODS:
        raise ValueError(f"--method must be one of {', '.join(METHODS)}, not {arguments.method!r}.")

    from mlemb.experiments.dataset_model import DatasetModel, new_classifier

    settings = dict(arguments.settings) | text.settings(arguments)
    classifier = new_classifier(
        arguments.method,
        deciding.cost(arguments),
        settings,
        arguments.seed,
        deciding.rules(arguments),
    )
    data = reading.load(arguments)
    size = f"{data.Y.shape[0]:,} rows and {len(data.label_names):,} labels"
    if not arguments.quiet:
        shared.tell(f"fitting {arguments.method} on {size}")
        if "verbose" in classifier.get_params():
            classifier.set_params(verbose=settings.get("verbose", "auto"))
    shared.cache_compilations()
    start = time.perf_counter()
    model = DatasetModel.fit(
        classifier,
        data,
        dict(arguments.kinds),
        arguments.encoding,
        arguments.groups,
        deciding.promises(arguments),
    )
    seconds = time.perf_counter() - start
    model.write(arguments.output)
    appended = model.labels[len(data.label_names) :]
    summary: dict[str, Any] = {
        "model": str(arguments.output),
        "method": arguments.method,
        "cost": getattr(classifier, "cost", None),
        "n_rows": data.Y.shape[0],
        "n_features": getattr(model.classifier, "n_features_in_", None),
        "labels": model.labels,
        "appended_labels": appended,
        "columns": model.columns(),
        "seconds": round(seconds, 3),
    }
    if triage := model.triage:
        summary["triage"] = triage.referrals([triage.get_params()["precision"]]).iloc[0].to_dict()
    if arguments.json:
        shared.print_json(summary)
        return 0
    if summary["columns"]:
        print(shared.column_table(summary["columns"]), end="\n\n")
    if triage:
        shares = ", ".join(f"{share:.1%} {name}" for name, share in summary["triage"].items())
        print(f"Of the labels of {len(triage.calibration_labels_):,} held-out rows: {shares}.")
    if appended:
        line = (
            f"Appended {len(appended):,} described label(s) with no rows: {show_some(appended, 3)}."
        )
        print(escaping.terminal(line))
    print(escaping.terminal(f"Saved {arguments.output}: {arguments.method}, fitted on {size}."))
    return 0


def check_replaceable(path: Path) -> None:
    """Only a model may be replaced. Another file may be data, even the XML beside an ARFF file."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a device or a pipe. Name a file to write.")
    if not path.exists() or not path.stat().st_size or path.suffix == ".mlemb":
        return
    try:
        with zipfile.ZipFile(path) as archive:
            archive.getinfo("mlemb.json")
    except (zipfile.BadZipFile, KeyError):
        raise ValueError(f"{path} exists and is not a model. Choose another --output.") from None
