"""Excel and Parquet files, whose readers are optional dependencies."""

import datetime
import io
import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import accumulate, islice
from typing import Any

from mlemb._extras import require
from mlemb.data import errors
from mlemb.data.errors import DataError, Option, check_expansion, parsing, show, show_some
from mlemb.data.formats.exports import class_labels
from mlemb.data.formats.headers import Row
from mlemb.data.formats.rows import SAMPLE_ROWS, make_grids, tidy
from mlemb.data.grid import Grid, as_grid
from mlemb.data.labels.indicators import is_indicator
from mlemb.data.options import Options
from mlemb.data.selection import fold, locate

_MOST_EXCEL_ROWS = 2**20
_PARQUET_ROWS_AT_ONCE = 256


def _require(module: str, extra: str) -> Any:
    try:
        return require(module, extra)
    except ImportError as error:
        raise DataError(str(error)) from error


def read_parquet(content: bytes) -> Grid:
    """The table in a Parquet file. A named index becomes a column."""
    parquet = _require("pyarrow.parquet", "parquet")
    with parsing("Parquet"), parquet.ParquetFile(io.BytesIO(content)) as file:
        about = file.metadata
        groups = [about.row_group(i) for i in range(about.num_row_groups)]
        rows = sum(group.num_rows for group in groups)
        errors.check_cells(rows, about.num_columns, "columns")
        # Run lengths let a few bytes stand for any number of cells.
        size = max(sum(group.total_byte_size for group in groups), rows * about.num_columns)
        check_expansion(size, len(content))
        # A dictionary lets them stand for any amount of text, which only decoding reveals.
        leaves = (file.schema.column(i) for i in range(about.num_columns))
        if text := [leaf.path for leaf in leaves if leaf.physical_type.endswith("BYTE_ARRAY")]:
            batches = file.iter_batches(_PARQUET_ROWS_AT_ONCE, columns=text, use_threads=False)
            for decoded in accumulate(batch.nbytes for batch in batches):
                check_expansion(decoded, len(content))
        frame = file.read(use_threads=False).to_pandas(use_threads=False)
        grid = as_grid(frame.reset_index(drop=not any(frame.index.names)))
        return replace(grid, classes=class_labels(about.metadata or {}))


def read_excel(content: bytes, options: Options) -> Grid:
    """The table on one sheet, as the text that a CSV file of it would hold."""
    excel = _require("openpyxl.reader.excel", "excel")
    xml = _require("defusedxml.ElementTree", "excel")  # With it, openpyxl refuses XML entities.
    with parsing("Excel"):
        reader = excel.ExcelReader(io.BytesIO(content), read_only=True, data_only=True)
        reader.read()
        with closing(reader.wb) as book:
            sheet = _choose_sheet(book, options, len(content))
            rows = dict(_rows(sheet, options, len(content)))
            # openpyxl tells of merged cells only if it holds the whole book in memory.
            members = {each.name: link.target for each, link in reader.parser.find_sheets()}
            for _, element in xml.iterparse(reader.archive.open(members[sheet.title])):
                _follow(element, rows)
    width = max(map(len, rows.values()), default=0)
    check_expansion(8 * width * len(rows), len(content))
    padded = (
        (line, cells + [""] * (width - len(cells)) if any(cells) else [])
        for line, cells in rows.items()
    )
    return next(make_grids(tidy(padded), options, math.inf))


def _follow(element: Any, rows: dict[int, list[str]]) -> None:
    """Refuses a formula that was never computed, and repeats a merged cell's value."""
    from openpyxl.utils import range_boundaries

    kind = element.tag.rpartition("}")[2]
    is_formula = kind == "c" and element.find("{*}f") is not None
    if is_formula and not element.findtext("{*}v") and element.get("t") not in ("str", "inlineStr"):
        problem = f"cell {show(element.get('r'))} is a formula whose value was never saved"
        raise DataError(f"{problem}; open the workbook in a spreadsheet program and save it")
    if kind == "mergeCell":
        left, top, right, bottom = range_boundaries(element.get("ref"))
        value = "".join(rows.get(top, [])[left - 1 : left])
        # Words merged sideways are a title, a note or a heading over several columns.
        is_data = is_indicator([value], scores=True) and sum(map(bool, rows.get(top, []))) > 1
        last = right if is_data else left
        for line in range(top, min(bottom, len(rows)) + 1):
            rows[line] += [""] * (last - len(rows[line]))
            rows[line][left - 1 : last] = [value] * (last - left + 1)
    if kind == "row":
        element.clear()


def _choose_sheet(book: Any, options: Options, stored: int) -> Any:
    titles = [sheet.title for sheet in book.worksheets]
    if options.sheet is not None:
        (position,) = locate([str(options.sheet)], titles)
        if position is None:
            raise DataError(f"there is no sheet {show(options.sheet)}, only {show_some(titles)}")
        return book.worksheets[position]
    expected = options.expected_names
    scores = {}
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            filled = (row for row in tidy(_rows(sheet, options, stored)) if any(row[1]))
            rows = [cells for _, cells in islice(filled, SAMPLE_ROWS)]
            is_table = sum(sum(map(bool, cells)) > 1 for cells in rows) > 1
            is_named = any(expected.intersection(map(fold, cells)) for cells in rows[:10])
            scores[sheet] = (is_table, is_named, len(rows) > 1)
    best = [sheet for sheet, score in scores.items() if score == max(scores.values())]
    if len(best) != 1:
        raise DataError(f"the sheets are {show_some(titles)}; choose with ", Option("sheet"))
    return best[0]


def _rows(sheet: Any, options: Options, stored: int) -> Iterator[Row]:
    sheet.reset_dimensions()  # The stated size may be wrong, or vast.
    cells = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells += len(values)
        check_expansion(8 * cells, stored)
        if line > _MOST_EXCEL_ROWS:
            raise DataError(f"the sheet has more than Excel's {_MOST_EXCEL_ROWS:,} rows")
        yield line, ["" if value is None else _text(value, options.decimal) for value in values]


def _text(value: Any, decimal: str | None) -> str:
    if isinstance(value, float):
        text = repr(value).removesuffix(".0").replace(".", decimal or ".")
        # A fourth decimal keeps 1.234 from being taken for a number with grouped thousands.
        return text + "0" if text[-4:-3] in (".", ",") and "e" not in text else text
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    from openpyxl.utils.escape import unescape

    return unescape(str(value)).replace("\r\n", "\n").replace("\r", "\n")
