"""The hashed terms of texts, as SciPy matrices."""

import numpy as np
import scipy.sparse as sp

from mlemb.serving.terms import TOKEN, Entries, hashed_terms

__all__ = ["TOKEN", "as_csr", "count_terms", "unit_rows"]


def count_terms(texts: np.ndarray, n_buckets: int) -> sp.csr_array:
    """How much of each bucket each row of texts ``(n, k)`` has, shape ``(n, n_buckets)``."""
    return as_csr(hashed_terms(texts, n_buckets), (len(texts), n_buckets))


def as_csr(entries: Entries, shape: tuple[int, int]) -> sp.csr_array:
    """Entries as a matrix."""
    ends = np.searchsorted(entries.rows, np.arange(shape[0] + 1)).astype(np.int32)
    return sp.csr_array((entries.values, entries.columns.astype(np.int32), ends), shape)


def unit_rows(X: sp.csr_array) -> sp.csr_array:
    """Scale each row that is not all zeros to length 1."""
    lengths = np.repeat(np.sqrt(X.power(2).sum(1)), np.diff(X.indptr))
    return sp.csr_array((X.data / lengths, X.indices.copy(), X.indptr), X.shape)
