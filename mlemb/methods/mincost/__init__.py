"""The label set of least expected cost, under a learned distribution of label sets.

Members give out-of-fold evidence for each label (``members``), a logistic regression weighs and
calibrates it (``stacking``), a few more numbers model how labels go together (``joint``), and a
decoder takes the decision for any cost (``decision``).
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mlemb.functional import costs
from mlemb.functional._arrays import known_labels, map_blocks, rows_per_block
from mlemb.functional.sparse import Features
from mlemb.methods import kernel_ridge
from mlemb.methods._shared import distinct_sets
from mlemb.methods.mincost import decision, joint, members, stacking
from mlemb.methods.mincost.distribution import Distribution
from mlemb.training import Settings, TrainingData
from mlemb.training.data import pad_rows
from mlemb.training.loop import Progress, static

__all__ = ["Config", "Model", "decide", "evidence", "fit", "predict", "probabilities"]

_MAX_SEEN = 1024
_STACKED_LABELS = 2**21


class Config(struct.PyTreeNode):
    """Which members the blend has.

    Attributes:
        gammas: One kernel ridge member for each of these grids of inverse squared widths.
        kernel: The other settings of those members.
        training: How to train the networks.
        dropout: Dropout rate of their features.
        width: The networks' hidden width. 0 leaves them out.
    """

    gammas: tuple[Any, ...] = ((0.1,), (1.5,), (6.0,))
    kernel: kernel_ridge.Config = kernel_ridge.Config()
    training: Settings = Settings(learning_rate=3e-3, n_steps=400, batch_size=64)
    dropout: Any = 0.2
    width: int = static(256)


class Model(struct.PyTreeNode):
    """The kernel members, the networks or None, their stack, and the labels' joint model."""

    kernels: tuple[kernel_ridge.Model, ...]
    networks: Any
    stack: stacking.Stack
    joint: joint.Joint


def fit(
    key: Array,
    config: Config,
    data: TrainingData,
    validation: TrainingData | None = None,
    *,
    progress: Progress | None = None,
) -> Model:
    """Fit the members, the stack and the joint model, each as a compiled program.

    This counts label sets on the host, so unlike other methods it does not run under ``jit``.
    ``data.extras`` may hold the out-of-fold evidence ``[n, L, E]`` of further members, which
    ``decide`` then needs after that of the JAX members. No rows are held out, so ``validation`` is
    not needed.
    """
    weights = np.asarray(data.weights)
    data = data.replace(weights=weights * np.float32(np.count_nonzero(weights) / weights.sum()))
    seen, largest = _count_sets(data)
    rows, kernel_key, network_key, joint_key = _start(key, data.weights, data.n_labels)
    rows = np.asarray(rows)
    given = [] if data.extras is None else list(np.moveaxis(data.extras[rows], -1, 0))
    data = data.replace(extras=None)
    stacked, data = data.replace(features=None).take(rows), jax.device_put(data)
    prior, networks = members.label_prior(data), None
    kernels: list[kernel_ridge.Model] = []
    found: list[Array] = []

    def record(member_evidence: Array) -> None:
        found.append(member_evidence.block_until_ready())
        if progress is not None:
            progress(len(found), len(config.gammas) + bool(config.width))

    for grid in config.gammas:
        settings = config.kernel.replace(gammas=grid)
        kernel, left_out = members.fit_kernel(kernel_key, settings, data, prior, rows)
        # One key gives all members the same points, which are then kept once.
        kernels.append(kernel.replace(points=None) if kernels else kernel)
        record(left_out)
    if config.width:
        networks, left_out = members.fit_networks(
            network_key, config.training, config.width, config.dropout, data, prior, rows
        )
        record(left_out)
    combined = _combine(joint_key, found + given, stacked, seen, prior, largest)
    return Model(tuple(kernels), networks, *combined)


def evidence(model: Model, x: Features) -> Array:
    """What each JAX member says of each label of rows ``[n, p]``, shape ``[n, L, K]``."""
    prior = model.stack.prior
    kernels = (kernel.replace(points=model.kernels[0].points) for kernel in model.kernels)
    found = [members.kernel_evidence(kernel, prior, x) for kernel in kernels]
    if model.networks is not None:
        found.append(members.network_evidence(model.networks, prior, x))
    return jnp.stack(found, -1)


def probabilities(model: Model, evidence: Array) -> Array:
    """Each label's probability, shape ``[n, L]``, from the evidence of all members."""
    return _for_each_row(Distribution.probabilities, model, evidence, 8)


