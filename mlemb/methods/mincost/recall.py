"""Recalling the labels of a row that repeats a training row.

The stack is calibrated on rows whose copies were held out with them, so it speaks for new rows.
For a row that has copies in training, their labels count as observations beside it.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mlemb.functional._arrays import map_blocks, rows_per_block
from mlemb.functional.sparse import Features, matmul
from mlemb.methods.mincost.members import Member


class Recall(Member):
    """Distinct training rows, in a few dimensions, with the labels of their copies.

    Attributes:
        projection: From features to those dimensions.
        points: The distinct rows there. Padding is infinitely far.
        counts: How many of each one's copies have each label and lack it, shape ``[G, L, 2]``.
        radius: A row this near is a copy.
    """

    projection: Any
    points: Any
    counts: Any
    radius: Any

    def evidence(self, x: Features) -> Array:
        """The counts of each row's copies, or 0, shape ``[n, L, 2]``."""

        def counts(z: Array) -> Array:
            # Unlike the expanded square, differences are exact for equal rows.
            squares = jnp.sum((z[:, None] - self.points[None]) ** 2, -1)
            is_copy = squares.min(1) <= self.radius**2
            return jnp.asarray(self.counts)[squares.argmin(1)] * is_copy[:, None, None]

        with jax.default_matmul_precision("highest"):
            return map_blocks(counts, matmul(x, self.projection), rows_per_block(self.points.size))


class TextRecall(Recall):
    """The same for rows of raw text, which only an equal text repeats."""

    view: ClassVar[str] = "identity"


def updated(logits: Any, counts: Any, strength: Any) -> Array:
    """The log odds of a beta prior of this strength, after seeing the counts ``[..., 2]``."""
    yes, no = (strength * jax.nn.sigmoid(sign * logits) + 1e-30 for sign in (1, -1))
    after = jnp.log(yes + counts[..., 0]) - jnp.log(no + counts[..., 1])
    return jnp.where(counts.any(-1), after, logits)
