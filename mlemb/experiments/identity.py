"""Describing settings and data in plain values that are equal only if they are."""

import dataclasses
import functools
import hashlib
import inspect
import json
import logging
import math
import pickle
import site
import sys
import sysconfig
import time
import types
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import joblib
import numpy as np
import pandas as pd
import scipy.sparse as sp

from mlemb.functional import costs
from mlemb.members.choice import MEMBERS

UNVERSIONED = "<code without a version>"

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_CONSTANTS = (str, int, float, tuple, list, dict, np.generic, np.ndarray, jax.Array)
# logging is imported as a process starts, and counts from then.
_STARTED = time.time() - logging.makeLogRecord({}).relativeCreated / 1000


def digest(value: Any) -> str:
    """A checksum of anything that ``describe`` takes, the same in every process."""
    return hashlib.sha256(json.dumps(describe(value)).encode()).hexdigest()[:32]


def describe(value: Any, parents: tuple[int, ...] = ()) -> Any:
    """Plain JSON values: an estimator with all its parameters, and arrays and code as checksums."""
    if id(value) in parents:
        return "..."
    inner = functools.partial(describe, parents=(*parents, id(value)))
    if isinstance(value, np.generic):
        return inner(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [inner(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=repr)
    if isinstance(value, Mapping):
        return {str(key): inner(value[key]) for key in sorted(value, key=str)}
    return inner(_parts(value))


def _parts(value: Any) -> Any:
    """What an object is made of."""
    if sp.issparse(value):
        rows = value.tocsr()
        return [rows.shape, rows.data, rows.indices, rows.indptr]
    if isinstance(value, pd.DataFrame):
        rows = pd.util.hash_pandas_object(value, index=False).to_numpy()
        return [list(map(str, value.columns)), list(map(str, value.dtypes)), rows]
    if isinstance(value, np.ndarray | jax.Array):
        return {"shape": value.shape, "checksum": joblib.hash(np.ascontiguousarray(value))}
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, type):
        return [_name(value), *dict.fromkeys(filter(None, map(version, value.__mro__)))]
    if hasattr(value, "get_params"):
        return {"class": type(value), "parameters": _with_registered(value.get_params(deep=False))}
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        return [_name(value), version(value), _closure(value)]
    if callable(value) and hasattr(value, "__wrapped__"):  # As jax.jit wraps a function.
        return value.__wrapped__
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"class": type(value), "fields": fields}
    return {"class": type(value), "checksum": _checksum(value) or UNVERSIONED}


def _checksum(value: Any) -> str:
    """Empty for what cannot be pickled."""
    with suppress(pickle.PicklingError, TypeError, AttributeError):
        return str(joblib.hash(value))
    return ""


def _with_registered(settings: dict[str, Any]) -> dict[str, Any]:
    """Put the user's code in the place of the names that stand for it."""
    if (name := str(settings.get("cost")).strip().lower()) in costs.REGISTERED:
        settings["cost"] = costs.REGISTERED[name]
    if isinstance(members := settings.get("members"), list | tuple | Mapping):
        listed = members.values() if isinstance(members, Mapping) else members
        settings["members"] = members, [MEMBERS.get(m) for m in listed if isinstance(m, str)]
    return settings


def _name(code: Any) -> str:
    return f"{code.__module__}.{code.__qualname__}"


def _closure(function: types.FunctionType) -> list[Any]:
    """A library's function may close over settings, as those of an optimiser do."""
    found = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # Not assigned yet.
            found.append(cell.cell_contents)
    return found


def version(code: Any) -> str:
    """A text that changes whenever the class or function may have, or else ``UNVERSIONED``.

    The user's own code has a version only at the top level of an imported file.
    """
    name = str(code.__module__)
    package, module = name.partition(".")[0], sys.modules.get(name)
    number = str(getattr(sys.modules.get(package), "__version__", ""))
    if package == "mlemb":
        return f"{number} {_own_checksum()}"
    if _is_installed(name):
        return number
    found = getattr(module, code.__name__, None)
    if name == "__main__" or not _file(module) or code not in (found, inspect.unwrap(found)):  # type: ignore[arg-type]
        return UNVERSIONED
    checksum, modules = hashlib.sha256(_constants(code)), _with_imports(module)
    for each in filter(_file, modules):
        path = Path(_file(each))
        # After an edit, the file is no longer the code that this process runs.
        if not path.is_file() or path.stat().st_mtime > _STARTED:
            return UNVERSIONED
        checksum.update(path.read_bytes() + _constants(each))
    return checksum.hexdigest()[:16]


def _with_imports(module: Any) -> list[Any]:
    """A module, and those of the user's that it imports, directly or not."""
    found = [module]
    for each in found:
        for value in filter(lambda v: callable(v) or inspect.ismodule(v), vars(each).values()):
            home = inspect.getmodule(value)
            name = getattr(home, "__name__", "mlemb")
            if home not in found and name.partition(".")[0] != "mlemb" and not _is_installed(name):
                found.append(home)
    return found


def _constants(owner: Any) -> bytes:
    """A program may have set these, or read them from elsewhere."""
    named = [(name, value) for name, value in vars(owner).copy().items() if name[:2] != "__"]
    return "".join(_checksum(each) for each in named if isinstance(each[1], _CONSTANTS)).encode()


def _is_installed(name: str) -> bool:
    package = name.partition(".")[0]
    file = _file(sys.modules.get(name)) or _file(sys.modules.get(package))
    return name != "__main__" and (file.startswith(_INSTALLED) or name in sys.builtin_module_names)


def _file(module: Any) -> str:
    return getattr(module, "__file__", None) or ""


@functools.cache
def _own_checksum() -> str:
    """The version alone would miss a new commit."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]
