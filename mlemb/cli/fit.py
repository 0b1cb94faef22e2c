"""Train a model on all rows of a data set, save it, and say how good it is.

Examples:
  mlemb fit films.csv --labels Genre -o films.mlemb
  mlemb fit survey.xlsx --labels last:6 --kind zip=category --cost hamming -o survey.mlemb
  mlemb fit tickets.csv --labels tags --text-model sentence-transformers/all-MiniLM-L6-v2 -o t.mlemb
  mlemb fit photos.csv --labels tags --image-model facebook/dinov2-small -o photos.mlemb
  mlemb fit scene --part train --method facle --set alpha=0.5 -o scene.mlemb
"""

import argparse
from typing import Any

from mlemb import workflows
from mlemb.cli import options, shared
from mlemb.data.errors import show_some
from mlemb.estimators.registry import METHODS
from mlemb.workflows import escaping, tables

_MOST_COLUMNS = 20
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
    options.add(parser, "--cost --rules --set --text-model --image-model")
    tuning = "train the pretrained model too; or --set 'fine_tune={epochs=5, batch_size=32}'"
    add("--fine-tune", action="store_true", help=tuning)
    trial = "rows on which a second fit measures methods but mincost (default: 0.2; 0 for none)"
    add("--holdout", type=float, metavar="SHARE", help=trial)
    options.add(parser, "--descriptions --seed --json --quiet --plugin")
    group = parser.add_argument_group("triage (with any of these, the others are 0.9)")
    for flag, text in _PROMISES.items():
        group.add_argument(flag, type=float, metavar="SHARE", help=text)


def main(*, json: bool, **given: Any) -> None:
    """Fit and save the model, and say what it learnt from and how well."""
    found = workflows.fit(**given)
    if json:
        return shared.print_json(found)
    for part in filter(None, [_columns(found["columns"]), _quality(found)]):
        print(part, end="\n\n")
    if "triage" in found:
        shares = ", ".join(f"{share:.1%} {name}" for name, share in found["triage"].items())
        print(f"Of the labels of {found['n_held_out']:,} held-out rows: {shares}.")
    if new := found["appended_labels"]:
        line = f"Appended {len(new):,} described label(s) with no rows: {show_some(new, 3)}."
        print(escaping.terminal(line))
    if count := found["n_unlabelled"]:
        print(f"Left out {count:,} row(s) whose labels are all unknown.")
    size = f"{found['n_rows']:,} rows and {len(found['labels']) - len(new):,} labels"
    print(escaping.terminal(f"Saved {found['model']}: {found['method']}, fitted on {size}."))


def _columns(columns: list[dict[str, Any]]) -> str:
    """Of many columns, those of one kind share a line. Those that are left out stay apart."""
    lines: dict[Any, list[dict[str, Any]]] = {}
    for each in columns:
        key = (each["kind"], not each["features"]) if len(columns) > _MOST_COLUMNS else len(lines)
        lines.setdefault(key, []).append(each)
    return shared.column_table([*map(_merged, lines.values())])


def _merged(columns: list[dict[str, Any]]) -> dict[str, Any]:
    names, notes = [c["column"] for c in columns], {c["note"] for c in columns}
    return columns[0] | {
        "column": show_some(names, 3 if len(names[0]) < 16 else 1) if names[1:] else names[0],
        "note": notes.pop() if len(notes) == 1 else "",
        "features": sum(c["features"] for c in columns),
    }


def _quality(found: dict[str, Any]) -> str:
    if (held := found["held_out"]) is None:
        return "" if "triage" in found else "Not measured: that takes ten held-out rows."
    header = [f"on {held['rows']:,} held-out rows", "this model", "always the commonest labels"]
    names = {"cost": f"expected cost ({held['row_cost']} loss)", "f1": "F1"}
    rows = [(names[k], tables.cell(held[k]), tables.cell(held[f"baseline_{k}"])) for k in names]
    return tables.render(header, rows)
