"""SMACOF, cost matrices, neighbours and pooling, against NumPy, SciPy and scikit-learn."""

import time
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neighbors import NearestNeighbors

import mlemb
from benchmarks.speed import timing
from benchmarks.speed.timing import Row, Work
from mlemb.functional import costs, neighbors, pooling, sparse
from mlemb.methods import clems
from mlemb.training import TrainingData


def smacof() -> Iterator[Row]:
    """Eight starts on the training half of enron. Ours stop once they match the peer's stress."""
    Y = mlemb.data.load("enron").Y
    Y = Y[np.random.default_rng(0).permutation(len(Y))[: len(Y) // 2]]
    config = clems.Config(n_components=Y.shape[1])
    data = clems.prepare(config, TrainingData.create(np.zeros((len(Y), 0)), Y))

    def stresses(config: clems.Config) -> np.ndarray:
        return np.asarray(clems.fit(jax.random.key(0), config, data).report.history["loss"])

    start = time.perf_counter()
    goal = _mirrored_smacof(data.labels, data.weights.astype(float), config)
    theirs = time.perf_counter() - start
    ours = partial(stresses, config.replace(n_steps=int(np.argmax(stresses(config) < goal)) + 2))
    history, compiling = timing.first_call(ours)
    assert np.nanmin(history) <= goal
    seconds = timing.fastest({"ours": ours}, 3)["ours"]
    yield Row("CLEMS embedding of enron", "NumPy SMACOF", seconds, theirs, compiling)


def jaccard() -> Iterator[Row]:
    """All pairs of bibtex's distinct label sets."""
    sets = np.unique(mlemb.data.load("bibtex").Y == 1, axis=0)
    ours, theirs = partial(costs.cost_matrix, "jaccard"), partial(cdist, metric="jaccard")
    works = partial(ours, sets, sets), partial(theirs, sets, sets)
    yield _compare("Jaccard matrix of bibtex", "SciPy cdist", *works)


def nearest() -> Iterator[Row]:
    """Each row's three nearest other rows."""
    x = np.random.default_rng(0).standard_normal((20_000, 500), np.float32)
    yield _compare(
        "3 exact neighbours, 20,000 x 500",
        "scikit-learn",
        lambda: neighbors.nearest_neighbors(x, x, k=3, exclude_self=True).distances,
        lambda: NearestNeighbors(n_neighbors=3, n_jobs=-1).fit(x).kneighbors()[0],
        repeats=4,
    )


def sparse_pooling() -> Iterator[Row]:
    """A batch of 128 rows, 50,000 features of which 0.2% are filled, and TSLE's 256 factors."""
    rng = np.random.default_rng(0)
    x = sp.random_array((128, 50_000), density=0.002, dtype=np.float32, rng=rng)
    v = jax.device_put(rng.standard_normal((50_000, 256), np.float32) / 10)
    gradient = jax.jit(jax.grad(lambda v, x: (pooling.factorization_pool(x, v) ** 2).sum()))
    forms = jax.device_put((sparse.SparseRows.from_scipy(x), x.toarray()))
    works = (partial(gradient, v, form) for form in forms)
    yield _compare("Sparse pooling and its gradient", "Our dense path", *works, repeats=20)


def _compare(work: str, peer: str, ours: Work, theirs: Work, repeats: int = 5) -> Row:
    (found, compiling), (expected, peer_compiling) = map(timing.first_call, (ours, theirs))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    times = timing.fastest({"ours": ours, "theirs": theirs}, repeats)
    return Row(work, peer, *times.values(), compiling, peer_compiling)


def _mirrored_smacof(sets: np.ndarray, counts: np.ndarray, config: clems.Config) -> float:
    """The least mean stress of the textbook algorithm on all 2U points."""
    n, nothing = len(sets), np.zeros((len(sets), len(sets)))

    def mirrored(block: np.ndarray) -> np.ndarray:
        return np.block([[nothing, block], [block.T, nothing]])

    targets = mirrored(np.sqrt(np.nan_to_num(cdist(sets, sets, "dice"))))
    weights = mirrored(np.tile(counts[:, None], n))
    inverse = np.linalg.pinv(np.diag(weights.sum(1)) - weights, hermitian=True, rtol=1e-10)
    pulls, rng, least = weights * targets, np.random.default_rng(0), np.inf
    for _ in range(config.n_starts):
        points, before = rng.standard_normal((2 * n, config.n_components)), np.inf
        for _ in range(config.n_steps):
            distances = euclidean_distances(points)
            stress = np.sum(weights * (distances - targets) ** 2) / weights.sum()
            b = pulls / np.maximum(distances, 1e-12)
            points = inverse @ (b.sum(1, keepdims=True) * points - b @ points)
            if before - stress <= config.tolerance * stress:
                break
            before = stress
        least = min(least, stress)
    return least
