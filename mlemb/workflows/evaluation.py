"""``evaluate``: a saved model's predictions, measured against the labels that are known.

Labels are CSR arrays of bools, and the figures come from counts, so that the work grows with the
true and the predicted labels and not with all of them.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from tqdm import tqdm

from mlemb.data import Dataset
from mlemb.data.dataset import present_and_unknown
from mlemb.data.errors import show_some, warn
from mlemb.functional import costs, metrics
from mlemb.workflows import inputs, outputs
from mlemb.workflows.dataset_model import DatasetModel, require_labels, some_rows

_BLOCK_ROWS = 4096
_PROGRESS_AFTER_SECONDS = 3
_USUAL_K = (1, 3, 5, 20)
_COSTS = ("hamming", "f1", "jaccard", "rank", "subset")
_BANDS = {"0": 0, "1-5": 5, "6-50": 50, "over 50": math.inf}
"""The most training rows that a label of each band has."""


def evaluate(
    model: outputs.File,
    source: Any,
    *,
    cost: Any = None,
    rules: Any = None,
    k: Sequence[int] = (),
    text_model: Any = None,
    progress: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """What ``mlemb evaluate --json`` prints: costs and metrics, overall and by label.

    ``k`` is how many of a row's best scored labels count in the ranking's figures, by default 1,
    3, 5 and 20. The other arguments are those of ``predict``.
    """
    opened = DatasetModel.for_file(model, text_model, rules, options.get("encoding"))
    labels, classifier, cost = opened.labels, opened.classifier, inputs.read_cost(cost)
    opened.check_request(cost=cost)
    # Labels that the model lacks follow its own.
    data = inputs.read_rows(source, **options, like=opened.like() | {"keep_new_labels": True})
    require_labels(data.Y[:, : len(labels)], data.name)
    if new := data.label_names[len(labels) :]:
        warn(
            "labels that the model lacks count as missed in recall and nDCG at k, and are "
            f"left out of the other figures: {show_some(new)}"
        )
    if progress:
        outputs.tell(f"predicting {data.Y.shape[0]:,} rows")
    present, unknown = map(sp.csr_array, present_and_unknown(data.Y))
    unknown = unknown[:, : len(labels)]
    ks = sorted(set(k)) or [each for each in _USUAL_K if each <= len(labels)]
    depth = _ranking_depth(unknown, ks[-1])
    ranked, predicted, review = _ranked_and_predicted(opened, data, depth, cost, progress)
    aim = None if opened.triage else cost or getattr(classifier, "cost", None)
    found = _measure_sets(present[:, : len(labels)], unknown, predicted, labels, aim, review)
    counts = getattr(classifier, "label_counts_", None)
    return found | _measure_ranking(present, unknown, ranked, ks, counts)


def _ranked_and_predicted(
    model: DatasetModel, data: Dataset, k: int, cost: Any, progress: bool
) -> tuple[np.ndarray, Any, Any]:
    """Each row's k best labels, and as CSR arrays those predicted and any referred."""
    classifier, n = model.classifier, data.Y.shape[0]
    is_sparse = not model.triage and hasattr(classifier, "_ranked_and_predicted")
    blocks = np.split(np.arange(n), range(_BLOCK_ROWS, n, _BLOCK_ROWS))
    ranked, predicted, review = [], [], []
    delay = _PROGRESS_AFTER_SECONDS
    with tqdm(total=n, unit="row", delay=delay, leave=False, disable=not progress) as bar:
        for block in blocks if is_sparse else model.blocks(data):
            rows = some_rows(data, block)
            if is_sparse:
                best, _, chosen = classifier._ranked_and_predicted(model.features(rows), k, cost)
            else:
                found = model.predict(rows, cost, scores=True)
                scores = found.get("probability", found.get("score"))
                best, chosen = jax.lax.top_k(np.asarray(scores, float), k)[1], found["labels"]
                review += [sp.csr_array(found["review"])] if model.triage else []
            ranked.append(best)
            predicted.append(sp.csr_array(chosen) == 1)
            bar.update(len(block))
    referred = sp.vstack(review, "csr") if review else None
    return np.concatenate(ranked), sp.vstack(predicted, "csr"), referred


def _measure_sets(
    present: Any, unknown: Any, predicted: Any, labels: list[str], cost: Any, review: Any = None
) -> dict[str, Any]:
    """The named costs and ``cost``, which the predictions aim at, F1, and each label's figures.

    With the cells that a ``Triage`` referred as ``review``, also what its promises are about.
    """
    wanted = {
        costs.name_of(each): costs.get(each).for_labels(len(labels), labels)
        for each in (*_COSTS, cost)
        if each is not None and not costs.pooled_name(each)
    }
    by_row, by_label = (_counts(present, unknown, predicted, axis) for axis in (1, 0))
    by_row = by_row[by_row[:, 0] > 0]

    def loss(each: costs.Cost) -> float:
        if isinstance(each, costs.CountCost):
            known, support, chosen, hits = by_row.T.astype(float)
            return float(np.asarray(each.from_counts(hits, support, chosen, known), float).mean())
        truth = present.astype(np.float32) + unknown.astype(np.float32) * np.nan
        return float(metrics.mean_cost(truth, predicted, cost=each))

    figures = [_figures(*own) for own in by_label.tolist()]
    if idle := sum(each["known"] > 0 and math.isnan(each["f1"]) for each in figures):
        warn(f"{idle:,} label(s), never true or predicted, are left out of macro_f1")
    occurs = by_label[:, 1:3].any(1)
    found = {
        "n_rows": len(by_row),
        "predicted_for": None if cost is None else costs.pooled_name(cost) or costs.name_of(cost),
        "costs": {name: loss(each) for name, each in wanted.items()},
        "metrics": {
            "micro_f1": _mean_f1(by_label.sum(0, keepdims=True)),
            "macro_f1": _mean_f1(by_label[occurs | ~occurs.any()]),
            "example_f1": _mean_f1(by_row),
        },
        "labels": [{"label": name} | own for name, own in zip(labels, figures, strict=True)],
    }
    if review is None:
        return found
    accepted, kept = (
        _figures(*_counts(present, unknown, each, 0).sum(0))
        for each in (predicted, predicted + review)
    )
    referred = (kept["predicted"] - accepted["predicted"]) / kept["known"]
    promised = {"precision": accepted["precision"], "recall": kept["recall"], "referred": referred}
    return found | {"triage": promised}


