"""Near neighbours among very many sparse rows, from an inverted index on the host.

Sparse rows form only weak clusters, so a k-means index misses most of their neighbours. Here a row
is compared with the rows that share its rarer columns, and the best of those are measured exactly.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from joblib import Parallel, delayed

from mlemb.functional.neighbors import Neighbors

_BLOCK_ROWS = 128
_N_FINALISTS = 128


def search(X: sp.csr_array, k: int, usable: np.ndarray, n_compared: int = 65536) -> Neighbors:
    """Each row's ``k`` nearest other usable rows, from about ``n_compared`` entries a row."""
    X, which = sp.csr_array(X, dtype=np.float32), np.flatnonzero(usable)
    halves, index = X.power(2).sum(1) / 2, sp.csr_array(X[which].T)
    # A row that shares no column can still be near, by being short.
    shortest = which[np.argsort(halves[which], kind="stable")[: k + 1]]
    count, own_halves = _N_FINALISTS + 2 * k, halves[which]
    frequencies = np.diff(index.indptr)

    def block(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
    stack: Any = np.vstack
    return Neighbors(*map(stack, zip(*found, strict=True)))


def _rarest(X: sp.csr_array, frequencies: np.ndarray, budget: int) -> sp.csr_array:
    """Each row's rarest entries, until their columns' frequencies add up to the budget."""
    rows, costs = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr)), frequencies[X.indices]
    order = np.lexsort((costs, rows))
    spent = np.r_[0, costs[order].cumsum()]
    kept = order[spent[:-1] - spent[X.indptr[rows]] < budget]
    return sp.csr_array((X.data[kept], (rows[kept], X.indices[kept])), X.shape)


def _least(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(values, count)[:count] if len(values) > count else np.arange(len(values))


def _nearest(
    X: sp.csr_array, rows: np.ndarray, finalists: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The nearest of each row's sorted finalists, among which -1 is none."""
    differences = X[finalists.ravel()] - X[rows.repeat(finalists.shape[1])]
    distances = np.sqrt(differences.power(2).sum(1)).reshape(finalists.shape)
    distances[(np.diff(finalists, prepend=-1) == 0) | (finalists == rows[:, None])] = np.inf
    order = np.argsort(distances, kind="stable")[:, :k]
    indices = np.take_along_axis(np.maximum(finalists, 0), order, 1).astype(np.int32)
    return np.take_along_axis(distances, order, 1), indices
