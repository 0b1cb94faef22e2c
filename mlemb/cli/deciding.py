"""The options that say what to decide for: a cost, rules, or a promise."""

import argparse
import re
import tomllib
from typing import Any

from mlemb import data
from mlemb.cli import shared
from mlemb.data.errors import DataError, parsing, show_some, within

_PRICES = ["false_positive", "false_negative"]
_PROMISES = {
    "precision": "accept labels so that this share of them is true, and refer the doubtful ones",
    "recall": "reject labels so that this share of the true ones is kept, and refer the doubtful",
    "confidence": "the probability that both promises hold",
}


def add_goal(parser: argparse.ArgumentParser, default_cost: str) -> None:
    """Declare ``--cost`` and ``--rules``."""
    parser.add_argument(
        "--cost",
        help="f1, hamming, jaccard, rank, subset, such as f2, macro_f1, micro_f1, a TOML table, or "
        f"a CSV file of prices (default: {default_cost})",
    )
    add_rules(parser)


def add_rules(parser: argparse.ArgumentParser) -> None:
    """Declare ``--rules``."""
    parser.add_argument(
        "--rules", type=shared.path, metavar="FILE", help="TOML with implies and excludes, or XML"
    )


def add_promises(parser: argparse.ArgumentParser) -> None:
    """Declare the settings of ``Triage``."""
    group = parser.add_argument_group("triage (with any of these, the others are 0.9)")
    for name, text in _PROMISES.items():
        group.add_argument(f"--{name}", type=float, metavar="SHARE", help=text)


def promises(arguments: argparse.Namespace) -> dict[str, float]:
    """Those that were given."""
    given = {name: value for name in _PROMISES if (value := vars(arguments)[name]) is not None}
    if given and arguments.cost is not None and arguments.method == "mincost":
        raise ValueError(
            f"--{next(iter(given))} decides by mincost's probabilities, which no cost changes. "
            "Leave out --cost."
        )
    return given


def rules(arguments: argparse.Namespace) -> Any:
    """The rules of the file that was given, or None."""
    return arguments.rules and data.read_rules(arguments.rules)


def cost(arguments: argparse.Namespace) -> str | dict[str, Any] | None:
    """A cost's name or its description, or None."""
    if (text := arguments.cost) is None:
        return None
    if text.lstrip().startswith("{"):
        with within("--cost"), parsing("TOML"):
            return dict(tomllib.loads(f"cost = {text}")["cost"])
    return _prices(text) if text.lower().endswith((".csv", ".tsv", ".xlsx")) else str(text)


def _prices(path: str) -> dict[str, Any]:
    with within("--cost"):
        headers = data.load(path, labels=[]).feature_names
        names = [re.sub(r"[\s-]+", "_", header.lower()) for header in headers]
        for name in ("label", *_PRICES):
            if names.count(name) != 1:
                raise DataError(f"expected one column {name!r} among {show_some(headers)}")
        label = headers[names.index("label")]
        table = data.load(path, labels=[], text_columns=[label]).X.set_axis(names, axis=1)
        if twice := table["label"][table["label"].duplicated()].tolist():
            raise DataError(f"there is more than one row for {show_some(twice)}")
        table = table.set_index("label")[_PRICES]
        if table.select_dtypes("number").dropna().shape != table.shape:
            raise DataError("every price must be a number")
    return {"name": "prices"} | table.astype(float).to_dict()
