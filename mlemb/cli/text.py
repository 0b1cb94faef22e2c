"""The options for raw text."""

import argparse
from pathlib import Path
from typing import Any

from mlemb import data
from mlemb.cli import shared
from mlemb.data.errors import DataError, show_some, within


def add_settings(parser: argparse.ArgumentParser, *, can_fine_tune: bool = True) -> None:
    """Declare the settings of ``MinCostClassifier`` for text."""
    add = parser.add_argument_group("text (mincost only)").add_argument
    add("--text-model", metavar="NAME", help="a pretrained model on Hugging Face, or its folder")
    if can_fine_tune:
        add("--fine-tune", action="store_true", help="train that model, and do not keep it frozen")
    add(
        "--descriptions",
        type=shared.path,
        metavar="FILE",
        help="a table with the columns label and description",
    )


def settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those that were given."""
    names = ("text_model", "fine_tune", "descriptions")
    found = {name: vars(arguments).get(name) for name in names}
    given: dict[str, Any] = {k: value for k, value in found.items() if value not in (None, False)}
    if given and (method := vars(arguments).get("method", "mincost")) != "mincost":
        raise ValueError(f"--{next(iter(given)).replace('_', '-')} is for mincost, not {method}.")
    if "descriptions" in given:
        given["descriptions"] = _descriptions(given["descriptions"])
    return given


def _descriptions(path: Path) -> dict[str, str]:
    with within("--descriptions"):
        table = data.load(path, labels=[], text_columns="re:.").X
        table = table.rename(columns=lambda name: str(name).strip().lower())
        if absent := [name for name in ("label", "description") if name not in table]:
            raise DataError(f"the file lacks the columns {show_some(absent)}")
        if twice := table["label"][table["label"].duplicated()].tolist():
            raise DataError(f"there is more than one row for {show_some(twice)}")
    return dict(zip(table["label"], table["description"].fillna(""), strict=True))