def decide(
    model: Model,
    evidence: Array,
    cost: costs.CostLike,
    *,
    min_labels: int = 0,
    max_labels: int | None = None,
) -> tuple[Array, Array]:
    """The sets of least expected cost ``[n, L]``, and those costs ``[n]``, from the evidence."""
    limits: dict[str, Any] = {"min_labels": min_labels, "max_labels": max_labels}
    return _for_cost(partial(decision.decide, **limits), model, evidence, costs.get(cost))


def best_sets(
    model: Model, evidence: Array, cost: costs.Cost, *, k: int, **limits: Any
) -> tuple[Array, Array]:
    """What ``decide`` gives and its runners-up: sets ``[n, k, L]`` and their costs ``[n, k]``."""
    return _for_cost(partial(decision.best_sets, k=k, **limits), model, evidence, cost)


def predict(model: Model, x: Features, cost: costs.CostLike) -> Array:
    """The sets of least expected cost, for a model with JAX members only. Works under ``jit``."""
    return decide(model, evidence(model, x), cost)[0]


def _for_cost(function: Callable[..., Any], model: Model, evidence: Array, cost: costs.Cost) -> Any:
    uniforms = decision.stratified_uniforms(len(model.stack.prior))
    n_sets = decision.N_DRAWS * (1 if cost.has_matmul_form else 8)
    return _for_each_row(partial(function, cost=cost, uniforms=uniforms), model, evidence, n_sets)


def _for_each_row(
    function: Callable[[Distribution], Any], model: Model, evidence: Array, per_label: int
) -> Any:
    """Apply a function to each row's distribution, given how many numbers a label it holds."""
    n_members = model.stack.own.shape[1] - 2
    if evidence.shape[-1] != n_members:
        raise ValueError(
            f"The model blends {n_members} members, but the evidence is of {evidence.shape[-1]}. "
            "For a model that JAX alone can run, fit MinCostClassifier(estimator='jax')."
        )
    model = jax.tree.map(jnp.asarray, model)
    size = rows_per_block(evidence.shape[1] * max(per_label, len(model.joint.params["sizes"]) ** 2))
    return map_blocks(jax.vmap(lambda row: function(model.joint(row))), model.stack(evidence), size)


def _count_sets(data: TrainingData) -> tuple[joint.SeenSets, int]:
    """The most frequent of the fully known sets, and a size that no set is taken to exceed."""
    labels = np.asarray(data.labels)
    share = np.ones(data.n_rows) if data.known is None else np.asarray(data.known).mean(1)
    sets, which = distinct_sets(labels)
    counts = np.bincount(which, data.weights * (share == 1)).astype(np.float32)
    kept = np.argsort(-counts, kind="stable")[:_MAX_SEEN]
    # Both sizes are rounded up, so that folds share a program.
    room = min(2**data.n_labels, max(64, 2 ** (len(kept) - 1).bit_length()))
    largest = int(np.max(labels.sum(1) / np.maximum(share, 0.25))) + 2
    step = 8 if largest <= 16 else 16
    seen = pad_rows(joint.SeenSets(sets[kept], counts[kept]), room)
    return seen, min(-(-largest // step) * step, data.n_labels)


@partial(jax.jit, static_argnames="n_labels")
def _start(key: Array, weights: Array, n_labels: int) -> tuple[Array, ...]:
    """The rows that the stack is fitted on, which are all unless there are very many, and keys."""
    rows_key, *keys = jax.random.split(key, 4)
    order = jnp.argsort(jnp.where(weights > 0, jax.random.uniform(rows_key, weights.shape), 2))
    return order[: min(max(_STACKED_LABELS // n_labels, 1024), 16384)], *keys


@partial(jax.jit, static_argnames="largest")
def _combine(
    key: Array,
    columns: list[Array],
    data: TrainingData,
    seen: joint.SeenSets,
    prior: Array,
    largest: int,
) -> tuple[stacking.Stack, joint.Joint]:
    """Fit the stack and the joint model to each member's out-of-fold evidence for some rows."""
    labels, known = known_labels(data.labels, data.known)
    found = jnp.where((data.weights > 0)[:, None, None], jnp.stack(columns, -1), 0)
    stack = stacking.fit(found, prior, labels, known * data.weights[:, None])
    return stack, joint.fit(key, data.replace(features=stack(found)), seen, prior, largest)
