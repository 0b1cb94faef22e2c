"""Which of any model's rows belong together, before some are held out from it."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from mlemb.features.documents import Documents, as_documents
from mlemb.features.scaling import Scaler
from mlemb.features.table_encoder import TableEncoder
from mlemb.features.table_notes import notes_of
from mlemb.members import Sample, duplicates


def find_groups(model: Any, X: Any, y: Any, labels: np.ndarray) -> np.ndarray | None:
    """The groups of a table's column, or else those of duplicates; or None."""
    model = model.estimator if isinstance(model, FrozenEstimator) else model
    first = model[0] if isinstance(model, Pipeline) else None
    # Whatever is wrong with the rows, the model's own fit will say so.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        if isinstance(first, TableEncoder):
            X = clone(first).fit_transform(X, y)
        elif isinstance(X, pd.DataFrame):
            X = TableEncoder(keep_text=True).fit_transform(X, y)
        elif not isinstance(X, Documents):
            X = as_documents(X) or X
    if (groups := notes_of(X).groups) is not None:
        return groups
    if isinstance(X, Documents):
        # Rows of one text leak, unless it is a stock phrase or a blank.
        codes = pd.factorize(X.joined)[0]
        return np.where(
            np.bincount(codes)[codes] > len(codes) / 50 + 2, -1 - np.arange(len(codes)), codes
        )
    X, weights = sp.csr_array(X) if sp.issparse(X) else X, np.ones(labels.shape[0])
    is_matrix = (sp.issparse(X) or isinstance(X, np.ndarray)) and X.ndim == 2
    if not is_matrix or X.dtype.kind not in "biuf" or not np.isfinite(X.sum()):
        return None
    X = Scaler.fit(X := X.astype(float), weights).transform(X)
    return duplicates.held_together(Sample(X, labels.astype("f"), weights, weights), 0)
