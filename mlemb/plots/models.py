"""Pictures of a fitted model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from mlemb.estimators import explanation
from mlemb.estimators.label_checks import check_label_sets, check_labels
from mlemb.functional import costs
from mlemb.methods import clems
from mlemb.methods._shared import distinct_sets
from mlemb.plots._axes import Axes, axes, short

_MOST_SETS, _PAIRED_SETS, _MOST_NAMES = 4000, 64, 100


def training_curves(model: Any, *, ax: Axes | None = None) -> Axes:
    """The loss, each of its terms and any held-out loss, by step.

    Args:
        model: A fitted estimator that has a ``history_``.
        ax: Where to draw.
    """
    model = _fitted(model, "history_", "keeps no training history")
    curves = {name: values for name, values in model.history_.items() if values.any()}
    steps, ax = curves.pop("step", 0), axes(ax)
    for name, values in curves.items():
        ax.plot(steps, values, "--" if name == "validation" else "-", label=name)
    if "validation" in curves:
        ax.axvline(model.best_step_, color="gray", linestyle=":", label="kept step")
    ax.set(xlabel="Step", ylabel="Loss", yscale="log")
    if curves:
        ax.legend(frameon=False)
    return ax


def label_embedding(
    model: Any, y: Any, *, label_names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """The label sets on the first two principal axes of their embedding.

    A larger dot is a more frequent set. A label's name stands at the mean of the rows that have
    it. Where names would overlap, the more frequent label's is shown.

    Args:
        model: A fitted estimator that has ``embed_labels``.
        y: The label sets to show, such as the training labels. Partly known ones are left out, and
            for CLEMS those that it was not fitted on.
        label_names: One name a label. By default those that the model was fitted with, or numbers.
        ax: Where to draw.
    """
    model = _fitted(model, "embed_labels", "has no label embedding")
    names = explanation.label_names(model, label_names, getattr(y, "columns", None))
    sets, counts = _frequent_sets(model, y, _MOST_SETS)
    points = model.embed_labels(sets)
    points = np.pad(points - np.average(points, 0, counts), [(0, 0), (0, 1)])
    points = points @ np.linalg.eigh((counts * points.T) @ points)[1][:, :-3:-1]

    ax = axes(ax, (6.5, 5))
    sizes = 8 + 250 * counts / max(counts.max(), 20)
    ax.scatter(points[:, 0], points[:, 1], sizes, alpha=0.35, linewidths=0)
    ax.set(xticks=[], yticks=[], xlabel="First principal axis", ylabel="Second principal axis")
    ax.margins(0.1)
    # Overlaps can be measured only once the layout is settled.
    ax.get_figure(root=True).draw_without_rendering()  # type: ignore[union-attr]
    frequencies, taken = counts @ sets, list[Any]()
    for label in np.argsort(-frequencies)[: min(np.count_nonzero(frequencies), _MOST_NAMES)]:
        centre = np.average(points, 0, counts * sets[:, label])
        _place(ax, short(names[label]), centre, taken)
    return ax


def distance_against_cost(model: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The embedded distance of pairs of label sets against their cost, with ``delta(cost)``.

    Args:
        model: A fitted ``FaCLE`` or ``CLEMS``.
        y: Labels, whose 64 most frequent sets are paired. See ``label_embedding``.
        ax: Where to draw.
    """
    model = _fitted(model, "candidates_", "does not embed a cost")
    sets, config = _frequent_sets(model, y, _PAIRED_SETS)[0], model.model_.config
    cost = np.asarray(costs.cost_matrix(config.cost, sets, sets))
    distance = cdist(model.embed_labels(sets), model.embed_labels(sets, role="prediction"))
    ax, grid = axes(ax), np.linspace(0, cost.max(), 200)
    ax.scatter(cost, distance, s=10, alpha=0.25, linewidths=0, label="Pairs of sets")
    ax.plot(grid, config.delta(grid), color="black", linewidth=1, label="Target")
    ax.set(xlabel="Cost", ylabel="Distance from truth to prediction")
    ax.legend(frameon=False)
    return ax


def _place(ax: Axes, name: str, point: np.ndarray, taken: list[Any]) -> None:
    """Write a name at a point, or a line above or below it, unless other names are in the way."""
    style: dict[str, Any] = {"ha": "center", "va": "center", "size": "small", "in_layout": False}
    for shift in (0, 12, -12):
        text = ax.annotate(name, tuple(point), (0, shift), textcoords="offset points", **style)
        if not (box := text.get_window_extent().padded(1)).count_overlaps(taken):
            taken.append(box)
            return
        text.remove()


def _fitted(model: Any, attribute: str, otherwise: str) -> Any:
    model = model[-1] if isinstance(model, Pipeline) else model
    check_is_fitted(model)
    if not hasattr(model, attribute):
        raise ValueError(f"{type(model).__name__} {otherwise}.")
    return model


def _frequent_sets(model: Any, y: Any, most: int) -> tuple[np.ndarray, np.ndarray]:
    labels = check_labels(model._same_labels(y))
    whole = labels[~np.isnan(labels).any(1)]
    sets, which = distinct_sets(check_label_sets(whole, name="y", n_labels=model.n_labels_))
    counts = np.bincount(which)
    if isinstance(model.model_, clems.Model):
        seen = {row.tobytes() for row in np.asarray(model.model_.sets)}
        counts *= [row.tobytes() in seen for row in sets]
        if not counts.any():
            raise ValueError("CLEMS has points only for its training sets, and y has none of them.")
    kept = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))]
    return sets[kept], counts[kept]
