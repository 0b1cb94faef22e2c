"""The categories, items or words of a column, of which the rare ones are kept only as buckets."""

from collections import Counter

import numpy as np

from mlemb.serving.columns import bucket, checksum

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
    hashes, first = np.array([*map(checksum, rare)], int), max(_ROOM * len(rare), _FEWEST_BUCKETS)
    n_buckets = max(range(first, first + _TRIES), key=lambda n: len(np.unique(hashes % n)))
    kept = dict.fromkeys(bucket(term, n_buckets) if term in rare else term for term in terms)
    # In a long list, the order of the terms would tell what each bucket stands for.
    return sorted(kept) if len(kept) > _FEW else list(kept), n_buckets * bool(rare)


def rare_names(counts: Counter[str], terms: list[str], n_buckets: int) -> dict[str, str]:
    """For each bucket among the terms, its commonest term."""
    known, rising = set(terms), reversed(counts.most_common() if n_buckets else [])
    names = {bucket(term, n_buckets): term for term, _ in rising if term and term not in known}
    return {mark: name for mark, name in names.items() if mark in known}
