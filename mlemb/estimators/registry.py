"""Every method by its name on the command line. Importing this loads nothing heavy."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """Where a method's estimator is, or a user's class, and the settings that the name implies."""

    module: str
    estimator: str
    settings: tuple[tuple[str, Any], ...] = ()
    cls: type | None = None

    def load(self) -> Any:
        """Import the estimator's class."""
        home = f"mlemb.estimators.{self.module}"
        return self.cls or getattr(importlib.import_module(home), self.estimator)


METHODS = {
    "mincost": Entry("mincost", "MinCostClassifier"),
    "facle": Entry("facle", "FaCLE"),
    "dcle": Entry("facle", "FaCLE", (("alpha", 0.0),)),
    "clems": Entry("clems", "CLEMS"),
    "tsle": Entry("tsle", "TSLE"),
    "dual": Entry("dual_encoder", "DualEncoder"),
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


def import_plugin(source: str) -> ModuleType:
    """Import a module by its name, or a file that ends in ``.py``, so that it can register."""
    if not source.endswith(".py"):
        return importlib.import_module(source)
    # Naming the module by its content makes an edit of the file change every run's identity.
    file = Path(source)
    name = f"{file.stem.replace('.', '_')}_{hashlib.sha256(file.read_bytes()).hexdigest()[:12]}"
    if name not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(name, file)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
