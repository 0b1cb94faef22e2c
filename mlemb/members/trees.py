"""Fitted trees as plain arrays, which JAX evaluates and which outlive any scikit-learn."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mlemb.functional._arrays import map_blocks, rows_per_block, varying_like
from mlemb.functional.sparse import Features, dense_floats
from mlemb.training.data import pad_rows


class Trees(struct.PyTreeNode):
    """The nodes of all trees of a forest, numbered through, and then padding that no row reaches.

    Attributes:
        roots: Each tree's first node.
        feature: The column that each node tests.
        threshold: A row goes left if its float32 value is at most this.
        children: Each node's left and right child, shape ``(nodes, 2)``; -1 for a leaf. They
            come after it.
        leaf: Each leaf's number among the leaves.
    """

    roots: Any
    feature: Any
    threshold: Any
    children: Any
    leaf: Any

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
        leaf = np.cumsum(children[:, 0] < 0) - 1
        nodes = feature.astype("i4"), _rounded_down(threshold), children.astype("i4")
        return cls(roots.astype("i4"), *map(padded, (*nodes, leaf.astype("i4"))))

    def leaves(self, x: Features) -> Array:
        """The leaf that each of the rows ``[n, p]`` reaches in each tree, shape ``[n, trees]``."""
        return map_blocks(self._descend, x, rows_per_block(max(x.shape[1], len(self.roots))))

    def _descend(self, x: Features) -> Array:
        x = dense_floats(x).astype(jnp.float32)
        starts = x.shape[1] * jnp.arange(len(x))[:, None]

        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            at = state[0]
            value = _at(x, starts + _at(self.feature, at))
            child = _at(self.children, 2 * at + (value > _at(self.threshold, at)))
            # A leaf tests any column, and stays.
            return jnp.maximum(child, at), child.max() >= 0

        roots = jnp.broadcast_to(self.roots, (len(x), len(self.roots)))
        start = varying_like((roots, jnp.array(True)), x)
        return _at(self.leaf, jax.lax.while_loop(lambda state: state[1], step, start)[0])


def padded(table: np.ndarray) -> np.ndarray:
    """A table of nodes or leaves with up to half as many zeros, so that forests share a program."""
    step = max(2 ** (len(table).bit_length() - 2), 4096)
    return pad_rows(table, (len(table) // step + 1) * step)


def _at(table: Any, places: Array) -> Array:
    return jnp.take(table, places, mode="clip")


def _rounded_down(thresholds: np.ndarray) -> np.ndarray:
    """As float32, with the same float32 values on either side."""
    with np.errstate(over="ignore"):
        near = thresholds.astype(np.float32)
    return np.where(near > thresholds, np.nextafter(near, -np.float32(np.inf)), near)
