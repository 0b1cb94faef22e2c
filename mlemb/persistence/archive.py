"""The container of a model file: an uncompressed zip whose header has each member's checksum.

The zip's comment, which ends the file, is the checksum of all bytes before it.
"""

import hashlib
import json
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mlemb import __version__
from mlemb._atomic import replacing
from mlemb.data.errors import one_line, show
from mlemb.persistence import arrays

VERSION = 3
MAX_JSON_BYTES = 256 * 2**20

_HEADER = "mlemb.json"
_ZIP_START, _ZIP_END = b"PK\x03\x04", b"PK\x05\x06"
_END_BYTES, _COMMENT_BYTES, _CHUNK = 22, 64, 2**20


class ModelFileError(ValueError):
    """A model that cannot be saved, or a file that cannot be loaded. The message says why."""


def write(path: Path, members: Iterable[tuple[str, bytes]], mode: int) -> None:
    """Write the members and their header. Until all is on the disk, an old file stays whole."""
    if path.exists() and not path.is_file():
        raise ModelFileError(f"Cannot save to {path}: it is a folder or a device. Name a file.")
    with replacing(path, mode) as file:
        with zipfile.ZipFile(file, "w") as archive:
            checksums = {}
            for name, content in members:
                _add(archive, name, content)
                checksums[name] = hashlib.sha256(content).hexdigest()
            header = {"version": VERSION, "mlemb": __version__, "sha256": checksums}
            _add(archive, _HEADER, json_bytes(header))
            archive.comment = bytes(_COMMENT_BYTES)
        file.write(_checksum_before_comment(file))


def _checksum_before_comment(file: BinaryIO) -> bytes:
    """It leaves the file at the comment."""
    size, checksum = file.seek(-_COMMENT_BYTES, os.SEEK_END), hashlib.sha256()
    file.seek(0)
    for start in range(0, size, _CHUNK):
        checksum.update(file.read(min(_CHUNK, size - start)))
    return checksum.hexdigest().encode()


def _add(archive: zipfile.ZipFile, name: str, content: bytes) -> None:
    # A ZipInfo's date is fixed, so the same model gives the same bytes.
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o644 << 16
    archive.writestr(entry, content)


def json_bytes(value: Any) -> bytes:
    """Strict JSON, within the size that ``Reader`` accepts."""
    content = json.dumps(value, allow_nan=False, separators=(",", ":")).encode()
    if len(content) > MAX_JSON_BYTES:
        raise ModelFileError(f"The model's text exceeds the limit of {MAX_JSON_BYTES:,} bytes.")
    return content


class Reader:
    """Checked access to the members of an open model file."""

    def __init__(self, archive: zipfile.ZipFile, file: BinaryIO) -> None:
        self._archive, self._file, size = archive, file, os.fstat(file.fileno()).st_size
        if _HEADER not in archive.namelist():
            raise ModelFileError(f"it is a zip file without {_HEADER}, and so no mlemb model")
        # Without compression or overlap, the members take no more memory than the file has bytes.
        entries = archive.infolist()
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
            raise ModelFileError("it was altered: a model file's members are not compressed")
        if sum(max(entry.file_size, entry.compress_size) for entry in entries) > size:
            raise ModelFileError("it is damaged: its members claim more bytes than it has")
        self._check_json_size(_HEADER)
        header = json.loads(archive.read(_HEADER))
        self.written_by = show(header.get("mlemb"))
        self.version = header["version"]
        if self.version > VERSION:
            raise self.newer(f"format version {self.version}, not {VERSION}")
        self._checksums = header["sha256"]
        if sorted(archive.namelist()) != sorted([_HEADER, *self._checksums]):
            raise ModelFileError("it was altered: members were added, removed or renamed")

    def check_whole(self) -> None:
        """Refuse damage anywhere. An older file has no comment: only its members are covered."""
        self._file.seek(-_END_BYTES, os.SEEK_END)
        if (end := self._file.read()).startswith(_ZIP_END) and end.endswith(b"\0\0"):
            return
        if _checksum_before_comment(self._file) != self._file.read():
            raise ModelFileError("it is cut short or damaged. Copy or save it again")

    def newer(self, what: str) -> ModelFileError:
        """The error for something in the file that this release does not know."""
        return ModelFileError(
            f"it has {what}. It was written by mlemb {self.written_by} and this is "
            f"{show(__version__)}; upgrade mlemb"
        )

    def bytes(self, name: str) -> bytes:
        """A member's content."""
        content = self._archive.read(name)
        if hashlib.sha256(content).hexdigest() != self._checksums[name]:
            raise ModelFileError(f"it was altered: {show(name)} does not match its checksum")
        return content

    def json(self, name: str) -> Any:
        """A member that holds JSON."""
        self._check_json_size(name)
        return json.loads(self.bytes(name))

    def array(self, name: str) -> np.ndarray:
        """A member that holds numbers."""
        if (array := arrays.from_bytes(self.bytes(name))) is None:
            raise ModelFileError(f"it is damaged: {show(name)} is not an array of numbers")
        return array

    def _check_json_size(self, name: str) -> None:
        if self._archive.getinfo(name).file_size > MAX_JSON_BYTES:
            raise ModelFileError(f"{name} exceeds the limit of {MAX_JSON_BYTES:,} bytes")


@contextmanager
def reading(path: Path) -> Iterator[Reader]:
    """Open a model file. Whatever its content makes fail inside becomes a ``ModelFileError``."""
    with path.open("rb") as file:
        try:
            with _open_zip(file) as archive:
                yield Reader(archive, file)
        except ModelFileError as error:
            raise ModelFileError(f"Cannot load {path}: {error}.") from error.__cause__
        except MemoryError:
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {one_line(error)}"
            raise ModelFileError(f"Cannot load {path}: it is damaged ({problem}).") from error


def _open_zip(file: BinaryIO) -> zipfile.ZipFile:
    start = file.read(len(_ZIP_START))
    if not start:
        raise ModelFileError("it is empty")
    if not _ZIP_START.startswith(start):
        hint = ". It looks like a pickle, which mlemb never opens" if start[0] == 0x80 else ""
        raise ModelFileError(f"it is no mlemb model file{hint}")
    try:
        return zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        raise ModelFileError("it is cut short or damaged. Copy or save it again") from error
