"""Fitting the members that propose candidates, and the networks that rerank those."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from mlemb.blend.calibration import labels_at
from mlemb.blend.stacking import mean_loss
from mlemb.features.inputs import Inputs
from mlemb.members import Sample, rows
from mlemb.members.dual import Dual
from mlemb.members.index import Index
from mlemb.members.names import Names
from mlemb.members.proposers import Proposers
from mlemb.methods import dual_encoder
from mlemb.methods.mincost.reranker import Reranker
from mlemb.methods.mincost.stack import Pairs, Stack
from mlemb.training import TrainingData
from mlemb.training.data import bucket, pad_rows

_WIDTH, _NAME_WIDTH = 48, 16
# What holds for the names of a few labels need not hold for the next, however many their rows.
_ROWS_PER_NAME = 20
_CYCLES, _INDEX_PROPOSED = 2, 32


def cross_fit(
    seed: int,
    sample: Sample,
    config: dual_encoder.Config,
    names: Names | None,
    has_index: bool,
    show: Callable[[float], None] | None,
) -> tuple[Proposers, Pairs, sp.csr_array]:
    """Fit to rows of ``TokenFeatures``. ``show`` is called with the share that is done.

    A label that only a fold's own rows have would be true whenever it is a candidate there. So a
    fold is calibrated only on the labels that the other rows have, with their counts in those.

    Returns:
        The members, the calibration rows' pairs, and those rows' labels, with -1 for such a one.
    """
    key, labels, arrays = jax.random.key(seed), sp.csr_array(sample.labels == 1), sample.X.arrays
    terms = Index.prepare(arrays["terms"]) if has_index else None
    if isinstance(arrays, dict):
        arrays = {name: arrays[name] for name in ("tokens", "dense", "embedding") if name in arrays}
    data = sample.replace(X=Inputs(arrays), labels=labels).to_data()
    # All cycles have one length, and so share a program.
    settings = config.training.replace(n_steps=config.training.n_steps // _CYCLES)
    n_folds, config = sample.fold.max() + 1, config.replace(training=settings)
    total = _CYCLES * n_folds + 1

    def fitted(weights: np.ndarray, cycles: range, dual: Any = None) -> tuple[Proposers, Any]:
        """The members for rows of these weights, and their dual encoder, to train on from."""
        drawn = data.replace(weights=pad_rows(np.float32(weights), data.n_rows))
        for cycle in cycles:
            progress = None if show is None else partial(_in_cycle, show, cycle, total)
            own = jax.random.fold_in(key, cycle)
            dual = dual_encoder.fit(own, config, drawn, progress=progress, start=dual)
        kept = sample.weights * (weights > 0)
        members: dict[str, Any] = {"dual": Dual.of(dual, labels[kept > 0])}
        if terms is not None:
            # Beside the names, the index's proposals add nothing for their time.
            members["index"] = Index.fit(terms, labels, kept, 0 if names else _INDEX_PROPOSED)
        return Proposers(members, names, np.float32(kept > 0) @ labels), dual

    parts, known = [], []
    for fold in range(n_folds):
        is_out = sample.fold == fold
        members, dual = fitted(
            sample.weights * ~is_out, range(_CYCLES * fold, _CYCLES * (fold + 1))
        )
        parts.append(rows.evidence(members, sample.X[is_out]))
        known.append(sp.csr_array(labels[is_out] * np.int8(2 * (members.counts > 0) - 1)))
    # The last fold's encoder goes on with all rows, and sees the new ones twice as often.
    members, _ = fitted(sample.weights * (1 + is_out), range(total - 1, total), dual)
    order = np.argsort(np.argsort(sample.fold[sample.fold >= 0], kind="stable"))
    pairs = jax.tree.map(lambda *each: np.concatenate(each)[order], *parts)
    return members, pairs, sp.vstack(known, "csr")[order]


def fit_reranker(
    seed: int, columns: dict[str, np.ndarray], pairs: Pairs, labels: Any, weights: np.ndarray
) -> tuple[Reranker, dict[str, float]]:
    """The reranker of the members' columns ``[n, K, E]``, and each member's share in it.

    That is its part in how far the log loss rises when its columns are held at their mean.
    """
    joined, truth = np.dstack([*columns.values()]), labels_at(labels, pairs.indices) == 1
    start = np.zeros(joined.shape[-1], np.float32)
    reranker = _fit(seed, joined, truth, pairs.has_rows, weights, start, _WIDTH)
    some, is_valid = joined[:512], pairs.has_rows[:512]
    owners = np.repeat([*columns], [each.shape[2] for each in columns.values()])

    def loss(without: str) -> float:
        changed = np.where(owners == without, reranker.mean[: len(owners)], some)
        logits = rows.apply(_reranked, reranker, Inputs((changed, is_valid)), few=0)
        return mean_loss(logits, truth[:512], is_valid)

    whole = loss("")
    rises = {name: max(loss(name) - whole, 1e-9) for name in columns if name != "count"}
    return reranker, {name: rise / sum(rises.values()) for name, rise in rises.items()}


def with_names(seed: int, stack: Stack, names: Names, pairs: Pairs, sample: Sample) -> Stack:
    """The stack, ready for labels without rows. It learns from the names of those with rows."""
    present, held_out = sp.csr_array(sample.labels == 1), sample.fold >= 0
    counts, first = present.sum(0), np.s_[:, : pairs.by_name.shape[1]]
    is_named, indices = names.terms.values.any((1, 2)), pairs.indices[first]
    truth, weights = labels_at(present[held_out], indices), sample.weights[held_out]
    # Unnamed labels would teach it that names say nothing, unless there are no others. And without
    # its row a label must still be known, as in a fold.
    teaches = is_named | ~np.any(is_named & (counts > 0))
    usable = pairs.by_name & teaches[indices] & (counts[indices] > truth)
    most_rows = _ROWS_PER_NAME * max(np.sum(is_named & (counts > 0)), 1)
    columns, start = pairs.columns["names"][first], names.usual_weights
    by_name = _fit(seed, columns, truth == 1, usable, weights, start, _NAME_WIDTH, most_rows)
    stack = stack.replace(by_name=by_name, offsets=np.zeros(len(counts), np.float32))
    if not np.any(is_new := is_named & (counts == 0)):
        return stack
    # That no row has a label is evidence too. If its name would have given it m of them, a rate
    # with an exponential prior falls to 1 / (1 + m).
    found = rows.apply(Stack.new_labels, stack := stack.replace(is_new=is_new), Inputs(pairs))
    expected = np.bincount(found.indices.ravel(), expit(found.logits).ravel(), len(counts) + 1)[:-1]
    return stack.replace(offsets=np.float32(-np.log1p(expected / held_out.mean()) * is_new))


def _fit(
    seed: int,
    columns: np.ndarray,
    truth: np.ndarray,
    usable: np.ndarray,
    weights: np.ndarray,
    start: np.ndarray,
    width: int,
    most_rows: float = np.inf,
) -> Reranker:
    data = TrainingData(columns, truth, usable, (weights / weights.mean()).astype(np.float32))
    n_rows = min(float(weights.sum() ** 2 / (weights @ weights)), float(most_rows))
    padded = data.padded(bucket(max(len(weights), 256)))
    return jax.device_get(Reranker.fit(jax.random.key(seed), padded, start, n_rows, width))


def _in_cycle(show: Callable[[float], None], cycle: int, total: int, done: int, most: int) -> None:
    show((cycle + done / most) / total)


def _reranked(reranker: Reranker, rows: tuple[Any, Any]) -> jax.Array:
    return reranker(*rows)
