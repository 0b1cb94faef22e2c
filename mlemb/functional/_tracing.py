"""A user's function as it is now, known by a checksum of its operations.

``jit`` knows a function by its identity. It would reuse an old program after the function's closure
or a global has changed, and compile and keep a new program for every new lambda. Tracing the
function at each call avoids both. The arrays that it reads become leaves; a plain number is part of
the operations.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify
from jax.extend import core
from jax.tree_util import Partial

from mlemb.functional._arrays import is_traced

Shapes = tuple[tuple[int, ...], ...]

MAX_PROGRAMS = 16
"""JAX keeps all that it has compiled. After this many different functions, it is told to let go."""
_checksums: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Program:
    """A function's operations. Programs with the same ones are equal.

    Attributes:
        checksum: Of the operations.
        shapes: Those of the function's arguments.
        jaxpr: The operations, without the arrays that they read.
        source: The function, for saving. After ``jit`` it may be that of an equal program.
    """

    checksum: str
    shapes: Shapes
    jaxpr: Any = dataclasses.field(compare=False, repr=False)
    source: Any = dataclasses.field(compare=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Traced:
    """What ``trace`` returns: a callable pytree. A function of scalars applies elementwise."""

    program: Program = dataclasses.field(metadata={"static": True})
    arrays: tuple[Any, ...]

    def __call__(self, *arguments: Any) -> Array:
        jaxpr = self.program.jaxpr

        def run(*arguments: Any) -> Array:
            return jax.core.eval_jaxpr(jaxpr, self.arrays, *arguments)[0]

        floats = [jnp.asarray(each, jaxpr.invars[-1].aval.dtype) for each in arguments]
        return run(*floats) if any(self.program.shapes) else jnp.vectorize(run)(*floats)

    def __reduce__(self) -> tuple[Any, ...]:
        # A jaxpr cannot be pickled.
        program = self.program
        return _unpickled, (program.source, program.shapes, program.checksum, self.arrays)


def _unpickled(source: Any, shapes: Shapes, checksum: str, arrays: tuple[Any, ...]) -> Traced:
    now = trace(source, shapes)
    return Traced(now.program, arrays) if now.program.checksum == checksum else now


def without_overflow(value: Any) -> Any:
    """Turn Python's and NumPy's integers into floats if they are beyond JAX's 32 bits."""
    is_wide = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iu"
    overflows = (is_wide or isinstance(value, int)) and np.any(abs(value) >= 2**31)
    return value * 1.0 if overflows else value


def as_pytree(function: Callable[..., Any]) -> Any:
    """A function in a form that ``jit`` takes as an argument."""
    return function if isinstance(function, Partial | Traced) else Partial(function)


def as_given(function: Any) -> Any:
    """Undo ``trace`` and ``as_pytree``."""
    if isinstance(function, Traced):
        function = function.program.source
    is_bare = isinstance(function, Partial) and not function.args and not function.keywords
    return function.func if is_bare else function


def trace(function: Callable[..., Any], shapes: Shapes) -> Any:
    """A function of float arrays of these shapes, with the numbers that it reads at this moment."""
    if isinstance(function, Traced) and function.program.shapes == shapes:
        return function
    source = as_given(function)
    current = _without_caches(source)
    if jax.sharding.get_abstract_mesh().manual_axes:
        # Under shard_map a jaxpr also depends on the devices along which its arguments vary.
        return Partial(lambda *arguments: current(*arguments))
    try:
        jaxpr, arrays = _jaxpr_of(current, shapes, jnp.result_type(float))
    except OverflowError as error:
        raise ValueError(_TOO_LARGE) from error
    _check_integers(current, shapes, _count_large(jaxpr, arrays))
    kept = None if is_traced((source, arrays)) else source
    traced = Traced(Program(_checksum(jaxpr), shapes, jaxpr, kept), arrays)
    _count_program(traced.program.checksum)
    if _may_index_wrongly(jaxpr) and not is_traced(arrays):
        _check_indices(traced)
    return traced


