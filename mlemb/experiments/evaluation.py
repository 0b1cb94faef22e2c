"""One set of predictions measured against the labels that are known."""

import math
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

from mlemb.data.dataset import present_and_unknown
from mlemb.data.errors import warn
from mlemb.functional import costs, metrics

_COSTS = ("hamming", "f1", "jaccard", "rank", "subset")
_DENSE_CELLS = 2**24
_METRICS = ("micro_f1", "macro_f1", "example_f1")


def measure(
    truth: Any, predicted: Any, labels: list[str], cost: Any, review: Any = None
) -> dict[str, Any]:
    """The named costs and ``cost``, which the predictions aim at, F1, and each label's figures.

    With the cells that a ``Triage`` referred as ``review``, also what its promises are about.
    Both are CSR arrays of bools.
    """
    pooled = costs.pooled_name(cost)
    wanted = {
        costs.name_of(each): each
        for each in (*_COSTS, cost)
        if each is not None and not costs.pooled_name(each)
    }

    def overall(y: Any, guess: Any, **rows: Any) -> tuple[list[Any], list[Any]]:
        ordered = (costs.get(each).for_labels(len(labels), labels) for each in wanted.values())
        losses = [metrics.mean_cost(y, guess, cost=each, **rows) for each in ordered]
        return losses, [getattr(metrics, each)(y, guess, **rows) for each in _METRICS]

    (present, unknown), n = map(sp.csr_array, present_and_unknown(truth)), truth.shape[0]
    if n * len(labels) > _DENSE_CELLS:
        losses, scores = overall(sp.csr_array(truth), predicted)
    else:
        # Left to their defaults these would be constants, which XLA folds slowly, and with alarms.
        rows = {"where": ~unknown.toarray(), "sample_weight": np.ones(n, np.float32)}
        losses, scores = jax.jit(overall)(present.toarray(), predicted.toarray(), **rows)
    counts = _counts(present, unknown, predicted)
    figures = [_figures(*own) for own in counts]
    if idle := sum(each["known"] > 0 and math.isnan(each["f1"]) for each in figures):
        warn(f"{idle:,} label(s), never true or predicted, count as 1 in macro_f1")
    found = {
        "n_rows": int((unknown.sum(1) < len(labels)).sum()),
        "predicted_for": pooled or (None if cost is None else costs.name_of(cost)),
        "costs": dict(zip(wanted, map(float, losses), strict=True)),
        "metrics": dict(zip(_METRICS, map(float, scores), strict=True)),
        "labels": [{"label": name} | own for name, own in zip(labels, figures, strict=True)],
    }
    if review is None:
        return found
    accepted, kept = (
        _figures(*_counts(present, unknown, each).sum(0))
        for each in (predicted, predicted + review)
    )
    referred = (kept["predicted"] - accepted["predicted"]) / kept["known"]
    promised = {"precision": accepted["precision"], "recall": kept["recall"], "referred": referred}
    return found | {"triage": promised}


def _counts(present: Any, unknown: Any, predicted: Any) -> np.ndarray:
    """For each label its known, true, predicted and rightly predicted rows, shape ``(L, 4)``."""
    cells = present, predicted > unknown, present * predicted
    return np.column_stack([present.shape[0] - unknown.sum(0), *(each.sum(0) for each in cells)])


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
