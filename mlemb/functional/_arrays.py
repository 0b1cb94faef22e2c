"""Small array helpers that the primitives share."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

_P = ParamSpec("_P")
_R = TypeVar("_R")

BLOCK_ELEMENTS = 2**22
"""How many numbers a blockwise computation may hold at once."""
GROUP_SIZE = 32
"""``smallest`` is fastest on rows whose length is a multiple of this."""


def exact_matmul(a: Array, b: Array) -> Array:
    """Multiply in full float32, which GPUs and TPUs do not do unless asked."""
    return jnp.matmul(a, b, precision="highest")


def row_products(a: Array, b: Array) -> Array:
    """``exact_matmul(a, b.T)``. Written so, a single row of ``a`` would make XLA copy all ``b``."""
    return jnp.einsum("nd,md->nm", a, b, precision="highest")


def ratio(numerator: ArrayLike, denominator: ArrayLike, empty: ArrayLike = 0.0) -> Array:
    """Divide, giving ``empty`` and a finite gradient where the denominator is 0."""
    zero = jnp.equal(denominator, 0)
    return jnp.where(zero, empty, numerator / jnp.where(zero, 1, denominator))


def safe_sqrt(x: Array) -> Array:
    """Take a square root whose value and gradient are 0 at 0 and below. NaN stays NaN."""
    zero = x <= 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, x)))


def is_traced(tree: Any) -> bool:
    """Whether any leaf is inside ``jit``, ``vmap`` or another transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def known_labels(y_true: ArrayLike, where: ArrayLike | None) -> tuple[Array, Array]:
    """Split labels into float values, 0 where unknown, and a float mask of the known ones."""
    y_true = jnp.asarray(y_true)
    known = ~jnp.isnan(y_true)
    if where is not None:
        known = jnp.logical_and(*jnp.broadcast_arrays(known, jnp.asarray(where, bool)))
    return jnp.where(known, y_true.astype(float), 0), known.astype(float)


def keeps_bfloat16(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compute in full precision, and give floats back as bfloat16 if all that came in were.

    float16 comes back as float32, since distances, prices and exponentials overflow its range.
    """

    @functools.wraps(function)
    def wrapper(*arguments: _P.args, **options: _P.kwargs) -> _R:
        floats: list[Any] = [each for each in (*arguments, *options.values()) if _is_float(each)]
        if not floats or any(each.dtype != jnp.bfloat16 for each in floats):
            return function(*arguments, **options)
        widened: Any = [_cast(each, float) if _is_float(each) else each for each in arguments]
        return _cast(function(*widened, **options), jnp.bfloat16)

    return wrapper


def _is_float(value: Any) -> bool:
    """Python's numbers, and arrays made of them, have no precision of their own."""
    dtype, is_weak = getattr(value, "dtype", None), getattr(value, "weak_type", False)
    return isinstance(dtype, np.dtype) and jnp.issubdtype(dtype, jnp.floating) and not is_weak


def _cast(tree: Any, dtype: Any) -> Any:
    def cast(leaf: Any) -> Any:
        return jnp.asarray(leaf, dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(cast, tree)


def varying_like(start: Any, inputs: Any) -> Any:
    """The start of a loop, typed as differing between devices wherever one of its inputs does.

    Inside ``shard_map`` a loop's state must have that type from the start.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return start
    flags = [jnp.zeros_like(leaf, bool, ()) for leaf in jax.tree.leaves(inputs)]
    return jax.tree.map(lambda leaf: jnp.where(jnp.stack(flags).any(), leaf, leaf), start)


def map_blocks(function: Callable[[Any], Any], rows: Any, block_size: int) -> Any:
    """Apply a function of a block of rows to all rows, a block at a time.

    A symbolic number of rows, as in ``jax.export``, makes one block.
    """
    n = jax.tree.leaves(rows)[0].shape[0]
    if jax.export.is_symbolic_dim(n) or n <= block_size:
        return function(rows)
    results = jax.lax.map(lambda ids: function(take_rows(rows, ids)), block_ids(n, block_size))
    return jax.tree.map(lambda a: jax.lax.collapse(a, 0, 2)[:n], results)


def sum_blocks(function: Callable[[Any], Any], rows: Any, block_size: int) -> Any:
    """Add up a function of blocks of rows. It must give 0 for the all-zero rows that pad them."""
    n = len(jax.tree.leaves(rows)[0])
    if n <= block_size:
        return function(rows)

    def add(total: Any, ids: Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(take_rows(rows, ids))), None

    blocks = block_ids(n, block_size)
    shapes = jax.eval_shape(lambda: function(take_rows(rows, blocks[0])))
    return jax.lax.scan(add, varying_like(jax.tree.map(jnp.zeros_like, shapes), rows), blocks)[0]


def block_ids(n: int, block_size: int, multiple: int = 1) -> Array:
    """Row numbers in blocks of one size, at most ``block_size``. The last may run past ``n``."""
    count = -(-n // block_size)
    size = min(-(-n // (count * multiple)) * multiple, block_size)
    return jnp.arange(count * size).reshape(count, size)


def take_rows(rows: Any, ids: Array) -> Any:
    """Gather rows, with zeros for numbers past the end. Unlike padding, it copies no others."""
    return jax.tree.map(lambda a: jnp.asarray(a).at[ids].get(mode="fill", fill_value=0), rows)


def rows_per_block(elements_per_row: int) -> int:
    """How many rows fit in one block."""
    return max(1, BLOCK_ELEMENTS // max(1, elements_per_row))


def smallest(values: Array, k: int) -> tuple[Array, Array]:
    """The ``k`` least values of each row ``[n, m]`` and their columns; of equals, the first."""
    n, m = values.shape
    if m % GROUP_SIZE or 4 * k * GROUP_SIZE > m:
        negated, columns = jax.lax.top_k(-values, k)
        return -negated, columns
    # They lie in the k groups of least minimum, and minima are far cheaper to find than a top k.
    groups = values.reshape(n, -1, GROUP_SIZE)
    chosen = jnp.sort(jax.lax.top_k(-groups.min(2), k)[1], axis=1)
    finalists = jnp.take_along_axis(groups, chosen[..., None], 1).reshape(n, -1)
    negated, places = jax.lax.top_k(-finalists, k)
    group, offset = jnp.divmod(places, GROUP_SIZE)
    return -negated, jnp.take_along_axis(chosen, group, 1) * GROUP_SIZE + offset


def largest(values: Array, k: int) -> tuple[Array, Array]:
    """``jax.lax.top_k`` of rows ``[n, m]``, by way of ``smallest``."""
    spare = -values.shape[1] % GROUP_SIZE
    negated, columns = smallest(jnp.pad(-values, [(0, 0), (0, spare)], constant_values=jnp.inf), k)
    return -negated, columns
