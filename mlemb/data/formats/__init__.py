"""From a file's bytes to a table of cells, or to a data set if the format marks its labels."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from mlemb.data.dataset import Dataset
from mlemb.data.errors import DataError, parsing, show_some
from mlemb.data.formats import arff, arrays, delimited, files, libsvm, records, spreadsheets
from mlemb.data.formats.arff_syntax import is_arff
from mlemb.data.formats.matlab import is_matlab
from mlemb.data.grid import Grid
from mlemb.data.options import Options


def read(path: Path, options: Options, most: float) -> Iterator[Dataset | Grid]:
    """One data set or table. With a finite ``most``, CSV and JSON Lines come in blocks."""
    rest = files.read_chunks(path)
    start = next(rest, b"")
    chunks = chain([start], rest)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError("old (.xls) and encrypted workbooks are not supported; save it as .xlsx")
    if is_matlab(start):
        yield arrays.read_mat(files.joined(chunks), options)
    elif start.startswith(b"PAR1\x15"):
        yield spreadsheets.read_parquet(files.joined(chunks))
    elif start.startswith(b"PK\x03\x04"):
        yield from _read_zip(files.joined(chunks), path, options, most)
    else:
        # In UTF-16, which has zero bytes, a line's end cannot be found before decoding.
        is_whole = most == math.inf or b"\0" in start
        contents = [files.joined(chunks)] if is_whole else files.whole_lines(chunks)
        yield from _read_text(contents, path, options, most)


def _read_zip(content: bytes, path: Path, options: Options, most: float) -> Iterator[Any]:
    archive = files.open_zip(content)
    members = [name for name in archive.namelist() if not re.match(r"__MACOSX/|.*/$", name)]
    if any(member.endswith(".npy") for member in members):
        yield arrays.read_npz(content, options)
    elif "[Content_Types].xml" in members:
        yield spreadsheets.read_excel(content, options)
    elif len(members) == 1:  # As doccano exports.
        with parsing("zip"):
            content = archive.read(members[0])
        yield from _read_text([content], path, options, most)
    else:
        raise DataError(f"this zip archive holds {show_some(members)}; unpack it, and name one")


def _read_text(parts: Iterable[bytes], path: Path, options: Options, most: float) -> Iterator[Any]:
    rest = (piece for each in parts for piece in files.pieces(files.decode(each, options.encoding)))
    text = next(rest, "")
    if fenced := re.fullmatch(r"```\w*(\n.*\n)```\s*", text, re.DOTALL):  # Copied from Markdown.
        text = fenced[1]
    pieces = chain([text], rest)
    if is_arff(text):
        yield arff.read_arff("".join(pieces), path, options)
    elif options.separator is None and records.is_json(text):
        yield from records.as_grids(records.read_json(pieces, options), most)
    elif options.separator is None and records.is_fasttext(text, options):
        yield records.read_fasttext("".join(pieces), options)
    elif options.separator is None and libsvm.is_libsvm(text):
        yield libsvm.read_libsvm("".join(pieces), options)
    else:
        yield from delimited.read_delimited(pieces, options, most)
