"""Files of records: JSON, JSON Lines, and fastText's lines."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from io import StringIO
from itertools import chain
from typing import Any

import numpy as np

from mlemb.data.errors import DataError, check_cells, one_line, show
from mlemb.data.grid import Grid, as_grid
from mlemb.data.options import Options
from mlemb.data.selection import fold
from mlemb.serving.cells import whole_characters

Record = dict[str, Any]

_LABELS = re.compile(r"(?<!\S)__label__\S+")
# doccano writes each example as a field of CSV, with a space after its labels and after its text.
_LINE = re.compile(r'"((?:__label__| )(?:[^"]|"")*+)"[ \t]*$|(.*)', re.MULTILINE)
_SPACED = re.compile(r"(?:__label__\S+ )*(__label__\S+)( [^_]+) __label__")
_LISTS_OF_ROWS = ("data", "rows", "records", "examples", "items")


def is_json(text: str) -> bool:
    """Whether the text starts as an object, or as a list of objects or of lists."""
    return bool(re.match(r'\s*+(\{\s*+["}]|\[\s*+[\[{\]])', text))


def is_fasttext(text: str, options: Options) -> bool:
    """Whether most lines have labels, or a model of such lines is given lines with no header."""
    lines = [line for line in _lines(text[:10_000]) if line.strip()]
    first = set(map(fold, re.split('[,;\t"]', "".join(lines[:1]))))
    names = {"text", "label", "labels", *options.expected_names}
    if not lines or (first & names and not _LABELS.search(lines[0])):
        return False
    labelled = sum(bool(_LABELS.search(line)) for line in lines)
    is_doccano = labelled > 0 and all(line.startswith((" ", "__label__")) for line in lines)
    return bool(options.like.get("is_fasttext")) or is_doccano or 2 * labelled > len(lines)


def read_fasttext(text: str, options: Options) -> Grid:
    """The ``text`` of each line, and its ``labels`` if any line has one."""
    lines = [line.partition(" __comment__")[0] for line in _from_columns(text) or _lines(text)]
    _refuse_spaced_labels(lines)
    rows = [{"text": " ".join(_LABELS.sub("", s).split())} if s.strip() else None for s in lines]
    # People also join the labels by commas, or by nothing.
    words = (
        "".join(_LABELS.findall(line)).split("__label__")[1:] for line in lines if line.strip()
    )
    answers = [[json.dumps([tag.rstrip(",;") for tag in tags])] for tags in words]
    name = "__label__" if "__label__" in f"{options.labels} {options.tag_columns}" else "labels"
    (grid,) = as_grids([rows], np.inf)
    if any(each != ["[]"] for each in answers):
        labelled = as_grid(grid.frame.assign(**{name: ""}))
        grid = replace(labelled, positions=grid.positions, answers={name: answers})
    return replace(grid, tool="fastText")


def _from_columns(text: str) -> list[str]:
    """The lines, if a CSV writer wrote the labels and the text as two fields. Otherwise none."""
    file = StringIO(text)
    for delimiter, escape in ((" ", None), (",", None), (";", None), ("\t", None), (" ", "\\")):
        file.seek(0)
        lines = []
        with suppress(csv.Error):
            for row in csv.reader(file, delimiter=delimiter, escapechar=escape, strict=True):
                if row and (len(row) != 2 or all(_LABELS.sub("", cell).strip() for cell in row)):
                    break
                lines.append(" ".join(row))
            else:
                return lines
    return []


def _refuse_spaced_labels(lines: list[str]) -> None:
    """A label that is always followed by the same words, and then by another, includes them."""
    spaced = map(_SPACED.match, dict.fromkeys(lines))
    for (label, words), count in Counter(m.groups() for m in spaced if m).most_common(1):
        if count > 1 and all(label + words in s for s in lines if label in s.split()):
            raise DataError(
                f"the label {show(label[9:] + words)} has a space, where this format starts the "
                "text; write _ in its place, or export JSON Lines"
            )


def _lines(text: str) -> Iterator[str]:
    position = 0
    while position < len(text) and (match := _LINE.match(text, position)):
        yield match[2] if match[1] is None else match[1].replace('""', '"')
        position = match.end() + 1


def read_json(pieces: Iterator[str], options: Options) -> Iterator[list[Record | None]]:
    """The records of one document, or of JSON Lines a piece at a time. A blank line is None."""
    text, names = next(pieces), options.expected_names
    if not re.match(r"\s*+(\{.*\}|\[.*\])[ \t]*+\n\s*+[\[{]", text):
        yield [_flat(row, names) for row in _rows(_loads("".join(chain([text], pieces)), 1))]
        return
    start = 1
    for piece in chain([text], pieces):
        lines = enumerate(piece.removesuffix("\n").split("\n"), start)
        yield [_flat(_loads(line, at), names) if line.strip() else None for at, line in lines]
        start += piece.count("\n")


def as_grids(blocks: Iterable[Iterable[Record | None]], most: float) -> Iterator[Grid]:
    """Records as tables. A key that earlier records had is a blank in those that lack it."""
    import pandas as pd

    names: dict[str, None] = {}
    start = 0
    for block in map(list, [chain(*blocks)] if most == np.inf else blocks):
        rows = {start + i: row for i, row in enumerate(block) if row is not None}
        start += len(block)
        if rows or most == np.inf:
            names |= dict.fromkeys(chain(*rows.values()))
            check_cells(len(rows), len(names), "keys")
            grid = as_grid(pd.DataFrame(list(rows.values()), columns=list(names)))
            yield replace(grid, positions=np.array(list(rows)))


def _loads(text: str, start: int) -> Any:
    try:
        value = json.loads(text)
        if re.search(r"\\u[dD][89a-fA-F]", text):
            value = json.loads(whole_characters(json.dumps(value, ensure_ascii=False)))
        return value
    except (ValueError, RecursionError) as error:
        line, problem = start + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        raise DataError(f"line {line} is not valid JSON: {one_line(problem)}") from error


def _rows(document: Any) -> Iterable[Any]:
    """The rows of a document, which may be wrapped, or in columns as pandas writes them."""
    if isinstance(document, list):
        return document
    rows: list[Any] = next(
        (document[key] for key in _LISTS_OF_ROWS if isinstance(document.get(key), list)), []
    )
    if rows and isinstance(rows[0], dict):
        return rows
    if rows and isinstance(names := document.get("columns"), list):
        return (
            dict(zip(map(str, names), row, strict=False)) if isinstance(row, list) else row
            for row in rows
        )
    columns = [dict(enumerate(c)) if isinstance(c, list) else c for c in document.values()]
    if columns and all(isinstance(c, dict) and c.keys() == columns[0].keys() for c in columns):
        return (dict(zip(document, (c[i] for c in columns), strict=True)) for i in columns[0])
    return [document]


def _flat(row: Any, names: set[str], prefix: str = "") -> Record:
    """A record whose inner objects are columns such as ``meta.year``, unless they hold labels."""
    match row:
        case [str(text), dict(rest)]:  # spaCy's training pairs.
            row = {"text": text} | rest
        case {"row_idx": _, "row": dict(inner)}:  # The Hugging Face viewer's rows.
            row = inner
    if not isinstance(row, dict):
        raise DataError(f"expected a JSON object for each row, not {show(row)}")
    flat: Record = {}
    for key, inner in row.items():
        is_inner = isinstance(inner, dict) and (key == "data" or "choices" not in inner)
        is_inner = is_inner and prefix.count(".") < 9 and fold(prefix + key) not in names
        flat |= _flat(inner, names, f"{prefix}{key}.") if is_inner else {prefix + key: inner}
    return flat
