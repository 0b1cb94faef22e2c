"""Finding duplicates among training rows, which would leak labels if one were held out."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from mlemb.members.rows import Sample, in_parts

_DIMENSIONS, _PROBES, _NEIGHBORS = 32, 200, 32
# Fewer duplicates than this share of the rows do little harm.
_LEAST_SHARE = 0.05
# Rows that repeat more often are what new rows look like too. So are rows of categories.
_LARGEST_GROUP, _FEWEST_GROUPS = 256, 8
# Duplicates differ in their labels at most this share as often as any two rows do.
_DISAGREEMENT = 0.25


def held_together(sample: Sample, seed: int) -> np.ndarray | None:
    """The given groups, or else those of duplicates, numbered from 0 in a random order; or None."""
    if (groups := _find(sample) if sample.groups is None else sample.groups) is None:
        return None
    distinct, which = np.unique(groups, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[which]


def _find(sample: Sample) -> np.ndarray | None:
    """A number for each row, which its duplicates share, exact ones or with slight noise."""
    n, is_matrix = len(sample.weights), isinstance(sample.X, np.ndarray) or sp.issparse(sample.X)
    if not is_matrix or n <= _FEWEST_GROUPS:
        return None
    # In float32, some BLAS libraries round equal rows differently, by their place in the matrix.
    shape = (sample.X.shape[1], _DIMENSIONS)
    projection = np.random.default_rng(0).standard_normal(shape, np.float32).astype(float)
    points = in_parts(
        lambda X: np.ascontiguousarray(X @ projection, "f"), sample.X, min(shape[0], 4096)
    )
    _, first, which = np.unique(points.view(f"V{4 * _DIMENSIONS}").ravel(), True, True)
    if len(first) < _FEWEST_GROUPS or _are_categories(sample.X[first[:256]]):
        return None
    noise = _noise_radius(points[first], shape[0])
    groups = _not_too_large(_linked(points[first], noise)[which] if noise else which)
    is_worthwhile = _FEWEST_GROUPS <= groups.max() + 1 <= (1 - _LEAST_SHARE) * n
    return groups if is_worthwhile and _agree(sample.targets, groups) else None


def _are_categories(rows: Any) -> bool:
    """Whether distinct rows have neither the many values of measurements nor the words of text."""
    if sp.issparse(rows):
        return len(np.unique(rows.indices)) < rows.shape[0] > 2 * len(np.unique(rows.data))
    return bool(np.count_nonzero(np.diff(np.sort(rows, 0), axis=0), 0).max() < len(rows) / 2)


def _noise_radius(points: np.ndarray, n_features: int) -> float:
    """Noisy duplicates show as a gap in the distances to a row's neighbours. 0 without one."""
    probes = points[:: -(-len(points) // _PROBES)]
    k = min(_NEIGHBORS, len(points) // 4)
    near = np.sort(np.partition(cdist(probes, points), k, 1)[:, : k + 1])[:, 1:]
    # Among evenly spread points, one row in a hundred has so large a gap by chance.
    is_gap = near[:, 1:] > 100 ** (1 / min(n_features, 7)) * near[:, :-1]
    rows = np.flatnonzero(is_gap.any(1))
    if len(rows) < 2 * _LEAST_SHARE * len(probes):
        return 0.0
    last = k - 2 - is_gap[rows, ::-1].argmax(1)
    inside, outside = near[rows, last], near[rows, last + 1]
    return float(np.median(np.minimum(np.sqrt(inside * outside), 3 * inside)))


def _linked(points: np.ndarray, radius: float) -> np.ndarray:
    """Number the points so that those within the radius of each other share a number."""
    distances, near = KDTree(points).query(points, 8, distance_upper_bound=radius, workers=-1)
    found = np.isfinite(distances)
    links = sp.coo_array((found[found], (found.nonzero()[0], near[found])), (len(points),) * 2)
    return np.asarray(connected_components(links, directed=False)[1])


def _not_too_large(originals: np.ndarray) -> np.ndarray:
    alone = np.bincount(originals)[originals] > _LARGEST_GROUP
    numbers = np.where(alone, -1 - np.arange(len(originals)), originals)
    return np.unique(numbers, return_inverse=True)[1]


def _agree(targets: Any, groups: np.ndarray) -> bool:
    """Equal rows whose labels differ are separate observations, as in a table of categories."""
    order = np.argsort(groups, kind="stable")
    pairs = np.flatnonzero(np.diff(groups[order]) == 0)[:4096]
    gaps = targets[order[pairs]] - targets[order[pairs + 1]]
    some = targets[:: -(-len(order) // 4096)]
    variance = (some * some).sum(1).mean() - np.sum(some.mean(0) ** 2)
    return bool((gaps * gaps).sum(1).mean() <= _DISAGREEMENT * 2 * max(variance, 0))
