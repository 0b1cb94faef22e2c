"""An array as a member of a model file: the ``.npy`` format, compressed where that pays."""

import io
import math
import zlib

import numpy as np

KINDS = "biuf"
MAX_EXPANSION = 64
"""An array takes at most this many times its bytes in the file, whatever the file claims."""

_PACKED = b"\x93PLANES"
_LEAST_PACKED, _PROBED_NUMBERS, _WORTHWHILE = 2**14, 2**15, 0.8


def to_bytes(array: np.ndarray) -> bytes:
    """A ``.npy`` file, or a mark, its header, and the compressed numbers."""
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version=(1, 0), allow_pickle=False)
    plain, start = buffer.getvalue(), buffer.tell() - array.nbytes
    if array.nbytes < _LEAST_PACKED:
        return plain
    numbers = np.frombuffer(plain, np.uint8, offset=start).reshape(-1, array.itemsize)
    # Trained weights hardly compress, and finding that out on all of them takes seconds.
    probe = numbers[array.size // 2 :][:_PROBED_NUMBERS]
    if len(_compressed(probe)) > _WORTHWHILE * probe.size:
        return plain
    packed = _PACKED + plain[:start] + _compressed(numbers)
    return packed.ljust(-(-array.nbytes // MAX_EXPANSION), b"\0")


def from_bytes(content: bytes) -> np.ndarray | None:
    """The array, or None if these bytes are none. ``np.load`` would trust the size they claim."""
    stream, is_packed = io.BytesIO(content), content.startswith(_PACKED)
    stream.seek(len(_PACKED) * is_packed)
    np.lib.format.read_magic(stream)
    shape, by_column, dtype = np.lib.format.read_array_header_1_0(stream)
    size, numbers = math.prod(shape) * dtype.itemsize, memoryview(content)[stream.tell() :]
    if dtype.kind not in KINDS or not is_packed <= size <= MAX_EXPANSION * len(content):
        return None
    found = np.frombuffer(
        zlib.decompressobj().decompress(numbers, size) if is_packed else numbers, "B"
    )
    if len(found) != size:
        return None
    if is_packed:
        found = np.stack(np.split(found, dtype.itemsize), 1).ravel()
    values = found.view(dtype).astype(dtype.newbyteorder("="))
    return values.reshape(shape, order="F" if by_column else "C")


def _compressed(numbers: np.ndarray) -> bytes:
    """Bytes in the same place of each number are much alike, so they are put together."""
    return zlib.compress(numbers.T.tobytes(), 4)
