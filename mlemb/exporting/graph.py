"""Translating a JAX program into an ONNX graph: its constants, its loops and its branches.

Every shape in the program is static, but for the length of a scan. So what does not depend on the
input is computed here, random numbers too, and the graph needs no arithmetic on shapes.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from jax.extend.core import Literal
from onnx import helper, numpy_helper

Rule = Callable[..., Any]
_OPSET, _IR_VERSION, _MOST_BYTES = 18, 8, 2 * 10**9
_PREDICATES = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsInf", "IsNaN"}


class Tensor(NamedTuple):
    """A value that the graph computes. A constant is an array instead."""

    name: str
    dtype: Any
    shape: Any = None


class Graph:
    """The nodes of a model or of a loop's body. All the graphs of a model share its constants."""

    def __init__(self, rules: dict[str, Rule], outer: "Graph | None" = None) -> None:
        self.rules = rules
        self.constants: dict[Any, Any] = outer.constants if outer else {}
        self.numbers: Any = outer.numbers if outer else count()
        self.nodes: list[onnx.NodeProto] = []
        self.known: dict[Any, Tensor] = {}

    def tensor(self, like: Any) -> Tensor:
        """A new name, with the dtype and the shape of something."""
        return Tensor(f"v{next(self.numbers)}", np.dtype(like.dtype), like.shape)

    def node(self, kind: str, inputs: Sequence[Any], like: Sequence[Any], **options: Any) -> list:
        """Add an operator, whose outputs are like these."""
        outputs, names = [*map(self.tensor, like)], [*map(self._name, inputs)]
        self.nodes.append(helper.make_node(kind, names, [o.name for o in outputs], **options))
        return outputs

    def op(self, kind: str, *inputs: Any, dtype: Any = None, **options: Any) -> Tensor:
        """Add an operator of one output, unless it is there. A number gets the others' dtype."""
        typed = next(x for x in inputs[kind == "Where" :] if hasattr(x, "dtype")).dtype
        inputs = tuple(np.array(x, typed) if isinstance(x, int | float) else x for x in inputs)
        if (key := (kind, *map(self._name, inputs), repr(options))) not in self.known:
            like = Tensor("", dtype or (bool if kind in _PREDICATES else typed))
            (self.known[key],) = self.node(kind, inputs, [like], **options)
        return self.known[key]

    def cast(self, x: Any, dtype: Any) -> Any:
        """The same values in another dtype."""
        if x.dtype == (dtype := np.dtype(dtype)):
            return x
        if not isinstance(x, Tensor):
            return np.asarray(x).astype(dtype)
        to = helper.np_dtype_to_tensor_dtype(dtype)
        return self.op("Cast", x, dtype=dtype, to=to)._replace(shape=x.shape)

    def reshape(self, x: Any, shape: Sequence[int]) -> Any:
        """The same values in another shape."""
        if not isinstance(x, Tensor):
            return np.reshape(np.asarray(x), shape)
        found = x if x.shape == tuple(shape) else self.op("Reshape", x, [*shape], allowzero=1)
        return found._replace(shape=tuple(shape))

    def transpose(self, x: Any, order: Sequence[int]) -> Any:
        """The same values with their axes in another order."""
        shape, moved = [x.shape[i] for i in order], [i for i in order if x.shape[i] != 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        if not isinstance(x, Tensor):
            return np.asarray(x).transpose(order)
        return self.op("Transpose", x, perm=[*map(int, order)])._replace(shape=tuple(shape))

    def call(self, program: Any, *arguments: Any) -> list:
        """Add the nodes of a jaxpr, and return its outputs."""
        jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(var: Any) -> Any:
            dtype = var.aval.dtype
            return np.asarray(var.val, dtype) if isinstance(var, Literal) else values[var]

        for step in jaxpr.eqns:
            found = self._step(step, [*map(read, step.invars)])
            values.update(zip(step.outvars, found, strict=True))
        return [*map(read, jaxpr.outvars)]

    def body(self, function: Callable[..., list], like: Sequence[Any]) -> tuple[Any, list]:
        """The graph that ``function(graph, *inputs)`` adds its nodes to, and its outputs."""
        inner, inputs = Graph(self.rules, self), [*map(self.tensor, like)]
        outputs = [inner.node("Identity", [x], [x])[0] for x in function(inner, *inputs)]
        return inner._finished(inputs, outputs), outputs

    def model(self, function: Any, inputs: dict[str, Any], outputs: list[str]) -> onnx.ModelProto:
        """The model of a function of arrays that are like ``inputs``, with these output names."""
        # Without "lojax", functions such as searchsorted would stay whole.
        program = jax.jit(function).trace(*inputs.values()).lojax.jaxpr

        def named(names: Sequence[str], avals: Any) -> list[Tensor]:
            return [Tensor(name, a.dtype, a.shape) for name, a in zip(names, avals, strict=True)]

        taken, given = named([*inputs], program.in_avals), named(outputs, program.out_avals)
        for x, name in zip(self.call(program, *taken), outputs, strict=True):
            self.nodes.append(helper.make_node("Identity", [self._name(x)], [name]))
        graph = self._finished(taken, given)
        used = {name for node in graph.node for name in _reads(node)}
        constants = [each for each in self.constants.values() if each.name in used]
        if sum(len(each.raw_data) for each in constants) > _MOST_BYTES:
            raise NotImplementedError("more than 2 GB")
        graph.initializer.extend(constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="mlemb"
        )

    def _step(self, step: Any, inputs: list) -> list:
        name, params, avals = step.primitive.name, step.params, [v.aval for v in step.outvars]
        inner = params.get("jaxpr", params.get("call_jaxpr"))
        if inner is not None and name != "scan":
            return self.call(inner, *inputs)
        if not any(isinstance(x, Tensor) for x in inputs):
            found = step.primitive.bind(*inputs, **params)
            return found if step.primitive.multiple_results else [found]
        if all(aval.size == 0 for aval in avals):
            return [np.zeros(aval.shape, aval.dtype) for aval in avals]
        if name == "scan":
            params = params | {"outs": avals}
        if (rule := (_CONTROL | self.rules).get(name)) is None:
            raise NotImplementedError(f"the JAX operation {name!r}")
        found = rule(self, *inputs, **params | {"out": avals[0]})
        found = found if step.primitive.multiple_results else [found]
        found = [self.cast(x, aval.dtype) for x, aval in zip(found, avals, strict=True)]
        return [
            x._replace(shape=aval.shape) if isinstance(x, Tensor) else x
            for x, aval in zip(found, avals, strict=True)
        ]

    def _name(self, x: Any) -> str:
        if x is None or isinstance(x, Tensor):
            return x.name if x else ""
        array = np.array(x, np.int64) if isinstance(x, list) else np.asarray(x)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"c{len(self.constants)}")
        return self.constants[key].name

    def _finished(self, inputs: list[Tensor], outputs: list[Tensor]) -> onnx.GraphProto:
        """Without the nodes that no output needs."""
        needed, kept = {each.name for each in outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                kept.append(node)
                needed.update(_reads(node))
        return helper.make_graph(kept[::-1], "mlemb", _declared(inputs), _declared(outputs))


def _reads(node: onnx.NodeProto) -> list[str]:
    inner = [each for option in node.attribute for each in option.g.node]
    return [*node.input, *(name for each in inner for name in _reads(each))]


def _declared(tensors: list[Tensor]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(np.dtype(dtype)),
            [str(size) if jax.export.is_symbolic_dim(size) else int(size) for size in shape],
        )
        for name, dtype, shape in tensors
    ]


