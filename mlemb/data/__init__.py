"""Multi-label data: readers, a catalogue of public sets, splits and statistics."""

from mlemb.data.dataset import Dataset
from mlemb.data.errors import DataError
from mlemb.data.loading import CATALOGUE, load

__all__ = ["CATALOGUE", "DataError", "Dataset", "load"]
