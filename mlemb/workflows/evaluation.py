"""``evaluate``: a saved model's predictions, measured against the labels that are known."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import expit
from tqdm import tqdm

from mlemb.data import Dataset
from mlemb.data.conversions import to_tags
from mlemb.data.dataset import present_and_unknown
from mlemb.data.errors import DataError, Option, show_some, warn
from mlemb.estimators.mixins import Probabilistic
from mlemb.functional import costs
from mlemb.workflows import inputs, outputs, reports
from mlemb.workflows.dataset_model import DatasetModel, labelled_rows, some_rows
from mlemb.workflows.outcomes import Outcome, figures, row_cost

_BLOCK_ROWS = 4096
_PROGRESS_AFTER_SECONDS = 3
_USUAL_K = (1, 3, 5, 20)
_COSTS = ("hamming", "f1", "jaccard", "rank", "subset")
_N_LISTED = _N_BINS = 10
_BANDS = {"0": 0, "1-5": 5, "6-50": 50, "over 50": math.inf}
"""The most training rows that a label of each band has."""


def evaluate(
    model: outputs.File,
    source: Any,
    *,
    report: outputs.File | None = None,
    cost: Any = None,
    rules: Any = None,
    k: Sequence[int] = (),
    text_model: Any = None,
    image_model: Any = None,
    progress: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """What ``mlemb evaluate --json`` prints: costs and metrics, overall and by label.

    ``report`` is an HTML file to write. ``k`` is how many of a row's best scored labels count in
    the ranking's figures, by default 1, 3, 5 and 20. The other arguments are those of ``predict``.
    """
    path = outputs.checked(report, [source, model, options.get("labels")]) if report else None
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise DataError(Option("report"), " is a web page, so its name must end in .html.")
    opened = DatasetModel.for_file(model, options, rules, text_model, image_model)
    labels, cost = opened.labels, inputs.read_cost(cost)
    opened.check_request(cost=cost)
    # Labels that the model lacks follow its own.
    data = inputs.read_rows(source, **options, like=opened.like() | {"keep_new_labels": True})
    data, rows = labelled_rows(data, len(labels))
    if new := data.label_names[len(labels) :]:
        warn(
            "labels that the model lacks count as missed in recall and nDCG at k, and are "
            f"left out of the other figures: {show_some(new)}"
        )
    present, unknown = map(sp.csr_array, present_and_unknown(data.Y))
    unknown = unknown[:, : len(labels)]
    ks = sorted(set(k)) or [each for each in _USUAL_K if each <= len(labels)]
    depth = min(ks[-1] + int(unknown.sum(1).max()), len(labels))
    ranked, scores, predicted, *review = _predictions(opened, data, depth, cost, progress)
    outcome = Outcome(present[:, : len(labels)], unknown, predicted)
    aim = None if opened.triage else cost or getattr(opened.classifier, "cost", None)
    counts = getattr(opened.classifier, "label_counts_", None)
    found = _measure_sets(outcome, labels, aim, counts)
    found |= {"triage": _measure_promises(outcome, *review)} if review else {}
    found |= _measure_ranking(present, outcome, ranked, ks, counts)
    found["confusions"] = _confusions(outcome, labels)
    found["worst_rows"] = _worst_rows(outcome, row_cost(aim, labels)[1], data, rows)
    if hasattr(opened.classifier, "predict_proba"):
        known = ~_at(unknown, ranked)
        found["calibration"] = _calibration(scores[known], _at(present, ranked)[known])
    if path:
        page = reports.as_page(found, f"{outputs.as_path(model).name} on {data.name}")
        with outputs.writing(path, [source]) as file:
            file.write(page.encode())
    return found


def _predictions(
    model: DatasetModel, data: Dataset, k: int, cost: Any, progress: bool
) -> list[Any]:
    """Each row's k best labels and their scores, and as CSR those predicted and any referred."""
    n, parts, delay = data.Y.shape[0], [], _PROGRESS_AFTER_SECONDS
    blocks = np.split(np.arange(n), range(_BLOCK_ROWS, n, _BLOCK_ROWS))
    model.check_images(data)
    with tqdm(total=n, unit="row", delay=delay, leave=False, disable=not progress) as bar:
        for block in model.blocks(data) if model.triage else blocks:
            rows = some_rows(data, block)
            if model.triage:
                found = model.predict(rows, scores=True)
                scores, best = jax.lax.top_k(
                    found["score" if "score" in found else "probability"], k
                )
                sets = [found["labels"], found["review"]]
            else:
                last = model.classifier
                best, scores, *sets = last._ranked_and_predicted(model.features(rows), k, cost)
                scores = expit(scores) if isinstance(last, Probabilistic) else scores
            parts.append([best, scores, *(sp.csr_array(each) == 1 for each in sets)])
            bar.update(len(block))
    columns = zip(*parts, strict=True)
    return [sp.vstack(c, "csr") if sp.issparse(c[0]) else np.concatenate(c) for c in columns]


