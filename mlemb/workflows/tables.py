"""Writing rows as a table for a terminal, Markdown, HTML, LaTeX or CSV."""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mlemb.data.errors import show
from mlemb.workflows import escaping, outputs

# tabulate's styles that escape nothing, since the cells arrive escaped.
_STYLES = {"terminal": "simple", "markdown": "pipe", "html": "unsafehtml", "latex": "latex_raw"}
FORMATS = (*_STYLES, "csv")


def render(
    header: Sequence[str],
    rows: Iterable[Iterable[Any]],
    format: str = "terminal",
    *,
    text_columns: int = 1,
) -> str:
    r"""A table with every cell escaped. The first ``text_columns`` align left, the others right.

    Example:
        >>> print(render(["name", "n"], [["a|b", 10]], "markdown"))
        | name   |   n |
        |:-------|----:|
        | a\|b   |  10 |
    """
    if format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, but it is {format!r}.")
    escape = getattr(escaping, format)
    cells = [["" if _is_missing(c) else escape(str(c)) for c in row] for row in [header, *rows]]
    if format == "csv":
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(cells)
        return text.getvalue().removesuffix("\n")
    from tabulate import tabulate

    sides = ["left" if i < text_columns else "right" for i in range(len(header))]
    table = tabulate(cells[1:], cells[0], _STYLES[format], disable_numparse=True, colalign=sides)
    # The classes keep a notebook from reading dollar signs as a formula.
    tag = '<table class="tex2jax_ignore mathjax_ignore">'
    return table.replace("<table>", tag, 1) if format == "html" else table


def records(rows: Sequence[Mapping[str, Any]], format: str = "terminal", texts: int = 1) -> str:
    """A table with a column for each key, the first ``texts`` of them text. Nothing for no rows."""
    cells = (map(cell, row.values()) for row in rows)
    return render(list(rows[0]), cells, format, text_columns=texts) if rows else ""


def cell(value: Any) -> Any:
    """A fraction with three decimals. Anything else stays as it is."""
    return number(value, 3) if isinstance(value, float) else value


def write_csv(frame: Any, path: Path) -> None:
    """Write a DataFrame without its index."""
    with outputs.writing(path) as file:
        file.write(f"{render(list(frame), frame.itertuples(index=False), 'csv')}\n".encode())


def require_exact(ids: Iterable[str], remedy: str) -> None:
    """Refuse ids that CSV would have to change, since a join on them would silently fail."""
    for cell in ids:
        if escaping.csv(cell) != cell:
            raise ValueError(
                f"CSV cannot hold the id {show(cell)} unchanged and still keep a spreadsheet from "
                f"taking it for a formula or a control character. {remedy} keeps it exact."
            )


def number(value: float, digits: int) -> str:
    """A number with so many decimals, or nothing for NaN."""
    return "" if math.isnan(value) else f"{value:.{digits}f}"


def mean_and_error(mean: float, error: float, digits: int = 3) -> str:
    """A mean, with its error if it has one."""
    return " ± ".join(filter(None, [number(mean, digits), number(error, digits)]))


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))
