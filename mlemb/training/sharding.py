"""One fit over all devices of all hosts.

Every device holds the parameters, a shard of the rows and a shard of each table, and computes a
shard of each batch. The compiler adds the exchanges that this needs, so the loss is written as for
one device.
"""

import io
import json
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mlemb.functional._arrays import is_traced
from mlemb.training.data import TrainingData
from mlemb.training.tables import Table, is_table


def split_batch(batch: Any) -> Any:
    """Spread the rows of a batch over the devices, inside a compiled program."""
    return jax.lax.with_sharding_constraint(batch, _sharding("rows"))


def split_rows(data: TrainingData, *, are_own: bool = False) -> TrainingData:
    """Give each device its shard of the rows. Only the weights, which draw the batches, go to all.

    Args:
        data: All rows, or rows that are split already.
        are_own: They are this host's alone. Every host must then have as many, in the same form.
    """
    if is_traced(data):
        return split_batch(data.replace(weights=None)).replace(weights=replicate(data.weights))
    if is_split(data):
        return data
    count = jax.local_device_count() if are_own else jax.device_count()
    data = data.padded(-(-data.n_rows // count) * count)
    weights = np.concatenate(from_all_hosts(data.weights)) if are_own else data.weights

    def split(leaf: np.ndarray) -> jax.Array:
        shape = (len(weights), *leaf.shape[1:])
        return jax.make_array_from_process_local_data(_sharding("rows"), leaf, shape)

    return jax.tree.map(split, data.replace(weights=None)).replace(weights=replicate(weights))


def is_split(data: TrainingData) -> bool:
    """Whether the rows lie on all devices, as ``split_rows`` leaves them."""
    weights = data.weights
    return (
        not is_traced(data) and isinstance(weights, jax.Array) and weights.sharding == _sharding()
    )


def replicate(tree: Any) -> Any:
    """Put a copy on every device. Each host gives its own devices theirs."""
    if is_traced(tree):
        return jax.lax.with_sharding_constraint(tree, _sharding())

    def copy(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
            return leaf
        copies = [jax.device_put(leaf, device) for device in jax.local_devices()]
        return jax.make_array_from_single_device_arrays(copies[0].shape, _sharding(), copies)

    return jax.tree.map(copy, tree)


def place(tree: Any) -> Any:
    """Give each device an equal shard of every ``Table``, with padding, and a copy of all else."""

    def split(leaf: Any) -> jax.Array:
        if spare := -len(leaf) % jax.device_count():
            leaf = jnp.pad(leaf, [(0, spare)] + [(0, 0)] * (leaf.ndim - 1))
        if is_traced(leaf):
            return split_batch(leaf)
        if isinstance(leaf, jax.Array) and leaf.sharding.is_equivalent_to(
            _sharding("rows"), leaf.ndim
        ):
            return leaf
        return jax.make_array_from_callback(leaf.shape, _sharding("rows"), leaf.__getitem__)

    def one(node: Any) -> Any:
        if not is_table(node):
            return replicate(node)
        rate = node.rate if is_traced(node) else replicate(node.rate)
        return Table(split(node.vectors), split(node.squares), rate)

    return jax.tree.map(one, tree, is_leaf=is_table)


def local_copy(tree: Any) -> Any:
    """A whole copy on this host's first device."""
    if is_traced(tree):
        return tree
    return jax.tree.map(lambda leaf: leaf.addressable_data(0), jax.jit(replicate)(tree))


def from_all_hosts(arrays: Any) -> list[Any]:
    """Each host's pytree of arrays, in their order. All hosts must call this together.

    The structure must be the same on all, but not the shapes.
    """
    leaves, structure = jax.tree.flatten(arrays)
    if jax.process_count() == 1:
        return [arrays]
    np.savez(buffer := io.BytesIO(), *leaves)
    mine = np.frombuffer(buffer.getvalue(), np.uint8)
    lengths = multihost_utils.process_allgather(np.int32(len(mine)))
    parts = multihost_utils.process_allgather(np.pad(mine, (0, lengths.max() - len(mine))))
    files = (
        np.load(io.BytesIO(part[:n].tobytes())) for part, n in zip(parts, lengths, strict=True)
    )
    return [jax.tree.unflatten(structure, [a[()] for a in file.values()]) for file in files]


def json_from_all_hosts(value: Any) -> list[Any]:
    """The same for what JSON can hold."""
    texts = from_all_hosts(np.frombuffer(json.dumps(value).encode(), np.uint8))
    return [json.loads(text.tobytes()) for text in texts]


def hosts_agree(arrays: Any) -> bool:
    """Whether all hosts have the same arrays, as far as a sample of their rows shows."""
    leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(arrays)]
    parts = (repr(a.shape).encode() + a[:: len(a) // 256 + 1].tobytes() for a in leaves)
    return len(set(from_all_hosts(zlib.crc32(b"".join(parts))))) == 1


def check_hosts_agree(key: jax.Array, data: TrainingData | None) -> None:
    """Refuse hosts that would each train on something else."""
    if jax.process_count() == 1 or is_traced((key, data)):
        return
    if not hosts_agree(jax.random.key_data(key)):
        raise ValueError("A data-parallel fit needs the same random_state, or key, on every host.")
    if data is not None and not is_split(data) and not hosts_agree(data):
        raise ValueError(
            "This data-parallel fit needs the same rows on every host, but they differ. FaCLE, "
            "TSLE, C2AE and BinaryRelevance can take a share on each."
        )


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), ("rows",)), PartitionSpec(*axes))
