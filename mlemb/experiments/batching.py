"""Many jobs as one ``jit(vmap(fit))``, sharded over this host's devices."""

import os
from collections.abc import Hashable, Sequence
from functools import lru_cache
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


def structure(job: Job) -> Hashable:
    """Equal for jobs that differ only in numbers, in rows, and in the width of sparse rows."""
    tables, tables_tree = jax.tree.flatten((job.data, job.validation), is_leaf=_is_sparse)
    numbers, config_tree = jax.tree.flatten(job.config)
    columns = [(_is_sparse(t), t.shape[1:], getattr(t, "dtype", None)) for t in tables]
    kinds = [(np.shape(number), np.result_type(number)) for number in numbers]
    return job.fit, config_tree, tables_tree, tuple(columns), tuple(kinds)


def fingerprint(job: Job) -> str:
    """Equal for jobs of one structure that give the same model."""
    return digest(jax.tree.leaves(_arguments(job)))


class Batcher:
    """Fits jobs of one structure, ``size`` at a time, with one compiled program.

    Args:
        jobs: All jobs that it will be given. They are padded to the largest.
        most: The most jobs in a batch. Batches also shrink until they fit in memory.
    """

    def __init__(self, jobs: Sequence[Job], most: int | None = None) -> None:
        by_place = list(zip(*map(_leaves, jobs), strict=True))
        self._shapes = [tuple(map(max, zip(*map(np.shape, a), strict=True))) for a in by_place]
        # Rows that all jobs have are held once, and not once a job.
        self._shared = tuple(
            bool(rest) and a.ndim > 1 and all(b is a or np.array_equal(a, b) for b in rest)
            for a, *rest in by_place
        )
        tree = jax.tree.structure(_arguments(jobs[0]))
        devices = jax.local_devices()[: min(len(jobs), most or len(jobs))]
        mesh, on_cpu = Mesh(np.array(devices), ("runs",)), devices[0].platform == "cpu"
        specs = [PartitionSpec() if shared else _BY_RUN for shared in self._shared]
        self._shardings = [NamedSharding(mesh, spec) for spec in specs]
        # Under vmap a run that stops early still costs every step, and a CPU has no lanes to spare.
        in_turn = on_cpu and jobs[0].validation is not None
        each = most // len(devices) if most else _RUNS_PER_CPU if on_cpu else _RUNS_PER_ACCELERATOR
        while True:
            each = _shard_size(len(jobs), len(devices), each)
            self.size = each * len(devices)
            inputs = tuple(
                jax.ShapeDtypeStruct((self.size,) * len(at.spec) + shape, a[0].dtype, sharding=at)
                for shape, a, at in zip(self._shapes, by_place, self._shardings, strict=True)
            )
            self._program = _compile(jobs[0].fit, tree, inputs, in_turn)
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


def device_budget() -> int:
    """The bytes that a batch may take on each device."""
    devices = jax.local_devices()
    if limit := (devices[0].memory_stats() or {}).get("bytes_limit"):
        return limit // 2
    return host_budget() // len(devices)


def host_budget() -> int:
    """The bytes that waiting jobs, or a batch on the CPU, may take: an eighth of the memory."""
    if not hasattr(os, "sysconf"):
        return 2**30
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 8


def _shard_size(n_jobs: int, n_devices: int, most: int) -> int:
    """Runs per device, from half of ``most`` up, that waste the least on filling the last batch."""
    most = min(most, -(-n_jobs // n_devices))
    return min(range(most, most // 2, -1), key=lambda each: -n_jobs % (each * n_devices))


@lru_cache(maxsize=16)
def _compile(fit: Any, tree: Any, inputs: tuple[Any, ...], in_turn: bool) -> Any:
    mesh, specs = inputs[0].sharding.mesh, tuple(each.sharding.spec for each in inputs)

    def fit_batch(*leaves: Any) -> Any:
        def fit_one(own: list[Any]) -> Any:
            mixed = (a if b is None else b for a, b in zip(leaves, own, strict=True))
            seed, *arguments = jax.tree.unflatten(tree, mixed)
            return fit(jax.random.key(seed), *arguments)

        own = [a if spec == _BY_RUN else None for a, spec in zip(leaves, specs, strict=True)]
        return jax.lax.map(fit_one, own) if in_turn else jax.vmap(fit_one)(own)

    # With shard_map no device waits for another inside the training loop.
    sharded = jax.shard_map(
        fit_batch, mesh=mesh, in_specs=specs, out_specs=_BY_RUN, check_vma=False
    )
    return jax.jit(sharded).lower(*inputs).compile(loop_options())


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
