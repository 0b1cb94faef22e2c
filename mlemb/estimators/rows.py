"""Handing host rows to compiled programs, in shapes that do not make them compile again."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from mlemb.functional.sparse import Features, SparseRows
from mlemb.training.data import pad_rows

_CHUNK = 256
_DENSE_ELEMENTS = 2**24


def as_rows(X: Any) -> Features:
    """Features for a fit. Sparse ones are made dense only if they are small and that is faster."""
    if not sp.issparse(X):
        return np.asarray(X, np.float32)
    longest = int(np.diff(X.indptr).max(initial=1))
    small = X.shape[0] * X.shape[1] <= _DENSE_ELEMENTS
    if small and longest * 64 > X.shape[1]:
        return np.asarray(X.toarray(), np.float32)
    return SparseRows.from_scipy(X, multiple=max(16, 2 ** (longest.bit_length() - 2)))


def apply(function: Callable[..., Any], model: Any, X: Any, *others: Any, **static: Any) -> Any:
    """Run ``function(model, rows, *others, **static)`` over ``X``, in chunks of one size."""
    compiled, (model, others) = _compiled(function, **static), jax.device_put((model, others))
    n, results = X.shape[0], []
    for start in range(0, n, _CHUNK):
        rows = pad_rows(_chunk(X[start : start + _CHUNK]), _CHUNK)
        results.append(jax.device_get(compiled(model, rows, *others)))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:n], *results)


def in_parts(function: Callable[[Any], Any], X: Any, width: int) -> Any:
    """Run a host function that holds ``width`` numbers a row, on few enough rows at a time."""
    size = max(_DENSE_ELEMENTS // width // _CHUNK, 1) * _CHUNK
    results = [function(X[start : start + size]) for start in range(0, X.shape[0], size)]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def for_sklearn(estimator: Any, X: Any) -> Any:
    """Features in a form that a scikit-learn estimator takes. Scaling may have made them sparse."""
    if not sp.issparse(X) or not isinstance(estimator, BaseEstimator):
        return X
    if not get_tags(estimator).input_tags.sparse:
        return X.toarray()
    # A csr_matrix narrows its indices to the 32 bits that many estimators insist on.
    return sp.csr_matrix((X.data, X.indices, X.indptr), X.shape).sorted_indices()


def _chunk(X: Any) -> Features:
    if not sp.issparse(X):
        return np.asarray(X, np.float32)
    if _CHUNK * X.shape[1] <= _DENSE_ELEMENTS // 8:
        return np.asarray(X.toarray(), np.float32)
    longest = int(np.diff(X.indptr).max(initial=1))
    return SparseRows.from_scipy(X, multiple=max(128, 2 ** longest.bit_length()))


@cache
def _compiled(function: Callable[..., Any], **static: Any) -> Callable[..., Any]:
    return jax.jit(partial(function, **static) if static else function)
