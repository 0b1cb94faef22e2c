"""From a file's content to the reader that it calls for."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from mlemb.data import arrays, files, records, spreadsheets, tables
from mlemb.data.arff import read_arff
from mlemb.data.arff_syntax import is_arff
from mlemb.data.dataset import Dataset
from mlemb.data.delimited import read_delimited
from mlemb.data.errors import DataError, check_cells
from mlemb.data.grid import Grid
from mlemb.data.libsvm import is_libsvm, read_libsvm
from mlemb.data.matlab import is_matlab
from mlemb.data.options import Options


def read(path: Path, options: Options, most: float) -> Iterator[Dataset | Grid]:
    """One data set or table. With a finite ``most``, CSV and JSON Lines come in blocks."""
    rest = files.read_chunks(path)
    start = next(rest, b"")
    chunks = chain([start], rest)
    if is_matlab(start) or start.startswith((b"\xd0\xcf\x11\xe0", b"PK\x03\x04", b"PAR1\x15")):
        try:
            yield _read_binary(files.joined(chunks), options)
        except ImportError as error:
            raise DataError(str(error)) from error
        return
    # In UTF-16, which has zero bytes, a line's end cannot be found before decoding.
    is_whole = most == math.inf or b"\0" in start
    contents = [files.joined(chunks)] if is_whole else files.whole_lines(chunks)
    others = (
        piece for each in contents for piece in files.pieces(files.decode(each, options.encoding))
    )
    text = next(others, "")
    if fenced := re.fullmatch(r"```\w*(\n.*\n)```\s*", text, re.DOTALL):  # Copied from Markdown.
        text = fenced[1]
    pieces = chain([text], others)
    if is_arff(text):
        yield read_arff("".join(pieces), path, options)
    elif options.separator is None and records.is_json(text):
        yield from _frames(records.read_json(pieces, options), most)
    elif options.separator is None and records.is_fasttext(text, options):
        (grid,) = _frames([records.read_fasttext("".join(pieces))], math.inf)
        labels = [] if options.skips_labels else grid.names[1:]
        data = tables.read_table(grid, replace(options, labels=labels, label_form="tags"))
        yield replace(data, layout=data.layout | {"is_fasttext": True})
    elif options.separator is None and is_libsvm(text):
        yield read_libsvm("".join(pieces), options)
    else:
        yield from read_delimited(pieces, options, most)


def _read_binary(content: bytes, options: Options) -> Dataset | Grid:
    if is_matlab(content):
        return arrays.read_mat(content, options)
    if content.startswith(b"PAR1"):
        return tables.as_grid(spreadsheets.read_parquet(content))
    if not content.startswith(b"PK"):
        raise DataError("old (.xls) and encrypted workbooks are not supported; save it as .xlsx")
    members = files.zip_members(content)
    if any(member.endswith(".npy") for member in members):
        return arrays.read_npz(content, options)
    if "[Content_Types].xml" not in members:
        raise DataError("this zip archive is neither an .xlsx nor an .npz file; unpack it")
    return spreadsheets.read_excel(content, options)


def _frames(blocks: Iterable[list[records.Record | None]], most: float) -> Iterator[Grid]:
    """Records as tables. A key that earlier records had is a blank in those that lack it."""
    import pandas as pd

    names: dict[str, None] = {}
    start = 0
    for block in [list(chain(*blocks))] if most == math.inf else blocks:
        rows = {start + i: row for i, row in enumerate(block) if row is not None}
        start += len(block)
        if rows or most == math.inf:
            names |= dict.fromkeys(chain(*rows.values()))
            check_cells(len(rows), len(names), "keys")
            grid = tables.as_grid(pd.DataFrame(list(rows.values()), columns=list(names)))
            yield replace(grid, positions=np.array(list(rows)))
