"""Explicit meshes, as ``jax.make_mesh`` makes them.

On those, JAX refuses to guess the sharding of a sort, a gather or a product of two split arrays. A
function that needs one leaves its inside to the compiler, and states only the result's sharding.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax.sharding import NamedSharding, PartitionSpec

_F = TypeVar("_F", bound=Callable[..., Any])


def on_any_mesh(rows: str | None = None) -> Callable[[_F], _F]:
    """Let a function take explicitly sharded arrays.

    Args:
        rows: The argument like whose first axis that of the results is split. With None, every
            device gets the whole result.
    """

    def decorate(function: _F) -> _F:
        @functools.wraps(function)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            tree: Any
            leaves, tree = jax.tree.flatten((arguments, tuple(options.values())), _is_odd)
            arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
            meshes = (jax.typeof(array).sharding.mesh for array in arrays.values())
            if (mesh := next((each for each in meshes if each.explicit_axes), None)) is None:
                return function(*arguments, **options)

            def call(arrays: dict[int, jax.Array]) -> Any:
                given, values = tree.unflatten(arrays.get(i, leaf) for i, leaf in enumerate(leaves))
                return function(*given, **dict(zip(options, values, strict=True)))

            named = inspect.signature(function).bind(*arguments, **options).arguments
            sharding = NamedSharding(mesh, _first_axis(rows and named[rows]))
            run = jax.sharding.auto_axes(call, axes=mesh.explicit_axes, out_sharding=sharding)
            return run(arrays)

        return cast(_F, wrapper)

    return decorate


def _is_odd(node: Any) -> bool:
    """JAX cannot sort the keys of prices that are given by both names and indices."""
    return isinstance(node, dict) and len(set(map(type, node))) > 1


def _first_axis(rows: Any) -> PartitionSpec:
    arrays = [leaf for leaf in jax.tree.leaves(rows) if isinstance(leaf, jax.Array)]
    return PartitionSpec(*jax.typeof(arrays[0]).sharding.spec[:1]) if arrays else PartitionSpec()
