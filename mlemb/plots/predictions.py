"""Pictures of any model's scores. Draw on the same axes again to compare models."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.calibration import calibration_curve

from mlemb.estimators.any_model import last_step
from mlemb.estimators.label_checks import check_labels
from mlemb.estimators.triage import Triage
from mlemb.estimators.validation import check_count
from mlemb.functional import metrics
from mlemb.plots._axes import Axes, axes, plain


def precision_at_k(
    y_true: Any, scores: Any, *, k: int = 5, name: str | None = None, ax: Axes | None = None
) -> Axes:
    """The share of true labels among each row's ``k`` best scored.

    Args:
        y_true: True labels, shape ``(n, L)``.
        scores: Probabilities or other scores of that shape.
        k: The curve runs from 1 to this.
        name: The curve's name in the legend.
        ax: Where to draw.
    """
    y_true, scores = _checked(y_true, scores)
    ks = range(1, min(check_count(k, "k"), y_true.shape[1]) + 1)
    ax = _curve(ax, ks, [float(metrics.precision_at_k(y_true, scores, k=k)) for k in ks], name)
    ax.locator_params("x", integer=True)
    ax.set(xlabel="k", ylabel="Precision at k")
    return ax


def calibration(
    y_true: Any,
    probabilities: Any,
    *,
    n_bins: int = 10,
    name: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """How often labels are present against their probability, over all known labels.

    Args:
        y_true: True labels, shape ``(n, L)``.
        probabilities: Each label's probability, as from ``predict_proba``.
        n_bins: How many bins of equal width.
        name: The curve's name in the legend.
        ax: Where to draw.
    """
    y_true, probabilities = _checked(y_true, probabilities)
    known = ~np.isnan(y_true)
    observed, predicted = calibration_curve(
        y_true[known] == 1, probabilities[known], n_bins=n_bins, strategy="uniform"
    )
    ax = _curve(axes(ax, (4.2, 4)), predicted, observed, name)
    ax.plot([0, 1], [0, 1], color="gray", linestyle=":", zorder=0)
    ax.set(xlabel="Predicted probability", ylabel="Share of labels present")
    return ax


def referrals(
    triage: Any,
    *,
    vary: str = "precision",
    targets: Iterable[float] = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.925, 0.95, 0.975, 0.99),
    name: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The share of cells that a person would have to look at, against the promise.

    Args:
        triage: A fitted ``Triage``.
        vary: ``"precision"`` or ``"recall"``. The other promise stays as it is.
        targets: Its values.
        name: The curve's name in the legend.
        ax: Where to draw.
    """
    if not isinstance(triage := last_step(triage), Triage):
        raise ValueError(f"referrals needs a fitted Triage, not a {type(triage).__name__}.")
    shares = triage.referrals(targets, vary=vary)["referred"]
    ax = _curve(ax, shares.index, shares, name)
    ax.set(xlabel=f"Promised {vary}", ylabel="Share of cells referred")
    return ax


def _checked(y_true: Any, scores: Any) -> tuple[np.ndarray, np.ndarray]:
    names = [list(table.columns) for table in (y_true, scores) if hasattr(table, "columns")]
    if len(names) == 2 and names[0] != names[1] and set(names[0]) & set(names[1]):
        raise ValueError("y_true and the scores must have the same columns, in the same order.")
    scores = np.asarray(scores.toarray() if hasattr(scores, "toarray") else scores, float)
    y_true = check_labels(y_true, name="y_true")
    if scores.shape != y_true.shape:
        raise ValueError(f"y_true has shape {y_true.shape}, but the scores have {scores.shape}.")
    return y_true, scores


def _curve(ax: Axes | None, x: Any, y: Any, name: str | None) -> Axes:
    ax = axes(ax)
    ax.plot(x, y, marker="o", label=None if name is None else plain(name))
    if name:
        ax.legend(frameon=False)
    return ax
