"""The hashed terms of a text: its words, their runs of characters, and pairs of words.

A model file holds numbers for the buckets that these functions return, and no text. A change in how
they split or hash would change the predictions of saved models.
"""

import re
import unicodedata
import zlib
from collections import defaultdict
from itertools import chain, count
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

# Thai, Lao, Burmese, Khmer, kana and Chinese characters have no spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# Accents and vowel signs are parts of words, though \w leaves them out.
_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
TOKEN = re.compile(rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])+|\S")
_RUN = 4
_PAIR_WEIGHT = 0.5
_WORD_OR_BREAK = re.compile(rf"{TOKEN.pattern}|\n")


def count_terms(texts: np.ndarray, n_buckets: int) -> sp.csr_array:
    """How much of each bucket each row of texts ``(n, k)`` has, shape ``(n, n_buckets)``.

    A word counts by the logarithm of its frequency, and its runs together as much. Each text is
    divided by the root of its length, so a word of a title counts more than one of an abstract.
    Pairs have the odd buckets.
    """
    owners, found, words = _words(texts.ravel())
    hashes = np.fromiter(map(zlib.crc32, map(str.encode, words)), np.uint32, len(words))
    is_word = np.strings.isalnum(words.astype("U1"))[found]
    paired = np.flatnonzero((np.diff(owners) == 0) & is_word[1:] & is_word[:-1])
    pair_of, pairs = pd.factorize(_mix(hashes[found[paired]]) + hashes[found[paired + 1]])

    # Most words recur, so each is taken apart only once. Words and pairs are the "units".
    n_units = len(words) + len(pairs)
    used = np.concatenate([found, len(words) + pair_of])
    uses = _matrix(1.0, np.concatenate([owners, owners[paired]]), used, (texts.size, n_units))
    uses.data = 1 + np.log(uses.data)
    each = np.arange(texts.size)
    lengths = np.maximum(np.bincount(owners, minlength=texts.size), 1)
    uses = _matrix(lengths**-0.5, each // texts.shape[1], each, (len(texts), texts.size)) @ uses

    word_of, runs = _runs(words)
    own = np.repeat([1.0, _PAIR_WEIGHT], [len(words), len(pairs)])
    weights = np.concatenate([own, np.bincount(word_of)[word_of] ** -0.5])
    # A product takes time for every column, so only the buckets that occur get one.
    is_pair = np.repeat(np.array([0, 1, 0], np.uint32), [len(words), len(pairs), len(runs)])
    all_hashes = _mix(np.concatenate([hashes, pairs, runs]))
    columns, buckets = pd.factorize((all_hashes << 1 | is_pair) % n_buckets)
    units = np.concatenate([np.arange(n_units), word_of])
    counts = uses @ _matrix(weights, units, columns, (n_units, len(buckets)))
    parts = counts.data, buckets.astype(np.int32)[counts.indices], counts.indptr
    return sp.csr_array(parts, (len(texts), n_buckets))


def unit_rows(X: sp.csr_array) -> sp.csr_array:
    """Scale each row that is not all zeros to length 1."""
    lengths = np.repeat(np.sqrt(X.power(2).sum(1)), np.diff(X.indptr))
    return sp.csr_array((X.data / lengths, X.indices.copy(), X.indptr), X.shape)


def _words(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each word in turn, the number of its text and its own number; and the distinct words."""
    chunks: dict[str, int] = defaultdict(count().__next__)
    split = [[*map(chunks.__getitem__, text.split())] for text in texts]
    chunk_of = np.fromiter(chain.from_iterable(split), int)
    # The pattern is slow, so it reads each distinct chunk once, on a line of its own.
    lines = unicodedata.normalize("NFKC", "\n".join([*chunks, ""])).casefold()
    tokens = np.array(_WORD_OR_BREAK.findall(lines.encode(errors="replace").decode()), object)
    is_break = tokens == "\n"
    found, words = pd.factorize(tokens[~is_break])
    ends = np.flatnonzero(is_break) - np.arange(len(chunks))
    sizes = np.diff(ends, prepend=0)[chunk_of]
    places = np.repeat(ends[chunk_of] - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
    owners = np.repeat(np.arange(len(texts)), [len(each) for each in split])
    return np.repeat(owners, sizes), found[places], words


def _runs(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The word and the hash of each run of characters. A space marks a word's ends."""
    codes = np.frombuffer(f" {'  '.join(words)} ".encode("utf-32-le"), "<u4")
    owners = np.repeat(np.arange(len(words)), np.fromiter(map(len, words), int) + 2)
    starts = np.flatnonzero(owners[: 1 - _RUN] == owners[_RUN - 1 :])
    hashes = np.zeros(len(starts), np.uint32)
    for offset in range(_RUN):
        hashes = hashes * np.uint32(0x01000193) + codes[starts + offset]
    return owners[starts], hashes


def _mix(bits: np.ndarray) -> np.ndarray:
    """The 32-bit finaliser of MurmurHash3."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def _matrix(values: Any, rows: np.ndarray, columns: np.ndarray, shape: Any) -> sp.csr_array:
    values = np.broadcast_to(values, rows.shape).astype(np.float32)
    return sp.csr_array((values, (rows.astype(np.int32), columns.astype(np.int32))), shape)
