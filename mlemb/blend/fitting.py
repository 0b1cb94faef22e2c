"""Carrying out a plan: the members by its folds, then the stack, and then the joint model."""

from collections.abc import Callable
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

from mlemb.blend import proposing, sets, stacking
from mlemb.blend.calibration import Calibration, evened
from mlemb.blend.plan import PROPOSING, Plan
from mlemb.features.inputs import Inputs
from mlemb.members import Boosting, Forest, Kernel, Member, Sample, rows
from mlemb.members.base import Folds
from mlemb.members.names import Names
from mlemb.members.proposers import Proposers
from mlemb.methods import dual_encoder, mincost
from mlemb.methods.mincost.joint import Joint
from mlemb.methods.mincost.stack import PROPOSERS, Stack
from mlemb.training import sharding
from mlemb.training.compiling import quick_jit
from mlemb.training.data import as_labels, bucket, pad_rows


class Summary(NamedTuple):
    """Each member's weight in the stack and its log loss, and the log loss after each stage."""

    weights: dict[str, float]
    losses: dict[str, float]
    stages: dict[str, float]


class Evidence(NamedTuple):
    """The fitted members, and what they said of the calibration rows without having seen them.

    Attributes:
        members: By name.
        scores: Of each that scores every label, its columns ``[n, L, E]``.
        pairs: What those that propose candidates said, or None.
        labels: As in ``Calibration``.
    """

    members: dict[str, Any]
    scores: dict[str, np.ndarray]
    pairs: Any
    labels: sp.csr_array


class Fitted(NamedTuple):
    """A fit's results. ``open_joint`` boosts no set, and so can take labels without rows."""

    model: mincost.Model
    open_joint: Joint | None
    calibration: Calibration
    summary: Summary


def fit_members(
    seed: int,
    plan: Plan,
    sample: Sample,
    members: dict[str, Any],
    dual: dual_encoder.Config | None = None,
    names: Names | None = None,
    show: Callable[[str, float], None] | None = None,
) -> Evidence:
    """Fit the members that score every label, and with ``dual`` those that propose candidates.

    ``show`` is called with a member's name and the share of its work that is done.
    """
    held_out = sample.fold >= 0

    def run(name: str) -> tuple[Any, np.ndarray]:
        show and show(name, 0)
        found = _cross_fit(seed, members[name], sample)
        show and show(name, 1)
        return found

    # Trees grow while the other members compile. Unlike an executor, this pool does not make an
    # interrupted fit wait for its thread.
    with ThreadPool(1) as pool:
        trees = [name for name, member in members.items() if type(member) in (Forest, Boosting)]
        growing = pool.map_async(run, trees)
        if dual is not None:
            shown = None if show is None else partial(show, "dual")
            proposed = seed, sample, dual, names, "index" in plan.members, shown
            proposers, pairs, labels = proposing.cross_fit(*proposed)
            for name in set(PROPOSING) & set(plan.members):
                show and show(name, 1)
        # The threads of BLAS wait for each other, and so must not share the cores with the trees.
        last = [name for name, member in members.items() if isinstance(member, Kernel)]
        found = {name: run(name) for name in members if name not in trees + last}
        found |= zip(trees, growing.get(), strict=True)
    found |= {name: run(name) for name in last}
    fitted = {name: found[name][0] for name in members}
    scores = {name: _checked(name, found[name][1], sample) for name in members}
    if dual is None:
        given = as_labels(sample.labels[held_out])
        labels = sp.csr_array(np.where(np.isnan(given), -1, given == 1).astype(np.int8))
        if names is None:
            return Evidence(fitted, scores, None, labels)
        proposers = Proposers({}, names, np.float32((sample.labels == 1).sum(0)))
        pairs = rows.evidence(proposers, sample.X[held_out])
    return Evidence(fitted | {PROPOSERS: proposers}, scores, pairs, labels)


