"""The matrices in a MATLAB file of version 5 to 7.

SciPy reads them, but it expands compressed variables without a limit, and a damaged type code
crashes the interpreter. So the file's structure is checked first.
"""

import io
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from mlemb.data.errors import DataError, check_columns, check_expansion, parsing, show

_HEADER_BYTES = 128
_CHUNK = 2**12
# The format's codes for the types of elements, and for the classes of arrays.
_MATRIX, _COMPRESSED = 14, 15
_NUMBER_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13}
_SPARSE_CLASS, _NUMERIC_CLASSES = 5, range(5, 16)
_COMPLEX_FLAG = 0x800


def is_matlab(content: bytes) -> bool:
    """Whether the content starts with a MAT-file's header."""
    return content.startswith(b"MATLAB") and content[126:128] in (b"IM", b"MI")


def read_matrices(content: bytes, is_wanted: Callable[[str], bool]) -> dict[str, Any]:
    """Every variable by name: its matrix if it is wanted, otherwise None."""
    from scipy.io import loadmat, whosmat

    if content.startswith(b"MATLAB 7.3"):
        raise DataError("MATLAB 7.3 files are not supported; save it again with save(..., '-v7')")
    order = "<" if content[126:128] == b"IM" else ">"
    matrices: dict[str, Any] = {}
    with parsing("MATLAB"):
        for body in _variables(content, order):
            alone = content[:_HEADER_BYTES] + struct.pack(f"{order}II", _MATRIX, len(body)) + body
            (flags,) = struct.unpack_from(f"{order}I", body, 8)
            if flags & 0xFF > _NUMERIC_CLASSES[-1]:  # Functions and objects have no plain header.
                continue
            ((name, shape, kind),) = whosmat(io.BytesIO(alone))
            matrices[name] = None
            if is_wanted(name):
                if flags & 0xFF not in _NUMERIC_CLASSES or flags & _COMPLEX_FLAG:
                    raise DataError(f"{show(name)} ({kind}) is not a matrix of real numbers")
                check_columns(max(shape), "rows or columns")
                _check_types(body, order, is_sparse=flags & 0xFF == _SPARSE_CLASS)
                # By default SciPy 1.15 and 1.16 convert a sparse matrix before it can be checked.
                matrices[name] = _checked(loadmat(io.BytesIO(alone), spmatrix=False)[name])
    return matrices


def _elements(content: bytes, position: int, order: str) -> Iterator[tuple[int, memoryview]]:
    """The type and the bytes of each element from ``position`` on."""
    view = memoryview(content)
    while position + 8 <= len(view):
        kind, size = struct.unpack_from(f"{order}II", view, position)
        if kind >> 16:  # Up to four bytes of data share the tag's eight.
            yield kind & 0xFFFF, view[position + 4 : position + 8]
            size = 0
        elif position + 8 + size > len(view):
            raise ValueError("it is cut short")
        else:
            yield kind, view[position + 8 : position + 8 + size]
        position += 8 + size + (0 if kind == _COMPRESSED else -size % 8)


def _variables(content: bytes, order: str) -> Iterator[bytes]:
    expanded = stored = 0
    for kind, data in _elements(content, _HEADER_BYTES, order):
        if kind == _COMPRESSED:
            stream, chunks = zlib.decompressobj(), []
            for start in range(0, len(data), _CHUNK):
                chunks.append(stream.decompress(data[start : start + _CHUNK]))
                expanded, stored = expanded + len(chunks[-1]), stored + _CHUNK
                check_expansion(expanded, stored)
            if not stream.eof:
                raise ValueError("it is cut short")
            kind, data = next(_elements(b"".join(chunks), 0, order), (0, data))
        if kind != _MATRIX:
            raise ValueError("it holds something other than variables")
        yield bytes(data)


def _check_types(body: bytes, order: str, *, is_sparse: bool) -> None:
    """After 16 bytes of flags come the shape, the name, any sparse indices, and the values."""
    kinds = [kind for kind, _ in _elements(body, 16, order)][2:]
    if len(kinds) != (3 if is_sparse else 1) or not _NUMBER_TYPES.issuperset(kinds):
        raise ValueError("a matrix is damaged")


def _checked(matrix: Any) -> Any:
    if sparse.issparse(matrix):
        matrix.check_format()
        if (np.diff(matrix.indptr) < 0).any():  # check_format skips this if there are no entries.
            raise ValueError("a sparse matrix is damaged")
    return matrix
