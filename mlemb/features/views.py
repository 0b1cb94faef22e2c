"""Raw text in the forms that the members of a blend take."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from mlemb.features.documents import Documents
from mlemb.features.inputs import Inputs
from mlemb.features.scaling import Features, Scaler, Unscaled
from mlemb.features.terms import unit_rows
from mlemb.features.tokens import TokenFeatures, to_scipy

_MATRIX_TERMS = 2048


@dataclass(frozen=True)
class Views(TokenFeatures):
    """Adds the scaled ``matrix`` that members for numbers take, and the ``texts`` themselves.

    The matrix is the table's other columns, and the text's embedding or else its common terms.

    Attributes:
        common: Those terms.
        matrix_scaler: Scales the matrix, or None if no member takes it.
        keeps_texts: Whether a member takes the texts.
        keeps_images: Whether one takes the ``images``, those of the first column.
    """

    common: np.ndarray
    matrix_scaler: Features | None
    keeps_texts: bool
    keeps_images: bool = False

    @classmethod
    def extend(
        cls,
        base: TokenFeatures,
        X: Documents,
        rows: Inputs,
        weights: np.ndarray,
        wanted: set[str],
        scale: bool,
    ) -> tuple[Self, Inputs]:
        """With the ``wanted`` views, for the training rows and what ``base`` made of them."""
        counts = np.bincount(to_scipy(rows.arrays["terms"]).indices)[: base.n_buckets]
        common = np.sort(np.argsort(-counts, kind="stable")[: min(_MATRIX_TERMS, sum(counts > 1))])
        scaler: Any = Unscaled() if "matrix" in wanted else None
        if scaler and scale:
            # A text without a common term is nothing unusual, and has other views.
            scaler = replace(Scaler.fit(_matrix(X, rows, common), weights), expects_empty=True)
        kept: Any = {"keeps_texts": "texts" in wanted, "keeps_images": X.images is not None}
        views = cls(**vars(base), common=common, matrix_scaler=scaler, **kept)
        return views, views._extended(X, rows)

    def transform(self, X: Documents) -> Inputs:
        """The arrays of new rows."""
        return self._extended(X, super().transform(X))

    def _extended(self, X: Documents, rows: Inputs) -> Inputs:
        added = {"texts": X.joined} if self.keeps_texts else {}
        added |= {"images": X.images[:, 0]} if self.keeps_images else {}
        if self.matrix_scaler is not None:
            added["matrix"] = self.matrix_scaler.transform(_matrix(X, rows, self.common))
        return Inputs(rows.arrays | added)


def _matrix(X: Documents, rows: Inputs, common: np.ndarray) -> Any:
    if (text := rows.arrays.get("embedding")) is None:
        text = unit_rows(to_scipy(rows.arrays["terms"])[:, common])
    return side_by_side([X.table, text])


def side_by_side(blocks: list[Any]) -> Any:
    """Arrays and sparse matrices as one, which is sparse if any is."""
    if not any(map(sp.issparse, blocks)):
        return np.hstack(blocks)
    return sp.hstack([sp.csr_array(block) for block in blocks], "csr")
