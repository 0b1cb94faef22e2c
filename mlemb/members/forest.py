"""Extremely randomised trees as a member, calibrated out of bag."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax import Array
from joblib import Parallel, delayed
from sklearn.tree import ExtraTreeRegressor

from mlemb.functional._arrays import varying_like
from mlemb.functional.sparse import Features
from mlemb.members import rows
from mlemb.members.base import HostMember, as_evidence, floor_of
from mlemb.members.rows import Sample
from mlemb.members.trees import Trees, padded
from mlemb.training.data import as_labels

_SPLIT_TARGETS = 48
_MAX_TREE_ROWS = 20_000


class Forest(HostMember):
    """Extremely randomised trees, with the labels of each leaf's rows.

    scikit-learn grows them on the host, and JAX evaluates them.

    Attributes:
        trees: The trees.
        prior: Each label's frequency.
        shares: Values, columns and row starts of a sparse ``leaves x 2L`` matrix: the share of a
            leaf's rows that have each label, then the share in which it is unknown.
        floor: See ``as_evidence``.
        smoothing: The weight of the prior beside that of the leaves.
    """

    on_host: ClassVar[bool] = False
    takes_sparse_labels: ClassVar[bool] = True
    trees: Any = None
    prior: Any = None
    shares: Any = None
    floor: Any = None
    smoothing: float = 1e-3

    def fit(self, seed: int, sample: Sample) -> Self:
        """Grow the trees."""
        return self._grown(seed, sample, np.arange(0))[0]

    def cross_fit(self, seed: int, sample: Sample) -> tuple[Self, np.ndarray]:
        """Grow the trees, and score each calibration row by those that never saw it."""
        member, shares, out_of_bag = self._grown(seed, sample, np.flatnonzero(sample.fold >= 0))

        def evidence(links: sp.csr_array) -> np.ndarray:
            found = member._log_odds((links @ shares).toarray(), links.sum(1)[:, None], np)
            return found.astype(np.float32)

        return member, rows.in_parts(evidence, out_of_bag, 4 * len(member.prior))

    def _grown(self, seed: int, sample: Sample, wanted: np.ndarray) -> tuple[Self, Any, Any]:
        """Trees on bootstrap samples, their shares, and the wanted rows' leaves out of bag.

        Weights count in the leaves alone: a heavy row would otherwise be in every sample.
        A group is drawn as a whole.
        """
        (n, p), prior = sample.X.shape, sample.prior
        targets = sample.targets
        if len(prior) > _SPLIT_TARGETS:
            # A random projection keeps the variance that splits reduce, at a fraction of the cost.
            shape = (len(prior), _SPLIT_TARGETS)
            targets = targets @ np.random.default_rng(seed).standard_normal(shape, np.float32)
        settings = {
            "max_features": int(np.clip(400_000 // n, np.sqrt(p), max(0.2 * p, np.sqrt(p)))),
            "min_samples_leaf": int(np.clip(n // 2000, 1, 3)),
        }
        X = sample.X.toarray() if sp.issparse(sample.X) and n * p <= 2**24 else sample.X
        X = rows.for_sklearn(ExtraTreeRegressor(), X.astype(np.float32, copy=False))
        by_column = X.tocsc() if sp.issparse(X) else X
        targets = np.ascontiguousarray(as_labels(targets), float)
        groups = np.arange(n) if sample.groups is None else sample.groups
        n_groups = groups.max() + 1

        def grow(tree_seed: int) -> tuple[Any, np.ndarray, np.ndarray]:
            size = max(n_groups * min(n, _MAX_TREE_ROWS) // n, 1)
            draws = np.random.default_rng(tree_seed).integers(n_groups, size=size)
            counts = np.bincount(draws, minlength=n_groups)[groups]
            tree = ExtraTreeRegressor(**settings, random_state=tree_seed)
            tree.fit(by_column, targets, counts, check_input=False)
            return tree, tree.apply(X, check_input=False).astype(np.int32), counts > 0

        seeds = np.random.default_rng(seed).integers(2**31, size=np.clip(400_000 // n, 48, 96))
        grown = Parallel(-1, prefer="threads")(map(delayed(grow), seeds))
        trees = Trees.from_sklearn([tree for tree, _, _ in grown])
        nodes, drawn = (np.column_stack([each[i] for each in grown]) for i in (1, 2))
        leaves = trees.leaf[nodes + trees.roots]
        n_leaves = int(trees.leaf.max()) + 1
        in_bag = _links(leaves, drawn * sample.weights[:, None], n_leaves)
        unknown = sample.labels != sample.labels
        flags = sp.hstack([sp.csr_array(a) for a in (sample.labels == 1, unknown)])
        shares = sp.csr_array(_normalised(in_bag.T) @ flags.astype(np.float32), dtype=np.float32)
        parts = shares.data, shares.indices.astype(np.int32), shares.indptr.astype(np.int32)
        member = self.replace(
            trees=trees, prior=prior, shares=tuple(map(padded, parts)), floor=floor_of(prior)
        )
        return member, shares, _normalised(_links(leaves[wanted], ~drawn[wanted], n_leaves))

    def evidence(self, x: Features) -> Array:  # type: ignore[override]
        """Log odds for dense or sparse rows ``[n, p]``, shape ``[n, L]``."""
        leaves, (values, columns, starts) = self.trees.leaves(x), map(jnp.asarray, self.shares)
        first, ends, row = starts[leaves], starts[leaves + 1], jnp.arange(len(leaves))[:, None]

        def add_next_entries(state: tuple[Array, Array]) -> tuple[Array, Array]:
            at, sums = state
            return at + 1, sums.at[row, columns[at]].add(jnp.where(at < ends, values[at], 0))

        sums = varying_like(jnp.zeros((len(leaves), 2 * len(self.prior)), values.dtype), x)
        if len(values):
            state = first, sums
            sums = jax.lax.while_loop(lambda s: jnp.any(s[0] < ends), add_next_entries, state)[1]
        return self._log_odds(sums / leaves.shape[1], 1.0, jnp)

    def _log_odds(self, shares: Any, totals: Any, xp: Any) -> Any:
        present, unknown = xp.split(shares, 2, 1)
        known = xp.maximum(totals - unknown, 0)
        estimates = (present + self.smoothing * self.prior[None]) / (known + self.smoothing)
        return as_evidence(self.floor, estimates, xp)


def _links(leaves: np.ndarray, weights: np.ndarray, n_leaves: int) -> sp.csr_array:
    """A ``rows x leaves`` matrix, from each row's leaf and weight in every tree."""
    (row, tree), shape = np.nonzero(weights), (len(leaves), n_leaves)
    return sp.csr_array((weights[row, tree].astype(np.float32), (row, leaves[row, tree])), shape)


def _normalised(matrix: Any) -> sp.csr_array:
    totals = matrix.sum(1)
    return sp.csr_array(sp.diags_array(1 / np.where(totals > 0, totals, 1)) @ matrix)
