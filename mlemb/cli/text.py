"""The options for raw text."""

import argparse
from collections.abc import Callable
from typing import Any

from mlemb import data
from mlemb.cli import shared
from mlemb.data.errors import within

_METHODS = {
    "text_model": ("mincost", "dual"),
    "fine_tune": ("mincost",),
    "descriptions": ("mincost", "dual"),
}


def add_settings(parser: argparse.ArgumentParser, *, can_fine_tune: bool = True) -> None:
    """Declare the settings of ``MinCostClassifier`` and ``DualEncoder`` for text."""
    add = parser.add_argument_group("text (mincost and dual)").add_argument
    add("--text-model", metavar="NAME", help="a pretrained model on Hugging Face, or its folder")
    if can_fine_tune:
        add("--fine-tune", action="store_true", help="train that model too (mincost only)")
    add_descriptions(add)


def add_descriptions(add: Callable[..., Any]) -> None:
    """Declare ``--descriptions``."""
    add(
        "--descriptions",
        type=shared.path,
        metavar="FILE",
        help="a table with a column label, and one or more columns of descriptions",
    )


def settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those that were given."""
    found = {name: vars(arguments).get(name) for name in _METHODS}
    given: dict[str, Any] = {k: value for k, value in found.items() if value not in (None, False)}
    method = vars(arguments).get("method", "mincost")
    for name in given:
        if method not in _METHODS[name]:
            flag, methods = name.replace("_", "-"), " and ".join(_METHODS[name])
            raise ValueError(f"--{flag} is for {methods}, not {method}.")
    if "descriptions" in given:
        given["descriptions"] = descriptions(arguments)
    return given


def descriptions(arguments: argparse.Namespace) -> dict[str, list[str]]:
    """Each label's descriptions in the file that was given, if any."""
    with within("--descriptions"):
        return data.read_descriptions(arguments.descriptions) if arguments.descriptions else {}
