"""The version of a class or a function: a package's number, and a checksum of source files."""

import functools
import hashlib
import inspect
import logging
import pickle
import site
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np

UNVERSIONED = "<code without a version>"

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_CONSTANTS = (str, int, float, tuple, list, dict, np.generic, np.ndarray, jax.Array)
# logging is imported as a process starts, and counts from then.
_STARTED = time.time() - logging.makeLogRecord({}).relativeCreated / 1000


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


def _with_imports(module: Any) -> list[ModuleType]:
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
    pickled = []
    for name, value in vars(owner).copy().items():
        if isinstance(value, _CONSTANTS) and not name.startswith("__"):
            with suppress(pickle.PicklingError, TypeError, AttributeError):
                pickled.append(pickle.dumps((name, value), 5))
    return b"".join(pickled)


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
