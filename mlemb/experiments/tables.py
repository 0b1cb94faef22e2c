"""Writing rows as a table for a terminal, Markdown, HTML, LaTeX or CSV."""

import csv
import io
import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from mlemb.experiments import escaping


def render(
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    format: str = "terminal",
    *,
    text_columns: int = 1,
) -> str:
    r"""A table with every cell escaped. The first ``text_columns`` align left, the others right.

    Example:
        >>> print(render(["name", "n"], [["a|b", 10]], "markdown"))
        | name | n |
        |---|--:|
        | a\|b | 10 |
    """
    if format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, but it is {format!r}.")
    escape = getattr(escaping, format)
    cells = [["" if _is_missing(c) else escape(str(c)) for c in row] for row in [header, *rows]]
    sides = ["l" if column < text_columns else "r" for column in range(len(header))]
    return "\n".join(_WRITERS[format](cells, sides))


def number(value: float, digits: int) -> str:
    """A number with so many decimals, or nothing for NaN."""
    return "" if math.isnan(value) else f"{value:.{digits}f}"


def mean_and_error(mean: float, error: float, digits: int = 3) -> str:
    """A mean, with its error if it has one."""
    return " ± ".join(filter(None, [number(mean, digits), number(error, digits)]))


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _terminal(cells: list[list[str]], sides: list[str]) -> list[str]:
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, width: int, side: str) -> str:
        blank = " " * (width - _width(cell))
        return cell + blank if side == "l" else blank + cell

    rows = [cells[0], ["-" * width for width in widths], *cells[1:]]
    return ["  ".join(map(padded, row, widths, sides)).rstrip() for row in rows]


def _width(text: str) -> int:
    spacing = (sign for sign in text if unicodedata.category(sign) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(sign) in "WF" else 1 for sign in spacing)


def _markdown(cells: list[list[str]], sides: list[str]) -> list[str]:
    header, *rows = (f"| {' | '.join(row)} |" for row in cells)
    return [header, "|" + "".join("---|" if side == "l" else "--:|" for side in sides), *rows]


def _html(cells: list[list[str]], sides: list[str]) -> list[str]:
    def line(row: list[str], tag: str) -> str:
        styles = (f'style="text-align: {"left" if side == "l" else "right"}"' for side in sides)
        parts = (f"<{tag} {style}>{cell}</{tag}>" for cell, style in zip(row, styles, strict=True))
        return f"<tr>{''.join(parts)}</tr>"

    head, body = line(cells[0], "th"), (line(row, "td") for row in cells[1:])
    # The classes keep a notebook from reading dollar signs as a formula.
    start = '<table class="tex2jax_ignore mathjax_ignore">'
    return [start, f"<thead>{head}</thead><tbody>", *body, "</tbody></table>"]


def _latex(cells: list[list[str]], sides: list[str]) -> list[str]:
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    body = [r"\hline", header, r"\hline", *rows, r"\hline"]
    return [rf"\begin{{tabular}}{{{''.join(sides)}}}", *body, r"\end{tabular}"]


def _csv(cells: list[list[str]], sides: list[str]) -> list[str]:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(cells)
    return [text.getvalue().removesuffix("\n")]


_WRITERS = {
    "terminal": _terminal,
    "markdown": _markdown,
    "html": _html,
    "latex": _latex,
    "csv": _csv,
}
FORMATS = tuple(_WRITERS)
