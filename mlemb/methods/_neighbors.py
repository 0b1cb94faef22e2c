"""The neighbours of training rows among each other."""

from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from jax import Array

from mlemb.functional.neighbors import Neighbors, approximate_neighbors, nearest_neighbors
from mlemb.functional.neighbors.exact import no_neighbors
from mlemb.functional.sparse import Features, SparseRows
from mlemb.methods import _inverted_index
from mlemb.training import TrainingData

# An exact search takes quadratic time, nearly all of it in matmuls.
_MAX_EXACT_ROWS, _MAX_EXACT_ON_ACCELERATORS = 2**15, 2**19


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


def _among_sparse(k: int, x: SparseRows, usable: Any) -> Neighbors:
    values = np.asarray(x.values)
    rows, slots = np.nonzero(values)
    X = sp.csr_array((values[rows, slots], (rows, np.asarray(x.indices)[rows, slots])), x.shape)
    return _inverted_index.search(X, k, np.asarray(usable))


def with_neighbor_labels(data: TrainingData, k: int, exact: bool = False) -> WithNeighbors:
    """Add the labels of each row's ``k`` nearest other rows in feature space, on the host."""
    x, usable = data.features, data.weights > 0
    if isinstance(x, SparseRows) and data.n_rows > _MAX_EXACT_ROWS:
        # Among texts of one length, a few blank ones would be the nearest to nearly all.
        usable = usable & np.any(x.values, 1)
    found = other_rows(x, min(k, data.n_rows), usable, exact)
    distances, rows = jax.device_get(found)
    # A row stands in for a neighbour that it lacks: the margin to itself is 0, and so is the loss.
    rows = np.where(np.isfinite(distances), rows, np.arange(data.n_rows)[:, None])
    labels, known = jax.tree.map(lambda a: np.asarray(a)[rows], (data.labels, data.known))
    return WithNeighbors.extend(data, neighbor_labels=labels, neighbor_known=known)


def require_neighbors(data: TrainingData) -> None:
    """Refuse rows that did not go through ``prepare``."""
    if not isinstance(data, WithNeighbors):
        raise ValueError("The data have no neighbours yet: call prepare(config, data) first.")
