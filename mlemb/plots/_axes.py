"""What all plots share."""

from typing import TYPE_CHECKING, Any

from mlemb._extras import require
from mlemb.workflows import escaping

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    # The package must import without matplotlib, as ``from mlemb import *`` does import it.
    Axes = Any

_LONGEST_NAME = 28


def axes(ax: Axes | None, size: tuple[float, float] = (5.5, 3.8)) -> Axes:
    """The given axes, or those of a new figure."""
    if ax is None:
        plt = require("matplotlib.pyplot", "plots")
        ax = plt.subplots(figsize=size, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(text: object) -> str:
    """A user's text, which must neither open a formula nor drop out of a legend."""
    escaped = escaping.terminal(str(text)).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def short(name: str) -> str:
    """A name for a tick or a point. Long ones often differ at either end, so the middle goes."""
    half = _LONGEST_NAME // 2
    return plain(name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}")
