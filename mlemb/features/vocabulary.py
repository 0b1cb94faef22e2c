"""The categories, items or words of a column, of which the rare ones are kept only as buckets."""

import zlib
from collections import Counter
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import CountVectorizer

SHARED = 10
"""What fewer rows than this have is not written in a model's file."""
_ROOM, _FEWEST_BUCKETS, _TRIES, _FEW = 4, 256, 32, 20


def choose(counts: Counter[str], least: int, most: int) -> tuple[list[str], int]:
    """The most frequent terms in alphabetical order, and the number of buckets.

    A rare term stands as ``#`` and the number of its bucket, which other values share.
    """
    ranked = sorted((-count, term) for term, count in counts.items() if count >= least)
    terms = sorted(term for _, term in ranked[:most])
    rare = {term for term in terms if term and counts[term] < SHARED}
    hashes, first = np.array([*map(_hash, rare)], int), max(_ROOM * len(rare), _FEWEST_BUCKETS)
    n_buckets = max(range(first, first + _TRIES), key=lambda n: len(np.unique(hashes % n)))
    kept = dict.fromkeys(_bucket(term, n_buckets) if term in rare else term for term in terms)
    # In a long list, the order of the terms would tell what each bucket stands for.
    return sorted(kept) if len(kept) > _FEW else list(kept), n_buckets * bool(rare)


def count(documents: list[list[str]], terms: list[str], n_buckets: int) -> sp.csr_array:
    """How often each document has each of the chosen terms."""
    if not terms:
        return sp.csr_array((len(documents), 0))
    known = set(terms)

    def kept(document: list[str]) -> Any:
        return [
            t if t in known or not (t and n_buckets) else _bucket(t, n_buckets) for t in document
        ]

    counter = CountVectorizer(analyzer=kept, vocabulary=terms, dtype=np.float64)
    return sp.csr_array(counter.transform(documents))


def rare_names(counts: Counter[str], terms: list[str], n_buckets: int) -> dict[str, str]:
    """For each bucket among the terms, its commonest term."""
    known, rising = set(terms), reversed(counts.most_common() if n_buckets else [])
    names = {_bucket(term, n_buckets): term for term, _ in rising if term and term not in known}
    return {bucket: name for bucket, name in names.items() if bucket in known}


def _hash(term: str) -> int:
    return zlib.crc32(term.encode(errors="replace"))


def _bucket(term: str, n_buckets: int) -> str:
    return f"#{_hash(term) % n_buckets}"
