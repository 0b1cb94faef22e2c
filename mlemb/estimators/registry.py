"""Every method by its name on the command line. Importing this loads nothing heavy."""

import importlib
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """Where a method's estimator is, and the settings that the name implies."""

    module: str
    estimator: str
    settings: tuple[tuple[str, Any], ...] = ()

    def load(self) -> Any:
        """Import the estimator's class."""
        return getattr(importlib.import_module(f"mlemb.estimators.{self.module}"), self.estimator)


METHODS = {
    "mincost": Entry("mincost", "MinCostClassifier"),
    "facle": Entry("facle", "FaCLE"),
    "dcle": Entry("facle", "FaCLE", (("alpha", 0.0),)),
    "clems": Entry("clems", "CLEMS"),
    "tsle": Entry("tsle", "TSLE"),
    "c2ae": Entry("c2ae", "C2AE"),
    "plst": Entry("plst", "PLST"),
    "cplst": Entry("plst", "CPLST"),
    "lmknn": Entry("neighbors", "LMkNN"),
    "mlknn": Entry("neighbors", "MLkNN"),
    "br": Entry("binary_relevance", "BinaryRelevance"),
}


def create(name: str, **settings: Any) -> Any:
    """Make the estimator that a name stands for."""
    if name not in METHODS:
        raise ValueError(f"Unknown method {name!r}. The methods are {', '.join(METHODS)}.")
    entry = METHODS[name]
    return entry.load()(**dict(entry.settings) | settings)
