"""Rows that are a pytree of arrays."""

from typing import Any, Self

import jax
from flax import struct

from mlemb.training.data import count_rows


class Inputs(struct.PyTreeNode):
    """An encoder's inputs: a pytree of arrays, which keep their shapes and dtypes."""

    arrays: Any

    @property
    def shape(self) -> tuple[int]:
        """The number of rows."""
        return (count_rows(self.arrays),)

    def __getitem__(self, which: Any) -> Self:
        return jax.tree.map(lambda leaf: leaf[which], self)
