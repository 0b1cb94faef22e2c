"""CSV and its relatives: telling the separator and splitting the rows.

The standard library's reader is used rather than pandas', which reports no line numbers and pads
a row that is too short without a word.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from mlemb.data.errors import MAX_CHARACTERS, DataError, Option, check_columns, warn
from mlemb.data.formats.headers import COMMENT, Row
from mlemb.data.formats.rows import SAMPLE_ROWS, make_grids, tidy
from mlemb.data.grid import Grid
from mlemb.data.options import Options
from mlemb.data.selection import fold

_SEPARATORS = ",;\t|"
_NUMBERS = r"[-+0-9.eE]++(?: ++[-+0-9.eE]++)++"


def read_delimited(pieces: Iterator[str], options: Options, most: float) -> Iterator[Grid]:
    """The table in pieces of whole lines, in blocks of about ``most`` cells."""
    text = next(pieces)
    if re.match(r"\s*+(<(?!https?:)[?!a-zA-Z][^,;\t\n]*>|%PDF)", text[:1000]):
        raise DataError("the file looks like XML, HTML or PDF, which are not supported")
    separator = options.separator
    if hint := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text, re.IGNORECASE):  # Excel's convention.
        text, separator = text[hint.end() :], separator or hint[1].strip('"') or None
    if not separator and re.match(r"(\d+::[^\t\n]+::[^\t\n]*\n){2}", text):  # As in MovieLens.
        text, pieces = text.replace("::", "\t"), (piece.replace("::", "\t") for piece in pieces)
    separator = separator or _guess_separator(text, options)
    for grid in make_grids(_all_rows(chain([text], pieces), separator), options, most):
        yield replace(grid, separator=separator)


def _all_rows(pieces: Iterable[str], separator: str) -> Iterator[Row]:
    """A piece's last row may go on in the next piece, so it waits for that."""
    rest, start = "", 1
    for piece in pieces:
        text = rest + (_between_spaces(piece) if separator == " " else piece)
        check_columns(max(line.count(separator) for line in text.split("\n")), "columns")
        rows = _parse(text, separator, start)
        last = rows[-1][0] if rows else start + text.count("\n")
        rest = text.split("\n", last - start)[-1]
        yield from _checked(text[: len(text) - len(rest)], separator, start)
        start = last
    yield from _checked(rest, separator, start)


def _between_spaces(text: str) -> str:
    """No field starts at the end of a line, or after the mark that NumPy puts before a header."""
    return re.sub(r"(?m)^# +", "#\N{NO-BREAK SPACE}", re.sub(r"(?m)(?<=\S) +$", "", text))


def _checked(text: str, separator: str, start: int) -> Iterator[Row]:
    """The rows of a text, if each quotation mark encloses a field."""
    try:
        text = re.sub(rf'" ++(?={re.escape(separator)}|\n|$)', '"', text)
        rows = _parse(text, separator, start, strict=True)
    except DataError:
        if separator != "\t":
            raise
        rows = []
    line = next((line for line, cells in rows if _is_several_rows(cells, separator)), None)
    if separator == "\t" and (line or not rows):
        # Tab-separated files are often written with no quoting, so that a quote is just text.
        rows = _parse(text, separator, start, quoting=csv.QUOTE_NONE)
    elif line:
        warn(f"line {line} opens a quotation that takes in lines which look like rows of their own")
    return tidy(rows)


def _is_several_rows(cells: list[str], separator: str) -> bool:
    if "\n" not in (text := separator.join(cells)) or len(cells) < 2:
        return False
    is_prose = separator != "\t" and (f"{separator} " in text or f"{separator}\n" in text)
    return not is_prose and {line.count(separator) for line in text.split("\n")} == {len(cells) - 1}


def _parse(text: str, separator: str, start: int = 1, **dialect: Any) -> list[Row]:
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)
    rows, line = [], start
    limit = csv.field_size_limit(MAX_CHARACTERS)  # It is global, and shorter than some documents.
    try:
        for cells in reader:
            rows.append((line, [] if lines[reader.line_num - 1].isspace() else cells))
            line = start + reader.line_num
    except csv.Error as error:
        problem = 'a quotation mark that does not close its field; write one within a field as ""'
        if "limit" in str(error):
            problem = f"a cell beyond the limit of {MAX_CHARACTERS:,} characters, or {problem}"
        raise DataError(f"line {line} has {problem}") from error
    finally:
        csv.field_size_limit(limit)
    return rows


def _guess_separator(text: str, options: Options) -> str:
    """The separator that gives the most rows one common number of fields."""
    expected = options.expected_names
    text = re.sub(rf"\A(?:{COMMENT}.*\n)+(?=#)", "", text)  # The last comment may be the header.
    sample = "\n".join(text.lstrip().split("\n", 10 * SAMPLE_ROWS)[: 10 * SAMPLE_ROWS])
    if {"column 1", "column 2"} == expected and options.like.get("separator"):
        return options.like["separator"]  # Texts with no header and no labels show none.
    scores = {}
    for separator in _SEPARATORS:
        rows = [cells for _, cells in tidy(_parse(sample, separator)) if any(cells)][:SAMPLE_ROWS]
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        if widths:
            width, count = widths.most_common(1)[0]
            is_named = any(
                len(cells) > 1 and expected.intersection(map(fold, cells)) for cells in rows[:10]
            )
            stray_quotes = sum(cell.count('"') % 2 for cells in rows for cell in cells)
            if is_named or 2 * widths.total() > len(rows):
                scores[separator] = (is_named, count / len(rows), -stray_quotes, width)
    first_line = text.lstrip().partition("\n")[0]
    is_one_column = fold(first_line.strip('"')) in expected and not any(
        s[0] for s in scores.values()
    )
    if is_one_column or not scores:
        is_spaced = re.search(rf"(?m)^ *+(?:\S++ ++(?=\S++ ++\S++ ++\S))?{_NUMBERS} *+$", sample)
        if is_spaced and not is_one_column:
            return " "
        return next((separator for separator in _SEPARATORS if separator not in text), ",")
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    if others and scores[others[0]] == scores[best]:
        raise DataError(
            f"both {best!r} and {others[0]!r} split the lines; choose with ", Option("separator")
        )
    return best
