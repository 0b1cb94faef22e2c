"""One optax loop for every method, and the data that it trains on.

The loop takes plain callables and pytrees, so it trains linen, nnx, Equinox or hand-made models.
"""

from mlemb.training.data import TrainingData
from mlemb.training.loop import Objective, Report, Settings, State, init, step, train

__all__ = ["Objective", "Report", "Settings", "State", "TrainingData", "init", "step", "train"]
