"""Reading an experiment from a TOML file."""

import dataclasses
import os
import tomllib
from pathlib import Path
from typing import Any

from mlemb.data import CATALOGUE
from mlemb.data.errors import suggest
from mlemb.experiments.description import Data, Experiment, Method, Metric


def read_config(path: str | os.PathLike[str]) -> Experiment:
    """Read a TOML file whose keys are the fields of ``Experiment`` and of its parts.

    Paths are relative to the file, and may hold ``~`` and environment variables. TOML has no
    null, so the text ``"None"`` stands for None in settings.
    """
    path = Path(path).expanduser()
    try:
        return _experiment(tomllib.loads(path.read_text("utf-8-sig")), path.absolute().parent)
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error


def _experiment(table: dict[str, Any], folder: Path) -> Experiment:
    for key, read in (("datasets", _data), ("methods", _method), ("metrics", _metric)):
        if isinstance(table.get(key), list):
            table[key] = [read(entry, folder) for entry in table[key]]
    experiment = _create(Experiment, table)
    names = [data.name for data in experiment.datasets]
    for method in experiment.methods:
        if strangers := [name for name in method.datasets or () if name not in names]:
            raise ValueError(f"{method.label!r} names {strangers[0]!r}, which is not in datasets.")
    return experiment


def _data(entry: Any, folder: Path) -> Data:
    table = dict(entry) if isinstance(entry, dict) else {"source": entry}
    for key in ("source", "test"):
        if key in table and not isinstance(table[key], str):
            raise ValueError(f"{key} must be a name or a path, but it is {table[key]!r}.")
        if key in table and table[key].lower() not in CATALOGUE:
            table[key] = _located(table[key], folder)
    options = table.get("options")
    if isinstance(options, dict) and str(options.get("labels")).lower().endswith(".xml"):
        options["labels"] = _located(options["labels"], folder)
    return _create(Data, table)


def _method(entry: Any, folder: Path) -> Method:
    table = entry if isinstance(entry, dict) else {"estimator": entry}
    return _create(Method, _resolved(table, folder))


def _metric(entry: Any, folder: Path) -> Any:
    entry = _resolved(entry, folder, "function")
    return _create(Metric, entry) if isinstance(entry, dict) else entry


def _resolved(value: Any, folder: Path, key: str = "") -> Any:
    """At any depth, turn the text ``"None"`` into None, and locate files of code and rules."""
    if isinstance(value, dict):
        return {name: _resolved(inner, folder, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_resolved(inner, folder, key) for inner in value]
    if key in ("estimator", "function") and isinstance(value, str) and ".py:" in value:
        file, _, name = value.rpartition(":")
        return f"{_located(file, folder)}:{name}"
    if key.rpartition("__")[2] == "rules" and str(value).lower().endswith((".toml", ".xml")):
        return _located(value, folder)
    return None if value == "None" and key not in ("label", "datasets") else value


def _located(path: str, folder: Path) -> Path:
    return folder / Path(os.path.expandvars(path)).expanduser()


def _create(cls: type, table: dict[str, Any]) -> Any:
    fields = {field.name: field for field in dataclasses.fields(cls)}
    for key in table.keys() - fields:
        hint = suggest(key, fields) or f" (known: {', '.join(fields)})"
        raise ValueError(f"{key!r} is not a key of {cls.__name__}{hint}.")
    for key, field in fields.items():
        if key not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{cls.__name__} needs the key {key!r}.")
    return cls(**table)
