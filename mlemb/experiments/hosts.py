"""Sharing work and records among the processes of ``jax.distributed``."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import jax

from mlemb.training.sharding import from_all_hosts

_Work = TypeVar("_Work")
_QUEUES = itertools.count()
_LONGEST_WAIT_MS = 2**31 - 1


def pooled(records: dict[str, Any]) -> dict[str, Any]:
    """The union of every host's records. All hosts must call this together."""
    return {key: record for part in from_all_hosts(records) for key, record in part.items()}


def claimed(queue: Sequence[_Work]) -> Iterator[_Work]:
    """Each piece of work that no other host has taken when this one is free for it.

    All hosts must go through the same queue. It ends for all when the last piece is done.
    """
    if jax.process_count() == 1:
        yield from queue
        return
    # The coordinator's store of keys has no public name, and collectives would make hosts wait.
    from jax._src.distributed import global_state

    client: Any = global_state.client
    name = f"mlemb/queue-{next(_QUEUES)}"
    for place, work in enumerate(queue):
        try:
            client.key_value_set(f"{name}/{place}", "taken")
        except jax.errors.JaxRuntimeError as error:
            if "ALREADY_EXISTS" not in str(error):
                raise
        else:
            yield work
    client.wait_at_barrier(name, _LONGEST_WAIT_MS)
