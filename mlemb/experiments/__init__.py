"""Experiments: many fits as batched, sharded programs, stored as they finish.

Names resolve on first use, so that writing a table does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["Data", "Experiment", "Method", "Ranking", "Results", "read_config", "run"]

_HOMES = {
    "Data": "description",
    "Experiment": "description",
    "Method": "description",
    "Ranking": "ranking",
    "Results": "results",
    "read_config": "config",
    "run": "runner",
}

if TYPE_CHECKING:
    from mlemb.experiments.config import read_config
    from mlemb.experiments.description import Data, Experiment, Method
    from mlemb.experiments.ranking import Ranking
    from mlemb.experiments.results import Results
    from mlemb.experiments.runner import run
else:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
