"""One optax loop for every method, and the data that it trains on.

The loop takes plain callables and pytrees, so it trains linen, nnx, Equinox or hand-made models.
"""

from mlemb.training.data import TrainingData
from mlemb.training.loop import Report, train
from mlemb.training.settings import Settings
from mlemb.training.tables import Lookup, Table, WithTables
from mlemb.training.updates import Objective, State, Variables, init, step, update

__all__ = [
    "Lookup",
    "Objective",
    "Report",
    "Settings",
    "State",
    "Table",
    "TrainingData",
    "Variables",
    "WithTables",
    "init",
    "step",
    "train",
    "update",
]
