"""The figures by which multi-label data sets are compared."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mlemb.data.dataset import Dataset, present_and_unknown


@dataclass(frozen=True)
class Description:
    """The size of a data set and the spread of its labels. An unknown label counts as absent.

    Attributes:
        n_rows: The number of rows.
        n_features: The number of columns of ``X``.
        n_labels: The number of labels.
        cardinality: The mean number of labels a row.
        density: The cardinality divided by the number of labels.
        distinct_sets: The number of different label sets, the empty one included.
        mean_imbalance: The commonest label's count divided by a label's count, averaged over the
            labels that occur (MeanIR). NaN if none does.
        max_imbalance: The same ratio for the rarest label that occurs.
        unknown_share: The share of the entries of ``Y`` that are unknown.
    """

    n_rows: int
    n_features: int
    n_labels: int
    cardinality: float
    density: float
    distinct_sets: int
    mean_imbalance: float
    max_imbalance: float
    unknown_share: float


def describe(dataset: Dataset) -> Description:
    """Measures a data set.

    Example:
        >>> Y = np.array([[1, 1], [1, 0]])
        >>> describe(Dataset(np.zeros((2, 1)), Y, ["x"], ["a", "b"])).cardinality
        1.5
    """
    present, unknown = present_and_unknown(dataset.Y)
    rows, labels = present.shape
    counts = np.bincount(present.indices)
    ratios = counts.max(initial=0) / counts[counts > 0]
    sets = {present.indices[start:end].tobytes() for start, end in pairwise(present.indptr)}
    return Description(
        n_rows=rows,
        n_features=dataset.X.shape[1],
        n_labels=labels,
        cardinality=present.nnz / max(rows, 1),
        density=present.nnz / max(rows * labels, 1),
        distinct_sets=len(sets),
        mean_imbalance=float(ratios.mean()) if ratios.size else math.nan,
        max_imbalance=float(ratios.max()) if ratios.size else math.nan,
        unknown_share=unknown.nnz / max(rows * labels, 1),
    )
