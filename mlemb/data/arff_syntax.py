"""The syntax of ARFF: from text to attributes and a matrix of codes.

A code is a number as it stands, or the position of a nominal or string value in its attribute's
list. An entry that a sparse row omits has code 0, which for a nominal is its first declared value.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from scipy import sparse

from mlemb.data.errors import DataError, check_cells, show, show_some

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]++)\s*(.+)", re.IGNORECASE)
_NOMINAL = re.compile(r"\{(.*?)\}\s*+(?:%.*)?")
_VALUE = re.compile(rf"\s*+({_QUOTED}|[^,%]*+)\s*+(,|%|$)")
_ENTRY = re.compile(rf"\s*+([0-9]{{1,9}})\s++({_QUOTED}|[^,}}]++)\s*+(,|\}}\s*+(?:%.*)?$)")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_ROWS_AT_ONCE = 10_000


@dataclass
class Attribute:
    """One declared column. ``codes`` maps its nominal values, or its strings so far, to codes."""

    name: str
    kind: Literal["number", "nominal", "string"]
    codes: dict[str, int] = field(default_factory=dict)


def is_arff(text: str) -> bool:
    """Whether the first line that is not a comment opens an ARFF header."""
    return bool(re.match(r"(?:\s++|%[^\n]*+)*+@(relation|attribute)\s", text, re.IGNORECASE))


def parse(text: str) -> tuple[str, list[Attribute], Any]:
    """The relation's name, the attributes, and the codes: CSR if any row is sparse, else dense."""
    stripped = enumerate(map(str.strip, text.split("\n")), 1)
    lines = ((number, line) for number, line in stripped if line and line[0] != "%")
    relation, attributes = _parse_header(lines)
    rows = list(lines)
    if not rows:
        raise DataError("there are no rows after @data")
    is_sparse = any(line[0] == "{" for _, line in rows)
    if not is_sparse:
        check_cells(len(rows), len(attributes), "attributes")
    recoder = _Recoder(attributes)
    blocks = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = rows[start : start + _ROWS_AT_ONCE]
        try:
            read = _read_sparse_numbers if is_sparse else _read_dense_numbers
            blocks.append(read([line for _, line in block], recoder))
        except ValueError:  # Words, quotes or a mistake: the careful reader knows which.
            blocks.append(_read_carefully(block, attributes, is_sparse))
    return relation, attributes, sparse.vstack(blocks, "csr") if is_sparse else np.vstack(blocks)


def _parse_header(lines: Iterator[tuple[int, str]]) -> tuple[str, list[Attribute]]:
    relation = ""
    attributes: dict[str, Attribute] = {}
    for number, line in lines:
        keyword = line.split(None, 1)[0].lower()
        if keyword == "@data" and attributes:
            return relation, list(attributes.values())
        if keyword == "@relation":
            relation = _unquote(line[len(keyword) :].strip())
            continue
        try:
            attribute = _parse_attribute(line)
            if attributes.setdefault(attribute.name, attribute) is not attribute:
                raise DataError(f"attribute {show(attribute.name)} is declared twice")
        except DataError as error:
            raise DataError(f"line {number}: {error}") from None
    raise DataError("the ARFF header is not followed by @data")


def _parse_attribute(line: str) -> Attribute:
    match = _ATTRIBUTE.fullmatch(line)
    if not match:
        raise DataError(f"expected @attribute NAME TYPE, not {show(line)}")
    name, kind = _unquote(match[1]), match[2].split()[0].lower()
    if nominal := _NOMINAL.fullmatch(match[2]):
        values = dict.fromkeys(map(_unquote, _split_values(nominal[1])))
        return Attribute(name, "nominal", {value: code for code, value in enumerate(values)})
    if kind in ("numeric", "real", "integer"):
        return Attribute(name, "number")
    if kind in ("string", "date"):
        return Attribute(name, "string", {"": 0})
    raise DataError(f"attribute {show(name)} has the unsupported type {show(match[2])}")


def _unquote(token: str) -> str:
    if not re.fullmatch(_QUOTED, token):
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _split_values(line: str) -> list[str]:
    values, position = [], 0
    while match := _VALUE.match(line, position):
        values.append(match[1].rstrip())
        if match[2] != ",":
            return values
        position = match.end()
    raise DataError(f"expected a comma after the quoted value in {show(line[position:])}")


