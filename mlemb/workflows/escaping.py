"""Keeping users' text as text, in every format that we write."""

import re
import unicodedata
from html import escape

_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LATEX = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: "{" + sign + "}" for sign in "[]*`"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_JOINERS = "\u200c\u200d"


def terminal(text: str) -> str:
    r"""One line, with control and direction characters spelled out.

    Example:
        >>> print(terminal("red\x1b[31m\n"))
        red\x1b[31m\n
    """
    return "".join(sign if _is_plain(sign) else ascii(sign)[1:-1] for sign in text)


def markdown(text: str) -> str:
    """Text for a table cell that opens no markup, link or HTML."""
    return _MARKDOWN.sub(r"\\\g<0>", terminal(text))


def html(text: str) -> str:
    """Text for a table cell that opens no tag or entity."""
    return escape(terminal(text))


def latex(text: str) -> str:
    """Text for a table cell that starts no command, comment or formula."""
    return terminal(text).translate(_LATEX)


def csv(text: str) -> str:
    """A field that no spreadsheet takes for a formula. Quoting is left to the CSV writer.

    Example:
        >>> csv("=1+1"), csv("-1.5")
        ("'=1+1", '-1.5')
    """
    if not text.isprintable():
        text = "".join(sign if sign in "\t\n" else terminal(sign) for sign in text)
    is_formula = text.lstrip().startswith(tuple("=+-@＝＋－＠")) or text.startswith("\t")
    return f"'{text}" if is_formula and not _NUMBER.fullmatch(text) else text


def _is_plain(sign: str) -> bool:
    return sign.isprintable() or sign in _JOINERS or unicodedata.category(sign) == "Zs"
