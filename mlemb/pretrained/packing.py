"""Batches of one shape, which compile once, and embedding with them.

Several texts are packed into each row, so that hardly any work is spent on padding.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from tqdm import tqdm

from mlemb.networks.transformer import Transformer
from mlemb.training.data import pad_rows

_SHORTEST_ROW = 64
_TOKENS_PER_SLOT = 4
_PROGRESS_AFTER_SECONDS = 5


class Packed(NamedTuple):
    """Rows of several texts, or of one image.

    Attributes:
        inputs: Token ids, shape ``[rows, length]``; or pixels.
        segments: Each token's slot, from 1, or 0 for padding; None for pixels.
        owners: The number of the text or image in each slot, or -1, shape ``[rows, slots]``.
    """

    inputs: Any
    segments: Any
    owners: Any

    def take(self, rows: Any) -> "Packed":
        """Some of the rows."""
        return jax.tree.map(lambda part: part[rows], self)


def pack(tokens: np.ndarray, lengths: np.ndarray, order: np.ndarray, length: int) -> Packed:
    """Fill each row with the longest text that still fits, among those that ``order`` lists."""
    waiting: list[list[int]] = [[] for _ in range(length + 1)]
    for text in order:
        waiting[lengths[text]].append(text)
    rows, n_slots = [], -(-length // _TOKENS_PER_SLOT)
    while any(waiting):
        row = np.zeros(length, np.int32), np.zeros(length, np.int32), np.full(n_slots, -1, np.int32)
        (ids, segments, texts), start = row, 0
        for slot in range(n_slots):
            size = next((n for n in range(length - start, -1, -1) if waiting[n]), None)
            if size is None:
                break
            texts[slot] = text = waiting[size].pop()
            ids[start : start + size] = tokens[text, :size]
            segments[start : start + size] = slot + 1
            start += size
        rows.append(row)
    return Packed(*map(np.stack, zip(*rows, strict=True)))


def embed(module: Any, params: Any, reader: Any, rows: np.ndarray, verbose: Any) -> np.ndarray:
    """The vector of each text or image, from what the ``reader`` made of them."""
    is_text = isinstance(module, Transformer)
    batches = _text_batches(module, rows) if is_text else _image_batches(reader, rows)
    vectors, params = np.empty((len(rows), module.size), np.float32), jax.device_put(params)
    started = ((batch.owners, encode(module, params, batch)) for batch in batches)
    with progress_bar("Embedding", "text" if is_text else "image", len(rows), verbose) as bar:
        # Looking one batch ahead prepares it while the device is busy.
        for (owners, found), _ in pairwise(chain[Any](started, [None])):
            vectors[owners[owners >= 0]] = np.asarray(found)[owners >= 0]
            bar.update(np.count_nonzero(owners >= 0))
    return vectors


def _text_batches(module: Transformer, tokens: np.ndarray) -> Iterator[Packed]:
    lengths = (tokens != module.pad_id).sum(1)
    # The cost of attention grows with a row's length, so short texts stay in short rows.
    row_lengths = 2 ** np.ceil(np.log2(np.maximum(lengths, _SHORTEST_ROW))).astype(int)
    row_lengths = np.minimum(row_lengths, module.n_positions)
    tokens_per_batch = 512 if jax.default_backend() == "cpu" else 16_384
    for length in np.unique(row_lengths).tolist():
        packed = pack(tokens, lengths, np.flatnonzero(row_lengths == length), length)
        size = max(tokens_per_batch // length, 1)
        for start in range(0, len(packed.owners), size):
            yield _padded(packed.take(slice(start, start + size)), size)


def _image_batches(reader: Any, images: np.ndarray) -> Iterator[Packed]:
    size = 4 if jax.default_backend() == "cpu" else 64
    for start in range(0, len(images), size):
        which = np.arange(start, min(start + size, len(images)))
        yield _padded(Packed(reader.pixels(images[which]), None, which[:, None]), size)


def _padded(batch: Packed, size: int) -> Packed:
    return pad_rows(batch, size)._replace(owners=pad_rows(batch.owners + 1, size) - 1)


@partial(jax.jit, static_argnames="module")
def encode(module: Any, params: Any, batch: Packed, key: Array | None = None) -> Any:
    """The vector in each slot, shape ``[rows, slots, d]``. A key means training mode."""
    arguments = batch.inputs, batch.segments, batch.owners.shape[1], key is not None
    rngs = {} if key is None else {"dropout": key}
    return module.apply({"params": params}, *arguments, rngs=rngs, method="packed")


def progress_bar(name: str, unit: str, total: int, verbose: bool | str) -> tqdm:
    """A bar with the time left: always, never, or for ``"auto"`` on long runs."""
    delay = _PROGRESS_AFTER_SECONDS if verbose == "auto" else 0
    return tqdm(
        desc=name, unit=unit, total=total, delay=delay, leave=not delay, disable=not verbose
    )
