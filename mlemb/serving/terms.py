"""The hashed terms of a text: its words, their runs of characters, and pairs of words.

A model file holds numbers for the buckets that these functions return, and no text. A change in how
they split or hash would change the predictions of saved models.
"""

import re
import unicodedata
import zlib
from collections import defaultdict
from itertools import chain, count
from typing import NamedTuple

import numpy as np

# Thai, Lao, Burmese, Khmer, kana and Chinese characters have no spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# Accents and vowel signs are parts of words, though \w leaves them out.
_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
TOKEN = re.compile(rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])+|\S")
_RUN = 4
_PAIR = 0.5
_WORD_OR_BREAK = re.compile(rf"{TOKEN.pattern}|\n")


class Entries(NamedTuple):
    """The non-zeros of a matrix, by row and then by column."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def summed(rows: np.ndarray, columns: np.ndarray, values: np.ndarray | None, width: int) -> Entries:
    """The sum of the values at each place of a matrix, or without values their number."""
    places = rows * width + columns
    if values is None:
        places, sums = np.unique(places, return_counts=True)
    else:
        order = places.argsort()
        firsts = np.flatnonzero(np.diff(places := places[order], prepend=-1))
        places, sums = places[firsts], np.add.reduceat(values[order], firsts)
    rows = places // max(width, 1)
    return Entries(rows, places - rows * width, sums.astype(float, copy=False))


def hashed_terms(texts: np.ndarray, n_buckets: int) -> Entries:
    """How much of each bucket each row of texts ``(n, k)`` has, in float32.

    A word counts by the logarithm of its frequency, and its runs together as much. Each text is
    divided by the root of its length, so a word of a title counts more than one of an abstract.
    Pairs have the odd buckets.
    """
    owners, found, words = _words(texts.ravel())
    hashes = np.fromiter(map(zlib.crc32, map(str.encode, words)), np.uint32, len(words))
    is_word = np.char.isalnum(words.astype("U1"))[found]
    paired = np.flatnonzero((np.diff(owners) == 0) & is_word[1:] & is_word[:-1])
    both = _mix(hashes[found[paired]]) + hashes[found[paired + 1]]
    pairs = summed(owners[paired], both, None, 2**32)
    uses = summed(owners, found, None, len(words))
    scales = np.maximum(np.bincount(owners), 1) ** -0.5

    # Most words recur, so each is taken apart only once: into itself, and then its runs.
    word_of, runs = _runs(words)
    sizes = np.bincount(word_of, minlength=len(words))
    firsts = np.cumsum(sizes) - sizes
    parts = (_mix(np.insert(runs, firsts, hashes)) << 1) % n_buckets
    shares = np.insert(sizes[word_of] ** -0.5, firsts, 1)
    repeats = sizes[uses.columns] + 1
    at = _ranges(firsts[uses.columns] + uses.columns, repeats)

    def amounts(each: Entries) -> np.ndarray:
        return (1 + np.log(each.values)) * scales[each.rows]

    rows = np.append(np.repeat(uses.rows // texts.shape[1], repeats), pairs.rows // texts.shape[1])
    buckets = np.append(parts[at], (_mix(pairs.columns.astype(np.uint32)) << 1 | 1) % n_buckets)
    values = np.append(np.repeat(amounts(uses), repeats) * shares[at], _PAIR * amounts(pairs))
    total = summed(rows, buckets, values, n_buckets)
    return total._replace(values=total.values.astype(np.float32))


def _words(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each word in turn, the number of its text and its own number; and the distinct words."""
    chunks: dict[str, int] = defaultdict(count().__next__)
    split = [[*map(chunks.__getitem__, text.split())] for text in texts]
    chunk_of = np.fromiter(chain.from_iterable(split), int)
    # The pattern is slow, so it reads each distinct chunk once, on a line of its own.
    lines = unicodedata.normalize("NFKC", "\n".join([*chunks, ""])).casefold()
    tokens = _WORD_OR_BREAK.findall(lines.encode(errors="replace").decode())
    words: dict[str, int] = defaultdict(count().__next__, {"\n": -1})
    found = np.fromiter(map(words.__getitem__, tokens), int, len(tokens))
    ends = np.flatnonzero(found < 0)
    sizes = np.diff(ends, prepend=-1)[chunk_of] - 1
    owners = np.repeat(np.arange(len(texts)), [len(each) for each in split])
    found = found[_ranges(ends[chunk_of] - sizes, sizes)]
    return np.repeat(owners, sizes), found, np.array([*words][1:], object)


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


def _ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """So many numbers from each start, one range after another."""
    return np.repeat(starts + sizes - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
