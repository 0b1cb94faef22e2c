"""From a path to its bytes and its text."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from pathlib import Path

from mlemb.data.errors import DataError, check_expansion, one_line, parsing, show

_CHUNK = 2**22
_COMPRESSED = (".gz", ".bz2", ".xz")
# UTF-32 comes first: its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def stem(path: Path) -> str:
    """The file's name without its format and compression extensions."""
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).stem


def read_bytes(path: Path) -> bytes:
    """The content of a file, decompressed a chunk at a time so that a bomb is stopped early."""
    chunks, size = [], 0
    try:
        with path.open("rb") as file:
            stream = _decompressed(file)
            while chunk := stream.read(_CHUNK):
                size += len(chunk)
                check_expansion(size, file.tell() if file.seekable() else size)
                chunks.append(chunk)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or one_line(error)
        raise DataError(f"cannot read the file: {reason}") from error
    return b"".join(chunks)


def _decompressed(file: io.BufferedReader) -> io.BufferedIOBase:
    start = file.peek(10)
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if start.startswith(b"BZh") and start[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.BZ2File(file)
    if start.startswith(b"\xfd7zXZ\x00"):
        return lzma.LZMAFile(file)
    return file


def zip_members(content: bytes) -> list[str]:
    """The names in a zip archive, once its expanded size is known to be within the limits."""
    with parsing("zip"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
    # zipfile stops at a member's declared size, but only deflate is expanded in bounded steps.
    if any(member.compress_type > zipfile.ZIP_DEFLATED for member in members):
        raise DataError("the archive uses a compression other than deflate; unpack it first")
    check_expansion(sum(member.file_size for member in members), len(content))
    return [member.filename for member in members]


def decode(content: bytes, encoding: str | None = None) -> str:
    """Text with Unix line ends, from UTF-8, from what a byte-order mark says, or Windows-1252."""
    try:
        text = content.decode(encoding) if encoding else _guess_and_decode(content)
    except LookupError as error:
        raise DataError(f"encoding={show(encoding)} is not a known text encoding") from error
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise DataError(
            f"line {line} is not text in the encoding of the rest; if this is a text file, "
            "name its encoding with encoding="
        ) from error
    if "\0" in text:
        raise DataError("the file is neither text nor in a known binary format")
    # Old Windows tools end a file with Ctrl-Z.
    return text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def _guess_and_decode(content: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return content.decode(encoding)
    start = content[:200]
    if start.count(0) > len(start) // 4:
        return content.decode(
            "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
        )
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError:
        # Damaged UTF-8 would decode as Windows-1252 too, with every accent garbled.
        sound = content.decode("utf-8", "ignore")
        if len(sound) - len(sound.encode("ascii", "ignore")) > len(content) - len(sound.encode()):
            raise
        return content.decode("cp1252")
