"""The value that a label cell prints: a list, a mapping from tag to score, or plain text."""

import ast
import csv
import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from mlemb.data.errors import DataError, show
from mlemb.serving.cells import LISTS
from mlemb.serving.cells import whole_characters as whole_characters

QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# How R, NumPy, PyTorch and Python print a collection, and how NumPy 2 prints one of its items.
_CALL = re.compile(r"(?:c|list|array|tensor|set|frozenset)\((.*?)(?:,\s*dtype=.*)?\)", re.DOTALL)
_SCALAR = re.compile(r"np\.\w+\((.*?)\)(?=[,\]})]|$)")
_BRACKETS = re.compile(r"\[[^][]*\]|\{[^}{]*\}|\([^)(]*\)")
_JSON = json.JSONDecoder(parse_float=lambda text: text.removesuffix(".0"))
_SHARE = re.compile(r"0(\.\d+)?|1(\.0+)?|\d(\.\d+)?e-\d+|True|False|")
_WRAPPERS = ("choices", "taxonomy", "cats", "labels", "tags")
_NAMES = ("uri", "name", "label", "tag", "tag_name", "title", "text", "value", "code", "id")
SCORES = ("score", "confidence", "probability", "value")
"""What a tag's score is called, in a record or as a column."""
ENCLOSED = re.compile(r"\([^()]*\)|\[[^][]*\]|（[^（）]*）")
"""A part of a tag in brackets, in which nothing separates."""
BELOW = "\0"
"""Joins the steps of a path through a hierarchy, within one tag."""


def as_text(value: Any) -> str:
    """A value in memory as the text that a file would hold. A missing one is empty."""
    import pandas as pd

    if isinstance(value, str):
        return value.strip()
    if isinstance(value, (*LISTS, Mapping)):
        return json.dumps(value, default=_plain, ensure_ascii=False)
    return "" if pd.isna(value) else str(value).removesuffix(".0")


def _plain(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else as_text(value)


def parse(cell: str) -> list[str] | dict[str, str] | None:
    """The items of a list, the scores by tag, or None for plain text."""
    if re.fullmatch(r"(character|integer|numeric)\(0\)", cell):
        return []
    if re.fullmatch(r"(?:<[^<>]++>\s*+)++", cell):  # As Stack Exchange writes tags.
        return re.findall(r"<([^<>]+)>", cell)
    if call := _CALL.fullmatch(cell):
        cell = call[1] if call[1].startswith(("[", "{")) else f"[{call[1]}]"
    if cell[:1] + cell[-1:] not in ("[]", "{}", "()", "''"):
        return None
    value = literal(cell)
    if isinstance(value, list | tuple | set | dict):
        return _tags(value, cell)
    # PostgreSQL and Java leave the quotes out, and NumPy the commas.
    if _BRACKETS.fullmatch(cell):
        if "," in cell:
            return [item.strip("'") for item in split(cell[1:-1], ",")]
        if cell[0] == "[" and re.fullmatch(r"(?:[-+.\de\s]|nan|True|False)*+", cell[1:-1]):
            return cell[1:-1].split()
    elif cell[0] in "[{" and re.search(r"""["']\s*[:,]""", cell):
        raise DataError(f"{show(cell)} is neither JSON nor a Python value")
    return None


def single(cell: str) -> list[str] | None:
    """Among lists, ``[a]`` is a list of one. On its own it may be a tag with brackets."""
    return [cell[1:-1].strip("'\"")] if _BRACKETS.fullmatch(cell) else None


def split(cell: str, separator: str | None) -> list[str]:
    """The items between separators. One in double quotes stays whole, and so do brackets."""
    if separator:
        cell = ENCLOSED.sub(lambda part: part[0].replace(separator, "\x1f"), cell)
    items = cell.split(separator) if separator else [cell]
    if separator != "" and (cell.startswith('"') or (separator and '"' in cell)):
        with suppress(csv.Error, TypeError, ValueError):
            (items,) = csv.reader(
                [cell], delimiter=separator or ",", skipinitialspace=True, strict=True
            )
    return [item.replace("\x1f", separator or "").strip() for item in items if item.strip()]


def literal(cell: str) -> Any:
    """The JSON or Python value in a cell, or None."""
    with suppress(ValueError, RecursionError):
        return _JSON.decode(cell)
    # Python would join the strings that NumPy prints side by side.
    cell = re.sub(rf"({QUOTED})(\s+(?=['\"]))?", lambda m: m[1] + "," * bool(m[2]), cell)
    cell = re.sub(r"(?s)array\((\[.*?\]),\s*dtype=\w+\),?", r"\1,", cell)
    failures = ValueError, SyntaxError, TypeError, RecursionError, MemoryError
    with suppress(*failures), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(_SCALAR.sub(r"\1", cell))
    return None


def _tags(value: Any, cell: str) -> list[str] | dict[str, str]:
    match value:
        case {"labels": list(names), "scores": list(scores)}:  # As zero-shot models write them.
            return dict(zip(map(as_text, names), map(as_text, scores), strict=False))
        case [_, *_] if all(map(_is_scored, value)):
            return {name: as_text(score) for name, score in value}
    if isinstance(value, dict):
        if (wrapped := _wrapped(value)) is None and not any(_is_word(value.get(k)) for k in _NAMES):
            return {str(tag): as_text(score) for tag, score in value.items()}
        return _tags(wrapped if isinstance(wrapped, dict) else [value], cell)
    if all(not isinstance(item, list | tuple | dict) for item in value):
        return [as_text(item) for item in value]
    records = [item if isinstance(item, dict) else {} for item in value]
    if all(isinstance(_wrapped(record), list) for record in records):
        tags = [tag for record in records for tag in _wrapped(record)]
        return _tags([BELOW.join(map(str, t)) if isinstance(t, list) else t for t in tags], cell)
    key = next((key for key in _NAMES if all(key in record for record in records)), None)
    if key is None or any(isinstance(record[key], list | dict) for record in records):
        raise DataError(f"{show(cell)} holds neither tags nor records with a 'name' or 'label'")
    names = [as_text(record[key]) for record in records]
    # spaCy calls the score "value". A larger value than 1 is rather a label's number.
    field = next((k for k in SCORES if k != key and all(k in each for each in records)), None)
    scores = [as_text(record.get(field)) for record in records]
    has_scores = field and (field != "value" or all(map(_SHARE.fullmatch, scores)))
    return dict(zip(names, scores, strict=True)) if has_scores else names


def _is_scored(pair: Any) -> bool:
    """Whether an item is a tag and its score."""
    is_pair = isinstance(pair, list | tuple) and len(pair) == 2 and _is_word(pair[0])
    return is_pair and bool(_SHARE.fullmatch(as_text(pair[1])))


def _wrapped(record: dict[Any, Any]) -> Any:
    return next((record[k] for k in _WRAPPERS if isinstance(record.get(k), list | dict)), None)


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and not re.fullmatch(r"[-+.\de]+", value)
