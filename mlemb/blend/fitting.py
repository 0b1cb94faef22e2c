"""Fitting a blend, on the host: the members by its plan, and then the stacks."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from mlemb.blend.calibration import Calibration, is_true
from mlemb.blend.index import Index
from mlemb.blend.members import Dual
from mlemb.blend.model import Candidates, Model, Pairs
from mlemb.blend.names import Names
from mlemb.blend.plan import Plan
from mlemb.blend.stack import Stack
from mlemb.features.inputs import Inputs
from mlemb.features.tokens import TokenFeatures, embed_names
from mlemb.members import Sample, rows
from mlemb.methods import dual_encoder
from mlemb.methods.mincost.stacking import log_loss
from mlemb.training import TrainingData
from mlemb.training.data import bucket, pad_rows
from mlemb.training.loop import Progress

_WIDTH, _NAME_WIDTH = 48, 16
# What holds for the names of a few labels need not hold for the next, however many their rows.
_ROWS_PER_NAME = 20
_CYCLES, _INDEX_PROPOSED = 2, 32
# The time of each stage, beside that of a cycle of the dual encoder.
_CYCLE_WORK, _INDEX_WORK, _FOLD_WORK, _STACK_WORK = 100, 30, 70, 80


class _Work:
    """Counts a fit's stages for one progress bar."""

    def __init__(self, progress: Progress | None, n_folds: int) -> None:
        self.done, self._progress = 0, progress
        of_fold = _CYCLES * _CYCLE_WORK + _INDEX_WORK + _FOLD_WORK
        self._total = n_folds * of_fold + _CYCLE_WORK + _INDEX_WORK + _STACK_WORK

    def add(self, work: int) -> None:
        self.done += work
        if self._progress is not None:
            self._progress(self.done, self._total)

    def of_cycle(self) -> Progress | None:
        """What to call with the steps of the next cycle."""
        before, self.done, show = self.done, self.done + _CYCLE_WORK, self._progress
        return show and (lambda done, most: show(before + _CYCLE_WORK * done // most, self._total))


def fit(
    plan: Plan,
    sample: Sample,
    config: dual_encoder.Config,
    names: Names | None,
    seed: int,
    progress: Progress | None = None,
) -> tuple[Model, Calibration, dict[str, float]]:
    """Fit to rows of ``TokenFeatures`` and sparse labels.

    A label that only a fold's own rows have would be true whenever it is a candidate there. So a
    fold is calibrated only on the labels that the other rows have, with their counts in those.

    Returns:
        The model, its calibration rows, and each member's share in the stack.
    """
    key, labels, arrays = jax.random.key(seed), sample.labels, sample.X.arrays
    terms = Index.prepare(arrays["terms"]) if "index" in plan.members else None
    without_terms = arrays if terms is None else {k: v for k, v in arrays.items() if k != "terms"}
    data = sample.replace(X=Inputs(without_terms)).to_data()
    # All cycles have one length, and so share a program.
    config = config.replace(
        training=config.training.replace(n_steps=config.training.n_steps // _CYCLES)
    )
    work = _Work(progress, len(plan.folds))

    def members_for(weights: np.ndarray, cycles: int, dual: Any = None) -> tuple[Model, Any]:
        """The members for rows of these weights, and their dual encoder, to train on from."""
        drawn = data.replace(weights=pad_rows(np.float32(weights), data.n_rows))
        for _ in range(cycles):
            own = jax.random.fold_in(key, work.done)
            dual = dual_encoder.fit(own, config, drawn, progress=work.of_cycle(), start=dual)
        kept = sample.weights * (weights > 0)
        members: dict[str, Any] = {"dual": Dual.of(dual, labels[kept > 0])}
        if terms is not None:
            # Beside the names, the index's proposals add nothing for their time.
            members["index"] = Index.fit(terms, labels, kept, 0 if names else _INDEX_PROPOSED)
        work.add(_INDEX_WORK)
        return Model(members, names, np.float32(kept > 0) @ labels), dual

    parts, known = [], []
    for fold in plan.folds:
        is_held_out = np.isin(np.arange(len(sample.weights)), fold)
        model, dual = members_for(sample.weights * ~is_held_out, _CYCLES)
        parts.append(rows.apply(Model.pairs, model, sample.X[fold]))
        known.append(sp.csr_array(labels[fold] * (model.counts > 0)))
        work.add(_FOLD_WORK)
    # The last fold's encoder goes on with all rows, and sees the new ones twice as often.
    model, dual = members_for(sample.weights * (1 + is_held_out), 1, dual)
    pairs = jax.tree.map(lambda *each: np.concatenate(each), *parts)
    held_out, truth = np.concatenate(plan.folds), sp.vstack(known, "csr")
    weights = sample.weights[held_out]
    columns = np.asarray(pairs.joined)
    start = np.zeros(columns.shape[-1], np.float32)
    stack = _fit_stack(key, columns, pairs, pairs.has_rows, truth, weights, start, _WIDTH)
    work.add(3 * _STACK_WORK // 4)
    model = _with_name_stack(key, model.replace(stack=stack), pairs, truth, weights, sample)
    # The labels that a fold's members did not know have no part in its calibration.
    found = _scored(model.replace(name_stack=None), pairs)
    shares, unseen = (
        _shares(model, Inputs(pairs)[:512].arrays, truth[:512]),
        labels[held_out] > truth,
    )
    work.add(_STACK_WORK // 4)
    return model, Calibration(sample.positions[held_out], found, truth, unseen, weights), shares


def fit_names(sample: Sample, names: Names, seed: int) -> Model:
    """A model that scores every label by its name alone, as if none had rows."""
    some = sample.take(np.random.default_rng(seed).permutation(len(sample.weights))[:4096])
    model = Model({}, names, np.zeros(sample.labels.shape[1], np.float32))
    pairs = rows.apply(Model.pairs, model, some.X)
    # Without its row a label must still be known, as in a fold.
    truth, counts = is_true(some.labels, pairs.indices), sample.labels.sum(0)
    pairs = pairs._replace(has_rows=counts[pairs.indices] > truth)
    return _with_name_stack(jax.random.key(seed), model, pairs, some.labels, some.weights, sample)


def names_member(features: TokenFeatures, texts: Sequence[Sequence[str]], X: Inputs) -> Names:
    """The member for these labels' texts."""
    embedding = centers = embed_names(features.model, texts)
    if embedding is not None:
        named, center = embedding[embedding.any(1)], X.arrays["embedding"].mean(0)
        centers = np.stack([center, named.mean(0) if len(named) > 1 else center])
    return Names.create(features.name_terms(texts), embedding, centers)


def with_labels(model: Model, features: TokenFeatures, texts: Sequence[Sequence[str]]) -> Model:
    """The model with further labels, which have no rows."""
    assert model.names is not None
    names = model.names.with_labels(features.name_terms(texts), embed_names(features.model, texts))
    counts, offsets = pad_rows((model.counts, model.offsets), len(model.counts) + len(texts))
    return model.replace(names=names, counts=counts, offsets=offsets)


def _with_name_stack(
    key: jax.Array, model: Model, pairs: Pairs, labels: Any, weights: np.ndarray, sample: Sample
) -> Model:
    """Fit the stack of labels without rows to those with rows, of which it sees only the names."""
    if (names := model.names) is None:
        return model
    counts, first = sample.labels.sum(0), np.s_[:, : pairs.by_name.shape[1]]
    is_named = names.terms.values.any((1, 2))
    # Unnamed labels would teach it that names say nothing, unless there are no others.
    teaches = is_named | ~np.any(is_named & (counts > 0))
    usable = pairs.by_name & pairs.has_rows[first] & teaches[pairs.indices[first]]
    most_rows = _ROWS_PER_NAME * max(np.sum(is_named & (counts > 0)), 1)
    columns, start = pairs.columns["names"][first], names.usual_weights
    stack = _fit_stack(key, columns, pairs, usable, labels, weights, start, _NAME_WIDTH, most_rows)
    model = model.replace(name_stack=stack, offsets=np.zeros(len(counts), np.float32))
    if counts.all():
        return model
    # That no row has a label is evidence too. If its name would have given it m of them, a rate
    # with an exponential prior falls to 1 / (1 + m).
    no_rows = pairs._replace(has_rows=np.zeros_like(pairs.has_rows))
    found = _scored(model.replace(stack=None), no_rows)
    expected = np.bincount(found.indices.ravel(), expit(found.logits).ravel(), len(counts) + 1)[:-1]
    offsets = -np.log1p(expected * len(sample.weights) / len(weights)) * (counts == 0)
    return model.replace(offsets=offsets.astype(np.float32))


def _fit_stack(
    key: jax.Array,
    columns: np.ndarray,
    pairs: Pairs,
    usable: np.ndarray,
    labels: sp.csr_array,
    weights: np.ndarray,
    start: np.ndarray,
    width: int,
    most_rows: float = np.inf,
) -> Stack:
    truth = is_true(labels, pairs.indices[:, : usable.shape[1]])
    data = TrainingData(columns, truth, usable, (weights / weights.mean()).astype(np.float32))
    n_rows = min(float(weights.sum() ** 2 / (weights @ weights)), float(most_rows))
    padded = data.padded(bucket(max(len(weights), 256)))
    return jax.device_get(Stack.fit(key, padded, start, n_rows, width))


def _shares(model: Model, pairs: Pairs, labels: sp.csr_array) -> dict[str, float]:
    """Each member's part in how far the log loss rises when its columns are held at their mean."""
    truth = is_true(labels, pairs.indices)[pairs.has_rows]

    def loss(changed: dict[str, Any]) -> float:
        found = _scored(
            model.replace(name_stack=None), pairs._replace(columns=pairs.columns | changed)
        )
        return float(log_loss(found.logits[pairs.has_rows], truth).sum())

    whole, rises = loss({}), {}
    for name in [*model.members, *["names"] * bool(model.names)]:
        mean = pairs.columns[name][pairs.has_rows].sum(0) / max(len(truth), 1)
        rises[name] = max(loss({name: 0 * pairs.columns[name] + mean}) - whole, 1e-9)
    return {name: rise / sum(rises.values()) for name, rise in rises.items()}


def _scored(model: Model, pairs: Pairs) -> Candidates:
    return rows.apply(Model.score, model.replace(members={}, names=None), Inputs(pairs))
