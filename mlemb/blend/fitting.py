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

_HIDDEN, _NAME_HIDDEN = (64, 32), (16,)
# What holds for the names of a few labels need not hold for the next, however many their rows.
_ROWS_PER_NAME = 20
# Beside a dual encoder's 100, the work of an index and of scoring a fold, and that of the stacks.
_INDEX_WORK, _STACK_WORK = 20, 40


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
    total = (100 + _INDEX_WORK) * (len(plan.folds) + 1) + _STACK_WORK

    def report(fits: int, share: float = 0) -> None:
        progress and progress(round(fits * (100 + _INDEX_WORK) + 100 * share), total)

    def members_without(number: int, fold: np.ndarray) -> Model:
        weights = sample.weights.astype(np.float32)
        weights[fold] = 0
        steps = progress and (lambda done, most: report(number, done / most))
        kept = data.replace(weights=pad_rows(weights, data.n_rows))
        members: dict[str, Any] = {"dual": Dual.fit(key, config, kept, steps)}
        members |= {} if terms is None else {"index": Index.fit(terms, labels, weights)}
        return Model(members, names, (weights > 0).astype(np.float32) @ labels)

    parts, known = [], []
    for number, fold in enumerate(plan.folds):
        model = members_without(number, fold)
        parts.append(rows.apply(Model.pairs, model, sample.X[fold]))
        known.append(sp.csr_array(labels[fold] * (model.counts > 0)))
        report(number + 1)
    model = members_without(len(plan.folds), np.zeros(0, int))
    report(len(plan.folds) + 1)
    pairs = jax.tree.map(lambda *each: np.concatenate(each), *parts)
    held_out, truth = np.concatenate(plan.folds), sp.vstack(known, "csr")
    weights = sample.weights[held_out]
    columns = np.asarray(pairs.joined)
    start = np.zeros(columns.shape[-1], np.float32)
    stack = _fit_stack(key, columns, pairs, pairs.has_rows, truth, weights, start, _HIDDEN)
    model = _with_name_stack(key, model.replace(stack=stack), pairs, truth, weights, sample)
    # The labels that a fold's members did not know have no part in its calibration.
    found = _scored(model.replace(name_stack=None), pairs)
    shares, unseen = (
        _shares(model, Inputs(pairs)[:512].arrays, truth[:512]),
        labels[held_out] > truth,
    )
    progress and progress(total, total)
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
    stack = _fit_stack(key, columns, pairs, usable, labels, weights, start, _NAME_HIDDEN, most_rows)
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
    hidden: tuple[int, ...],
    most_rows: float = np.inf,
) -> Stack:
    truth = is_true(labels, pairs.indices[:, : usable.shape[1]])
    data = TrainingData(columns, truth, usable, (weights / weights.mean()).astype(np.float32))
    n_rows = min(float(weights.sum() ** 2 / (weights @ weights)), float(most_rows))
    padded = data.padded(bucket(max(len(weights), 256)))
    return jax.device_get(Stack.fit(key, padded, start, n_rows, hidden))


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
