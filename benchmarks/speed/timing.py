"""Timing rivals in turns, with the first, compiling call apart."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mlemb.experiments.timing import Stopwatch

Work = Callable[[], Any]


class Row(NamedTuple):
    """Our seconds and a peer's for one piece of work, and what each spent compiling first."""

    work: str
    peer: str
    seconds: float
    peer_seconds: float
    compiling: float
    peer_compiling: float = 0.0
    matmul_share: float | None = None


def seconds(work: Work) -> float:
    """The wall time of one call, once its results are ready."""
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def first_call(work: Work) -> tuple[Any, float]:
    """The result, and the seconds that JAX spent tracing and compiling."""
    clock = Stopwatch()
    with clock.running():
        result = jax.block_until_ready(work())
    return result, clock.compiling


def warm_seconds(work: Work) -> float:
    """The time of a call that compiles nothing: the first, or else a second.

    Taking the compiling off a first call would also take off the trees that grow meanwhile.
    """
    with (clock := Stopwatch()).running():
        jax.block_until_ready(work())
    return seconds(work) if clock.compiling else clock.seconds


def fastest(works: Mapping[str, Work], repeats: int = 5) -> dict[str, float]:
    """The least time of each. Taking turns spreads any other load on the machine over all."""
    turns = [{name: seconds(work) for name, work in works.items()} for _ in range(repeats)]
    return {name: min(turn[name] for turn in turns) for name in works}


def matmul_rate(size: int = 3072) -> float:
    """Floating-point operations a second of a large float32 matmul."""
    a = jnp.ones((size, size))
    return 2 * size**3 / fastest({"matmul": lambda: a @ a})["matmul"]
