"""From a path to its bytes and its text."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from mlemb.data.errors import DataError, Option, check_expansion, one_line, parsing

_CHUNK = 2**20
_COMPRESSED = (".gz", ".bz2", ".xz")
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "utf_16_le"]


def stem(path: Path) -> str:
    """The file's name without its format and compression extensions."""
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).stem


def read_chunks(path: Path) -> Iterator[bytes]:
    """The content of a file, or of standard input for ``-``, decompressed a chunk at a time."""
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            stream, size = _decompressed(file), 0
            while chunk := stream.read(_CHUNK):
                size += len(chunk)
                if stream is not file:
                    check_expansion(size, file.tell() if file.seekable() else size, is_text=True)
                yield chunk
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or one_line(error)
        raise DataError(f"cannot read the file: {reason}") from error


def joined(chunks: Iterable[bytes]) -> bytes:
    """All the content, within the limit."""
    content = io.BytesIO()
    for chunk in chunks:
        content.write(chunk)
        check_expansion(content.tell(), content.tell())
    return content.getvalue()


def whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same content, in pieces that end where a line does."""
    rest: list[bytes] = []
    for chunk in chunks:
        if end := chunk.rfind(b"\n") + 1:
            yield joined([*rest, chunk[:end]])
            rest = []
        rest.append(chunk[end:])
    yield joined(rest)


def pieces(text: str) -> Iterator[str]:
    """A text in pieces that end where a line does."""
    return (match[0] for match in re.finditer(rf"(?s:.{{1,{_CHUNK}}})[^\n]*+\n?", text))


def _decompressed(file: Any) -> io.BufferedIOBase:
    start = file.peek(10)
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if start.startswith(b"BZh") and start[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.BZ2File(file)
    if start.startswith(b"\xfd7zXZ\x00"):
        return lzma.LZMAFile(file)
    return file


def open_zip(content: bytes) -> zipfile.ZipFile:
    """A zip archive, once its expanded size is known to be within the limits."""
    with parsing("zip"):
        members = (archive := zipfile.ZipFile(io.BytesIO(content))).infolist()
    # zipfile stops at a member's declared size, but only deflate is expanded in bounded steps.
    if any(member.compress_type > zipfile.ZIP_DEFLATED for member in members):
        raise DataError("the archive uses a compression other than deflate; unpack it first")
    check_expansion(sum(member.file_size for member in members), len(content))
    return archive


def decode(content: bytes, encoding: str | None = None) -> str:
    """Text with Unix line ends, from Unicode or Windows-1252 unless an encoding is given."""
    try:
        text = content.decode(encoding) if encoding else _likeliest_text(content)
    except (LookupError, UnicodeError) as error:
        raise DataError(Option("encoding", encoding), f" fails: {one_line(error)}") from error
    # Almost any bytes are UTF-16, but then they hold no ASCII, not even a line's end.
    if text is None or "\0" in text or (text and not re.search(r"[\n -~]", text[:10_000])):
        raise DataError("the file is in no known format; if it is text, pass ", Option("encoding"))
    # Old Windows tools end a file with Ctrl-Z.
    return text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def _likeliest_text(content: bytes) -> str | None:
    """The first encoding that fits. By its own ranking the library garbles tables in UTF-8."""
    found = from_bytes(content, cp_isolation=_ENCODINGS, threshold=99, preemptive_behaviour=False)
    # UTF-8 with a damaged byte would pass for Windows-1252, with every accent garbled.
    fits = (m for m in found if m.encoding != "cp1252" or not re.search("Ã[¡-¿]|â€", str(m)))
    texts = map(str, sorted(fits, key=lambda match: _ENCODINGS.index(match.encoding)))
    return next((text for text in texts if "\0" not in text), None)
