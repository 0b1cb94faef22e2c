"""The features of a fit with an encoder: the user's arrays, as they are."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax.tree_util import Partial

from mlemb.features.inputs import Inputs


@dataclass(frozen=True)
class AsGiven:
    """Passes an encoder's inputs on, if they are of the kind that it was trained on.

    Attributes:
        like: The training inputs, cut to no rows.
    """

    like: Any

    @classmethod
    def fit(cls, X: Inputs) -> Self:
        """Note the structure, shapes and dtypes of the inputs."""
        return cls(jax.tree.map(lambda leaf: leaf[:0].copy(), X.arrays))

    def transform(self, X: Inputs) -> Inputs:
        """Refuse, for one, pixels from 0 to 1 after bytes. Lengths may differ, as of texts."""
        if (given := _kinds(X.arrays)) != (seen := _kinds(self.like)):
            raise ValueError(f"The encoder was trained on {seen!r}, but X holds {given!r}.")
        return X

    def as_function(self) -> Partial:
        """The same in JAX, without the check."""
        return Partial(_unchanged)

    @property
    def rank(self) -> int:
        """The number of axes of the first array."""
        return int(jax.tree.leaves(self.like)[0].ndim)


def _unchanged(x: Any) -> Any:
    return x


def _kinds(arrays: Any) -> Any:
    def kind(leaf: np.ndarray) -> str:
        return f"{leaf.ndim}-D {'integers' if leaf.dtype.kind in 'biu' else 'floats'}"

    return jax.tree.map(kind, arrays)
