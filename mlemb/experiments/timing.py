"""Wall time, and how much of it JAX spent compiling."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax


@dataclass
class Stopwatch:
    """Adds up the blocks that it times. ``compiling`` is part of ``seconds``."""

    seconds: float = 0.0
    compiling: float = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        """Time a block."""
        spans = []

        def listen(event: str, start_time: float, end_time: float, **details: Any) -> None:
            if event.startswith("/jax/core/compile/"):
                spans.append((start_time, end_time))

        jax.monitoring.register_event_time_span_listener(listen)
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - start
            jax.monitoring.unregister_event_time_span_listener(listen)
            self.compiling += _covered(spans)

    def add_share(self, shared: "Stopwatch", sharers: int) -> None:
        """Take on an equal share of time that served several runs."""
        self.seconds += shared.seconds / sharers
        self.compiling += shared.compiling / sharers


def _covered(spans: list[tuple[float, float]]) -> float:
    """The length of the union: a function is traced inside the trace of its caller."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
