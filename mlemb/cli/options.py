"""The options that several commands take. Each ``dest`` is a keyword in ``mlemb.workflows``."""

import argparse
import re
import shlex
from typing import Any

from mlemb.cli import shared
from mlemb.data.errors import Option


class _Assign(argparse.Action):
    """Gathers the pairs of a repeated ``NAME=VALUE`` in a dict."""

    def __call__(self, parser: Any, namespace: Any, pair: Any, flag: str | None = None) -> None:
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | dict([pair]))


class _Join(argparse.Action):
    """Gathers the names of a repeated ``a,b``."""

    def __call__(self, parser: Any, namespace: Any, names: Any, flag: str | None = None) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, f"{earlier},{names}" if earlier else names)


def _names(help: str) -> dict[str, Any]:
    return {"action": _Join, "metavar": "NAMES", "help": help}


def _kind(text: str) -> tuple[str, str]:
    # A column's name may hold "=", and so may the separator of a list.
    match = re.fullmatch(r"(.+?)=\s*(list:.+|[^=]+)", text, re.DOTALL)
    if not match:
        raise argparse.ArgumentTypeError(f"expected COLUMN=KIND, not {text!r}")
    return match[1], match[2]


_PRETRAINED = "a model on Hugging Face, or its folder; for a saved model, another copy of its own"
_READING: dict[str, dict[str, Any]] = {
    "--separator": {"metavar": "CHAR", "help": "what separates the fields, such as ';' or tab"},
    "--decimal": {"metavar": "CHAR", "help": "the decimal mark: . or ,"},
    "--encoding": {"metavar": "NAME", "help": "the encoding of the text, such as cp1251"},
    "--header": {"metavar": "LINE", "type": int, "help": "the line of column names; 0 for none"},
    "--sheet": {"metavar": "NAME", "help": "the sheet of an Excel workbook"},
    "--tag-separator": {"metavar": "TEXT", "help": "what separates the tags in a cell"},
    "--text-columns": _names("columns to keep as text, such as zip,sku"),
    "--index-base": {"metavar": "0|1", "type": int, "help": "the first index of a LIBSVM file"},
    "--label-base": {"metavar": "0|1", "type": int, "help": "the first label of a LIBSVM file"},
    "--label-form": {
        "metavar": "FORM",
        "help": "what label cells hold: tags, vector, questions or levels",
    },
    "--threshold": {"metavar": "SCORE", "type": float, "help": "from which a soft label applies"},
    "--blank": {"choices": ("no", "unknown"), "help": "what an empty label cell means"},
    "--minus-one": {"choices": ("no", "yes", "unknown"), "help": "what a label of -1 means"},
    "--key": {"metavar": "COLUMN", "help": "what tells one item's rows, or joins a label file"},
    "--part": {"choices": ("train", "test"), "help": "one file of a named set that has two"},
}
_COMMON: dict[str, dict[str, Any]] = {
    "model": {"metavar": "MODEL", "help": "a file that mlemb fit wrote"},
    "source": {"metavar": "DATA", "help": "a file, - for standard input, or a set's name"},
    "--labels": _names("the label columns, such as Genre, a,b,c, tag_* or last:6"),
    "--columns": _names("the only feature columns, in the forms of --labels"),
    "--drop": _names("columns to leave out, in the forms of --labels"),
    "--kind": {
        "type": _kind,
        "action": _Assign,
        "dest": "kinds",
        "metavar": "COLUMN=KIND",
        "help": "take a column for a number, vector, category, list, text, image, date, "
        "date:dmy or date:mdy, or skip it; may be repeated",
    },
    "--set": {
        "type": shared.setting,
        "action": _Assign,
        "dest": "settings",
        "metavar": "NAME=VALUE",
        "help": "a setting of the method; may be repeated",
    },
    "--cost": {
        "help": "f1, hamming, jaccard, rank, subset, such as f2, macro_f1, micro_f1, a TOML table, "
        "or a CSV file of prices (default: f1, or that of the saved model)"
    },
    "--rules": {"metavar": "FILE", "help": "TOML with implies and excludes, or XML"},
    "--text-model": {"metavar": "NAME", "help": f"for text, {_PRETRAINED}"},
    "--image-model": {"metavar": "NAME", "help": f"for a column of image files, {_PRETRAINED}"},
    "--descriptions": {
        "metavar": "FILE",
        "help": "a table with a column label, and one or more columns of descriptions",
    },
    "--groups": {"metavar": "COLUMN", "help": "what tells the rows of one customer or document"},
    "--seed": {"type": int, "help": "seeds the fit (default: 0)"},
    "--json": {"action": "store_true", "help": "print JSON"},
    "--quiet": {"action": "store_false", "dest": "progress", "help": "show no progress"},
    "--plugin": {
        "action": "append",
        "dest": "plugins",
        "metavar": "FILE_OR_MODULE",
        "help": "your own code that calls mlemb.register; may be repeated",
    },
}
_FLAGS = {"kinds": "kind", "ids": "id", "form": "as", "names": "label"}


def add(parser: argparse.ArgumentParser, names: str) -> None:
    """Declare the options of these names. A ``source`` brings those of the reader with it."""
    for name in names.replace("source", "source --columns --drop").split():
        parser.add_argument(name, **_COMMON[name])
    if "source" in names.split():
        group = parser.add_argument_group("reading (needed only where a message asks for one)")
        for name, details in _READING.items():
            group.add_argument(name, **details)


def as_flag(option: Option) -> str:
    """An option that a message names, as it is typed on the command line."""
    name, value = option
    value = "=".join(*value.items()) if isinstance(value, dict) else value
    flag = "--" + _FLAGS.get(name, name).replace("_", "-")
    return flag if value is None else f"{flag} {shlex.quote(str(value))}"
