"""Sharing records among the processes of ``jax.distributed``."""

import json
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils


def pooled(records: dict[str, Any]) -> dict[str, Any]:
    """The union of every host's records. All hosts must call this together."""
    if jax.process_count() == 1:
        return records
    mine = np.frombuffer(json.dumps(records).encode(), np.uint8)
    longest = int(multihost_utils.process_allgather(np.int32(len(mine))).max())
    padded = np.pad(mine, (0, longest - len(mine)), constant_values=ord(" "))
    parts = [json.loads(part.tobytes()) for part in multihost_utils.process_allgather(padded)]
    return {key: record for part in parts for key, record in part.items()}
