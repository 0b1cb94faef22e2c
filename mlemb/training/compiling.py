"""Compiling for a short wait: on a CPU, most of a first fit goes to XLA's code generator."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax

from mlemb.functional._arrays import is_traced

_LEVEL = "xla_backend_optimization_level"


def quick_jit(
    function: Callable[..., Any], *, is_brief: bool = False, **settings: Any
) -> Callable[..., Any]:
    """``jax.jit(function, **settings)``, with ``quick_options`` wherever JAX allows them."""
    nested = jax.jit(function, **settings)

    @cache
    def outermost() -> Callable[..., Any]:
        return jax.jit(function, compiler_options=quick_options(is_brief), **settings)

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        # Only an outermost program may have options. Inside another, even a constant is traced.
        is_inside = is_traced((arguments, named, jax.device_put(0)))
        return (nested if is_inside else outermost())(*arguments, **named)

    return call


@cache
def quick_options(is_brief: bool = False, *, is_fit: bool = True) -> dict[str, Any]:
    """Options under which a CPU's programs compile sooner. Other devices get none.

    Args:
        is_brief: Do not optimise at all. For little work, that costs more than it saves.
        is_fit: Whether the program fits. A saved model must keep rounding as it did.
    """
    if jax.default_backend() != "cpu":
        return {}
    # The older code generator compiles sooner, by more than a single fit loses to slower code.
    options: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
    if is_fit:
        # Fused with the matmul that reads it, a matrix of distances is computed over and over.
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    # Higher levels add half to the compiling and nothing to the speed.
    is_plain = is_brief or jax.config.values.get("jax_disable_most_optimizations")
    options[_LEVEL] = 0 if is_plain else 1
    return {name: value for name, value in options.items() if _is_known(name, value)}


def loop_options() -> dict[str, Any]:
    """Those of ``quick_options`` that do not slow a long training loop."""
    return {name: value for name, value in quick_options().items() if name == _LEVEL}


@cache
def _is_known(name: str, value: Any) -> bool:
    """These are XLA's debug options, which any version may drop."""
    try:
        jax.jit(lambda: ()).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
