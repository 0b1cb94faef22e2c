"""Where results go, and the checks that come before the work."""

import os
import stat
import sys
import zipfile
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from mlemb._atomic import replacing
from mlemb.data.errors import DataError, Option
from mlemb.workflows import escaping

File: TypeAlias = str | os.PathLike[str]

_STANDARD = Path("-")


def as_path(file: File) -> Path:
    """A path, in which ``~`` is the home folder."""
    return Path(os.path.expanduser(file))  # noqa: PTH111 - it never raises.


def tell(message: str) -> None:
    """Write one line to standard error."""
    print("mlemb:", escaping.terminal(" ".join(message.split())), file=sys.stderr)


def checked(output: File, inputs: Iterable[Any] = ()) -> Path:
    """The output's path, unless it is one of the inputs or cannot be written."""
    if (path := as_path(output)) == _STANDARD:
        return path
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise ValueError(f"Cannot write {path}: there is no folder {path.parent}.")
    if path.exists() and not path.is_file():
        return path
    if path.exists() and any(os.path.samestat(path.stat(), each) for each in _files(inputs)):
        raise DataError(Option("output"), f" would overwrite the input {path}.")
    places = [path.resolve().parent, *([path] if path.exists() else [])]
    if not all(os.access(place, os.W_OK) for place in places):
        raise ValueError(f"Cannot write {path}: it or its folder is read-only.")
    return path


def checked_for_model(output: File, inputs: Iterable[Any]) -> Path:
    """Only a model may be replaced. Another file may be data, even the XML beside an ARFF file."""
    path = checked(output, inputs)
    if path == _STANDARD or (path.exists() and not path.is_file()):
        raise ValueError(f"{path} is a device or a pipe. Name a file to write.")
    if path.exists() and path.stat().st_size and path.suffix != ".mlemb":
        try:
            with zipfile.ZipFile(path) as archive:
                archive.getinfo("mlemb.json")
        except (zipfile.BadZipFile, KeyError):
            problem = f"{path} exists and is not a model. Choose another "
            raise DataError(problem, Option("output")) from None
    return path


def widest_mode(path: Path, inputs: Iterable[Any]) -> int:
    """The permissions under which a new file gives others nothing that the inputs do not."""
    if os.name != "posix":
        return 0o777
    folder, mode = path.resolve().parent.stat(), 0o777
    inherits_group = folder.st_mode & stat.S_ISGID or sys.platform == "darwin"
    group = folder.st_gid if inherits_group else os.getegid()
    for each in _files(inputs):
        others = each.st_mode & 0o007
        mode &= 0o700 | (each.st_mode & 0o070 if each.st_gid == group else others << 3) | others
    return mode


def writing(path: Path, quoted: Iterable[Any] = ()) -> AbstractContextManager[BinaryIO]:
    """Replace a file whole or not at all. A device or a pipe is written as it is.

    The file gets no wider permissions than the inputs that are ``quoted`` in it.
    """
    if path == _STANDARD:
        return nullcontext(sys.stdout.buffer)
    is_device = path.exists() and not path.is_file()
    return path.open("wb") if is_device else replacing(path, widest_mode(path, quoted))


def _files(inputs: Iterable[Any]) -> list[os.stat_result]:
    """Those inputs that are files, the one behind standard input too."""
    found = []
    for each in inputs:
        if isinstance(each, str | os.PathLike):
            with suppress(OSError, ValueError):
                is_stdin = str(each) == "-"
                found.append(os.fstat(sys.stdin.fileno()) if is_stdin else as_path(each).stat())
    return [each for each in found if stat.S_ISREG(each.st_mode)]
