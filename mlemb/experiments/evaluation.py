"""One set of predictions measured against the labels that are known."""

import math
from typing import Any

import jax
import numpy as np

from mlemb.data.errors import warn
from mlemb.functional import costs, metrics

_COSTS = ("hamming", "f1", "jaccard", "rank", "subset")
_METRICS = ("micro_f1", "macro_f1", "example_f1")


def measure(
    truth: Any, predicted: Any, labels: list[str], cost: Any, review: Any = None
) -> dict[str, Any]:
    """The named costs and ``cost``, which the predictions aim at, F1, and each label's figures.

    With the cells that a ``Triage`` referred as ``review``, also what its promises are about.
    """
    pooled = costs.pooled_name(cost)
    wanted = {
        costs.name_of(each): each
        for each in (*_COSTS, cost)
        if each is not None and not costs.pooled_name(each)
    }

    @jax.jit
    def overall(y: Any, guess: Any, **rows: Any) -> tuple[list[Any], list[Any]]:
        ordered = (costs.get(each).for_labels(len(labels), labels) for each in wanted.values())
        losses = [metrics.mean_cost(y, guess, cost=each, **rows) for each in ordered]
        return losses, [getattr(metrics, each)(y, guess, **rows) for each in _METRICS]

    # Left to their defaults these would be constants, which XLA folds slowly, and with alarms.
    rows = {"where": ~np.isnan(truth), "sample_weight": np.ones(len(truth), np.float32)}
    losses, scores = overall(truth, predicted, **rows)
    by_label = list(map(_of_label, labels, truth.T, predicted.T))
    if idle := sum(each["known"] > 0 and math.isnan(each["f1"]) for each in by_label):
        warn(f"{idle:,} label(s), never true or predicted, count as 1 in macro_f1")
    return {
        "n_rows": int((~np.isnan(truth)).any(1).sum()),
        "predicted_for": pooled or (None if cost is None else costs.name_of(cost)),
        "costs": dict(zip(wanted, map(float, losses), strict=True)),
        "metrics": dict(zip(_METRICS, map(float, scores), strict=True)),
        "labels": by_label,
    } | ({} if review is None else {"triage": _of_triage(truth, predicted, review)})


def _of_triage(truth: Any, accepted: Any, review: Any) -> dict[str, float]:
    return {
        "precision": _of_label("", truth, accepted)["precision"],
        "recall": _of_label("", truth, accepted | review)["recall"],
        "referred": float(review[~np.isnan(truth)].mean()),
    }


def _of_label(name: str, truth: Any, predicted: Any) -> dict[str, Any]:
    known, true = ~np.isnan(truth), truth == 1
    hits, support, chosen = (int(x.sum()) for x in (true & predicted, true, known & predicted))
    return {
        "label": name,
        "known": int(known.sum()),
        "support": support,
        "predicted": chosen,
        "precision": hits / chosen if chosen else math.nan,
        "recall": hits / support if support else math.nan,
        "f1": 2 * hits / (support + chosen) if support + chosen else math.nan,
    }
