"""Describing settings and data in plain values that are equal only if they are."""

import dataclasses
import functools
import hashlib
import json
import math
import pickle
import types
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp

from mlemb.experiments import sources
from mlemb.functional import costs
from mlemb.members.choice import MEMBERS


def digest(value: Any) -> str:
    """A checksum of anything that ``describe`` takes, the same in every process."""
    content = value if isinstance(value, bytes) else json.dumps(describe(value)).encode()
    return hashlib.sha256(content).hexdigest()[:32]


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
    if sp.issparse(value) or isinstance(value, np.ndarray | jax.Array | pd.DataFrame | pd.Series):
        return {"shape": list(value.shape), "checksum": digest(_contents(value))}
    return inner(_parts(value))


def _contents(array: Any) -> Any:
    if sp.issparse(array):
        array = array.tocsr()
        return [array.data, array.indices.astype(np.int64), array.indptr.astype(np.int64)]
    if isinstance(array, pd.DataFrame | pd.Series):
        table = pd.DataFrame(array)
        rows = pd.util.hash_pandas_object(table, index=False).to_numpy()
        return [list(map(str, table.columns)), list(map(str, table.dtypes)), rows]
    array = np.ascontiguousarray(array)
    if array.dtype == object:
        return array.tolist()
    return [str(array.dtype), hashlib.sha256(array.reshape(-1).view(np.uint8).data).hexdigest()]


def _parts(value: Any) -> Any:
    """What an object is made of."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, type):
        return [_name(value), *dict.fromkeys(filter(None, map(sources.version, value.__mro__)))]
    if hasattr(value, "get_params"):
        return {"class": type(value), "parameters": _with_registered(value.get_params(deep=False))}
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        return [_name(value), sources.version(value), _closure(value)]
    if callable(value) and hasattr(value, "__wrapped__"):  # As jax.jit wraps a function.
        return value.__wrapped__
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"class": type(value), "fields": fields}
    try:
        checksum = digest(pickle.dumps(value, 5))
    except (pickle.PicklingError, TypeError, AttributeError):
        checksum = sources.UNVERSIONED
    return {"class": type(value), "checksum": checksum}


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