def combine(seed: int, plan: Plan, sample: Sample, evidence: Evidence) -> Fitted:
    """Fit the stack and the joint model to the members' out-of-fold evidence."""
    (members, scores, pairs, labels), held_out = evidence, sample.fold >= 0
    # Penalties follow the effective number of rows.
    sample = sample.replace(weights=evened(sample.weights, sp.csr_array(sample.labels == 1)))
    sample = sample.replace(weights=sample.effective_weights)
    stack, weights = Stack(tuple(scores), labels.shape[1]), sample.weights[held_out]
    if plan.proposes:
        at = pairs.indices[..., None]
        columns = dict(sorted(pairs.columns.items()))
        columns |= {name: np.take_along_axis(each, at, 1) for name, each in scores.items()}
        reranker, shares = proposing.fit_reranker(seed, columns, pairs, labels, weights)
        stack, losses = stack.replace(reranker=reranker), dict[str, float]()
        indices, logits = rows.apply(Stack.__call__, stack, Inputs(scores | {PROPOSERS: pairs}))
    else:
        given = labels.toarray()
        counted = weights[:, None] * (given >= 0)
        regression, logits, losses = stacking.fit(scores, sample.prior, given == 1, counted)
        ends = np.cumsum([each.shape[2] for each in scores.values()])
        shares = dict(zip(scores, map(np.sum, np.split(regression.shared, ends)), strict=False))
        stack = stack.replace(regression=regression)
        indices = np.indices(logits.shape, np.int32)[1]
    calibration = Calibration(sample.positions[held_out], indices, logits, labels, weights)
    with threadpool_limits(1, "blas"):  # Its products are too small to share out.
        joint, gain = sets.fit(calibration, sample if plan.boosts_sets else None)
    open_joint = None
    if pairs is not None and (names := members[PROPOSERS].names):
        stack = proposing.with_names(seed, stack, names, pairs, sample)
        # Adding a label must not change the others' probabilities.
        joint = joint.replace(has_marginals=False)
        open_joint = joint if joint.sets is None else sets.fit(calibration, None)[0]
        joint = joint if stack.is_new is None else open_joint.replace(is_new=stack.is_new)
    truth = calibration.truth
    loss = stacking.mean_loss(calibration.logits, truth == 1, weights[:, None] * (truth >= 0))
    stages = {"best member": min(losses.values(), default=np.nan), "stack": loss}
    summary = Summary(shares, losses, stages | {"joint": gain * loss})
    return Fitted(mincost.Model(members, stack, joint), open_joint, calibration, summary)


def _cross_fit(seed: int, member: Any, sample: Sample) -> tuple[Any, np.ndarray]:
    sample = sample.replace(X=rows.host_view(sample.X, member.view))
    if not isinstance(member, Member):
        return member.cross_fit(seed, sample)
    weights = sample.weights / sample.weights.mean()
    data, held_out = sample.replace(weights=weights).to_data(), np.flatnonzero(sample.fold >= 0)
    groups = None if sample.groups is None else sample.groups.astype(np.int32)
    data = data.replace(groups=pad_rows(groups, data.n_rows))
    size = min(bucket(max(len(held_out), 256)), data.n_rows)
    of_row = pad_rows(sample.fold + 1, data.n_rows) - 1
    folds = Folds(of_row, pad_rows(held_out, size), int(sample.fold.max()) + 1)
    inputs = jax.random.key(seed), member.prepare(data), data, folds
    if member.data_parallel:
        sharding.check_hosts_agree(inputs[0], data)
        found = sharding.local_copy(_compiled(type(member), *sharding.replicate(inputs)))
    else:
        found = _compiled(type(member), *inputs)
    fitted, evidence = jax.device_get(found)
    return fitted, evidence[: len(held_out)]


# JAX does not tell dataclasses with like fields apart, so the class is an argument too.
@partial(quick_jit, static_argnums=0)
def _compiled(cls: Any, key: jax.Array, member: Member, data: Any, folds: Folds) -> Any:
    return cls.cross_fit(member, key, data, folds)


def _checked(name: str, evidence: np.ndarray, sample: Sample) -> np.ndarray:
    """A member's evidence for the calibration rows, with a third axis."""
    held_out, n_labels = sample.fold >= 0, sample.labels.shape[1]
    found = evidence[held_out] if len(evidence) == len(held_out) else evidence
    if found.shape[:2] != (held_out.sum(), n_labels) or found.ndim > 3:
        raise ValueError(
            f"The member {name!r} must give one number for each row and each of {n_labels} "
            f"labels, but its evidence has shape {evidence.shape}."
        )
    if not np.isfinite(found).all():
        raise ValueError(
            f"The evidence of the member {name!r} is not finite. Can it take unknown labels (NaN)? "
            "If the features are very large, rescale them, or fit with scale=True."
        )
    return np.atleast_3d(found).astype(np.float32, copy=False)
