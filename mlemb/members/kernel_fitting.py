"""Fitting kernel ridge regression, tuned by closed-form leave-one-out.

It is the Nyström approximation on some landmarks, whose time and memory are linear in the number of
rows. It runs on the host, where all but the largest fits take less time than compiling them would.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.linalg
from joblib import Parallel, delayed
from sklearn.metrics import pairwise_distances
from threadpoolctl import threadpool_limits

from mlemb.members.landmarks import Basis
from mlemb.members.rows import Sample, as_rows
from mlemb.methods.kernel_ridge import Model
from mlemb.training.data import as_labels, pad_rows

GAMMAS = (0.25, 0.5, 1.0, 2.0, 4.0)
PENALTIES = (0.003, 0.01, 0.03, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0, 4.0, 10.0, 30.0)
# Widths are compared on the first number of rows. Penalties are compared on a block of the second.
_SEARCH_ROWS, _BLOCK_ROWS = 768, 4096
_LARGEST_GROUP, _SKETCHED_TARGETS = 2048, 256


def fit(
    sample: Sample,
    basis: Basis,
    wanted: np.ndarray,
    gammas: Sequence[float] = GAMMAS,
    manhattan: bool = False,
    scales: np.ndarray | None = None,
) -> tuple[Model, np.ndarray]:
    """Fit with the width and the penalty of least leave-one-out error. The intercept is free.

    Args:
        sample: The rows, with the targets as their ``labels``. A group is left out as a whole.
        basis: What spans the model.
        wanted: Which rows to predict without them. They must be whole groups.
        gammas: Inverse squared widths, in units of one over the rows' mean distance.
        manhattan: As in ``Model``,
        scales: and this too.

    Returns:
        The model, and its predictions for the wanted rows.
    """
    X, (points, columns, room), n = sample.X, basis, len(sample.weights)
    sample = sample.replace(
        labels=np.float32(sample.labels),
        weights=np.float32(sample.weights / sample.weights.mean()),
        groups=np.arange(n) if sample.groups is None else sample.groups,
    )

    def distances(a: Any, b: Any) -> np.ndarray:
        a, b = (a, b) if scales is None else (a * scales, b * scales)
        options = {"metric": "manhattan"} if manhattan else {"squared": True}
        return pairwise_distances(a, b, **options).astype(np.float32, copy=False)

    some = sample.take(np.linspace(0, n - 1, min(n, _SEARCH_ROWS)).astype(int))
    among, shares = distances(some.X, some.X), some.weights / some.weights.sum()
    unit = float(shares @ among @ shares) or 1.0

    def error(gamma: float) -> float:
        root = _root(np.exp(-gamma / unit * among))
        return _ridge(some, lambda rows: root[rows], np.arange(0))[-1]

    gamma = gammas[int(np.argmin(side_by_side(error, gammas))) if len(gammas) > 1 else 0]
    inner = np.exp(-gamma / unit * distances(points, points))
    whiten = scipy.linalg.solve_triangular(
        _root(inner), np.eye(len(inner), dtype="f"), lower=True
    ).T
    # Nearly centring the features first keeps the sums of their products from cancelling.
    centre, mean = inner.mean(0), shares @ (chosen := as_labels(some.X[:, columns]))
    gains = np.ones(len(columns), "f") if scales is None else scales[columns]
    variance = float(shares @ (chosen - mean) ** 2 @ gains**2)
    gains = gains * float(np.sqrt(gamma * np.exp(-gamma) / variance) if variance else 0)

    def features(rows: np.ndarray) -> np.ndarray:
        kernel = np.exp(-gamma / unit * distances(x := X[rows], points)) - centre
        return np.hstack([kernel @ whiten, (as_labels(x[:, columns]) - mean) * gains])

    both, intercept, penalty, left_out, _ = _ridge(sample, features, wanted)
    coefficients, slopes = whiten @ both[: len(inner)], gains[:, None] * both[len(inner) :]
    intercept -= centre @ coefficients + mean @ slopes
    kept = pad_rows(as_rows(points), room), pad_rows(coefficients, room)
    numbers = intercept, np.float32(gamma / unit), np.float32(penalty)
    return Model(*kept, *numbers, manhattan, scales, columns, slopes), left_out


def side_by_side(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """A thread for each small fit. Those of NumPy's and SciPy's BLAS would wait for each other."""
    if len(items) == 1:
        return [function(items[0])]
    with threadpool_limits(1, "blas"):
        return Parallel(-1, prefer="threads")(map(delayed(function), items))


def _root(kernel: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(kernel + 1e-3 * np.eye(len(kernel))).astype(np.float32)


def _ridge(
    sample: Sample, features: Callable[[np.ndarray], np.ndarray], wanted: np.ndarray
) -> tuple[Any, ...]:
    """Ridge regression on the features of the rows, for all penalties from one decomposition.

    Returns:
        The coefficients, intercept, penalty, the wanted rows' left-out predictions, and the error.
    """
    w, groups, n = sample.weights, sample.groups, len(sample.weights)
    t = sample.labels - (t_mean := w @ sample.labels / w.sum())
    if n <= _BLOCK_ROWS:
        features = features(np.arange(n)).__getitem__
    values, vectors, offset, right = _decomposed(features, t, w)

    def rotated(rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        blocks = _by_group(rows, groups)
        phis = ((at, features(at.ravel()) @ vectors - offset) for at in blocks)
        return [(at, phi.reshape(*at.shape, -1)) for at, phi in phis]

    def residuals(at: np.ndarray, phi: np.ndarray, penalty: float, t: Any, right: Any) -> Any:
        """Without a group, its residuals follow from its part of the hat matrix."""
        shrunk = phi / (values + penalty)
        hat = (shrunk @ phi.mT + 1 / w.sum()) * w[at][:, None]
        gaps = t[at] - (shrunk.reshape(at.size, -1) @ right).reshape(*at.shape, -1)
        return np.linalg.inv(np.eye(at.shape[1], dtype="f") * (1 + 1e-6) - hat) @ gaps

    # A random projection of many targets has about their sums of squares.
    narrow = t, right
    if t.shape[1] > _SKETCHED_TARGETS:
        sketch = np.random.default_rng(0).standard_normal((t.shape[1], _SKETCHED_TARGETS), "f")
        narrow = t @ sketch, right @ sketch
    probes = rotated(np.flatnonzero((groups - groups[0]) % -(-n // _BLOCK_ROWS) == 0))
    errors = [
        sum(np.sum(w[at, None] * residuals(at, phi, each, *narrow) ** 2) for at, phi in probes)
        for each in PENALTIES
    ]
    penalty, left_out = PENALTIES[np.argmin(errors)], sample.labels.copy()
    for at, phi in probes if len(wanted) == n <= _BLOCK_ROWS else rotated(wanted):
        left_out[at] -= residuals(at, phi, penalty, t, right)
    solution = right / (values + penalty)[:, None]
    return vectors @ solution, t_mean - offset @ solution, penalty, left_out[wanted], min(errors)


def _decomposed(features: Callable[..., Any], t: np.ndarray, w: np.ndarray) -> tuple[Any, ...]:
    """The eigenvalues and vectors of the features' scatter; in those, their mean and ``ΦᵀWt``."""
    blocks, span = np.array_split(np.arange(len(w)), -(-len(w) // _BLOCK_ROWS)), None
    total = gram = right = np.float32(0)
    for rows in blocks:
        phi, root = features(rows), np.sqrt(w[rows])
        if len(w) < min(phi.shape[1], _BLOCK_ROWS):
            # Fewer rows than features span only so many directions.
            span, triangle = scipy.linalg.qr(phi.T, mode="economic")
            phi = triangle.T
        phi = root[:, None] * phi
        total, gram = total + root @ phi, gram + phi.T @ phi
        right = right + phi.T @ (root[:, None] * t[rows])
    values, vectors = scipy.linalg.eigh(gram - np.outer(total, total) / w.sum(), driver="evd")
    full = vectors if span is None else span @ vectors
    return np.maximum(values, 0), full, total @ vectors / w.sum(), vectors.T @ right


def _by_group(rows: np.ndarray, groups: np.ndarray) -> Iterator[np.ndarray]:
    """The rows in blocks ``[groups, size]``. A very large group comes in parts."""
    rows = rows[np.argsort(groups[rows], kind="stable")]
    places = np.arange(len(rows)) - np.searchsorted(groups[rows], groups[rows])
    starts = np.flatnonzero(places % _LARGEST_GROUP == 0)
    sizes = np.diff(starts, append=len(rows))
    for size in np.unique(sizes):
        at = rows[starts[sizes == size, None] + np.arange(size)]
        yield from np.array_split(at, -(-at.size // _BLOCK_ROWS))
