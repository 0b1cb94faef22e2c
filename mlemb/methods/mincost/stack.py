"""From the members' evidence to each row's candidates and their calibrated log odds."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mlemb.methods.mincost.reranker import Reranker
from mlemb.training.loop import static

NEVER = -30.0
"""The log odds of a place that holds no candidate."""
PROPOSERS = "candidates"
"""The name of the member whose evidence is ``Pairs``."""
_SMOOTHING = 0.1


class Candidates(NamedTuple):
    """The labels that a row may have.

    Attributes:
        indices: The labels, shape ``[n, K]``. A place without one holds the number of labels.
        logits: Their calibrated log odds.
    """

    indices: Any
    logits: Any


class Pairs(NamedTuple):
    """The labels that some members proposed for each row, and what those members say of them.

    Attributes:
        indices: The labels ``[n, K]``. Those that the names proposed come first.
        columns: By member, its columns ``[n, K, E]``.
        has_rows: Which places hold a label that has rows, and hold it for the first time.
        by_name: The same for labels that the names proposed, with rows or without.
    """

    indices: Any
    columns: dict[str, Any]
    has_rows: Any
    by_name: Any

    def joined(self, scores: Any = None) -> Array:
        """All columns side by side, and those of ``scores [n, L, E]`` for the same labels."""
        others = [] if scores is None else [jnp.take_along_axis(scores, self.indices[..., None], 1)]
        return jnp.dstack([*jax.tree.leaves(self.columns), *others])


class Regression(struct.PyTreeNode):
    """A logistic regression on E columns of log odds, and each label's departure from it.

    Attributes:
        prior: The labels' frequencies, shape ``[L]``.
        mask: Which columns count for each label, shape ``[L, E]``.
        shared: The weights of the shared ``terms``.
        own: Each label's weights of its own terms, shape ``[L, E + 2]``.
    """

    prior: Any
    mask: Any
    shared: Any = None
    own: Any = None

    def __call__(self, scores: Array) -> Array:
        """Calibrated log odds: ``[n, L, E] -> [n, L]``."""
        shared, own = self.terms(scores, jnp)
        return jnp.sum(shared * self.shared[None, None], -1) + jnp.sum(own * self.own[None], -1)

    def terms(self, scores: Any, xp: Any) -> tuple[Any, Any]:
        """The shared terms and each label's own, ``[n, L, ...]``, in NumPy or ``jax.numpy``.

        The shared ones are each column's lift over the prior, the prior itself, and how the row's
        other labels look. A label's own are how each column differs from the rest, their mean
        lift, and 1.
        """
        base, mask = xp.log(self.prior / (1 - self.prior)), self.mask[None]
        lifts = xp.where(mask, scores - base[None, :, None], 0)
        lift = lifts.sum(-1, keepdims=True) / xp.maximum(mask.sum(-1, lifts.dtype), 1)[..., None]
        # Where a column does not count, the mean of the others stands in.
        lifts, mean = xp.where(mask, lifts, lift), lift[..., 0] + base[None]
        expected = xp.sum(1 / (1 + xp.exp(xp.minimum(-mean, 80))), 1, keepdims=True)
        size = xp.log((expected + _SMOOTHING) / (self.prior.sum() + _SMOOTHING))
        ones = xp.ones_like(mean)
        context = base[None] - base.mean(), base.mean(), mean.max(1, keepdims=True), size
        shared = xp.dstack([lifts, ones, *(term * ones for term in context)])
        return shared, xp.dstack([(lifts - lift) * mask, lift, ones])


class Stack(struct.PyTreeNode):
    """Scores labels with rows by all members, and labels without rows by their names alone.

    Attributes:
        members: The names of the members that score every label, in the order of their columns.
        n_labels: The number of labels.
        regression: If every label is a candidate, what scores them.
        reranker: If members propose the candidates, what scores those.
        by_name: Scores labels without rows. It was fitted to the names of labels with rows.
        offsets: What is added to each label's log odds by name, or None if all have rows.
        is_new: Which labels have no rows.
    """

    members: tuple[str, ...] = static()
    n_labels: int = static()
    regression: Regression | None = None
    reranker: Reranker | None = None
    by_name: Reranker | None = None
    offsets: Any = None
    is_new: Any = None

    def __call__(self, evidence: dict[str, Any]) -> Candidates:
        """Each row's candidates, from each member's evidence."""
        scores: Any = (
            jnp.dstack([evidence[name] for name in self.members]) if self.members else None
        )
        if self.regression is not None:
            logits = self.regression(scores)
            found = Candidates(jnp.tile(jnp.arange(logits.shape[1]), (len(logits), 1)), logits)
        else:
            pairs = evidence[PROPOSERS]
            logits = self.reranker(pairs.joined(scores), pairs.has_rows)  # type: ignore[misc]
            found = self._only(Candidates(pairs.indices, logits), pairs.has_rows)
        if self.is_new is None:
            return found
        has_rows = ~jnp.append(self.is_new, True)[found.indices]
        both = self._only(found, has_rows), self.new_labels(evidence[PROPOSERS])
        return jax.tree.map(lambda *parts: jnp.hstack(parts), *both)

    def new_labels(self, pairs: Pairs) -> Candidates:
        """Only what a match adds counts, since a new label need not be as common as the others."""
        assert self.by_name is not None
        first = slice(None), slice(pairs.by_name.shape[1])
        labels, columns = pairs.indices[first], pairs.columns["names"][first]
        p, blind = (jax.nn.sigmoid(self.by_name(a, pairs.by_name)) for a in (columns, 0 * columns))
        logits = jax.scipy.special.logit(jnp.clip(p - blind, 1e-6, 1 - 1e-6))
        found = Candidates(labels, logits + self.offsets[labels])
        return self._only(found, pairs.by_name & self.is_new[labels])

    def _only(self, found: Candidates, is_kept: Array) -> Candidates:
        logits = jnp.where(is_kept, jnp.clip(found.logits, NEVER, -NEVER), NEVER)
        return Candidates(jnp.where(is_kept, found.indices, self.n_labels), logits)
