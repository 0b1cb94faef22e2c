"""The ONNX operators for each JAX primitive that a model's function may use.

A rule takes the graph, the inputs and the primitive's parameters, and ``out``, which has the shape
and the dtype of the first output. The graph casts what a rule returns to the right dtype.
"""

from functools import partial, wraps
from math import prod
from typing import Any

import numpy as np
from jax.lax import GatherDimensionNumbers, GatherScatterMode, RoundingMethod

from mlemb.exporting.graph import Graph, Rule, Tensor, reverse


def _wide(rule: Rule) -> Rule:
    """For operators that onnxruntime has for few dtypes: bools and short numbers are widened."""

    @wraps(rule)
    def widened(g: Graph, *inputs: Any, **params: Any) -> Any:
        return rule(g, *(_widen(g, x) for x in inputs), **params)

    return widened


def _widen(g: Graph, x: Any) -> Any:
    if x.dtype.kind in "biu":
        return g.cast(x, np.int32 if np.can_cast(x.dtype, np.int32) else np.int64)
    return x if x.dtype.itemsize > 4 else g.cast(x, np.float32)


def _plain(kind: str, **options: Any) -> Rule:
    return _wide(lambda g, *inputs, **_: g.op(kind, *inputs, **options))


def _logical(kind: str) -> Rule:
    return lambda g, *xs, out, **_: g.op(kind if out.dtype == bool else f"Bitwise{kind}", *xs)


def _reduction(kind: str) -> Rule:
    return _wide(lambda g, x, axes, **_: g.op(kind, x, [*axes], keepdims=0, noop_with_empty_axes=1))


def _place_of(kind: str) -> Rule:
    return _wide(lambda g, x, axes, **_: g.op(kind, x, axis=axes[0], keepdims=0, dtype=np.int64))


def _log1p(g: Graph, x: Any, **_: Any) -> Tensor:
    """The second term takes back the rounding of ``1 + x``."""
    total = g.op("Add", x, 1)
    lost = g.op("Div", g.op("Sub", x, g.op("Sub", total, 1)), total)
    return g.op("Add", g.op("Log", total), g.op("Where", g.op("IsNaN", lost), 0, lost))


def _expm1(g: Graph, x: Any, **_: Any) -> Tensor:
    series = g.op("Mul", x, g.op("Add", g.op("Mul", x, 0.5), 1))
    return g.op("Where", g.op("Less", g.op("Abs", x), 5e-3), series, g.op("Sub", g.op("Exp", x), 1))


def _logistic(g: Graph, x: Any, **_: Any) -> Tensor:
    """The ``Sigmoid`` of onnxruntime has no correct digit below 1e-7."""
    return g.op("Reciprocal", g.op("Add", g.op("Exp", g.op("Neg", x)), 1))


def _round(g: Graph, x: Any, *, rounding_method: Any, **_: Any) -> Tensor:
    if rounding_method != RoundingMethod.TO_NEAREST_EVEN:
        raise NotImplementedError("rounding away from zero")
    return g.op("Round", x)


def _select(g: Graph, which: Any, *cases: Any, **_: Any) -> Any:
    found, *others = (_widen(g, case) for case in cases)
    for number, case in enumerate(others, 1):
        is_taken = which if which.dtype == bool else g.op("Equal", which, number)
        found = g.op("Where", is_taken, case, found)
    return found