def _measure_sets(outcome: Outcome, labels: list[str], aim: Any, counts: Any) -> dict[str, Any]:
    """The named costs and the one aimed at, F1, the same of the baseline, and each label's own."""
    wanted, (name, cost) = dict(row_cost(each, labels) for each in _COSTS), row_cost(aim, labels)

    def overall(of: Outcome) -> dict[str, Any]:
        means = {k: float(of.row_costs(c).mean()) for k, c in (wanted | {name: cost}).items()}
        return {"costs": means, "metrics": of.f1_scores()}

    own = zip(labels, outcome.counts(0), outcome.label_costs(cost).tolist(), strict=True)
    by_label: Any = [{"label": label} | figures(n) | {"cost": part} for label, n, part in own]
    if idle := sum(each["known"] > 0 and math.isnan(each["f1"]) for each in by_label):
        warn(f"{idle:,} label(s), never true or predicted, are left out of macro_f1")
    baseline = outcome.baseline(cost, outcome.present.sum(0) if counts is None else counts)
    return {
        "n_rows": outcome.present.shape[0],
        "predicted_for": None if aim is None else costs.pooled_name(aim) or name,
        "row_cost": name,
        **overall(outcome),
        "baseline": overall(baseline),
        "labels": by_label,
    }


def _measure_promises(outcome: Outcome, review: Any) -> dict[str, float]:
    not_rejected = outcome._replace(predicted=outcome.predicted + review)
    accepted, kept = (figures(each.counts(0).sum(0)) for each in (outcome, not_rejected))
    referred = (kept["predicted"] - accepted["predicted"]) / kept["known"]
    return {"precision": accepted["precision"], "recall": kept["recall"], "referred": referred}


def _measure_ranking(
    present: Any, outcome: Outcome, ranked: np.ndarray, ks: Sequence[int], label_counts: Any
) -> dict[str, Any]:
    """Precision, recall and nDCG at each k, as ``ranking`` and ``by_frequency``.

    Args:
        present: The true labels. Those that the model lacks follow its own.
        outcome: That of the model's own labels.
        ranked: Each row's best scored labels, best first, with ``max(ks)`` known ones among them.
        ks: The numbers of labels that count.
        label_counts: The training rows of each of the model's labels, or None for no bands.
    """
    known = ~_at(outcome.unknown, ranked)
    order = np.argsort(~known, axis=1, kind="stable")[:, : max(ks)]
    ranked, known = np.take_along_axis(ranked, order, 1), np.take_along_axis(known, order, 1)
    hits = _at(present, ranked)
    found: dict[str, Any] = {"ranking": _at_k(hits, known, present.sum(1), ks, pooled=False)}
    if label_counts is None:
        return found
    counts, by_label = (
        np.pad(label_counts, (0, present.shape[1] - len(label_counts))),
        outcome.counts(0),
    )
    bands, found["by_frequency"] = np.searchsorted(list(_BANDS.values()), counts), []
    for band, name in enumerate(_BANDS):
        if (inside := bands == band).any():
            n_true, own = present @ inside.astype(int), inside[ranked]
            _, _, chosen, right = by_label[inside[: len(by_label)]].sum(0)
            sets = figures(np.array([0, n_true.sum(), chosen, right]))
            found["by_frequency"].append(
                {"training_rows": name, "labels": int(inside.sum())}
                | {key: sets[key] for key in ("support", "precision", "recall", "f1")}
                | _at_k(hits & own, known & own, n_true, ks, pooled=True)
            )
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


def _confusions(outcome: Outcome, labels: list[str]) -> list[dict[str, Any]]:
    """The commonest pairs of a missed label and a wrongly predicted one in the same row."""
    pairs = (outcome.missed.T.astype(int) @ outcome.false.astype(int)).tocoo()
    order = np.lexsort((pairs.col, pairs.row, -pairs.data))[:_N_LISTED]
    found = zip(pairs.row[order], pairs.col[order], pairs.data[order].tolist(), strict=True)
    return [{"missed": labels[a], "predicted": labels[b], "rows": n} for a, b, n in found]


def _worst_rows(
    outcome: Outcome, cost: costs.Cost, data: Dataset, rows: np.ndarray
) -> list[dict[str, Any]]:
    """The rows that cost most, and of equals those with most errors, with the cells of a table."""
    each, errors = outcome.row_costs(cost), (outcome.missed + outcome.false).sum(1)
    worst = np.lexsort((-errors, -each))[: min(_N_LISTED, np.count_nonzero(each))]
    sets = (to_tags(cells[worst], data.label_names) for cells in (data.Y, outcome.predicted))
    is_table = isinstance(data.X, pd.DataFrame)
    table = data.X.iloc[worst] if is_table else pd.DataFrame(index=worst)
    cells = ({k: inputs.as_text(v) for k, v in row.items()} for _, row in table.iterrows())
    found = zip((rows[worst] + 1).tolist(), each[worst].tolist(), *sets, cells, strict=True)
    return [dict(zip(("row", "cost", "true", "predicted", "cells"), r, strict=True)) for r in found]


def _calibration(p: np.ndarray, is_true: np.ndarray) -> list[dict[str, Any]]:
    """For each tenth of the probabilities, their mean and the share of labels that are true."""
    bins = np.minimum(p * _N_BINS, _N_BINS - 1).astype(int)
    return [
        {"probability": float(p[at].mean()), "true": float(is_true[at].mean()), "n": int(at.sum())}
        for at in (bins == each for each in np.unique(bins))
    ]
