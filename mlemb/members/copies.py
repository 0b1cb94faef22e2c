"""Finding copies among training rows, which would vouch for each other if one were held out."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from mlemb.members.rows import Sample, in_parts

_DIMENSIONS, _PROBES, _NEIGHBORS = 32, 200, 32
# Fewer copies than this share of the rows do little harm.
_LEAST_SHARE = 0.05
# Rows that repeat more often are what new rows look like too. So are few rows of categories.
_LARGEST_GROUP, _FEWEST_GROUPS, _FEWEST_CATEGORIES = 256, 8, 30
# Copies differ in their labels at most this share as often as any two rows do.
_DISAGREEMENT = 0.25


class Copies(NamedTuple):
    """Rows that lie within ``radius`` of each other, as ``X @ projection`` places them.

    Attributes:
        projection: A random map to a few dimensions, which about keeps distances.
        points: The projected rows.
        radius: The largest distance of a copy.
        originals: A number for each row, which its copies share.
        are_categories: Whether the features take so few values that new rows will repeat them.
    """

    projection: np.ndarray
    points: np.ndarray
    radius: float
    originals: np.ndarray
    are_categories: bool


def find(sample: Sample) -> Copies | None:
    """The copies among rows, exact or with slight noise. None if groups were given."""
    n, is_matrix = len(sample.weights), isinstance(sample.X, np.ndarray) or sp.issparse(sample.X)
    if sample.groups is not None or not is_matrix or n <= _FEWEST_GROUPS:
        return None
    shape = (sample.X.shape[1], _DIMENSIONS)
    projection = np.random.default_rng(0).standard_normal(shape, np.float32)
    # In float32, some BLAS libraries round equal rows differently, by their place in the matrix.
    wide = projection.astype(float)
    points = in_parts(lambda X: np.ascontiguousarray(X @ wide, np.float32), sample.X, shape[0])
    _, first, which = np.unique(points.view(f"V{4 * _DIMENSIONS}").ravel(), True, True)
    if len(first) < _FEWEST_GROUPS:
        return None
    # A new row is projected in float32.
    rounding = 1e-5 * float(np.abs(points).mean()) * _DIMENSIONS**0.5
    noise = _noise_radius(points[first], shape[0])
    originals = _linked(points[first], noise)[which] if noise else which
    groups = _not_too_large(originals)
    count = groups.max() + 1
    if not _FEWEST_GROUPS <= count <= (1 - _LEAST_SHARE) * n or not _agree(sample.targets, groups):
        return None
    are_categories = _are_categories(sample.X[first[:256]])
    if are_categories and count < _FEWEST_CATEGORIES:
        return None
    return Copies(projection, points, max(noise, rounding), originals, are_categories)


def held_together(sample: Sample, seed: int) -> np.ndarray | None:
    """The groups for a model that cannot recall rows, and so must learn each cell of a table."""
    found = find(sample)
    return grouped(sample, None if found and found.are_categories else found, seed).groups


def grouped(sample: Sample, copies: Copies | None, seed: int) -> Sample:
    """Number the given groups, or else those of copies, from 0 in a random order."""
    groups = sample.groups if copies is None else _not_too_large(copies.originals)
    if groups is None:
        return sample
    distinct, which = np.unique(groups, return_inverse=True)
    return sample.replace(groups=np.random.default_rng(seed).permutation(len(distinct))[which])


def _are_categories(rows: Any) -> bool:
    """Whether distinct rows have neither the many values of measurements nor the words of text."""
    if sp.issparse(rows):
        return len(np.unique(rows.indices)) < rows.shape[0] > 2 * len(np.unique(rows.data))
    return bool(np.count_nonzero(np.diff(np.sort(rows, 0), axis=0), 0).max() < len(rows) / 2)


def _noise_radius(points: np.ndarray, n_features: int) -> float:
    """Noisy copies show as a gap in the distances from a row to its neighbours. 0 without one."""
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
