"""``load``: from a name, a path or a DataFrame to the reader that its content calls for."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from mlemb.data import catalogue, formats, tables
from mlemb.data.alignment import align_features, align_labels, choose_columns
from mlemb.data.dataset import Dataset, stacked, zero_labels
from mlemb.data.errors import DataError, Option, show, suggest, within
from mlemb.data.formats import exports, files
from mlemb.data.grid import Grid, as_frame, as_grid
from mlemb.data.options import KEPT, Options
from mlemb.data.selection import Labels, locate

CATALOGUE: tuple[str, ...] = tuple(sorted([*catalogue.CHECKSUMS, "digits"]))
"""The names that ``load`` knows."""

_PARTS = ("train", "test")
_CELLS_A_BLOCK = 100_000


def load(
    source: Any,
    *,
    part: Literal["train", "test"] | None = None,
    labels: Labels | None = None,
    columns: Labels | None = None,
    drop: Labels | None = None,
    like: Dataset | Mapping[str, Any] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    sheet: str | None = None,
    tag_separator: str | None = None,
    text_columns: str | Sequence[str] = (),
    index_base: int | None = None,
    label_base: int | None = None,
    label_form: Literal["tags", "vector", "questions", "levels"] | None = None,
    threshold: float | None = None,
    blank: Literal["no", "unknown"] | None = None,
    minus_one: Literal["no", "yes", "unknown"] | None = None,
    key: str | None = None,
) -> Dataset:
    """Loads a multi-label data set. A file's format and compression are told from its content.

    The options after ``like`` are needed only where a file is ambiguous, and the error says which.

    Args:
        source: A name in ``CATALOGUE``, a pandas DataFrame, ``"-"`` for standard input, or the
            path of an ARFF, LIBSVM, MATLAB, npz, CSV, Excel, Parquet, JSON or fastText file.
        part: One file of a catalogue set that is published as two. By default both, train first.
        labels: The label columns of a table or an ARFF file: a list of names, ``"a,b,c"``,
            a pattern (``"tag_*"``, ``"re:^tag_"`` or a compiled one), ``"first:6"`` or ``6``,
            ``"last:6"`` or ``-6``, columns of tags, a second table to join, or a Mulan XML file.
            ``[]`` or ``""`` reads no labels. A labelling tool's export of one question needs none.
        columns: The only columns to keep as features, in the forms of ``labels``.
        drop: Columns to leave out, of the features and of the labels, in the same forms.
        like: The training data, or its ``layout``. The result then has the same labels, feature
            order, column types, width and index base. Labels that the file lacks are unknown.
        separator: The character between the fields of a CSV file.
        decimal: The decimal mark of a table, ``"."`` or ``","``.
        encoding: The encoding of a text file.
        header: The line of a table's column names, counted from 1, or 0 if there are none.
            Every row below it is then data, even one that looks like units or totals.
        sheet: The name of an Excel sheet.
        tag_separator: What separates the tags in a cell.
        text_columns: Columns of a CSV or Excel file to keep as text, in the forms of ``labels``.
        index_base: The first feature index of a LIBSVM file, 0 or 1.
        label_base: Its first label, 0 or 1.
        label_form: Whether label cells hold ``"tags"``, or a ``"vector"`` with a place for each;
            or whether several columns are ``"questions"``, or the ``"levels"`` of a hierarchy.
        threshold: The score from which a soft label applies, or the share of annotators.
        blank: What an empty label cell means, or one such as ``NA``.
        minus_one: What a label of -1 means.
        key: The column that tells which rows are one item, or on which two tables are joined.

    Raises:
        DataError: If the data cannot be found, are damaged or ambiguous, or exceed a limit.

    Example:
        >>> load("digits")
        <Dataset 'digits': 877 rows, 64 features, 10 labels>
    """
    given = dict(locals())
    (read,) = _parts(given.pop("source"), given, math.inf)
    return read()


def load_blocks(source: Any, **given: Any) -> Iterator[Callable[[Mapping[str, Any]], Dataset]]:
    """Like ``load``, but CSV and JSON Lines come a block at a time, so that memory is bounded.

    Each block is a function that reads it like a layout, and may be called more than once.
    """
    return _parts(source, given, _CELLS_A_BLOCK)


def _parts(source: Any, given: dict[str, Any], most: float) -> Iterator[Callable[..., Dataset]]:
    """The source in blocks of about ``most`` cells."""
    part, like = given.pop("part", None), _layout_of(given.pop("like", None))
    given = {k: like.get(k) for k in KEPT} | {k: v for k, v in given.items() if v is not None}
    given |= {
        k: list(v) for k, v in given.items() if isinstance(v, Iterable) and not isinstance(v, str)
    }
    if given.get("separator") in ("tab", r"\t"):
        given["separator"] = "\t"
    options = Options(**given, like=like)
    if isinstance(source, str) and source.lower() in CATALOGUE and not os.path.isfile(source):  # noqa: PTH113
        yield partial(_finish, _load_named(source.lower(), part, options), source.lower(), options)
    elif part is not None:
        raise DataError(Option("part"), " applies only to catalogue sets that have two files")
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        for table in _read_file(path, options, math.inf if options.key else most):
            yield partial(_finish, table, "standard input" if source == "-" else path, options)
    elif hasattr(frame := as_frame(source), "iloc") and frame.ndim == 2:
        yield partial(_finish, as_grid(frame), "table", options)
    else:
        raise DataError(f"expected a name, a path or a DataFrame, not {type(source).__name__}")


def _layout_of(like: Dataset | Mapping[str, Any] | None) -> Mapping[str, Any]:
    if isinstance(like, Dataset):
        return like.layout or _with_layout(like).layout
    if like is not None and not isinstance(like, Mapping):
        raise DataError(f"like= takes a Dataset or its layout, not {type(like).__name__}")
    return like or {}


def _load_named(name: str, part: str | None, options: Options) -> Dataset:
    options.refuse_labels(f"the labels of {name} are known")
    if part not in (None, *_PARTS):
        raise DataError(Option("part"), f" must be 'train' or 'test', not {part!r}")
    arffs = [file for file in catalogue.CHECKSUMS.get(name, ()) if file.endswith(".arff")]
    if part and len(arffs) < 2:
        raise DataError(f"{name} is not published as two files; leave out ", Option("part"))
    if name == "digits":
        return catalogue.make_digits()
    paths = [
        catalogue.find(name, file) for file in ([arffs[_PARTS.index(part)]] if part else arffs)
    ]
    xml = catalogue.find(name, list(catalogue.CHECKSUMS[name])[-1])
    train, *rest = (load(path, labels=xml) for path in paths)
    return stacked(train, align_features(rest[0], train.layout)) if rest else train


def _read_file(path: Path, options: Options, most: float) -> Iterator[Dataset | Grid]:
    if str(path) != "-" and not os.path.exists(path):  # noqa: PTH110 - it never raises.
        known = suggest(path.name, CATALOGUE) or f" (known: {', '.join(CATALOGUE)})"
        hint = "" if path.suffix else f", nor a data set of that name{known}"
        raise DataError(f"there is no file {str(path)!r}{hint}")
    with within("standard input" if str(path) == "-" else show(path.name)[1:-1]):
        yield from formats.read(path, options, most)


def _finish(
    data: Dataset | Grid, source: Path | str, options: Options, like: Any = None
) -> Dataset:
    options = options if like is None else replace(options, like=like)
    with within(show(Path(source).name)[1:-1]):
        data = (
            _read_table(data, options) if isinstance(data, Grid) else choose_columns(data, options)
        )
        if options.skips_labels:
            data = replace(data, Y=zero_labels(data.Y.shape[0], 0), label_names=[])
        elif "label_names" in options.like:
            wanted, advice = list(options.like["label_names"]), options.like.get("advice", "")
            data = align_labels(data, wanted, advice, keep_new="keep_new_labels" in options.like)
        kept = {key: value for key in KEPT if (value := vars(options)[key]) is not None}
        data = replace(data, name=files.stem(Path(source)), layout=kept | data.layout)
        data = _with_layout(align_features(data, options.like))
    if isinstance(source, Path) and hasattr(data.X, "attrs"):
        data.X.attrs["folder"] = str(source.absolute().parent)  # Where its images are.
    return data


def _read_table(grid: Grid, options: Options) -> Dataset:
    """A table with its own labels, or with those of the second file that ``labels`` names."""
    grid, source = exports.recognised(grid, options.expected_names), options.labels
    is_unknown = isinstance(source, str) and locate([source], grid.names) == [None]
    is_file = is_unknown and os.path.isfile(os.path.expanduser(str(source)))  # noqa: PTH111, PTH113
    if not (is_file or isinstance(source, os.PathLike)):
        return tables.read_table(grid, options)
    path = Path(str(source)).expanduser()
    (other,) = _read_file(path, replace(options, labels=None, sheet=None, separator=None), math.inf)
    if not isinstance(other, Grid):
        raise DataError(f"labels that are joined must be in a table, unlike {show(path.name)}")
    return tables.read_joined(grid, other, show(path.name)[1:-1], options)


def _with_layout(data: Dataset) -> Dataset:
    layout = data.layout | {"label_names": data.label_names, "n_features": data.X.shape[1]}
    if not layout.get("unnamed_features"):
        layout["feature_names"] = data.feature_names
    return replace(data, layout=layout)
