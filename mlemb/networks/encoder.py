"""The user's own linen or nnx network, behind one interface."""

import dataclasses
import inspect
import sys
from collections.abc import Collection, Mapping
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import errors, struct, traverse_util
from jax import Array

# The names under which Flax modules take their mode, and the value that means training.
_MODE_FLAGS = {
    "train": True,
    "training": True,
    "is_train": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


class Encoder(struct.PyTreeNode):
    """A network that maps a batch of inputs to features ``[batch, d]``, and how to train it.

    Wherever an ``Encoder`` goes, so does a bare module.

    Attributes:
        module: A linen module, bound or not, or an nnx module, which is copied and never changed.
        variables: A linen module's weights, as its ``init`` returns them. None draws new ones.
            A bound module and an nnx module bring their own.
        learning_rate: Its own rate of the first step. None is the rate of the rest of the model.
        frozen: Keep its weights and statistics, and always run it in evaluation mode.
        standardize: Whether a method centres its output and scales it to unit variance.
        moments: The mean of that output and its mean variance. A method's ``init`` finds them.

    Example:
        >>> x = jnp.ones((3, 5))
        >>> Encoder(nn.Dense(2)).initialized(jax.random.key(0), x).encode(x).shape
        (3, 2)
    """

    module: Any = struct.field(pytree_node=False)
    variables: Any = struct.field(default=None, repr=False)
    learning_rate: Any = None
    frozen: bool = struct.field(pytree_node=False, default=False)
    standardize: bool = struct.field(pytree_node=False, default=True)
    moments: Any = struct.field(default=None, repr=False)

    def __post_init__(self) -> None:
        module, own = self.module, None
        if isinstance(module, Encoder):
            module, own = module.module, module.variables
        elif isinstance(module, nn.Module) and module.scope is not None:
            module, own = module.unbind()
        elif not isinstance(module, nn.Module | _Graph):
            module, own = _Graph.split(module)
        object.__setattr__(self, "module", module)
        if self.variables is None:
            object.__setattr__(self, "variables", own)

    def initialized(self, key: Array, inputs: Any) -> Self:
        """With variables for such inputs: the given ones, checked, or else new ones."""
        if self.variables is None:
            return self.replace(variables=jax.tree.map(_widened, self._init(key, inputs)))
        wanted = jax.eval_shape(self._init, key, inputs)
        return self.replace(variables=jax.tree.map(_widened, _matched(self.variables, wanted)))

    def encode(self, inputs: Any) -> Array:
        """The features of a batch, in evaluation mode."""
        try:
            return _checked(self._apply(inputs, None)[0], inputs)
        except (errors.InvalidRngError, errors.ModifyScopeVariableError) as error:
            raise ValueError(
                "The encoder draws random numbers or updates its statistics in evaluation mode "
                "too. Give its __call__ an argument `train`, and pass deterministic=not train to "
                "Dropout and use_running_average=not train to BatchNorm."
            ) from error

    def encode_training(self, inputs: Any, key: Array) -> tuple[Array, Any]:
        """The features of a batch in training mode, and the variables that this leaves."""
        if self.frozen:
            return self.encode(inputs), self.variables
        features, changed = self._apply(inputs, key)
        # A scan must get back the dtypes that it gave, whatever the module computes in.
        after = {**self.variables, **changed}
        after = jax.tree.map(lambda old, new: new.astype(old.dtype), self.variables, after)
        return _checked(features, inputs), after

    @property
    def name(self) -> str:
        """The name of the module's class."""
        return self.module.name if isinstance(self.module, _Graph) else type(self.module).__name__

    def _init(self, key: Array, inputs: Any) -> Any:
        if isinstance(self.module, _Graph):
            return self.module.shapes()
        module, flags = _in_mode(self.module, training=True)
        variables = nn.meta.unbox(module.init(key, inputs, **flags))
        # What a module sows is a tuple that grows with each call, and no state to carry on.
        return {name: tree for name, tree in variables.items() if not _is_sown(tree)}

    def _apply(self, inputs: Any, key: Array | None) -> tuple[Any, Any]:
        """The output and the changed collections. A key means training mode."""
        inputs = jax.tree.map(jnp.asarray, inputs)
        variables = jax.tree.map(jnp.asarray, self.variables)
        if isinstance(self.module, _Graph):
            return self.module.apply(variables, inputs, key)
        module, flags = _in_mode(self.module, training=key is not None)
        mutable = [] if key is None else [name for name in variables if name != "params"]
        # Linen serves a random stream that it was not given, such as "dropout", from "params".
        rngs = {} if key is None else {"params": key}
        return module.apply(variables, inputs, rngs=rngs, mutable=mutable, **flags)


def has_own_variables(encoder: Encoder, inputs: Any) -> bool:
    """Whether the variables are just those that the module makes for such inputs."""
    wanted = jax.eval_shape(encoder._init, jax.random.key(0), inputs)
    return bool(jax.tree.map(jnp.shape, wanted) == jax.tree.map(jnp.shape, encoder.variables))


def as_encoder(encoder: Any) -> Encoder:
    """Wrap a bare module."""
    return encoder if isinstance(encoder, Encoder) else Encoder(encoder)


@dataclasses.dataclass(frozen=True)
class _Graph:
    """An nnx module without its arrays, which are kept by name as linen keeps them.

    Attributes:
        name: The name of its class.
        definition: The module's ``GraphDef``.
        structure: The tree structure of its ``State``.
        leaves: The collection, name and shape of each leaf of that tree.
    """

    name: str
    definition: Any = dataclasses.field(repr=False)
    structure: Any = dataclasses.field(repr=False)
    leaves: tuple[tuple[str, str, tuple[int, ...]], ...] = dataclasses.field(repr=False)

    @classmethod
    def split(cls, module: Any) -> tuple[Self, Any]:
        # Importing nnx is slow, and whoever has such a module has done it.
        nnx = sys.modules.get("flax.nnx")
        if nnx is None or not isinstance(module, nnx.Module):
            hint = " Pass an instance, not the class." if isinstance(module, type) else ""
            raise ValueError(f"An encoder is a linen or nnx module, but this is {module!r}.{hint}")
        definition, state = nnx.split(module)
        trained, arrays = _named(nnx.state(module, nnx.Param)), _named(state)
        variables: dict[str, Any] = {"params": {}, "state": {}}
        structure, leaves = jax.tree.structure(state), []
        for name, array in arrays.items():
            if jnp.issubdtype(jnp.result_type(array), jax.dtypes.prng_key):
                collection = "rngs"
            else:
                collection = "params" if name in trained else "state"
                variables[collection][name] = array
            leaves.append((collection, name, jnp.shape(array)))
        return cls(type(module).__name__, definition, structure, tuple(leaves)), variables

    def shapes(self) -> Any:
        return {
            collection: {name: jnp.zeros(s) for c, name, s in self.leaves if c == collection}
            for collection in ("params", "state")
        }

    def apply(self, variables: Any, inputs: Any, key: Array | None) -> tuple[Any, Any]:
        from flax import nnx

        training, key = key is not None, jax.random.key(0) if key is None else key
        # The module's own keys are replaced, so that the fit's seed decides what it draws.
        arrays = [
            jax.random.split(jax.random.fold_in(key, i + 1), shape)
            if collection == "rngs"
            else variables[collection][name]
            for i, (collection, name, shape) in enumerate(self.leaves)
        ]
        module = nnx.merge(self.definition, self.structure.unflatten(arrays))
        (module.train if training else module.eval)()
        arguments = inspect.signature(module.__call__).parameters
        streams = {"rngs": nnx.Rngs(jax.random.fold_in(key, 0))} if "rngs" in arguments else {}
        output = module(inputs, **_flags(arguments, training), **streams)
        after = _named(nnx.state(module))
        return output, {"state": {name: after[name] for name in variables["state"]}}


def _named(state: Any) -> dict[str, Any]:
    """The arrays of an nnx ``State`` in their order, by paths such as ``"norm/mean"``."""

    def name(path: Any) -> str:
        steps = [step for step in path if not isinstance(step, jax.tree_util.GetAttrKey)]
        return jax.tree_util.keystr(tuple(steps), simple=True, separator="/")

    return {name(path): array for path, array in jax.tree.leaves_with_path(state)}


def _flags(names: Collection[str], training: bool) -> dict[str, Any]:
    return {name: value == training for name, value in _MODE_FLAGS.items() if name in names}


def _in_mode(module: nn.Module, *, training: bool) -> tuple[Any, dict[str, Any]]:
    """A linen module takes its mode in the call or, failing that, as an attribute."""
    if in_call := _flags(inspect.signature(module.__call__).parameters, training):
        return module, in_call
    fields = [field.name for field in dataclasses.fields(module)]
    return module.clone(**_flags(fields, training)), {}


def _is_sown(collection: Any) -> bool:
    return all(isinstance(leaf, tuple) for leaf in traverse_util.flatten_dict(collection).values())


def _matched(given: Any, wanted: Any) -> Any:
    """Those of the given variables that the module uses. It must find each, in its own shape."""
    if not isinstance(given, Mapping):
        raise ValueError(f"An encoder's variables are a dict, not a {type(given).__name__}.")
    is_whole = "params" in given or "params" not in wanted
    found = traverse_util.flatten_dict(nn.meta.unbox(given if is_whole else {"params": given}))

    def pick(path: Any, leaf: Any) -> Any:
        names = tuple(step.key for step in path)
        if names not in found or jnp.shape(found[names]) != leaf.shape:
            what = f"have shape {jnp.shape(found[names])} there" if names in found else "lack it"
            raise ValueError(
                f"The encoder needs {'/'.join(names)} of shape {leaf.shape}, but its variables "
                f"{what}."
            )
        return found[names]

    return jax.tree.map_with_path(pick, wanted)


def _widened(leaf: Any) -> Array:
    """Keep weights in at least float32: in 16 bits, small updates are rounded away."""
    leaf = jnp.asarray(leaf)
    is_narrow = jnp.issubdtype(leaf.dtype, jnp.floating) and leaf.dtype.itemsize < 4
    return leaf.astype(jnp.float32 if is_narrow else leaf.dtype)


def _checked(output: Any, inputs: Any) -> Array:
    n = len(jax.tree.leaves(inputs)[0])
    if not isinstance(output, jax.Array):
        problem = f"a {type(output).__name__}. Wrap it in a module that returns the features alone"
    elif output.ndim != 2 or len(output) != n:
        problem = f"shape {output.shape} for {n} rows. Pool or flatten every axis but the first"
    else:
        return output.astype(float)
    raise ValueError(f"An encoder must return one array [batch, d], but it returned {problem}.")
