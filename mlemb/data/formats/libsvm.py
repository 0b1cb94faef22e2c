"""Multi-label LIBSVM, and the Extreme Classification Repository's form of it with a size line."""

import re

import numpy as np
from scipy import sparse

from mlemb.data.dataset import Dataset, listed_labels, numbered
from mlemb.data.errors import DataError, Option, check_columns, check_labels_size, show, warn
from mlemb.data.options import Options

_SIZES = re.compile(r"\s*+([0-9]{1,18})\s++([0-9]{1,18})\s++([0-9]{1,18})\s*+")
_LABEL = r"\+?[0-9]{1,18}+(?:\.0*+)?+(?![^,\s])"
_PAIR = r"[0-9]{1,18}+:[-+]?+(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?+|nan|NaN)"
_ROW = re.compile(
    rf"^\s*+((?:{_LABEL}(?:,\s*+{_LABEL})*+,?+)?+)((?:[ \t]*+{_PAIR}(?!\S))*+\s*+)(.*)"
)


def is_libsvm(text: str) -> bool:
    """Whether the text starts with a size line or labels, and ``index:value`` pairs soon follow."""
    lines = [line for _, line in _lines(text[:100_000]) if line.strip()]
    if re.match(r"\s*+[0-9]++[ \t]++[0-9]++\s*\n\s*+[0-9]++:\S", text):
        raise DataError("the file is one sparse matrix, not features and labels")
    has_sizes = bool(lines and _SIZES.fullmatch(lines[0]))
    for line in lines[has_sizes:]:
        if re.match(
            r"\s*+(?:[-+0-9.]++(?:,\s*+[-+0-9.]++(?!:))*+,?\s++)?(?:[0-9]+|qid):[^\s:]", line
        ):
            return True
        if not re.fullmatch(r"[0-9,]++", line.strip().replace(", ", ",")):
            return False
    return has_sizes


def read_libsvm(text: str, options: Options) -> Dataset:
    """Reads rows of the form ``2,5 1:0.5 7:1``. Columns are named by their index in the file."""
    options.refuse_labels("in a LIBSVM file each row lists its own labels")
    lines, stated_features, stated_labels = _take_sizes(_lines(text))
    label_ids, pairs = zip(*(_split_row(*line) for line in lines), strict=True)
    X, index_base = _features(pairs, [number for number, _ in lines], stated_features, options)

    ids = np.array([label for row in label_ids for label in row], np.int64)
    rows = np.repeat(np.arange(len(lines)), [len(row) for row in label_ids])
    label_base = (
        _guess_base(ids, stated_labels) if options.label_base is None else options.label_base
    )
    starts_at_1 = label_base or options.like.get("label_names", [])[:1] == ["1"]
    if 0 in ids and starts_at_1 and not options.skips_labels:
        problem = "label 0 occurs, but labels are taken to start at 1; load the training file with "
        raise DataError(problem, Option("label_base", 0))
    n_labels = _width(
        ids - label_base, stated_labels, "label", np.take([n for n, _ in lines], rows)
    )
    if options.follows_training_labels:  # Only labels that occur can be news to the training file.
        occurring, columns = np.unique(ids, return_inverse=True)
        names = list(map(str, occurring))
    else:
        check_labels_size(len(lines), n_labels, is_sparse=True)
        columns, names = ids - label_base, numbered("", n_labels, label_base)
    Y = listed_labels(rows, columns, (len(lines), len(names)))
    layout = {"index_base": index_base, "listed_labels": bool(names), "unnamed_features": True}
    return Dataset(X, Y, numbered("x", X.shape[1], index_base), names, layout=layout)


def _lines(text: str) -> list[tuple[int, str]]:
    numbered_lines = enumerate(text.removesuffix("\n").split("\n"), 1)
    return [(n, line.partition("#")[0]) for n, line in numbered_lines if line.lstrip()[:1] != "#"]


def _take_sizes(
    lines: list[tuple[int, str]],
) -> tuple[list[tuple[int, str]], int | None, int | None]:
    """The rows, and the numbers of features and of labels if a size line states them."""
    first = next(i for i, (_, line) in enumerate(lines) if line.strip())
    sizes = _SIZES.fullmatch(lines[first][1])
    if not sizes:
        # Writers give a row with neither labels nor features as one space.
        return [(number, line) for number, line in lines if line], None, None
    rows, features, labels = map(int, sizes.groups())
    check_columns(features, "features")
    check_labels_size(rows, labels, is_sparse=True)
    body = lines[first + 1 :]
    filled = [(number, line) for number, line in body if line.strip()]
    for reading in (filled, [(number, line) for number, line in body if line], body):
        if len(reading) == rows > 0:
            return reading, features, labels
    raise DataError(f"the first line promises {rows:,} rows, but there are {len(filled):,}")


def _split_row(number: int, line: str) -> tuple[list[int], str]:
    labels, pairs, rest = _ROW.findall(line)[0]
    if rest:
        expected = "index:value" if labels or pairs else "label numbers such as 0,3"
        raise DataError(f"line {number}: expected {expected}, not {show(rest.split()[0])}")
    return [int(label.partition(".")[0]) for label in labels.split(",") if label], pairs


def _features(
    rows: tuple[str, ...], line_numbers: list[int], stated: int | None, options: Options
) -> tuple[sparse.csr_matrix, int]:
    words = (word for row in rows for word in row.replace(":", " ").split())
    indices, values = np.fromiter(map(float, words), float).reshape(-1, 2).T
    counts = [row.count(":") for row in rows]
    line_of = np.repeat(line_numbers, counts)

    base = options.index_base
    if base is None:
        base = options.like.get("index_base", _guess_base(indices, stated))
    if (indices < base).any():
        raise DataError(
            f"line {line_of[indices.argmin()]} has index 0, but indices are taken to start at 1; "
            "load this file and its training file with ",
            Option("index_base", 0),
        )
    if np.isinf(values).any():
        raise DataError(f"line {line_of[np.isinf(values).argmax()]}: a value is too large")
    width = _width(indices - base, stated, "feature", line_of)
    X = sparse.csr_matrix(
        (values.copy(), indices.astype(int) - base, np.cumsum([0, *counts])), (len(rows), width)
    )
    X.sum_duplicates()
    if X.nnz < len(values):
        line = line_numbers[(np.diff(X.indptr) < counts).argmax()]
        raise DataError(f"line {line}: an index occurs twice")
    X.eliminate_zeros()
    wanted = options.like.get("n_features", width)
    check_columns(wanted, "features")
    if (X.indices >= wanted).any():
        warn(f"features beyond the {wanted} of the training data are left out")
    X.resize(len(rows), wanted)
    return X, base


def _guess_base(indices: np.ndarray, stated: int | None) -> int:
    """LIBSVM counts from 1 and files with a size line from 0, unless an index shows otherwise."""
    if (indices == 0).any():
        return 0
    return 1 if stated is None or (indices == stated).any() else 0


def _width(columns: np.ndarray, stated: int | None, what: str, line_of: np.ndarray) -> int:
    needed = int(columns.max(initial=-1)) + 1
    if stated is not None and needed > stated:
        raise DataError(
            f"line {line_of[columns.argmax()]}: a {what} is beyond the {stated} of the first line"
        )
    check_columns(needed, f"{what}s")
    return needed if stated is None else stated
