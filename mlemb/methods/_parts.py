"""The parts of a method that a function of the user's can replace."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

N, K, D = 7, 3, 5
"""The sizes of the examples: rows, neighbours or candidates, and the size of a code."""


class Part(NamedTuple):
    """The usual function, and from a number of labels some arguments that it takes."""

    usual: Callable[..., Any]
    example: Callable[[int], tuple[Any, ...]]
    is_term: bool = False

    def of(self, config: Any, name: str) -> Callable[..., Any]:
        """What stands under this name in ``config.parts``. A term that is None counts as 0."""
        function = dict(config.parts).get(name, self.usual)
        return function or (lambda *arguments: jnp.zeros_like(self.usual(*arguments)))


def checked(given: Mapping[str, Any] | None, parts: dict[str, Part], n_labels: int) -> Any:
    """A config's ``parts``. Each function is tried on shapes alone, which compiles nothing."""
    for name, function in (given or {}).items():
        if name not in parts:
            raise ValueError(f"parts has {name!r}, but these settings use only {', '.join(parts)}.")
        if function is None and parts[name].is_term:
            continue
        if not callable(function):
            raise ValueError(f"The part {name!r} must be a function, but it is {function!r}.")
        example = parts[name].example(n_labels)
        called = f"The part {name!r}, given the shapes {[getattr(a, 'shape', a) for a in example]},"
        try:
            found = _output(function, example)
        except Exception as error:
            raise ValueError(f"{called} fails under jit: {error}") from error
        wanted = _output(parts[name].usual, example)
        needs_indices = wanted.dtype.kind == "i"
        if getattr(found, "shape", None) != wanted.shape or needs_indices > (
            found.dtype.kind in "iu"
        ):
            form = f"{'whole numbers of ' * needs_indices}the shape {wanted.shape}"
            raise ValueError(f"{called} must return {form}, and not {found}.")
    return tuple(sorted((given or {}).items()))


def _output(function: Callable[..., Any], example: tuple[Any, ...]) -> Any:
    def call(arrays: list[Any]) -> Any:
        return function(*(b if a is None else a for a, b in zip(arrays, example, strict=True)))

    return jax.eval_shape(call, [None if isinstance(a, int) else a for a in example])


def like(*shape: int, dtype: Any = "float32") -> jax.ShapeDtypeStruct:
    """An example's array."""
    return jax.ShapeDtypeStruct(shape, dtype)


def like_key() -> jax.ShapeDtypeStruct:
    """An example's random key."""
    return jax.eval_shape(lambda: jax.random.key(0))