def _ranking_depth(unknown: Any, k: int) -> int:
    """How many labels a row must be ranked for ``k`` of them to be known."""
    hidden, n_labels = unknown.sum(1), unknown.shape[1]
    return min(k + int(hidden[hidden < n_labels].max(initial=0)), n_labels)


def _measure_ranking(
    present: Any, unknown: Any, ranked: np.ndarray, ks: Sequence[int], label_counts: Any
) -> dict[str, Any]:
    """Precision, recall and nDCG at each k, as ``ranking`` and ``by_frequency``.

    Args:
        present: The true labels. Those that the model lacks follow its own.
        unknown: Which of the model's labels are unknown.
        ranked: Each row's best scored labels, best first, ``_ranking_depth`` of them.
        ks: The numbers of labels that count.
        label_counts: The training rows of each of the model's labels, or None for no bands.
    """
    rows = np.flatnonzero(unknown.sum(1) < unknown.shape[1])
    present, unknown, ranked = present[rows], unknown[rows], ranked[rows]
    known = ~_at(unknown, ranked)
    order = np.argsort(~known, axis=1, kind="stable")[:, : max(ks)]
    ranked, known = np.take_along_axis(ranked, order, 1), np.take_along_axis(known, order, 1)
    hits = _at(present, ranked)
    found: dict[str, Any] = {"ranking": _at_k(hits, known, present.sum(1), ks, pooled=False)}
    if label_counts is None:
        return found
    counts = np.pad(label_counts, (0, present.shape[1] - len(label_counts)))
    bands, found["by_frequency"] = np.searchsorted(list(_BANDS.values()), counts), []
    for band, name in enumerate(_BANDS):
        if (inside := bands == band).any():
            n_true, own = present @ inside.astype(int), inside[ranked]
            size = {"labels": int(inside.sum()), "support": int(n_true.sum())}
            figures = _at_k(hits & own, known & own, n_true, ks, pooled=True)
            found["by_frequency"].append({"training_rows": name} | size | figures)
    return found


def _at_k(
    hits: np.ndarray, listed: np.ndarray, n_true: np.ndarray, ks: Sequence[int], *, pooled: bool
) -> dict[str, float]:
    """Means over the rows, or for precision and recall, if ``pooled``, ratios of sums."""
    discount = 1 / np.log2(np.arange(max(hits.shape[1], n_true.max())) + 2)
    best_gains = np.concatenate([[0], discount.cumsum()])
    gains, share = hits * discount[: hits.shape[1]], _pooled_ratio if pooled else _mean_ratio
    return (
        {f"precision@{k}": share(hits[:, :k].sum(1), listed[:, :k].sum(1)) for k in ks}
        | {f"recall@{k}": share(hits[:, :k].sum(1), n_true) for k in ks}
        | {f"ndcg@{k}": _mean_ratio(gains[:, :k].sum(1), best_gains[n_true.clip(0, k)]) for k in ks}
    )


def _mean_ratio(parts: np.ndarray, wholes: np.ndarray) -> float:
    """The mean over the rows whose ratio is not 0/0."""
    return float(np.mean(parts[wholes > 0] / wholes[wholes > 0])) if wholes.any() else math.nan


def _pooled_ratio(parts: np.ndarray, wholes: np.ndarray) -> float:
    return float(parts.sum() / wholes.sum()) if wholes.any() else math.nan


def _at(cells: Any, columns: np.ndarray) -> np.ndarray:
    """Each row's cells in its own columns."""
    return sp.csr_array(cells[np.arange(len(columns))[:, None], columns]).toarray()


def _counts(present: Any, unknown: Any, predicted: Any, axis: int) -> np.ndarray:
    """The known, true, predicted and rightly predicted cells along an axis, as four columns."""
    sums = (each.sum(axis) for each in (present, predicted > unknown, present * predicted))
    return np.column_stack([present.shape[axis] - unknown.sum(axis), *sums])


def _mean_f1(counts: np.ndarray) -> float:
    """0/0 counts as 1."""
    _, support, chosen, hits = counts.T
    return float(np.mean(1 - (support + chosen - 2 * hits) / np.maximum(support + chosen, 1)))


def _figures(*counts: Any) -> dict[str, Any]:
    known, support, chosen, hits = map(int, counts)
    return {
        "known": known,
        "support": support,
        "predicted": chosen,
        "precision": hits / chosen if chosen else math.nan,
        "recall": hits / support if support else math.nan,
        "f1": 2 * hits / (support + chosen) if support + chosen else math.nan,
    }
