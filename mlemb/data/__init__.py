"""Multi-label data: readers, a catalogue of public sets, splits and statistics."""

from typing import TYPE_CHECKING, Any

from mlemb.data.dataset import Dataset
from mlemb.data.errors import DataError
from mlemb.data.loading import CATALOGUE, load
from mlemb.data.statistics import Description, describe

if TYPE_CHECKING:
    from mlemb.data.splits import IterativeStratifiedKFold

__all__ = [
    "CATALOGUE",
    "DataError",
    "Dataset",
    "Description",
    "IterativeStratifiedKFold",
    "describe",
    "load",
]


def __getattr__(name: str) -> Any:
    # The splitter's base class imports scikit-learn, which takes longer than reading most files.
    if name == "IterativeStratifiedKFold":
        from mlemb.data.splits import IterativeStratifiedKFold

        return IterativeStratifiedKFold
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
