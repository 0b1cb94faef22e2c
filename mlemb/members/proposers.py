"""The members that propose each row's candidates, so that no step need score every label."""

from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mlemb.functional._arrays import map_blocks, rows_per_block
from mlemb.members.names import Names
from mlemb.methods.mincost.stack import Pairs

FEW_LABELS = 128
"""Up to this many labels, each is a candidate for every row."""


class Proposer(Protocol):
    """A pytree that proposes labels for rows, and gives the stack columns about any labels."""

    def read(self, rows: Any) -> Any:
        """Whatever the other two need of the rows."""

    def propose(self, read: Any) -> Array:
        """Some labels for each row, shape ``[n, k]``; -1 for none."""

    def columns(self, read: Any, labels: Array, is_valid: Array) -> Array:
        """Numbers about each row's candidates ``[n, K]``, shape ``[n, K, columns]``."""


class Proposers(struct.PyTreeNode):
    """They act as one member, since each describes the candidates of all.

    Attributes:
        members: Those that learned from rows, by name.
        names: The one that reads the labels' names, or None without raw text.
        counts: Each label's number of rows.
    """

    on_host: ClassVar[bool] = False
    view: ClassVar[str] = "whole"
    members: dict[str, Proposer]
    names: Names | None
    counts: Any

    def evidence(self, rows: Any) -> Pairs:
        """Each row's candidates, and the members' columns about them."""
        size = rows_per_block(max(len(self.counts), 2**16))
        return map_blocks(jax.tree.map(jnp.asarray, self)._pairs, rows, size)

    def _pairs(self, rows: Any) -> Pairs:
        members = ({"names": self.names} if self.names else {}) | self.members
        read, n_labels = {name: each.read(rows) for name, each in members.items()}, len(self.counts)
        if n_labels <= FEW_LABELS:
            n = len(jax.tree.leaves(rows)[0])
            labels, n_named = jnp.tile(jnp.arange(n_labels), (n, 1)), n_labels
        else:
            proposed = [each.propose(read[name]) for name, each in members.items()]
            labels, n_named = jnp.hstack(proposed), proposed[0].shape[1]
        is_repeated = jnp.tril(labels[:, :, None] == labels[:, None], -1).any(-1)
        is_first, labels = (labels >= 0) & ~is_repeated, jnp.maximum(labels, 0)
        has_rows = is_first & (self.counts[labels] > 0)
        columns = {
            name: each.columns(read[name], labels, has_rows) for name, each in members.items()
        }
        columns["count"] = jnp.log1p(self.counts[labels])[..., None]
        return Pairs(labels, columns, has_rows, is_first[:, : n_named * bool(self.names)])
