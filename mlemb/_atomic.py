"""Replacing a file whole or not at all."""

import functools
import os
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PARTIAL = ".mlemb-{}.partial"
_UNFINISHED: set[Path] = set()


@contextmanager
def replacing(path: Path, mode: int = 0o777) -> Iterator[BinaryIO]:
    """A new file that takes the place of ``path`` once the block ends well.

    It has the permissions of the old file, or the usual ones, but never any beyond ``mode``.
    """
    target = path.resolve()
    partial = target.with_name(_PARTIAL.format(uuid.uuid4().hex))
    _clear_stale(target.parent)
    _UNFINISHED.add(partial)
    try:
        old = target.stat().st_mode & mode if target.exists() else None
        create = functools.partial(os.open, mode=0o666 & mode if old is None else old)
        with open(partial, "x+b", opener=create) as file:
            with suppress(OSError):  # Where nobody can lock, nobody clears either.
                _lock(file)
            if old is not None:
                partial.chmod(old)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # Windows renames no open file.
                file.close()
            partial.replace(target)
    except OSError as error:
        # The user knows nothing of the partial file, whose name the error would give.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()
        _UNFINISHED.discard(partial)


def discard_unfinished() -> None:
    """Delete the files that are being written, for a process that exits without unwinding."""
    for partial in list(_UNFINISHED):
        with suppress(OSError):
            partial.unlink()


def _clear_stale(folder: Path) -> None:
    """Delete what killed writers left. A live writer locks its file before its first byte."""
    for partial in folder.glob(_PARTIAL.format("*")):
        with suppress(OSError):
            if (about := partial.stat()).st_size or about.st_mtime < time.time() - 60:
                with partial.open("r+b") as file:
                    _lock(file)
                partial.unlink()


def _lock(file: BinaryIO) -> None:
    if sys.platform != "win32":  # Windows deletes no open file, which serves as the lock.
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