_TOO_LARGE = (
    "Your function uses an integer beyond 2**31, which overflows in JAX. Write it as a float, such "
    "as 3e9, or convert its array with astype(float)."
)


def _without_caches(function: Any) -> Callable[..., Any]:
    """The function beneath a ``jit``, with bound integers that would overflow as floats."""
    if isinstance(function, Partial):
        return jax.tree.map(without_overflow, function)
    is_jitted = isinstance(function, jax.stages.Wrapped)
    return getattr(function, "__wrapped__", function) if is_jitted else function


def _jaxpr_of(function: Callable[..., Any], shapes: Shapes, dtype: Any) -> tuple[Any, Any]:
    arguments = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    # make_jaxpr caches by identity too, and has not seen this lambda.
    closed = jax.make_jaxpr(lambda *values: jnp.asarray(function(*values), float))(*arguments)
    # While JAX's conversion of a NumPy array lives, later traces get it too. So only copies stay.
    return closed.jaxpr, tuple(a if isinstance(a, Array) else np.array(a) for a in closed.consts)


def _count_program(checksum: str) -> None:
    """A sweep over a plain number would otherwise fill the memory with programs."""
    _checksums.add(checksum)
    if len(_checksums) > MAX_PROGRAMS:
        _checksums.intersection_update({checksum})
        jax.clear_caches()


def _equations(jaxpr: Any) -> Iterator[Any]:
    """Also those inside others, as in the branches of a ``cond``."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _numbers(jaxpr: Any) -> Iterator[np.ndarray]:
    """What the text of a jaxpr leaves out: the arrays in it, and those of its inner programs."""
    for each in _equations(jaxpr):
        yield from (np.asarray(v.val, v.aval.dtype) for v in each.invars if hasattr(v, "val"))
        for inner in jax.tree.leaves(dict(each.params)):
            yield from map(np.asarray, getattr(inner, "consts", ()))


def _checksum(jaxpr: Any) -> str:
    contents = b"".join(each.tobytes() for each in _numbers(jaxpr))
    return hashlib.sha256(str(jaxpr).encode() + contents).hexdigest()


def _count_large(jaxpr: Any, arrays: Any) -> int:
    numbers = [each for each in (*arrays, *_numbers(jaxpr)) if isinstance(each, np.ndarray)]
    return sum(int(np.sum(np.abs(each.astype(complex)) >= 2**31)) for each in numbers)


def _check_integers(function: Callable[..., Any], shapes: Shapes, n_large: int) -> None:
    """JAX cuts NumPy's integers to 32 bits without a word. A trace in 64 bits shows them whole."""
    try:
        with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
            whole = _jaxpr_of(function, shapes, np.float32)
    except TypeError:
        return  # The function insists on one width, as the branches of a cond do.
    if _count_large(*whole) > n_large:
        raise ValueError(_TOO_LARGE)


def _may_index_wrongly(jaxpr: Any) -> bool:
    """Whether it indexes, and does not itself say what an index out of bounds is to give."""
    equations = list(_equations(jaxpr))
    for gather in (each.params for each in equations if each.primitive.name == "gather"):
        if gather["mode"].name == "CLIP" or not np.isnan(np.array(gather["fill_value"], float)):
            return False
    return any(e.primitive.name.startswith(("gather", "scatter", "dynamic")) for e in equations)


def _check_indices(traced: Traced) -> None:
    """JAX clamps an index that is out of bounds, or drops the update."""
    with jax.ensure_compile_time_eval():
        errors = [_index_error(traced, value).get() for value in (0.0, 1.0)]
    # An index that depends on the labels may pass the end on purpose, as inside jnp.nonzero.
    if all(errors):
        raise ValueError(
            f"Your function indexes past the end of an array: {errors[0].strip().rstrip('.')}. "
            "Labels are numbered from 0."
        )


@jax.jit
def _index_error(traced: Traced, value: float) -> Any:
    arguments = [jnp.full(shape, value) for shape in traced.program.shapes]
    return checkify.checkify(lambda: traced(*arguments), checkify.index_checks)()[0]