def _scan(g: Graph, *inputs: Any, jaxpr: Any, length: Any, outs: Any, **params: Any) -> list:
    # What is scanned over has one more axis outside the body than inside it.
    n_stacks = sum(len(x.shape) > a.ndim for x, a in zip(inputs, jaxpr.in_avals, strict=True))
    n_state = sum(y.ndim == a.ndim for y, a in zip(outs, jaxpr.out_avals, strict=True))
    end = len(inputs) - n_stacks
    fixed, start, stacks = inputs[: end - n_state], inputs[end - n_state : end], inputs[end:]
    if jax.export.is_symbolic_dim(length):
        length = g.op("Gather", g.op("Shape", stacks[0], dtype=np.int64), np.int64(0))
    elif length == 1:
        found = g.call(jaxpr, *fixed, *start, *(g.reshape(x, x.shape[1:]) for x in stacks))
        return found[:n_state] + [g.reshape(y, (1, *y.shape)) for y in found[n_state:]]
    else:
        length = np.int64(length)

    def step(g: Graph, i: Any, goes_on: Any, *state: Any) -> list:
        i = g.op("Sub", g.op("Sub", length, 1), i) if params["reverse"] else i
        slices = [g.op("Gather", x, i)._replace(shape=x.shape[1:]) for x in stacks]
        return [goes_on, *g.call(jaxpr, *fixed, *state, *slices)]

    body, outputs = g.body(step, [np.int64(0), np.True_, *start])
    found = g.node("Loop", [length, None, *start], outputs[1:], body=body)
    if params["reverse"]:
        found[n_state:] = [reverse(g, y, [0]) for y in found[n_state:]]
    return found


def _while(g: Graph, *inputs: Any, cond_nconsts: int, body_nconsts: int, **params: Any) -> list:
    of_test, rest = inputs[:cond_nconsts], inputs[cond_nconsts:]
    of_body, start = rest[:body_nconsts], rest[body_nconsts:]

    def goes_on(g: Graph, state: Sequence[Any]) -> Any:
        # Under vmap the test has an axis, whose length is 1 for the one row.
        (test,) = g.call(params["cond_jaxpr"], *of_test, *state)
        if np.prod(test.shape) != 1:
            raise NotImplementedError("a while_loop under vmap")
        return g.reshape(test, ())

    def step(g: Graph, _: Any, __: Any, *state: Any) -> list:
        following = g.call(params["body_jaxpr"], *of_body, *state)
        return [goes_on(g, following), *following]

    body, _ = g.body(step, [np.int64(0), np.True_, *start])
    return g.node("Loop", [None, goes_on(g, start), *start], start, body=body)


def _cond(g: Graph, index: Any, *inputs: Any, branches: Sequence[Any], **_: Any) -> list:
    if len(branches) == 1 or not isinstance(index, Tensor):
        return g.call(branches[-1 if len(branches) == 1 else int(index)], *inputs)
    last, outputs = g.body(lambda g: g.call(branches[-1], *inputs), [])
    others = g.body(lambda g: _cond(g, index, *inputs, branches=branches[:-1]), [])[0]
    is_last = g.op("Equal", index, len(branches) - 1)
    return g.node("If", [is_last], outputs, then_branch=last, else_branch=others)


def reverse(g: Graph, x: Any, axes: Sequence[int]) -> Tensor:
    """The values in the opposite order along some axes."""
    n = len(axes)
    return g.op("Slice", x, [-1] * n, [-(2**62)] * n, [*axes], [-1] * n) if n else x


_CONTROL: dict[str, Rule] = {"scan": _scan, "while": _while, "cond": _cond}
