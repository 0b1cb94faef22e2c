"""Reading the values of options, and printing results."""

import argparse
import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from mlemb.workflows import tables

_MOST_NUMBERS = 100_000


def print_json(value: Any) -> None:
    """Write strict JSON to standard output, with null for NaN."""
    strict = json.loads(json.dumps(value), parse_constant=lambda _: None)
    print(json.dumps(strict, indent=2))


def column_table(columns: Sequence[Mapping[str, Any]]) -> str:
    """What each column of a table is taken for."""
    keys = ("column", "kind", "note", "features")
    return tables.records([{key: each[key] for key in keys} for each in columns], texts=3)


def count(text: str) -> int:
    """Read a whole number of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def names(text: str) -> list[str]:
    """Read ``a,b,c``."""
    return [name.strip() for name in text.split(",") if name.strip()]


def numbers(text: str) -> list[int]:
    """Read numbers and ranges.

    Example:
        >>> numbers("0-2,7")
        [0, 1, 2, 7]
    """
    found: list[int] = []
    for part in text.split(","):
        ends = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part)
        if not ends or not 0 <= int(ends[2] or ends[1]) - int(ends[1]) < _MOST_NUMBERS:
            raise argparse.ArgumentTypeError(f"expected numbers such as 0-4 or 1,3, not {text!r}")
        found += range(int(ends[1]), int(ends[2] or ends[1]) + 1)
    return found


def setting(text: str) -> tuple[str, Any]:
    """Read ``name=value``. The value is TOML, Python's None, True or False, or plain text.

    Example:
        >>> setting("hidden=[8, 8]"), setting("regressor=forest")
        (('hidden', [8, 8]), ('regressor', 'forest'))
    """
    name, equals, value = (part.strip() for part in text.partition("="))
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name, {"None": None, "True": True, "False": False}.get(value, value)
