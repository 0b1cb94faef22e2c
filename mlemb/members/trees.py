"""Fitted trees as plain arrays, which outlive any version of scikit-learn."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

_CHUNK_ELEMENTS = 2**22
_LEVELS = 3


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees of a forest, numbered through.

    Attributes:
        roots: Each tree's first node.
        feature: The column that each node tests.
        threshold: A row goes left if its float32 value is at most this.
        children: Each node's left and right child, shape ``(nodes, 2)``; -1 for a leaf. They
            come after it.
        leaf: Each leaf's number among the leaves.
    """

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    leaf: np.ndarray

    @classmethod
    def from_sklearn(cls, fitted: list[Any]) -> Self:
        """Copy the structure of fitted scikit-learn trees."""
        trees = [each.tree_ for each in fitted]
        return cls.from_nodes(
            [(t.feature, t.threshold, t.children_left, t.children_right) for t in trees]
        )

    @classmethod
    def from_nodes(cls, trees: list[Any]) -> Self:
        """Join trees, each given as its nodes' features, thresholds, left and right children."""
        feature, threshold, *local = (np.concatenate(part) for part in zip(*trees, strict=True))
        sizes = [len(tree[0]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        children = np.where(np.less(local, 0), -1, local + np.repeat(roots, sizes)).T
        return cls(
            roots=roots.astype(np.int32),
            feature=feature.astype(np.int32),
            threshold=_rounded_down(threshold),
            children=np.ascontiguousarray(children, np.int32),
            leaf=(np.cumsum(children[:, 0] < 0) - 1).astype(np.int32),
        )

    def leaves(self, X: Any) -> np.ndarray:
        """The leaf that each row reaches in each tree, shape ``(n, trees)``."""
        size = max(1, _CHUNK_ELEMENTS // max(X.shape[1], len(self.roots)))
        if X.shape[0] <= size:
            return self._descend(X)
        return np.vstack([self._descend(X[i : i + size]) for i in range(0, X.shape[0], size)])

    def membership(self, X: Any) -> sp.csr_array:
        """Which leaves each row reaches, shape ``(n, leaves)``. Every row sums to 1."""
        n, n_trees, leaves = X.shape[0], len(self.roots), self.leaves(X).ravel()
        shares, starts = np.full(leaves.size, 1 / n_trees), np.arange(n + 1) * n_trees
        return sp.csr_array((shares, leaves, starts), shape=(n, int(self.leaf[-1]) + 1))

    def _descend(self, X: Any) -> np.ndarray:
        X = np.asarray(X.toarray() if sp.issparse(X) else X, np.float32)
        cells, children = X.ravel(), self.children.ravel()
        nodes = np.tile(self.roots.astype(np.intp), len(X))
        starts = np.repeat(np.arange(len(X)) * X.shape[1], len(self.roots))
        moving, at = np.arange(len(nodes)), nodes
        while len(moving):
            # A leaf tests any column, and stays. Sorting leaves out costs more than a few levels.
            for _ in range(_LEVELS):
                value = cells.take(starts + self.feature.take(at), mode="clip")
                child = children.take(2 * at + (value > self.threshold.take(at)))
                at = np.maximum(child, at)
            nodes[moving], inner = at, child >= 0
            moving, at, starts = moving[inner], at[inner], starts[inner]
        return self.leaf[nodes].reshape(len(X), -1)


def _rounded_down(thresholds: np.ndarray) -> np.ndarray:
    """As float32, with the same float32 values on either side."""
    with np.errstate(over="ignore"):
        near = thresholds.astype(np.float32)
    return np.where(near > thresholds, np.nextafter(near, -np.float32(np.inf)), near)
