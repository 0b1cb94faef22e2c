"""The one error of this layer, and the limits beyond which a file is refused."""

import difflib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

MAX_BYTES = 4 * 2**30
MAX_COLUMNS = 5_000_000
MAX_CELLS = 2_000_000_000
MAX_LABELS = 1_000_000
MAX_LABEL_CELLS = 500_000_000
MAX_CHARACTERS = 4_000_000
# Up to FREE_BYTES a file may be compressed by any factor; beyond, by at most MAX_EXPANSION.
FREE_BYTES = 256 * 2**20
MAX_EXPANSION = 300


class Option(NamedTuple):
    """An argument that a message names, perhaps with a value. A command shows it as a flag."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        return f"{self.name}={'' if self.value is None else repr(self.value)}"


class Message(Exception):
    """An error or a warning whose ``args`` are text and the options that it names, in order."""

    def __str__(self) -> str:
        return "".join(map(str, self.args))


class DataError(Message, ValueError):
    """Data that cannot be found or read. The message names the cause and the remedy."""


class DataWarning(Message, UserWarning):
    """Something that was read, but perhaps not as the user meant."""


def check_columns(count: int, what: str) -> None:
    """Refuses a number of features or labels before anything of that size is allocated."""
    if count > MAX_COLUMNS:
        raise DataError(f"{count:,} {what} are more than the limit of {MAX_COLUMNS:,}")


def check_cells(rows: int, columns: int, what: str) -> None:
    """Refuses the shape of a dense array before it is allocated."""
    check_columns(columns, what)
    if rows * columns > MAX_CELLS:
        raise DataError(
            f"{rows:,} rows of {columns:,} {what} are more than the limit of {MAX_CELLS:,} cells"
        )


def check_labels_size(rows: int, labels: int, *, is_sparse: bool = False) -> None:
    """Refuses a label matrix that no fit could hold: a dense one takes several bytes a cell."""
    if labels > MAX_LABELS or (rows * labels > MAX_LABEL_CELLS and not is_sparse):
        raise DataError(
            f"{rows:,} rows of {labels:,} labels are more than the limit of {MAX_LABELS:,} labels "
            f"or {MAX_LABEL_CELLS:,} cells; check that these are the labels, or drop the rare ones"
        )


def check_expansion(expanded: int, stored: int, *, is_text: bool = False) -> None:
    """Refuses content of ``expanded`` bytes that came from ``stored`` bytes of a file."""
    if expanded > MAX_BYTES:
        raise DataError(f"the content is larger than the limit of {MAX_BYTES // 2**30} GiB")
    free = FREE_BYTES // 8 if is_text else FREE_BYTES  # Text is slower to parse than arrays.
    if expanded > max(free, MAX_EXPANSION * stored):
        raise DataError(
            f"the file expands more than {MAX_EXPANSION}-fold, which is the limit beyond "
            f"{free // 2**20} MiB; if you trust it, store it uncompressed"
        )


def show(value: object) -> str:
    """Quotes text from a file for a message: short, on one line, control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def show_some(values: Sequence[object], most: int = 8) -> str:
    """Quotes the first few of many values for a message."""
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(show, values[:most])) + rest


def suggest(word: str, known: Iterable[str]) -> str:
    """A remark that offers the closest known word, or nothing."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" (did you mean {show(close[0])}?)" if close else ""


def one_line(error: object) -> str:
    """Another library's error as part of one of our messages."""
    words = " ".join(str(error).split())[:200]
    return "".join(filter(str.isprintable, words)) or type(error).__name__


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Runs another library's parser, which on a damaged file may raise any type of error."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They concern styles and other parts that we skip.
            yield
    except DataError:
        raise
    except Exception as error:
        raise DataError(f"not a readable {kind} file: {one_line(error)}") from error


@contextmanager
def within(place: str) -> Iterator[None]:
    """Begins the message of any ``DataError`` with the file or the line that it concerns."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: ", *error.args) from error.__cause__


def warn(*message: str | Option) -> None:
    """Gives a ``DataWarning``."""
    warnings.warn(DataWarning(*message), stacklevel=2)
