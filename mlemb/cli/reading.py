"""The options that say how a file is read, and their names in messages."""

import argparse
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlemb.data import Dataset

_OPTIONS: dict[str, dict[str, Any]] = {
    "separator": {"metavar": "CHAR", "help": "what separates the fields, such as ';' or tab"},
    "decimal": {"metavar": "CHAR", "help": "the decimal mark: . or ,"},
    "encoding": {"metavar": "NAME", "help": "the encoding of the text, such as cp1251"},
    "header": {"metavar": "LINE", "type": int, "help": "the line of the column names; 0 for none"},
    "sheet": {"metavar": "NAME", "help": "the sheet of an Excel workbook"},
    "tag_separator": {"metavar": "TEXT", "help": "what separates the tags in a cell"},
    "text_columns": {"metavar": "NAMES", "help": "columns to keep as text, such as zip,sku"},
    "index_base": {"metavar": "0|1", "type": int, "help": "the first index of a LIBSVM file"},
    "part": {"choices": ("train", "test"), "help": "one file of a named set that has two"},
}
# Quoted text comes from the user's file. It is matched only so that it is passed over.
_QUOTED_OR_KEYWORD = re.compile(
    r"""(?<!\w)(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
    r"""|(?<!\S)(?P<name>\w+)=(?:(?P<value>(?=['"]|\d+(?:[ ,;]|$)))|(?=[ ,;]|$))"""
)
_PHRASES = {
    "TableEncoder's kinds: 'date:dmy' or 'date:mdy'": "--kind COLUMN=date:dmy or COLUMN=date:mdy",
    "TableEncoder's kinds": "--kind",
    "kinds names the column": "--kind names the column",
    "TSLE, C2AE, MLkNN, BinaryRelevance or MinCostClassifier": (
        "the method mincost, tsle, c2ae, mlknn or br"
    ),
}


def add_data(parser: argparse.ArgumentParser, *, labels_help: str | None) -> None:
    """Declare the data and the reader's options, with ``--labels`` if there is help for it."""
    parser.add_argument("data", metavar="DATA", help="a file, or the name of a data set")
    if labels_help:
        parser.add_argument("--labels", help=labels_help)
    group = parser.add_argument_group("reading (needed only where a message asks for one)")
    for name, details in _OPTIONS.items():
        group.add_argument(_flag(name), **details)


def add_kinds(parser: argparse.ArgumentParser) -> None:
    """Declare the overrides of what a table's columns are taken for."""
    parser.add_argument(
        "--kind",
        type=_kind,
        action="append",
        default=[],
        dest="kinds",
        metavar="COLUMN=KIND",
        help="take a column for a number, category, list, text, date, date:dmy or date:mdy, "
        "or skip it; may be repeated",
    )


def load(arguments: argparse.Namespace, **more: Any) -> "Dataset":
    """Read the data as the options say."""
    from mlemb import data

    given = {name: vars(arguments).get(name) for name in ("labels", *_OPTIONS)}
    options = {name: value for name, value in given.items() if value is not None}
    return data.load(arguments.data, **options | more)


def with_flags(message: str, offered: Collection[str]) -> str:
    """A message of the library, with a command's flags in place of Python's keywords.

    Example:
        >>> with_flags("'a decimal= b' needs decimal=',' or header=", ["decimal", "header"])
        "'a decimal= b' needs --decimal ',' or --header"
    """

    def translated(match: re.Match[str]) -> str:
        name = match["name"]
        if name not in offered or name not in ("labels", *_OPTIONS):
            return match[0]
        return _flag(name) + ("" if match["value"] is None else " ")

    if "kinds" in offered:
        for phrase, replacement in _PHRASES.items():
            message = message.replace(phrase, replacement)
    return _QUOTED_OR_KEYWORD.sub(translated, message)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _kind(text: str) -> tuple[str, str]:
    # A column's name may hold "=", and so may the separator of a list.
    match = re.fullmatch(r"(.+?)=\s*(list:.+|[^=]+)", text, re.DOTALL)
    if not match:
        raise argparse.ArgumentTypeError(f"expected COLUMN=KIND, not {text!r}")
    return match[1], match[2]
