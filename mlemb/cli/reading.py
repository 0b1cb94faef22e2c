"""The options that say how a file is read, and their names in messages."""

import argparse
import re
import shlex
from typing import TYPE_CHECKING, Any

from mlemb import data
from mlemb.cli import deciding, shared
from mlemb.data.errors import Option

if TYPE_CHECKING:
    from mlemb.experiments.dataset_model import DatasetModel

_OPTIONS: dict[str, dict[str, Any]] = {
    "separator": {"metavar": "CHAR", "help": "what separates the fields, such as ';' or tab"},
    "decimal": {"metavar": "CHAR", "help": "the decimal mark: . or ,"},
    "encoding": {"metavar": "NAME", "help": "the encoding of the text, such as cp1251"},
    "header": {"metavar": "LINE", "type": int, "help": "the line of the column names; 0 for none"},
    "sheet": {"metavar": "NAME", "help": "the sheet of an Excel workbook"},
    "tag_separator": {"metavar": "TEXT", "help": "what separates the tags in a cell"},
    "text_columns": {"metavar": "NAMES", "help": "columns to keep as text, such as zip,sku"},
    "index_base": {"metavar": "0|1", "type": int, "help": "the first index of a LIBSVM file"},
    "label_base": {"metavar": "0|1", "type": int, "help": "the first label of a LIBSVM file"},
    "label_form": {"choices": ("tags", "vector"), "help": "what label cells hold"},
    "threshold": {"metavar": "SCORE", "type": float, "help": "from which a soft label applies"},
    "blank": {"choices": ("no", "unknown"), "help": "what an empty label cell means"},
    "minus_one": {"choices": ("no", "yes", "unknown"), "help": "what a label of -1 means"},
    "key": {"metavar": "COLUMN", "help": "what tells one item's rows, or joins a label file"},
    "part": {"choices": ("train", "test"), "help": "one file of a named set that has two"},
}


def add_data(parser: argparse.ArgumentParser, *, labels_help: str | None) -> None:
    """Declare the data and the reader's options, with ``--labels`` if there is help for it."""
    parser.add_argument(
        "data", metavar="DATA", help="a file, - for standard input, or a set's name"
    )
    if labels_help:
        parser.add_argument("--labels", help=labels_help)
    group = parser.add_argument_group("reading (needed only where a message asks for one)")
    for name, details in _OPTIONS.items():
        group.add_argument(_flag(name), **details)


def add_model(parser: argparse.ArgumentParser, *, takes_cost: bool = True) -> None:
    """Declare a saved model, and the cost and the rules that it predicts for."""
    parser.add_argument(
        "model", type=shared.path, metavar="MODEL", help="a file that mlemb fit wrote"
    )
    parser.add_argument(
        "--text-model", metavar="NAME", help="another copy of the model's frozen text model"
    )
    if takes_cost:
        deciding.add_goal(parser, "that of the fit; only mincost takes another")
    else:
        deciding.add_rules(parser)


def add_kinds(parser: argparse.ArgumentParser) -> None:
    """Declare the overrides of what a table's columns are taken for."""
    parser.add_argument(
        "--kind",
        type=_kind,
        action="append",
        default=[],
        dest="kinds",
        metavar="COLUMN=KIND",
        help="take a column for a number, vector, category, list, text, date, date:dmy or "
        "date:mdy, or skip it; may be repeated",
    )


def options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The reader's options that were given."""
    given = {name: vars(arguments).get(name) for name in ("labels", *_OPTIONS)}
    return {name: value for name, value in given.items() if value is not None}


def load(arguments: argparse.Namespace, **more: Any) -> "data.Dataset":
    """Read the data as the options say. The commands count rows from 1."""
    from mlemb.data.dataset import counted_from

    return counted_from(1, data.load(arguments.data, **options(arguments) | more))


def open_model(arguments: argparse.Namespace) -> "DatasetModel":
    """Read the model. The encoding that its training file needed cannot be detected: recall it."""
    from mlemb.experiments.dataset_model import DatasetModel

    shared.cache_compilations()
    model = DatasetModel.read(arguments.model, arguments.text_model)
    if rules := deciding.rules(arguments):
        model.obey(rules)
    if model.encoding and arguments.encoding is None:
        shared.tell(f"warning: this file may need --encoding {model.encoding}, as in training")
    return model


def as_flag(option: Option) -> str:
    """An option that a message names, as it is typed on the command line."""
    name, value = option
    if name == "kinds":
        name, value = "kind", value and "=".join(*value.items())
    return _flag(name) + ("" if value is None else f" {shlex.quote(str(value))}")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _kind(text: str) -> tuple[str, str]:
    # A column's name may hold "=", and so may the separator of a list.
    match = re.fullmatch(r"(.+?)=\s*(list:.+|[^=]+)", text, re.DOTALL)
    if not match:
        raise argparse.ArgumentTypeError(f"expected COLUMN=KIND, not {text!r}")
    return match[1], match[2]
