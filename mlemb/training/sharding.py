"""One fit over all devices of all hosts.

Every device holds the parameters and the rows, and computes a share of each batch. The compiler
adds the exchanges that this needs, so the loss is written as for one device.
"""

import zlib
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mlemb.functional._arrays import is_traced


def split_batch(batch: Any) -> Any:
    """Spread the rows of a batch over the devices, inside a compiled program."""
    return jax.lax.with_sharding_constraint(batch, _sharding("rows"))


def replicate(tree: Any) -> Any:
    """Put a copy on every device. Each host gives its own devices theirs."""
    if is_traced(tree):
        return jax.lax.with_sharding_constraint(tree, _sharding())

    def copy(leaf: Any) -> jax.Array:
        copies = [jax.device_put(leaf, device) for device in jax.local_devices()]
        return jax.make_array_from_single_device_arrays(copies[0].shape, _sharding(), copies)

    return jax.tree.map(copy, tree)


def local_copy(tree: Any) -> Any:
    """A whole copy on this host's first device."""
    if is_traced(tree):
        return tree
    return jax.tree.map(lambda leaf: leaf.addressable_data(0), jax.jit(replicate)(tree))


def check_hosts_agree(key: jax.Array, data: Any) -> None:
    """Refuse hosts that would each train on something else, as far as a sample of rows shows."""
    if jax.process_count() == 1 or is_traced((key, data)):
        return
    leaves = [np.asarray(leaf) for leaf in (jax.random.key_data(key), *jax.tree.leaves(data))]
    sample = b"".join(repr(a.shape).encode() + a[:: -(-len(a) // 256)].tobytes() for a in leaves)
    if len(set(multihost_utils.process_allgather(np.uint32(zlib.crc32(sample))).ravel())) > 1:
        raise ValueError(
            "A data-parallel fit needs the same rows and the same random_state, or key, on every "
            "host, but they differ."
        )


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), ("rows",)), PartitionSpec(*axes))
