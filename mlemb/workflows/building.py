"""From a method's description to its estimator."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

from sklearn.base import clone

from mlemb._settings import check_settings
from mlemb.data import read_rules
from mlemb.data.errors import suggest
from mlemb.estimators import registry
from mlemb.estimators.any_model import named_like
from mlemb.estimators.base import MultiLabelClassifier
from mlemb.rules import Rules


def build(estimator: Any, settings: Mapping[str, Any], *, paper: bool = False) -> Any:
    """A new estimator from a name, an import path or an estimator, with its settings checked."""
    cls, implied = _resolve(estimator) if isinstance(estimator, str) else (type(estimator), {})
    if not all(hasattr(cls, name) for name in ("fit", "get_params", "set_params")):
        raise ValueError(f"{estimator!r} is not a scikit-learn estimator.")
    if paper and not (isinstance(estimator, str) and hasattr(cls, "paper")):
        raise ValueError(f"paper needs the name of a class with paper(), but it is {estimator!r}.")
    settings = {name: _value(value) for name, value in (implied | dict(settings)).items()}
    if isinstance(parts := settings.get("parts"), Mapping):
        settings["parts"] = {name: _part(value) for name, value in parts.items()}
    if isinstance(estimator, str):
        accepted = inspect.signature(cls).parameters
        own = {name: value for name, value in settings.items() if name in accepted}
        try:
            estimator = cls.paper(**own) if paper else cls(**own)
        except TypeError as error:
            raise ValueError(f"Cannot create {cls.__name__}: {error}") from error
    built = _with_settings(unfitted_copy(estimator), settings)
    for name, rules in named_like(built, "rules").items():
        owner = built.get_params().get(name.rpartition("__")[0], built)
        if isinstance(owner, MultiLabelClassifier):
            built.set_params(**{name: as_rules(rules)})
    if any(named_like(built, "data_parallel").values()):
        raise ValueError("An experiment spreads its runs over the devices: drop data_parallel.")
    if isinstance(built, MultiLabelClassifier):
        check_settings(built, built._rules)
        if "verbose" in built.get_params(deep=False):
            built.set_params(verbose=False)
    return built


def unfitted_copy(estimator: Any) -> Any:
    """A clone that shares its functions: the copy of a jitted one is nameless and compiles anew."""
    parameters = estimator.get_params().items()
    functions = {
        name: value
        for name, value in parameters
        if name.endswith("parts") or (callable(value) and not hasattr(value, "get_params"))
    }
    return clone(estimator).set_params(**functions)


def _with_settings(estimator: Any, settings: dict[str, Any]) -> Any:
    # An inner estimator must be in place before its own settings can be looked up.
    for name in sorted(settings, key=lambda name: name.count("__")):
        if name not in (known := estimator.get_params()):
            kind = type(estimator).__name__
            raise ValueError(f"{kind} has no setting {name!r}{suggest(name, known)}.")
        estimator.set_params(**{name: settings[name]})
    return estimator


def _value(value: Any) -> Any:
    if isinstance(value, Mapping) and "estimator" in value:
        settings = {name: inner for name, inner in value.items() if name != "estimator"}
        return build(value["estimator"], settings)
    is_estimator = hasattr(value, "get_params") and not isinstance(value, type)
    return unfitted_copy(value) if is_estimator else value


def _part(value: Any) -> Any:
    """TOML has neither functions nor None, so it gives an import path or false."""
    return imported(value) if isinstance(value, str) else value or None


def as_rules(value: Any) -> Any:
    """Rules from a file's name or from a table, as a config or a command gives them."""
    if isinstance(value, str | os.PathLike):
        return read_rules(value)
    if isinstance(value, Mapping) and value.keys() <= {"implies", "excludes"}:
        return Rules(**value)
    return value


def _resolve(name: str) -> tuple[Any, dict[str, Any]]:
    if name.lower() in registry.METHODS:
        entry = registry.METHODS[name.lower()]
        return entry.load(), dict(entry.settings)
    if "." not in name and ":" not in name:
        raise ValueError(
            f"Unknown method {name!r}. Use {', '.join(registry.METHODS)}, or an import path such "
            "as sklearn.ensemble.RandomForestClassifier."
        )
    return imported(name), {}


def imported(path: str) -> Any:
    """What ``package.module.name`` or ``file.py:name`` stands for."""
    home, _, attribute = path.rpartition(":" if ":" in path else ".")
    try:
        return getattr(registry.import_plugin(home), attribute)
    except (ImportError, AttributeError, SyntaxError, TypeError) as error:
        raise ValueError(f"Cannot import {path!r}: {error}") from error
