"""What a kernel regression keeps in place of its training rows."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from mlemb.members.rows import Sample
from mlemb.training.data import as_labels, bucket

MOST_LANDMARKS = 2048
_MIXED, _FEWEST_FILLED, _LEVELS, _MOST_KEPT = 3, 10, 24, 3072
_LINEAR_COLUMNS, _LINEAR_CELLS = 1024, 2**22


class Basis(NamedTuple):
    """What spans a kernel regression.

    Attributes:
        points: The landmarks, shape ``(m, p)``.
        columns: Those of a linear term, which is the first of the kernel's Taylor series. Among
            many features, a few landmarks would span too little of it.
        room: The number that the landmarks are padded to, so that similar fits share a program.
    """

    points: Any
    columns: np.ndarray
    room: int


def basis_of(sample: Sample, keep_rows: bool, most: int = MOST_LANDMARKS) -> Basis:
    """The rows themselves, or else landmarks and the most filled columns.

    A landmark is the rounded mean of three near rows, without the columns that hardly any row has.
    No row is in two, so no system of equations gives one back.
    """
    X, n = sample.X, len(sample.weights)
    order, room = np.random.default_rng(0).permutation(n), max(bucket(n), 256)
    if keep_rows:
        room = room if n <= _MOST_KEPT else most
        return Basis(X[order[:room]], np.arange(0), room)
    count, filled = min(room // _MIXED, most), (X != 0).sum(0)
    chosen = order[: _MIXED * count]
    some, owners = X[chosen], chosen if sample.groups is None else sample.groups[chosen]
    ranges = as_labels(some.max(0) - some.min(0)).ravel()
    step = np.ldexp(np.float32(1), np.frexp(ranges / _LEVELS)[1] - 1)
    points = np.rint(_means(some, owners) * ((filled >= _FEWEST_FILLED) / step)) * step
    n_columns = max(_LINEAR_COLUMNS, min(_LINEAR_CELLS // room, 4 * _LINEAR_COLUMNS))
    columns = np.sort(np.argsort(-filled, kind="stable")[:n_columns]).astype(np.int32)
    return Basis(points.tocsr() if hasattr(points, "tocsr") else points, columns, count)


def _means(X: Any, owners: np.ndarray) -> Any:
    """Each free row takes the nearest free ones, its duplicates and its group last."""
    n, distances = X.shape[0], euclidean_distances(X, squared=True)
    distances[(distances <= 1e-5 * distances.mean()) | (owners == owners[:, None])] = 1e30
    size, groups, taken = min(_MIXED, n), list[Any](), np.zeros(n, np.float32)
    for row in range(n):
        if not taken[row] and len(groups) < n // size:
            taken[row] = np.inf
            groups.append([row, *np.argpartition(distances[row] + taken, size - 2)[: size - 1]])
            taken[groups[-1]] = np.inf
    return sum(X[members] for members in np.transpose(groups)) / np.float32(size)
