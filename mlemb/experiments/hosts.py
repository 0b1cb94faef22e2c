"""Sharing records among the processes of ``jax.distributed``."""

from typing import Any

from mlemb.training.sharding import from_all_hosts


def pooled(records: dict[str, Any]) -> dict[str, Any]:
    """The union of every host's records. All hosts must call this together."""
    return {key: record for part in from_all_hosts(records) for key, record in part.items()}
