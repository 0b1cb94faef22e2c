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
from flax import struct
from jax import Array

from mlemb.functional import costs
from mlemb.functional._arrays import map_blocks, rows_per_block
from mlemb.functional.sparse import Features
from mlemb.methods import kernel_ridge
from mlemb.methods.mincost import combining, decision, joint, members, stacking
from mlemb.methods.mincost.distribution import Distribution
from mlemb.methods.mincost.kernel import Kernel
from mlemb.rules import Graph
from mlemb.training import Settings, TrainingData
from mlemb.training.loop import Progress, static

__all__ = ["Config", "Model", "decide", "evidence", "fit", "predict", "probabilities"]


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
    """A fitted blend. Its columns of evidence are in the order of its fields.

    Attributes:
        kernels: The kernel ridge regressions.
        networks: The networks' parameters, or None.
        stack: Weighs the columns.
        joint: Models the label sets.
        others: Any further JAX members.
        effort: How far a decision looks.
        dropped: The stack's columns of dropped members, which the evidence leaves out.
        floor: The kernels' floor, and
        prior: the networks' label frequencies, if they are not those of the stack.
        rules: What probabilities and decisions obey: None, or ``Rules.for_labels(L, names)``.
    """

    kernels: tuple[kernel_ridge.Model, ...]
    networks: Any
    stack: stacking.Stack
    joint: joint.Joint
    others: tuple[members.Member, ...] = ()
    effort: decision.Effort = static(decision.Effort())
    dropped: tuple[int, ...] = static(())
    rules: Graph | None = static(None)
    floor: Any = None
    prior: Any = None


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
    No rows are held out, so ``validation`` is not needed.
    """
    data = combining.with_mean_weight_one(data)
    rows = combining.judged_rows(int(jax.random.bits(key)), data)
    chosen: dict[str, Any] = {
        "kernel": config.gammas and Kernel(config.gammas, config.kernel),
        "network": config.width and members.Network(config.training, config.dropout, config.width),
    }
    wanted, fitted, found = {name: each for name, each in chosen.items() if each}, [], {}
    for name, member in wanted.items():
        member, found[name] = members.cross_fit(key, (member, rows), data)
        fitted.append(jax.block_until_ready(member))
        if progress is not None:
            progress(len(fitted), len(wanted))
    return with_members(Model((), None, *combining.combine(key, found, data, rows)[:2]), fitted)


def with_members(model: Model, fitted: list[members.Member]) -> Model:
    """Put JAX members into a model, in the order of its stack's columns."""
    match fitted:
        case [Kernel() as kernel, *others] if type(kernel) is Kernel:
            model, fitted = model.replace(kernels=kernel.models, floor=kernel.floor), others
    match fitted:
        case [members.Network() as network, *others] if type(network) is members.Network:
            model, fitted = model.replace(networks=network.params, prior=network.prior), others
    return model.replace(others=tuple(fitted))


def evidence(model: Model, x: Features) -> Array:
    """What each JAX member says of each label of rows ``[n, p]``, shape ``[n, L, K]``."""
    prior = model.stack.prior if model.prior is None else model.prior
    floor = members.floor_of(prior) if model.floor is None else model.floor
    kernel = model.kernels and Kernel(models=model.kernels, floor=floor)
    network = model.networks and members.Network(params=model.networks, prior=prior)
    return jnp.dstack([each.evidence(x) for each in (kernel, network, *model.others) if each])


def probabilities(model: Model, evidence: Array) -> Array:
    """Each label's probability, shape ``[n, L]``, from the evidence of all members."""
    return _for_each_row(Distribution.probabilities, model, evidence, 8, shortlisted=True)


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
    cost = costs.get(cost)
    shortlisted = isinstance(cost, costs.FBeta | costs.Hamming | costs.Prices)
    shortlisted &= decision.fits(model.joint.shortlist, min_labels, max_labels)
    return _for_cost(partial(decision.decide, **limits), model, evidence, cost, shortlisted)


def best_sets(
    model: Model, evidence: Array, cost: costs.Cost, *, k: int, **limits: Any
) -> tuple[Array, Array]:
    """What ``decide`` gives and its runners-up: sets ``[n, k, L]`` and their costs ``[n, k]``."""
    return _for_cost(partial(decision.best_sets, k=k, **limits), model, evidence, cost)


def predict(model: Model, x: Features, cost: costs.CostLike) -> Array:
    """The sets of least expected cost, for a model with JAX members only. Works under ``jit``."""
    return decide(model, evidence(model, x), cost)[0]


def _for_cost(
    function: Callable[..., Any],
    model: Model,
    evidence: Array,
    cost: costs.Cost,
    shortlisted: bool = False,
) -> Any:
    uniforms = decision.stratified_uniforms(len(model.stack.prior), model.effort.n_draws)
    decide = partial(function, cost=cost, uniforms=uniforms, effort=model.effort)
    n_sets = model.effort.n_draws * (1 if cost.has_matmul_form else 8)
    return _for_each_row(decide, model, evidence, n_sets, shortlisted)


def _for_each_row(
    function: Callable[[Distribution], Any],
    model: Model,
    evidence: Array,
    per_label: int,
    shortlisted: bool,
) -> Any:
    """Apply a function to each row's distribution.

    It holds ``per_label`` numbers a label, unless it is ``shortlisted`` and there is a shortlist.
    """
    n_members = model.stack.n_columns - len(model.dropped)
    if evidence.shape[-1] != n_members:
        raise ValueError(
            f"The model blends {n_members} columns, but the evidence has {evidence.shape[-1]}. "
            "For a model that JAX alone can run, fit MinCostClassifier(estimator='jax')."
        )
    for column in model.dropped:
        evidence = jnp.insert(evidence, column, 0, axis=-1)
    model = jax.tree.map(jnp.asarray, model)
    n_labels, n_sizes = evidence.shape[1], len(model.joint.log_size_weights)
    size = rows_per_block(n_labels * max(per_label, n_sizes**2))
    if model.joint.shortlist and shortlisted:
        size = rows_per_block(max(32 * n_labels, model.joint.shortlist * n_sizes**2 // 8))
    one = jax.vmap(lambda row: function(model.joint(row).under(model.rules)))
    return map_blocks(one, model.stack(evidence), size)
