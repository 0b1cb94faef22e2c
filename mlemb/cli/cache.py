"""The command's cache of compiled programs."""

import os
import re
import warnings
from contextlib import suppress
from pathlib import Path

_FAILURE = r"Error (?:reading|writing) persistent compilation cache entry for '(.*?)': "


def turn_on() -> None:
    """Keep compiled programs in the user's cache, unless JAX was told of another place."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    with suppress(OSError):
        (folder := _folder()).mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            warnings.filterwarnings("always", _FAILURE)


def repair(warning: str) -> bool:
    """Delete the entries that a warning of JAX is about. False if it concerns none of ours.

    JAX writes an entry in place and never replaces it, so one that a full disk or a kill has cut
    short would fail in every later run.
    """
    if not (match := re.match(_FAILURE, warning)):
        return False
    import jax

    if jax.config.values["jax_compilation_cache_dir"] != str(folder := _folder()):
        return False
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry.name.startswith(f"{match[1]}-"):
                entry.unlink(missing_ok=True)
    return True


def _folder() -> Path:
    from mlemb.data.catalogue import cache_folder

    return cache_folder() / "compiled"
