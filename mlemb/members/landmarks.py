"""What a kernel regression keeps in place of its training rows."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.metrics.pairwise import euclidean_distances

from mlemb.features.tokens import to_scipy
from mlemb.functional.sparse import SparseRows
from mlemb.methods.kernel_ridge import Basis
from mlemb.training import TrainingData

_MIXED, _FEWEST_FILLED, _LEVELS = 3, 10, 24
_LINEAR_COLUMNS, _LINEAR_CELLS = 1024, 2**22


def basis_of(data: TrainingData, most: int) -> Basis:
    """At most so many landmarks, and the most filled columns for the linear term.

    A landmark is the rounded mean of three near rows, without the columns that hardly any row has.
    No row is in two, so no system of equations gives one back.
    """
    x, real = data.features, np.flatnonzero(data.weights)
    X = to_scipy(x) if isinstance(x, SparseRows) else np.asarray(x)
    count, filled = min(data.n_rows // _MIXED, most), (X != 0).sum(0)
    chosen = np.random.default_rng(0).permutation(real)[: _MIXED * count]
    some, owners = X[chosen], chosen if data.groups is None else data.groups[chosen]
    ranges = some.max(0) - some.min(0)
    ranges = (ranges.toarray() if sp.issparse(ranges) else ranges).ravel()
    step = np.ldexp(np.float32(1), np.frexp(ranges / _LEVELS)[1] - 1)
    # Padding repeats landmarks, which changes nothing.
    means = _means(some, owners)[np.arange(count) % max(some.shape[0] // _MIXED, 1)]
    points = np.rint(means * ((filled >= _FEWEST_FILLED) / step)) * step
    if isinstance(x, SparseRows):
        points = SparseRows.from_scipy(points, multiple=_MIXED * x.values.shape[1])
    n_columns = max(_LINEAR_COLUMNS, min(_LINEAR_CELLS // data.n_rows, 4 * _LINEAR_COLUMNS))
    columns = np.argsort(-filled, kind="stable")[:n_columns]
    return Basis(points, np.sort(columns).astype(np.int32))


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
