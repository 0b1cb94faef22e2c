"""The syntax of ARFF: from text to attributes and a matrix of codes.

A code is a number as it stands, or the position of a nominal or string value in its attribute's
list. An entry that a sparse row omits has code 0, which for a nominal is its first declared value.
"""

import math
import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import call
from typing import Any, Literal

from scipy import sparse

from mlemb.data.cells import QUOTED
from mlemb.data.errors import DataError, check_cells, show, show_some, within

_ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]++)\s*(.+)", re.IGNORECASE)
_NOMINAL = re.compile(r"\{(.*?)\}\s*+(?:%.*)?")
_VALUE = re.compile(rf"\s*+({QUOTED}|[^,%]*+)\s*+(,|%|$)")
_ENTRY = re.compile(rf"\s*+([0-9]{{1,9}})\s++({QUOTED}|[^,}}]++)\s*+,?")
_SPARSE_ROW = re.compile(rf"\{{((?:{_ENTRY.pattern})*+)\s*+\}}\s*+(?:%.*)?")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


@dataclass
class Attribute:
    """One declared column. ``codes`` maps its nominal values, or its strings so far, to codes.

    Clus's ``hierarchical`` type is a string with a declared ``hierarchy``.
    """

    name: str
    kind: Literal["number", "nominal", "string"]
    codes: dict[str, int] = field(default_factory=dict)
    date_format: str = ""
    is_output: bool = False
    hierarchy: list[str] | None = None

    def code(self, token: str) -> float:
        """The code of a value as a row writes it."""
        if (token := token.rstrip()) in ("?", "<null>"):  # The second is KEEL's.
            return math.nan
        value = _unquote(token)
        if self.kind == "string":
            return self.codes.setdefault(value, len(self.codes))
        if self.kind == "number":
            with suppress(ValueError):
                if not math.isinf(number := float(value)):
                    return number
        # Tools that hold labels as floats write 1.0 for a declared 1.
        for spelling in (value, re.sub(r"\.0*$", "", value)):
            if spelling in self.codes:
                return self.codes[spelling]
        expected = f"one of {show_some(list(self.codes))}" if self.codes else "a finite number"
        raise DataError(f"attribute {show(self.name)} is {show(value)}, not {expected}")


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
    # These read a bare number or a declared word ten times as fast as Attribute.code.
    plain: list[Any] = [float if a.kind == "number" else a.codes.__getitem__ for a in attributes]
    column_of, code_of = _usual_entries(attributes if is_sparse else [])
    columns, values, ends = array("i"), array("d"), [0]
    for number, line in rows:
        if line[0] + line[-1] == "{}":
            entries = line[1:-1].split(",")
            found: list[Any] = list(map(column_of.get, entries))
            if None not in (distinct := set(found)) and len(distinct) == len(found):
                values.fromlist(list(map(code_of.__getitem__, entries)))
                columns.fromlist(found)
                ends.append(len(columns))
                continue
        with within(f"line {number}"):
            where, tokens = (_sparse_row if line[0] == "{" else _dense_row)(line, len(attributes))
            try:
                row = list(map(call, map(plain.__getitem__, where), tokens))
            except (ValueError, KeyError):
                row = [math.nan]
            if not math.isfinite(sum(row)) or "?" in line or "'" in line or '"' in line:
                row = list(map(Attribute.code, map(attributes.__getitem__, where), tokens))
        values.extend(row)
        columns.extend(where)
        ends.append(len(columns))
    codes = sparse.csr_matrix((values, columns, ends), (len(rows), len(attributes)))
    return relation, attributes, codes if is_sparse else codes.toarray()


def _usual_entries(attributes: list[Attribute]) -> tuple[dict[str, int], dict[str, float]]:
    """Columns and codes of entries such as ``7 1``, which are faster to look up than to parse."""
    column_of: dict[str, int] = {}
    code_of: dict[str, float] = {}
    for column, attribute in enumerate(attributes):
        for word, code in ({"1": 1} if attribute.kind == "number" else attribute.codes).items():
            if word.isalnum():
                entry = f"{column} {word}"
                column_of[entry], code_of[entry] = column, code
    return column_of, code_of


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
        if keyword in ("@inputs", "@input", "@outputs", "@output"):  # KEEL names the labels so.
            listed = set(map(_unquote, _split_values(line[len(keyword) :])))
            for name in listed & attributes.keys():
                attributes[name].is_output = keyword.startswith("@output")
            continue
        with within(f"line {number}"):
            attribute = _parse_attribute(line)
            if attributes.setdefault(attribute.name, attribute) is not attribute:
                raise DataError(f"attribute {show(attribute.name)} is declared twice")
    raise DataError("the ARFF header is not followed by @data")


def _parse_attribute(line: str) -> Attribute:
    match = _ATTRIBUTE.fullmatch(line)
    if not match:
        raise DataError(f"expected @attribute NAME TYPE, not {show(line)}")
    name, kind = _unquote(match[1]), re.split(r"[\s[]", match[2])[0].lower()
    if nominal := _NOMINAL.fullmatch(match[2]):
        values = dict.fromkeys(map(_unquote, _split_values(nominal[1])))
        return Attribute(name, "nominal", {value: code for code, value in enumerate(values)})
    if kind in ("numeric", "real", "integer"):
        return Attribute(name, "number")
    if kind == "hierarchical":
        entries = _split_values(match[2][len(kind) :])
        return Attribute(name, "string", {"": 0}, hierarchy=list(map(_unquote, entries)))
    if kind in ("string", "date"):
        declared = re.match(rf"date\s+({QUOTED}|[^%\s][^%]*)", match[2], re.IGNORECASE)
        return Attribute(name, "string", {"": 0}, _unquote(declared[1].strip()) if declared else "")
    raise DataError(f"attribute {show(name)} has the unsupported type {show(match[2])}")


def _unquote(token: str) -> str:
    if token[:1] not in "'\"" or not re.fullmatch(QUOTED, token):
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _split_values(line: str) -> list[str]:
    if not any(mark in line for mark in "'\"%"):
        return list(map(str.strip, line.split(",")))
    values, position = [], 0
    while match := _VALUE.match(line, position):
        values.append(match[1].rstrip())
        if match[2] != ",":
            return values
        position = match.end()
    raise DataError(f"expected a comma after the quoted value in {show(line[position:])}")


def _dense_row(line: str, width: int) -> tuple[Sequence[int], list[str]]:
    tokens = _split_values(line)
    if len(tokens) == 1 < width:
        tokens = re.findall(rf"{QUOTED}|\S+", line)
    if len(tokens) == width + 1 and tokens[-1].startswith("{"):
        raise DataError("row weights are not supported")
    if len(tokens) != width:
        raise DataError(f"{len(tokens)} values for {width} attributes")
    return range(width), tokens


def _sparse_row(line: str, width: int) -> tuple[Sequence[int], list[str]]:
    if not (row := _SPARSE_ROW.fullmatch(line)):
        if re.search(r"\},?\s*+\{", line):
            raise DataError("row weights are not supported")
        raise DataError(f"expected pairs of 'index value' and a closing brace, not {show(line)}")
    entries = _ENTRY.findall(row[1])
    columns = [int(index) for index, _ in entries]
    if max(columns, default=0) >= width:
        raise DataError(f"index {max(columns)} is beyond the {width} attributes")
    if len(set(columns)) < len(columns):
        raise DataError("an index occurs twice")
    return columns, [token for _, token in entries]
