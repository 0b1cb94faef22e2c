"""Packing several texts into each row of a batch.

Hardly any work is then spent on padding, and all batches have one shape, so they compile once.
"""

from functools import partial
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
    """Rows of several texts.

    Attributes:
        tokens: Their ids, shape ``[rows, length]``.
        segments: Each token's slot, from 1, or 0 for padding, shape ``[rows, length]``.
        texts: The number of the text in each slot, or -1, shape ``[rows, slots]``.
    """

    tokens: Any
    segments: Any
    texts: Any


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


def text_lengths(module: Transformer, tokens: np.ndarray) -> np.ndarray:
    """The number of tokens of each text, which must be as ``tokenize`` gives them."""
    if tokens.ndim != 2 or tokens.dtype.kind not in "iu":
        raise ValueError(f"Pass what tokenize returns, not {tokens.dtype} of shape {tokens.shape}.")
    is_token = tokens != module.pad_id
    if np.any((tokens < 0) | (tokens >= module.n_tokens)) or np.any(
        is_token[:, 1:] > is_token[:, :-1]
    ):
        raise ValueError("These ids are from another model's tokenizer.")
    return is_token.sum(1)


def embed(module: Transformer, params: Any, tokens: np.ndarray, verbose: bool | str) -> np.ndarray:
    """The vector of each text. Texts of like length are packed together."""
    lengths, params = text_lengths(module, tokens), jax.device_put(params)
    # The cost of attention grows with a row's length, so short texts stay in short rows.
    row_lengths = 2 ** np.ceil(np.log2(np.maximum(lengths, _SHORTEST_ROW))).astype(int)
    row_lengths = np.minimum(row_lengths, module.n_positions)
    tokens_per_batch = 512 if jax.default_backend() == "cpu" else 16_384
    vectors = np.empty((len(tokens), module.width * len(module.pooling)), np.float32)
    with progress_bar("Embedding", "text", len(tokens), verbose) as bar:
        for length in np.unique(row_lengths).tolist():
            packed = pack(tokens, lengths, np.flatnonzero(row_lengths == length), length)
            size = max(tokens_per_batch // length, 1)
            for start in range(0, len(packed.texts), size):
                batch = Packed(*(part[start : start + size] for part in packed))
                found = np.asarray(encode(module, params, pad_rows(batch, size)))
                filled = np.nonzero(batch.texts >= 0)
                vectors[batch.texts[filled]] = found[filled]
                bar.update(len(filled[0]))
    return vectors


@partial(jax.jit, static_argnames="module")
def encode(module: Transformer, params: Any, batch: Packed, key: Array | None = None) -> Any:
    """The vector in each slot, shape ``[rows, slots, d]``. A key means training mode."""
    arguments = batch.tokens, batch.segments, batch.texts.shape[1], key is not None
    rngs = {} if key is None else {"dropout": key}
    return module.apply({"params": params}, *arguments, rngs=rngs, method="packed")


def progress_bar(name: str, unit: str, total: int, verbose: bool | str) -> tqdm:
    """A bar with the time left: always, never, or for ``"auto"`` on long runs."""
    delay = _PROGRESS_AFTER_SECONDS if verbose == "auto" else 0
    return tqdm(
        desc=name, unit=unit, total=total, delay=delay, leave=not delay, disable=not verbose
    )
