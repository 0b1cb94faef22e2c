"""Tables of vectors, of which a step reads and changes only the rows that its batch names."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

_TINY = 1e-6


class Lookup(struct.PyTreeNode):
    """Weighted sums of a table's rows. In a batch, the loss finds the sums ``[n, d]`` in its place.

    Attributes:
        table: The table's name.
        indices: The rows of each sum, shape ``[n, k]``.
        weights: Their weights, 0 for padding, shape ``[n, k]``.
    """

    table: str = struct.field(pytree_node=False)
    indices: Any
    weights: Any

    def sums(self, vectors: Array) -> Array:
        """The sums of these rows of ``vectors``."""
        vectors = jnp.asarray(vectors)

        def at_once() -> Array:
            return jnp.sum(self.weights[..., None] * vectors[self.indices], 1)

        def by_column() -> Array:
            def add(total: Array, column: tuple[Array, Array]) -> tuple[Array, None]:
                return total + column[1][:, None] * vectors[column[0]], None

            start = jnp.zeros((len(self.weights), vectors.shape[1]))
            return jax.lax.scan(add, start, (self.indices.T, self.weights.T), unroll=8)[0]

        # A CPU would write out all ``[n, k, d]`` numbers, which takes ten times as long.
        return jax.lax.platform_dependent(cpu=by_column, default=at_once)

    def added(self, vectors: Array, changes: Array) -> Array:
        """The transpose of ``sums``: each of ``changes [n, d]`` is added to its rows, by weight."""

        def add(vectors: Array, parts: tuple[Array, Array, Array]) -> tuple[Array, None]:
            indices, weights, changes = parts
            return vectors.at[indices].add(weights[..., None] * changes[..., None, :]), None

        parts = self.indices, self.weights, changes
        return jax.lax.platform_dependent(
            vectors,
            cpu=lambda vectors: jax.lax.scan(add, vectors, parts)[0],
            default=lambda vectors: add(vectors, parts)[0],
        )


class Table(struct.PyTreeNode):
    """Vectors with the state of their optimiser, which is Adagrad with one number a row.

    Attributes:
        vectors: Shape ``[N, d]``.
        squares: The sum of each row's mean squared gradients so far, shape ``[N]``.
        rate: How far each number of a row moves in its first step.
    """

    vectors: Any
    squares: Any
    rate: Any

    @classmethod
    def create(cls, vectors: Array, rate: Any) -> Self:
        """A table that has taken no step."""
        return cls(vectors, jnp.zeros(len(vectors)), rate)

    def updated(self, used: list[tuple[Lookup, Array]], share: Array) -> Self:
        """One step, given each lookup with the gradient of its sums, at this share of the rate."""
        vectors, squares = self.vectors, self.squares
        for lookup, grads in used:
            squares = squares.at[lookup.indices].add(
                lookup.weights**2 * jnp.mean(grads**2, 1)[:, None]
            )
        for lookup, grads in used:
            sizes = jax.lax.rsqrt(squares[lookup.indices] + _TINY / vectors.shape[1])
            steps = lookup.replace(weights=-share * self.rate * sizes * lookup.weights)
            vectors = steps.added(vectors, grads)
        return self.replace(vectors=vectors, squares=squares)


class WithTables(struct.PyTreeNode):
    """Parameters together with tables. It goes wherever parameters do; the loss gets the former.

    Attributes:
        params: What the optimiser trains, or ``Variables``.
        tables: By name.
    """

    params: Any
    tables: dict[str, Table]


def looked_up(tree: Any, tables: dict[str, Table]) -> Any:
    """Put its sums in the place of each ``Lookup``."""

    def filled(node: Any) -> Any:
        return node.sums(tables[node.table].vectors) if is_lookup(node) else node

    return jax.tree.map(filled, tree, is_leaf=is_lookup)


def is_lookup(node: Any) -> bool:
    """For ``is_leaf``."""
    return isinstance(node, Lookup)


def is_table(node: Any) -> bool:
    """For ``is_leaf``."""
    return isinstance(node, Table)
