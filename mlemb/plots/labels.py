"""Pictures of a label matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from mlemb.estimators.label_checks import check_labels
from mlemb.estimators.validation import check_count, check_names
from mlemb.plots._axes import Axes, axes, short


def label_frequency(
    y: Any, *, label_names: Sequence[str] | None = None, k: int = 30, ax: Axes | None = None
) -> Axes:
    """Bars of the share of rows that have each label, among those where it is known.

    Args:
        y: Labels, shape ``(n, L)``.
        label_names: One name a label. By default a DataFrame's columns, or numbers.
        k: Show at most this many labels, the most frequent.
        ax: Where to draw.
    """
    labels, names, title = _most_frequent(y, label_names, k)
    ax = axes(ax, (5.5, 1.2 + 0.2 * len(names)))
    ax.barh(range(len(names)), _shares(labels), tick_label=names)
    ax.set(xlabel="Share of rows", title=title, ylim=(len(names) - 0.4, -0.6))
    return ax


def label_cooccurrence(
    y: Any, *, label_names: Sequence[str] | None = None, k: int = 30, ax: Axes | None = None
) -> Axes:
    """A heat map of how often the rows with one label have another; see ``label_frequency``."""
    labels, names, title = _most_frequent(y, label_names, k)
    present = sp.csr_array(labels == 1, dtype=float)
    both, known = (present.T @ present).toarray(), present.T @ ~np.isnan(labels)
    shown = (known > 0) & ~np.eye(len(names), dtype=bool)
    shares = np.divide(both, known, out=np.full(both.shape, np.nan), where=shown)
    side = 4.5 + 0.14 * len(names)
    ax = axes(ax, (side + 1, side))
    image = ax.imshow(shares, vmin=0, cmap="Blues")
    ax.figure.colorbar(image, ax=ax, shrink=0.7, label="Share that have the column's label")
    size = "small" if len(names) > 12 else None
    ax.set_xticks(range(len(names)), names, rotation=90, fontsize=size)
    ax.set_yticks(range(len(names)), names, fontsize=size)
    ax.set(ylabel="Rows with this label", title=title)
    return ax


def _shares(labels: np.ndarray) -> np.ndarray:
    return (labels == 1).sum(0) / np.maximum((~np.isnan(labels)).sum(0), 1)


def _most_frequent(y: Any, label_names: Any, k: int) -> tuple[np.ndarray, list[str], str]:
    labels = check_labels(y)
    names = check_names(label_names, getattr(y, "columns", None), labels.shape[1], "label_names")
    kept = np.argsort(-_shares(labels), kind="stable")[: check_count(k, "k")]
    title = f"The {k} most frequent of {len(names)} labels" if len(names) > k else ""
    return labels[:, kept], [short(names[label]) for label in kept], title
