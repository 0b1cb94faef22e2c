"""A fitted blend: one pure function from a row's arrays to its candidates and their log odds."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mlemb.blend.members import Member
from mlemb.blend.names import Names
from mlemb.blend.stack import Stack
from mlemb.functional._arrays import map_blocks, rows_per_block

N_CANDIDATES = 128
"""Up to this many labels, each is a candidate for every row."""
NEVER = -30.0
"""The log odds of a place that holds no candidate."""


class Candidates(NamedTuple):
    """The labels that a row may have.

    Attributes:
        indices: The labels, shape ``[n, K]``. A place without one holds the number of labels.
        logits: Their calibrated log odds.
    """

    indices: Any
    logits: Any


class Pairs(NamedTuple):
    """What the members say of each row's candidates, before any stack.

    Attributes:
        indices: The candidates ``[n, K]``. Those that the names proposed come first.
        columns: By member, its columns ``[n, K, E]``.
        has_rows: Which places hold a label that has rows, and hold it for the first time.
        by_name: The same for labels that the names proposed, with rows or without.
    """

    indices: Any
    columns: dict[str, Any]
    has_rows: Any
    by_name: Any

    @property
    def joined(self) -> Array:
        """All columns side by side, in the order of the members' names."""
        return jnp.dstack(jax.tree.leaves(self.columns))


class Model(struct.PyTreeNode):
    """The members and two stacks. A label with no rows is scored by its name alone.

    Attributes:
        members: Those that learned from rows, by name.
        names: The member that reads the labels' names, or None without raw text.
        counts: Each label's number of rows.
        stack: Scores the labels that have rows.
        name_stack: Scores the others. It was fitted to labels with rows, but to their names only.
        offsets: Added to the log odds of each label without rows.
    """

    members: dict[str, Member]
    names: Names | None
    counts: Any
    stack: Stack | None = None
    name_stack: Stack | None = None
    offsets: Any = None

    on_host = False

    def pairs(self, rows: Any) -> Pairs:
        """Let the members propose candidates, and describe them all."""
        members = ({"names": self.names} if self.names else {}) | self.members
        read, n_labels = {name: each.read(rows) for name, each in members.items()}, len(self.counts)
        if n_labels <= N_CANDIDATES:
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

    def score(self, pairs: Pairs) -> Candidates:
        """Calibrate each candidate by the stack that suits it."""
        logits, is_scored = jnp.full(pairs.indices.shape, NEVER), pairs.has_rows
        if self.stack is not None:
            logits = jnp.where(is_scored, self.stack(pairs.joined, is_scored), logits)
        if self.name_stack is not None:
            first = slice(None), slice(pairs.by_name.shape[1])
            found = self._by_name(pairs.columns["names"][first], pairs.by_name)
            is_new = pairs.by_name & ~is_scored[first]
            found = jnp.where(is_new, found + self.offsets[pairs.indices[first]], logits[first])
            logits, is_scored = logits.at[first].set(found), is_scored.at[first].max(is_new)
        indices = jnp.where(is_scored, pairs.indices, len(self.counts))
        return Candidates(indices, jnp.clip(logits, NEVER, -NEVER))

    def _by_name(self, columns: Array, is_valid: Array) -> Array:
        """Only what a match adds counts. A new label need not be as common as the old ones."""
        assert self.name_stack is not None
        p, blind = (jax.nn.sigmoid(self.name_stack(a, is_valid)) for a in (columns, 0 * columns))
        return jax.scipy.special.logit(jnp.clip(p - blind, 1e-6, 1 - 1e-6))

    def evidence(self, rows: Any) -> Candidates:
        """Each row's candidates. Works under ``jit`` and ``vmap``."""
        model = jax.tree.map(jnp.asarray, self)
        size = rows_per_block(max(len(self.counts), 2**16))
        return map_blocks(lambda block: model.score(model.pairs(block)), rows, size)
