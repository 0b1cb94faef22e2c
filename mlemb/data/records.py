"""Files of records: JSON, JSON Lines, and fastText's lines."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from mlemb.data.errors import DataError, one_line, parsing, show
from mlemb.data.grid import expected_names
from mlemb.data.options import Options
from mlemb.data.selection import fold

Record = dict[str, Any]

_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
_LISTS_OF_ROWS = ("data", "rows", "records", "examples", "items")


def is_json(text: str) -> bool:
    """Whether the text starts as an object, or as a list of objects or of lists."""
    return bool(re.match(r'\s*+(\{\s*+["}]|\[\s*+[\[{\]])', text))


def is_fasttext(text: str, options: Options) -> bool:
    """Whether most lines have labels, or a model of such lines is given lines with no header."""
    lines = [line for line in text[:10_000].split("\n") if line.strip()]
    if options.like.get("is_fasttext") and lines:
        return not {"text", "labels"} & set(re.split('[,;\t"]', fold(lines[0])))
    return 2 * sum(bool(re.search(r"(^| )__label__", line)) for line in lines) > len(lines)


def read_fasttext(text: str) -> list[Record | None]:
    """The ``text`` of each line, and its ``labels`` if any line has one. A blank line is None."""
    has_labels = bool(_LABEL.search(text))
    return [
        {"text": " ".join(_LABEL.sub("", line).split())}
        | ({"labels": _LABEL.findall(line)} if has_labels else {})
        if line.strip()
        else None
        for line in text.split("\n")
    ]


def read_json(pieces: Iterator[str], options: Options) -> Iterator[list[Record | None]]:
    """The records of one document, or of JSON Lines a piece at a time. A blank line is None."""
    text, names = next(pieces), expected_names(options)
    if not re.match(r"\s*+(\{.*\}|\[.*\])[ \t]*+\n\s*+[\[{]", text):
        yield [_flat(row, names) for row in _rows(_loads("".join(chain([text], pieces)), 1))]
        return
    start = 1
    for piece in chain([text], pieces):
        lines = enumerate(piece.removesuffix("\n").split("\n"), start)
        yield [_flat(_loads(line, at), names) if line.strip() else None for at, line in lines]
        start += piece.count("\n")


def whole_characters(text: str) -> str:
    """Text that was cut inside an emoji holds half a character, which UTF-8 cannot. Mark it."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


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
        case {"data": dict(inner), "annotations": list(annotations)}:  # A Label Studio task.
            row = {"id": row.get("id")} | inner | _choices(annotations)
    if not isinstance(row, dict):
        raise DataError(f"expected a JSON object for each row, not {show(row)}")
    flat: Record = {}
    for key, value in row.items():
        is_inner = isinstance(value, dict) and "choices" not in value and prefix.count(".") < 9
        is_inner = is_inner and fold(prefix + key) not in names
        flat |= _flat(value, names, f"{prefix}{key}.") if is_inner else {prefix + key: value}
    return flat


def _choices(annotations: list[Any]) -> Record:
    """For each question the share of annotators that chose each answer."""
    with parsing("Label Studio"):
        results = [each["result"] for each in annotations if not each.get("was_cancelled")]
        votes: dict[str, Counter[str]] = {}
        for answer in chain(*results):
            if (choices := answer.get("value", {}).get("choices")) is not None:
                votes.setdefault(answer["from_name"], Counter()).update(set(choices))
    shares = {
        name: {tag: n / len(results) for tag, n in each.items()} for name, each in votes.items()
    }
    return {name: {"choices": each} for name, each in shares.items()}
