"""How to optimise: the optimiser, its schedule and the number of steps."""

import dataclasses
from collections.abc import Callable
from numbers import Integral
from typing import Any, TypeAlias

import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

Optimizer: TypeAlias = Callable[..., optax.GradientTransformation] | optax.GradientTransformation

ROUNDS = 50
_WITH_ROOT = optax.adam, optax.adamw, optax.amsgrad, optax.lamb, optax.radam


def static(default: Any = dataclasses.MISSING) -> Any:
    """Declare a field that is structure: hashable, and part of the compiled program."""
    return struct.field(pytree_node=False, default=default)


class Settings(struct.PyTreeNode):
    """How to optimise. The first three are traced, so changing them compiles nothing.

    Attributes:
        learning_rate: The rate of the first step.
        final_rate: The share of it left at the last step, along a cosine. 1 keeps it constant.
            Steps taken by hand past ``n_steps`` keep this share; if it is 0, the cosine restarts.
        patience: With held-out rows, stop after this many checks without improvement. A fit
            makes up to 50 checks, evenly spaced.
        n_steps: The most steps.
        batch_size: Rows a step, drawn with replacement in proportion to their weights.
        optimizer: A function from a learning rate to an optimiser, such as ``optax.adam``, or a
            finished optimiser, which then keeps its own rate.
        data_parallel: Spread each batch over all devices, of all hosts under ``jax.distributed``.
            The fit is the same as on one device, up to rounding.
    """

    learning_rate: Any = 1e-3
    final_rate: Any = 0.0
    patience: Any = 10
    n_steps: int = static(1000)
    batch_size: int = static(64)
    optimizer: Optimizer = static(optax.adam)
    data_parallel: bool = static(False)

    def __post_init__(self) -> None:
        for name in ("n_steps", "batch_size"):
            if not isinstance(value := getattr(self, name), Integral) or int(value) < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")

    @property
    def round_length(self) -> int:
        """Steps between two checks."""
        return -(-self.n_steps // ROUNDS)

    @property
    def n_rounds(self) -> int:
        """The most checks."""
        return -(-self.n_steps // self.round_length)


def optimizer_at(settings: Settings, step: Array) -> optax.GradientTransformationExtraArgs:
    """Build the optimiser around this step's rate, which may be traced."""
    optimizer = settings.optimizer
    if callable(optimizer):
        # Without this, a weight whose gradient is always 0 makes a gradient through the fit NaN.
        guard = {"eps_root": 1e-30} if optimizer in _WITH_ROOT else {}
        optimizer = optimizer(settings.learning_rate * share_at(settings, step), **guard)
    return optax.with_extra_args_support(optimizer)


def share_at(settings: Settings, step: Array) -> Array:
    """The share of the learning rate that is left at this step."""
    step = jnp.where(settings.final_rate > 0, step, step % settings.n_steps)
    left = (1 + jnp.cos(jnp.pi * jnp.minimum(step / settings.n_steps, 1))) / 2
    return settings.final_rate + (1 - settings.final_rate) * left
