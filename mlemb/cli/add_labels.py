"""Give a saved model new labels, from their names or descriptions, with no rows and no new fit.

Examples:
  mlemb add-labels tickets.mlemb --descriptions new-labels.csv -o tickets-2.mlemb
  mlemb add-labels recipes.mlemb --label oven --label "slow cooker" -o recipes.mlemb
"""

import argparse
from collections import Counter

from mlemb.cli import fit, shared, text
from mlemb.data.errors import show_some
from mlemb.experiments import escaping


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("model", type=shared.path, metavar="MODEL", help="a model of mincost or dual")
    add(
        "-o",
        "--output",
        type=shared.path,
        required=True,
        metavar="NEW_MODEL",
        help="the file to write, which may be MODEL",
    )
    text.add_descriptions(add)
    add(
        "--label",
        action="append",
        default=[],
        dest="names",
        metavar="NAME",
        help="a label that goes by its name; may be repeated",
    )
    add("--text-model", metavar="NAME", help="another copy of the model's frozen text model")
    add("--json", action="store_true", help="print JSON in place of the summary")


def main(arguments: argparse.Namespace) -> int:
    """Append the labels, those of the file first, and save the model."""
    shared.check_output(arguments.output, [arguments.descriptions])
    fit.check_replaceable(arguments.output)
    new = _new_labels(arguments)

    from mlemb.experiments.dataset_model import DatasetModel

    shared.cache_compilations()
    model = DatasetModel.read(arguments.model, arguments.text_model)
    model.add_labels(new)
    model.write(arguments.output)
    if arguments.json:
        summary = {"model": str(arguments.output), "labels": model.labels}
        shared.print_json(summary | {"appended_labels": list(new)})
    else:
        size = f"{len(model.labels):,} labels, {len(new):,} of them new"
        print(escaping.terminal(f"Saved {arguments.output}: {size}: {show_some(list(new), 3)}."))
    return 0


def _new_labels(arguments: argparse.Namespace) -> dict[str, list[str]]:
    described = text.descriptions(arguments)
    names = [*described, *(" ".join(name.split()) for name in arguments.names)]
    if not names:
        raise ValueError("Name the new labels with --descriptions FILE or --label NAME.")
    if "" in names:
        raise ValueError("--label needs a name that is not blank.")
    counts = Counter(map(str.casefold, names))
    if twice := [name for name in dict.fromkeys(names) if counts[name.casefold()] > 1]:
        raise ValueError(f"These labels are given more than once: {show_some(twice)}.")
    return {name: described.get(name, []) for name in names}
