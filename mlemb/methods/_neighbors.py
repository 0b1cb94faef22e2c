"""The neighbours of training rows among each other."""

from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from jax import Array
from joblib import Parallel, delayed

from mlemb.functional.neighbors import (
    Neighbors,
    approximate_neighbors,
    nearest_neighbors,
    no_neighbors,
)
from mlemb.functional.sparse import Features, SparseRows
from mlemb.training import TrainingData

# An exact search takes quadratic time, nearly all of it in matmuls.
_MAX_EXACT_ROWS, _MAX_EXACT_ON_ACCELERATORS = 2**15, 2**19
_BLOCK_ROWS, _N_FINALISTS = 128, 128


class WithNeighbors(TrainingData):
    """Rows with their neighbours' labels ``[n, k, L]``, and which of those are known, or None."""

    neighbor_labels: Any = None
    neighbor_known: Any = None

    def margins(self) -> Array:
        """How many labels, known in both, set each row apart from each neighbour: ``[n, k]``."""
        differ = self.labels[:, None] != self.neighbor_labels
        if self.known is not None:
            differ &= self.known[:, None] & self.neighbor_known
        return differ.sum(-1, dtype=float)


def other_rows(features: Features, k: int, usable: Array, exact: bool = False) -> Neighbors:
    """Each row's ``k`` nearest other rows among the usable ones; of very many, approximately."""
    options: dict[str, Any] = {"k": k, "where": usable, "exclude_self": True}
    most = _MAX_EXACT_ROWS if jax.default_backend() == "cpu" else _MAX_EXACT_ON_ACCELERATORS
    if exact or len(usable) <= most:
        return nearest_neighbors(features, features, **options)
    if isinstance(features, SparseRows):
        shapes = jax.eval_shape(partial(no_neighbors, len(usable), k))
        search = partial(_among_sparse, k)
        return jax.pure_callback(search, shapes, features, usable, vmap_method="sequential")
    # One copy on the device then serves as both arguments.
    features = jax.device_put(features)
    return approximate_neighbors(jax.random.key(0), features, features, **options)


def with_neighbor_labels(data: TrainingData, k: int, exact: bool = False) -> WithNeighbors:
    """Add the labels of each row's ``k`` nearest other rows in feature space, on the host."""
    x, usable = data.features, data.weights > 0
    if isinstance(x, SparseRows) and data.n_rows > _MAX_EXACT_ROWS:
        # Among texts of one length, a few blank ones would be the nearest to nearly all.
        usable = usable & np.any(x.values, 1)
    distances, rows = jax.device_get(other_rows(x, min(k, data.n_rows), usable, exact))
    # A row stands in for a neighbour that it lacks: the margin to itself is 0, and so is the loss.
    rows = np.where(np.isfinite(distances), rows, np.arange(data.n_rows)[:, None])
    labels, known = jax.tree.map(lambda a: np.asarray(a)[rows], (data.labels, data.known))
    return WithNeighbors.extend(data, neighbor_labels=labels, neighbor_known=known)


def require_neighbors(data: TrainingData) -> None:
    """Refuse rows that did not go through ``prepare``."""
    if not isinstance(data, WithNeighbors):
        raise ValueError("The data have no neighbours yet: call prepare(config, data) first.")


def _among_sparse(k: int, x: SparseRows, usable: Any, n_compared: int = 65536) -> Neighbors:
    """Near neighbours among very many sparse rows, from an inverted index on the host.

    Sparse rows form only weak clusters, so a k-means index misses most of their neighbours. Here a
    row meets about ``n_compared`` that share its rarer columns, and the best are measured exactly.
    """
    values, which = np.asarray(x.values, np.float32), np.flatnonzero(usable)
    rows, slots = np.nonzero(values)
    X = sp.csr_array((values[rows, slots], (rows, np.asarray(x.indices)[rows, slots])), x.shape)
    halves, index = X.power(2).sum(1) / 2, sp.csr_array(X[which].T)
    # A row that shares no column can still be near, by being short.
    shortest = which[np.argsort(halves[which], kind="stable")[: k + 1]]
    count, own_halves = _N_FINALISTS + 2 * k, halves[which]
    frequencies = np.diff(index.indptr)

    def block(rows: np.ndarray) -> Neighbors:
        products = _rarest(X[rows], frequencies, n_compared) @ index
        gaps = own_halves.take(products.indices) - products.data
        finalists = np.full((len(rows), count + len(shortest)), -1)
        finalists[:, count:] = shortest
        for found, start, end in zip(finalists, products.indptr, products.indptr[1:], strict=False):
            best = _least(gaps[start:end], count)
            found[: len(best)] = which[products.indices[start + best]]
        return _nearest(X, rows, np.sort(finalists), k)

    blocks = np.array_split(np.arange(X.shape[0]), -(-X.shape[0] // _BLOCK_ROWS))
    found = Parallel(-1, prefer="threads")(map(delayed(block), blocks))
    return jax.tree.map(lambda *parts: np.vstack(parts), *found)


def _rarest(X: sp.csr_array, frequencies: np.ndarray, budget: int) -> sp.csr_array:
    """Each row's rarest entries, until their columns' frequencies add up to the budget."""
    rows, costs = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr)), frequencies[X.indices]
    order = np.lexsort((costs, rows))
    spent = np.r_[0, costs[order].cumsum()]
    kept = order[spent[:-1] - spent[X.indptr[rows]] < budget]
    return sp.csr_array((X.data[kept], (rows[kept], X.indices[kept])), X.shape)


def _least(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(values, count)[:count] if len(values) > count else np.arange(len(values))


def _nearest(X: sp.csr_array, rows: np.ndarray, finalists: np.ndarray, k: int) -> Any:
    """The nearest of each row's sorted finalists, among which -1 is none."""
    differences = X[finalists.ravel()] - X[rows.repeat(finalists.shape[1])]
    distances = np.sqrt(differences.power(2).sum(1)).reshape(finalists.shape)
    distances[(np.diff(finalists, prepend=-1) == 0) | (finalists == rows[:, None])] = np.inf
    order = np.argsort(distances, kind="stable")[:, :k]
    indices = np.take_along_axis(np.maximum(finalists, 0), order, 1).astype(np.int32)
    return Neighbors._make((np.take_along_axis(distances, order, 1), indices))