def _broadcast(g: Graph, x: Any, *, broadcast_dimensions: Any, out: Any, **_: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = g.reshape(x, [sizes.get(axis, 1) for axis in range(out.ndim)])
    return x if x.shape == out.shape else g.op("Expand", x, [*out.shape])


def _reshape(g: Graph, x: Any, *, dimensions: Any, out: Any, **_: Any) -> Any:
    return g.reshape(g.transpose(x, dimensions) if dimensions else x, out.shape)


def _slice(g: Graph, x: Any, *, start_indices: Any, limit_indices: Any, **params: Any) -> Tensor:
    axes, steps = [*range(len(x.shape))], params["strides"] or [1] * len(x.shape)
    return g.op("Slice", x, [*start_indices], [*limit_indices], axes, [*steps])


def _split(g: Graph, x: Any, *, sizes: Any, axis: int, **_: Any) -> list:
    return g.node("Split", [x, [*sizes]], [x] * len(sizes), axis=axis)


def _stack(g: Graph, *parts: Any, axis: int, **_: Any) -> Tensor:
    return g.op("Concat", *(g.op("Unsqueeze", x, [axis]) for x in parts), axis=axis)


def _unstack(g: Graph, x: Any, *, axis: int, **_: Any) -> list:
    return [g.op("Gather", x, np.int64(i), axis=axis) for i in range(x.shape[axis])]


def _pad(g: Graph, x: Any, value: Any, *, padding_config: Any, **_: Any) -> Tensor:
    before, after, between = zip(*padding_config, strict=True)
    if any(between):
        raise NotImplementedError("padding between elements")
    return g.op("Pad", x, [*before, *after], value)


def _dot(g: Graph, a: Any, b: Any, *, dimension_numbers: Any, out: Any, **_: Any) -> Any:
    def grouped(x: Any, *groups: Any) -> Any:
        free = [axis for axis in range(len(x.shape)) if axis not in sum(filter(None, groups), ())]
        groups = tuple(free if each is None else each for each in groups)
        shape = [prod(x.shape[axis] for axis in each) for each in groups]
        return g.reshape(
            g.transpose(g.cast(x, wide), [axis for each in groups for axis in each]),
            shape[shape[0] == 1 :],
        )

    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    wide = _widen(g, np.zeros((), out.dtype)).dtype
    product = g.op(
        "MatMul", grouped(a, a_batch, None, a_summed), grouped(b, b_batch, b_summed, None)
    )
    return g.reshape(product, out.shape)


def _top_k(g: Graph, x: Any, *, k: int, axis: int = -1, largest: int = 1, **_: Any) -> list:
    return g.node("TopK", [x, [k]], [x, np.int64(0)], axis=axis, largest=largest)


def _sort(g: Graph, *arrays: Any, dimension: int, num_keys: int, out: Any, **_: Any) -> Any:
    """``TopK`` keeps equals in their order, so sorting by the last key first sorts by all."""
    for key in reversed(range(num_keys)):
        order = _top_k(g, arrays[key], k=out.shape[dimension], axis=dimension, largest=0)[1]
        arrays = tuple(g.op("GatherElements", x, order, axis=dimension) for x in arrays)
    return arrays


def _places(
    g: Graph, shape: Any, starts: Any, layout: Any, sizes: Any, result: Any
) -> tuple[Any, Any]:
    """Where each element of a gather's ``result`` is in the flat operand, and if that is inside.

    The second has length 1 along the axes of a slice.
    """
    offset_axes, collapsed, indexed, batched, batch_axes = layout
    strides = np.array([prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int32)
    grid = [1 if axis in offset_axes else size for axis, size in enumerate(result)]
    starts = g.cast(starts, np.int32)
    last = np.array([shape[axis] - sizes[axis] for axis in indexed], np.int32)
    inside = g.op("Min", g.op("Max", starts, 0), last)
    is_inside, firsts = g.op("Equal", inside, starts), inside
    if strides[[*indexed]].tolist() != [1]:
        firsts = g.op("Mul", inside, strides[[*indexed]])
    if len(indexed) != 1:
        firsts = g.op("ReduceSum", firsts, [-1])
        is_inside = g.cast(g.op("ReduceMin", g.cast(is_inside, np.int32), [-1]), bool)
    # To these are added the row of a batch, and each element's place within its slice.
    own = [axis for axis in range(len(result)) if axis not in offset_axes]
    kept = [axis for axis in range(len(shape)) if axis not in (*collapsed, *batched)]
    pairs = zip([*(own[i] for i in batch_axes), *offset_axes], [*batched, *kept], strict=True)
    counts = np.indices(result, np.int32, sparse=True)
    steps = sum((counts[axis] * strides[of_operand] for axis, of_operand in pairs), np.int32(0))
    firsts = g.reshape(firsts, grid)
    return g.op("Add", firsts, steps) if np.any(steps) else firsts, g.reshape(is_inside, grid)


def _gather(g: Graph, x: Any, starts: Any, *, out: Any, slice_sizes: Any, **params: Any) -> Any:
    layout, shape, result = params["dimension_numbers"], [*x.shape], [*out.shape]
    # Last axes that are taken whole are copied as blocks, not element by element.
    offsets = [*layout.offset_dims]
    is_special = {*layout.collapsed_slice_dims, *layout.start_index_map}
    is_special |= {*layout.operand_batching_dims}
    while offsets[-1:] == [len(result) - 1] and len(shape) - 1 not in is_special:
        if shape[-1] != result[-1]:
            break
        del offsets[-1], result[-1], shape[-1]
    block = x.shape[len(shape) :]
    places, is_inside = _places(g, shape, starts, (offsets, *layout[1:]), slice_sizes, result)
    found = g.op("Gather", g.reshape(x, [prod(shape), *block]), places)
    if params.get("mode") != GatherScatterMode.FILL_OR_DROP:
        return found
    is_inside = g.reshape(is_inside, [*is_inside.shape, *[1] * len(block)])
    return _select(g, is_inside, np.array(params["fill_value"], x.dtype), found)


def _scatter(kind: str, g: Graph, x: Any, starts: Any, updates: Any, **params: Any) -> Any:
    """Updates that fall outside go to one more element, which is then cut off."""
    layout, size = params["dimension_numbers"], prod(x.shape)
    window = iter(updates.shape[axis] for axis in layout.update_window_dims)
    single = {*layout.inserted_window_dims, *layout.operand_batching_dims}
    sizes = [1 if axis in single else next(window) for axis in range(len(x.shape))]
    places, is_inside = _places(g, x.shape, starts, layout, sizes, updates.shape)
    if params["mode"] != GatherScatterMode.CLIP:
        places = g.op("Where", is_inside, places, size)
    flat = [g.reshape(each, [prod(updates.shape)]) for each in (places, updates)]
    padded = g.op("Pad", g.reshape(x, [size]), [0, 1])
    found = g.op("ScatterElements", padded, *flat, reduction=kind)
    return g.reshape(g.op("Slice", found, [0], [size]), x.shape)


def _window(g: Graph, starts: Any) -> tuple[Tensor, tuple[int, ...]]:
    """The start of a dynamic slice as one vector, and the axes."""
    parts = [g.reshape(g.cast(each, np.int32), [1]) for each in starts]
    return g.op("Concat", *parts, axis=0), tuple(range(len(starts)))


def _dynamic_slice(g: Graph, x: Any, *starts: Any, **params: Any) -> Any:
    start, axes = _window(g, starts)
    return _gather(g, x, start, dimension_numbers=GatherDimensionNumbers(axes, (), axes), **params)


def _dynamic_update(g: Graph, x: Any, update: Any, *starts: Any, **_: Any) -> Any:
    (start, axes), shape = _window(g, starts), update.shape
    places = _places(g, x.shape, start, (axes, (), axes, (), ()), shape, shape)[0]
    flat = [g.reshape(each, [-1]) for each in (x, places, update)]
    return g.reshape(g.op("ScatterElements", *flat), x.shape)


_SAME = "abs add ceil cos div erf exp floor log max min mul neg pow sign sin sqrt sub tanh asinh"
_COMPARISONS = {"eq": "Equal", "lt": "Less", "gt": "Greater"}
_COMPARISONS |= {
    "le": "LessOrEqual",
    "ge": "GreaterOrEqual",
    "le_to": "LessOrEqual",
    "lt_to": "Less",
}
_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}

RULES: dict[str, Rule] = {
    **{name: _plain(name.capitalize()) for name in _SAME.split()},
    **{name: _plain(kind) for name, kind in _COMPARISONS.items()},
    **{name: _logical(name.capitalize()) for name in ("and", "or", "xor", "not")},
    **{f"reduce_{name}": _reduction(f"Reduce{kind}") for name, kind in _REDUCTIONS.items()},
    **{f"scatter-{kind}": _wide(partial(_scatter, kind)) for kind in ("add", "mul", "max", "min")},
    **dict.fromkeys(["convert_element_type", "copy", "stop_gradient"], lambda g, x, **_: x),
    **dict.fromkeys(["device_put", "optimization_barrier"], lambda g, *xs, **_: xs),
    "add_any": _plain("Add"),
    "rem": _plain("Mod", fmod=1),
    "ne": _wide(lambda g, a, b, **_: g.op("Not", g.op("Equal", a, b))),
    "is_finite": _wide(lambda g, x, **_: g.op("Less", g.op("Abs", x), np.inf)),
    "clamp": _wide(lambda g, low, x, high, **_: g.op("Min", g.op("Max", x, low), high)),
    "square": _wide(lambda g, x, **_: g.op("Mul", x, x)),
    "integer_pow": _wide(lambda g, x, y, **_: g.op("Pow", x, y)),
    "rsqrt": _wide(lambda g, x, **_: g.op("Reciprocal", g.op("Sqrt", x))),
    "erfc": _wide(lambda g, x, **_: g.op("Sub", 1, g.op("Erf", x))),
    "round": _wide(_round),
    "log1p": _wide(_log1p),
    "expm1": _wide(_expm1),
    "logistic": _wide(_logistic),
    "select_n": _select,
    "argmax": _place_of("ArgMax"),
    "argmin": _place_of("ArgMin"),
    "cumsum": _wide(
        lambda g, x, axis, reverse, **_: g.op("CumSum", x, np.int64(axis), reverse=int(reverse))
    ),
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda g, x, out, **_: g.reshape(x, out.shape),
    "transpose": lambda g, x, permutation, **_: g.transpose(x, permutation),
    "rev": lambda g, x, dimensions, **_: reverse(g, x, dimensions),
    "tile": lambda g, x, reps, **_: g.op("Tile", x, [*reps]),
    "concatenate": lambda g, *xs, dimension, **_: g.op("Concat", *xs, axis=dimension),
    "slice": _slice,
    "split": _split,
    "stack": _stack,
    "unstack": _unstack,
    "pad": _wide(_pad),
    "dot_general": _dot,
    "top_k": _wide(_top_k),
    "sort": _wide(_sort),
    "gather": _gather,
    "scatter": _wide(partial(_scatter, "none")),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _wide(_dynamic_update),
}