class _Recoder:
    """Turns numbers into codes in bulk, for nominal attributes whose values are small integers."""

    def __init__(self, attributes: list[Attribute]) -> None:
        self.width = len(attributes)
        self.is_coded = np.array([attribute.kind != "number" for attribute in attributes])
        # A key joins a column and a value. The last entry keeps every search within bounds.
        table = {
            column * 2**20 + int(value): code
            for column, attribute in enumerate(attributes)
            if attribute.kind == "nominal"
            for value, code in attribute.codes.items()
            if re.fullmatch(r"0|-?[1-9][0-9]{0,4}", value)
        } | {np.inf: 0}
        self.keys, self.codes = np.array(sorted(table.items())).T
        self.applies = len(table) - 1 == sum(len(attribute.codes) for attribute in attributes)

    def __call__(self, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        if not self.applies or np.isinf(values).any():
            raise ValueError("not plain numbers")
        coded = self.is_coded[columns] & ~np.isnan(values)
        keys = columns[coded] * 2.0**20 + values[coded]
        found = np.searchsorted(self.keys, keys)
        if (self.keys[found] != keys).any() or (np.abs(values[coded]) >= 2**19).any():
            raise ValueError("an undeclared value")
        values[coded] = self.codes[found]
        return values


def _read_dense_numbers(lines: list[str], recoder: _Recoder) -> np.ndarray:
    lines = [line.replace("?", "nan") for line in lines]
    values = np.loadtxt(lines, delimiter=",", comments=None, ndmin=2)
    if values.shape[1] != recoder.width:
        raise ValueError("the wrong number of values")
    return recoder(np.broadcast_to(np.arange(recoder.width), values.shape), values)


def _read_sparse_numbers(lines: list[str], recoder: _Recoder) -> sparse.csr_matrix:
    if not all(line[0] == "{" and line[-1] == "}" for line in lines):
        raise ValueError("not all rows are sparse")
    rows = [line[1:-1].strip() for line in lines]
    ends = np.cumsum([0, *(row.count(",") + 1 if row else 0 for row in rows)])
    # With one "index value" pair a line, NumPy's compiled parser reads them all in one call.
    pairs = ",".join(rows).replace(",", "\n").replace("?", "nan")
    if not pairs.strip():
        raise ValueError("no entries")
    columns, values = np.loadtxt(io.StringIO(pairs), "i4,f8", comments=None, ndmin=1, unpack=True)
    if len(columns) != ends[-1] or columns.min() < 0 or columns.max() >= recoder.width:
        raise ValueError("a missing entry or a bad index")
    entries = (recoder(columns, values.copy()), columns.copy(), ends)
    codes = sparse.csr_matrix(entries, shape=(len(rows), recoder.width))
    codes.sum_duplicates()
    if codes.nnz != len(columns):
        raise ValueError("a repeated index")
    return codes


def _read_carefully(
    rows: list[tuple[int, str]], attributes: list[Attribute], is_sparse: bool
) -> Any:
    columns: list[int] = []
    values: list[float] = []
    ends = [0]
    for number, line in rows:
        try:
            tokens = (_sparse_tokens if line[0] == "{" else _dense_tokens)(line, len(attributes))
            values += [_code(token, attributes[column]) for column, token in tokens.items()]
        except DataError as error:
            raise DataError(f"line {number}: {error}") from None
        columns += tokens
        ends.append(len(columns))
    codes = sparse.csr_matrix((values, columns, ends), (len(rows), len(attributes)), float)
    return codes if is_sparse else codes.toarray()


def _dense_tokens(line: str, width: int) -> dict[int, str]:
    tokens = _split_values(line)
    if len(tokens) == 1 < width:
        tokens = re.findall(rf"{_QUOTED}|\S+", line)
    if len(tokens) == width + 1 and tokens[-1].startswith("{"):
        raise DataError("row weights are not supported")
    if len(tokens) != width:
        raise DataError(f"{len(tokens)} values for {width} attributes")
    return dict(enumerate(tokens))


def _sparse_tokens(line: str, width: int) -> dict[int, str]:
    tokens: dict[int, str] = {}
    if re.fullmatch(r"\{\s*+\}\s*+(?:%.*)?", line):
        return tokens
    position = 1
    while match := _ENTRY.match(line, position):
        column = int(match[1])
        if column >= width:
            raise DataError(f"index {column} is beyond the {width} attributes")
        if column in tokens:
            raise DataError(f"index {column} occurs twice")
        tokens[column] = match[2].rstrip()
        if match[3] != ",":
            return tokens
        position = match.end()
    if re.search(r"\},?\s*+\{", line):
        raise DataError("row weights are not supported")
    raise DataError(f"expected 'index value' and a closing brace, not {show(line[position:])}")


def _code(token: str, attribute: Attribute) -> float:
    if token == "?":
        return np.nan
    value = _unquote(token)
    if attribute.kind == "string":
        return attribute.codes.setdefault(value, len(attribute.codes))
    if value in attribute.codes:
        return attribute.codes[value]
    if attribute.kind == "nominal":
        # Tools that hold labels as floats write 1.0 for a declared 1.
        if (whole := re.sub(r"\.0*$", "", value)) in attribute.codes:
            return attribute.codes[whole]
        expected = f"one of {show_some(list(attribute.codes))}"
    else:
        try:
            if not np.isinf(number := float(value)):
                return number
        except ValueError:
            pass
        expected = "a finite number"
    raise DataError(f"attribute {show(attribute.name)} is {show(value)}, not {expected}")
