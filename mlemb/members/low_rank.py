"""A regression onto a label embedding of low rank, as a member."""

from typing import Any, ClassVar, Self

import jax
import numpy as np
import scipy.sparse as sp

from mlemb._settings import COUNT, check_fields
from mlemb.members import rows
from mlemb.members.host import HostMember
from mlemb.members.rows import Sample, present_labels
from mlemb.methods import kernel_ridge
from mlemb.methods.mincost.members import as_evidence, floor_of
from mlemb.training.compiling import quick_jit
from mlemb.training.data import bucket, pad_rows

_MOST_COLUMNS, _MOST_ROWS = 2048, 32_768


class LowRank(HostMember):
    """Kernel ridge regression onto the labels' leading singular vectors, much like PLST's.

    Its work grows with the rank and not with the labels. It serves the frequent ones.

    Attributes:
        rank: The size of the embedding.
        directions: The components, shape ``(rank, L)``.
        columns: The features that it reads: of very many, those that vary most with the embedding.
        model: The regression.
        prior: Each label's frequency.
    """

    takes_sparse_labels: ClassVar[bool] = True
    rank: int = 256
    directions: Any = None
    columns: Any = None
    model: Any = None
    prior: Any = None

    def fit(self, seed: int, sample: Sample) -> Self:
        """Embed the labels, and regress the rows' codes."""
        from sklearn.utils.extmath import randomized_svd  # Prediction does not need it.

        check_fields(self, rank=COUNT)
        prior, present = sample.prior, present_labels(sample, self).astype(np.float32)
        rank = min(self.rank, len(prior))
        directions = randomized_svd(present.T @ present, rank, n_iter=2, random_state=seed)[2]
        some = np.random.default_rng(seed).permutation(len(sample.weights))[:_MOST_ROWS]
        X, weights = sample.X[some], sample.weights[some].astype(np.float32)
        codes = present[some] @ directions.T - directions @ prior
        columns = _telling_columns(X, codes * weights[:, None])
        data = pad_rows((rows.as_rows(X[:, columns]), codes, weights), bucket(len(some)))
        model = jax.device_get(_regress(jax.random.key(seed), *data))
        return self.replace(directions=directions, columns=columns, model=model, prior=prior)

    def evidence(self, X: Any) -> np.ndarray:
        """Log odds, shape ``(n, L)``."""
        codes = rows.apply(kernel_ridge.predict, rows.on_device(self.model), X[:, self.columns])
        return as_evidence(floor_of(self.prior), self.prior + codes @ self.directions, np)


def _telling_columns(X: Any, codes: np.ndarray) -> np.ndarray:
    if X.shape[1] <= _MOST_COLUMNS:
        return np.arange(X.shape[1])
    by_column = sp.csr_array(X.T) if sp.issparse(X) else X.T
    sizes = rows.in_parts(lambda part: np.square(part @ codes).sum(1), by_column, codes.shape[1])
    return np.sort(np.argsort(-sizes, kind="stable")[:_MOST_COLUMNS])


@quick_jit
def _regress(key: jax.Array, x: Any, codes: Any, weights: Any) -> kernel_ridge.Model:
    return kernel_ridge.fit(key, kernel_ridge.Config(), x, codes, weights)[0]
