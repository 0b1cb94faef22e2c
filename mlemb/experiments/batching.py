"""Many jobs as one ``jit(vmap(fit))``, sharded over this host's devices."""

import os
from collections.abc import Hashable, Sequence
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mlemb.estimators.fit import Job
from mlemb.experiments.identity import digest
from mlemb.functional.sparse import SparseRows
from mlemb.training.compiling import loop_options

_BY_RUN = PartitionSpec("runs")
# A batch stores nothing until all of it is done, and waits for its slowest run.
_RUNS_PER_CPU, _RUNS_PER_ACCELERATOR = 8, 64
_ASSUMED_MEMORY = 2**33


def structure(job: Job) -> Hashable:
    """Equal for jobs that differ only in numbers, in rows, and in the width of sparse rows."""
    tables, tables_tree = jax.tree.flatten((job.data, job.validation), is_leaf=_is_sparse)
    numbers, config_tree = jax.tree.flatten(job.config)
    columns = [(_is_sparse(t), t.shape[1:], getattr(t, "dtype", None)) for t in tables]
    kinds = [(np.shape(number), np.result_type(number)) for number in numbers]
    return job.fit, config_tree, tables_tree, tuple(columns), tuple(kinds)


def fingerprint(job: Job) -> str:
    """Equal for jobs of one structure that give the same model."""
    return digest(jax.tree.leaves((job.seed, job.config, job.data, job.validation)))


class Batcher:
    """Fits jobs of one structure, ``size`` at a time, with one compiled program.

    Args:
        jobs: All jobs that it will be given. They are padded to the largest.
        most: The most jobs in a batch. Batches also shrink until they fit in memory.
    """

    def __init__(self, jobs: Sequence[Job], most: int | None = None) -> None:
        by_place = list(zip(*map(_leaves, jobs), strict=True))
        self._shapes = [_largest_shape(leaves) for leaves in by_place]
        # Rows that all jobs have are held once, and not once a job.
        self._shared = tuple(
            len(jobs) > 1 and each[0].ndim > 1 and all(are_equal(a, each[0]) for a in each)
            for each in by_place
        )
        self._tree = jax.tree.structure(_arguments(jobs[0]))
        devices = jax.local_devices()[: min(len(jobs), most or len(jobs))]
        mesh, on_cpu = Mesh(np.array(devices), ("runs",)), devices[0].platform == "cpu"
        self._shardings = [NamedSharding(mesh, _spec(is_shared)) for is_shared in self._shared]
        # Under vmap a run that stops early still costs every step, and a CPU has no lanes to spare.
        in_turn = on_cpu and jobs[0].validation is not None
        each = most // len(devices) if most else _RUNS_PER_CPU if on_cpu else _RUNS_PER_ACCELERATOR
        while True:
            each = _shard_size(len(jobs), len(devices), each)
            self.size = each * len(devices)
            inputs = tuple(
                jax.ShapeDtypeStruct(
                    (self.size,) * (not shared) + shape, leaves[0].dtype, sharding=at
                )
                for shape, leaves, shared, at in zip(
                    self._shapes, by_place, self._shared, self._shardings, strict=True
                )
            )
            self._program = _compile(jobs[0].fit, mesh, self._tree, inputs, self._shared, in_turn)
            needed, budget = _bytes_per_device(self._program), device_budget()
            if needed <= budget or each == 1:
                break
            each = max(1, each * budget // needed)

    def fit(self, jobs: Sequence[Job]) -> list[Any]:
        """The models of up to ``size`` jobs, on the host."""
        leaves = [_leaves(job) for job in jobs]
        leaves += leaves[-1:] * (self.size - len(jobs))
        by_place = zip(zip(*leaves, strict=True), self._shapes, self._shared, strict=True)
        stacked = [each[0] if shared else _stack(each, shape) for each, shape, shared in by_place]
        models = jax.device_get(self._program(*jax.device_put(stacked, self._shardings)))
        return [jax.tree.map(lambda leaf, i=i: leaf[i, ...], models) for i in range(len(jobs))]


def are_equal(a: Any, b: Any) -> bool:
    """Whether two dense or sparse arrays hold the same."""
    if a is b or type(a) is not type(b) or not hasattr(a, "dtype"):
        return a is b
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return not (a != b).nnz if hasattr(a, "nnz") else bool(np.array_equal(a, b))


def device_budget() -> int:
    """The bytes that a batch may take on each device."""
    devices = jax.local_devices()
    if limit := (devices[0].memory_stats() or {}).get("bytes_limit"):
        return limit // 2
    return host_budget() // len(devices)


@cache
def host_budget() -> int:
    """The bytes that waiting jobs, or a batch on the CPU, may take: an eighth of the memory."""
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 8
    except (AttributeError, ValueError, OSError):
        return _ASSUMED_MEMORY // 8


def _shard_size(n_jobs: int, n_devices: int, most: int) -> int:
    """Runs per device, from half of ``most`` up, that waste the least on filling the last batch."""
    most = min(most, -(-n_jobs // n_devices))
    return min(range(most, most // 2, -1), key=lambda each: -n_jobs % (each * n_devices))


@lru_cache(maxsize=16)
def _compile(
    fit: Any,
    mesh: Mesh,
    tree: Any,
    inputs: tuple[Any, ...],
    shared: tuple[bool, ...],
    in_turn: bool,
) -> Any:
    def fit_batch(*leaves: Any) -> Any:
        def fit_one(own: list[Any]) -> Any:
            mixed = (a if b is None else b for a, b in zip(leaves, own, strict=True))
            seed, *arguments = jax.tree.unflatten(tree, mixed)
            return fit(jax.random.key(seed), *arguments)

        own = [None if is_shared else a for a, is_shared in zip(leaves, shared, strict=True)]
        return jax.lax.map(fit_one, own) if in_turn else jax.vmap(fit_one)(own)

    # With shard_map no device waits for another inside the training loop.
    specs = tuple(map(_spec, shared))
    sharded = jax.shard_map(
        fit_batch, mesh=mesh, in_specs=specs, out_specs=_BY_RUN, check_vma=False
    )
    return jax.jit(sharded).lower(*inputs).compile(loop_options())


def _spec(is_shared: bool) -> PartitionSpec:
    return PartitionSpec() if is_shared else _BY_RUN


def _largest_shape(leaves: Sequence[np.ndarray]) -> tuple[int, ...]:
    return tuple(map(max, zip(*(leaf.shape for leaf in leaves), strict=True)))


def _bytes_per_device(program: Any) -> int:
    if (usage := program.memory_analysis()) is None:
        return 0
    return usage.argument_size_in_bytes + usage.temp_size_in_bytes + usage.output_size_in_bytes


def _arguments(job: Job) -> tuple[Any, ...]:
    return job.seed, job.config, job.data, job.validation


def _leaves(job: Job) -> list[np.ndarray]:
    arrays = map(np.asarray, jax.tree.leaves(_arguments(job)))
    return [a.astype(jax.dtypes.canonicalize_dtype(a.dtype), copy=False) for a in arrays]


def _stack(leaves: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Zeros are the padding of everything: rows of weight 0, and empty slots of sparse rows."""
    stacked = np.zeros((len(leaves), *shape), leaves[0].dtype)
    for i, leaf in enumerate(leaves):
        stacked[i, ...][tuple(map(slice, leaf.shape))] = leaf
    return stacked


def _is_sparse(node: Any) -> bool:
    return isinstance(node, SparseRows)
