"""Which members a blend has and which rows calibrate it, decided once."""

import math
from typing import NamedTuple

import jax
import numpy as np

from mlemb.members import Sample

_FEWEST_GROUPS, _FOLDS = 4, 5
# Folds are held out in turn until the stack has the first number of rows. A fold has the second.
_ENOUGH_ROWS, _LARGEST_FOLD = 2048, 8192


class Plan(NamedTuple):
    """How a blend is fitted: without each fold, to calibrate it, and then on all rows.

    Attributes:
        members: The names of those that learn from rows.
        folds: The rows of each fold. Groups and equal rows are never split.
    """

    members: tuple[str, ...]
    folds: tuple[np.ndarray, ...]


def make_plan(sample: Sample, seed: int) -> Plan:
    """The plan for rows of ``TokenFeatures``."""
    rows, n = sample.X.arrays, len(sample.weights)
    groups = _equal_rows(rows) if sample.groups is None else sample.groups
    if (n_groups := len(np.unique(groups))) < _FEWEST_GROUPS:
        what = "distinct rows" if sample.groups is None else "groups"
        raise ValueError(
            f"Whole groups are held out in turn, which takes at least {_FEWEST_GROUPS}, but there "
            f"are {n_groups} {what}."
        )
    count = min(max(_FOLDS, math.ceil(n / _LARGEST_FOLD)), n_groups)
    fold_of = sample.replace(groups=groups).folds(seed, count)
    # A fold of one huge group would leave its members too little to learn from, so it comes last.
    order = np.argsort(np.abs(np.bincount(fold_of) - n / count), kind="stable")
    folds = [np.flatnonzero(fold_of == fold)[: 2 * _LARGEST_FOLD] for fold in order]
    used = np.searchsorted(np.cumsum([len(fold) for fold in folds]), _ENOUGH_ROWS) + 1
    has_terms = isinstance(rows, dict) and "terms" in rows
    return Plan(("dual", "index") if has_terms else ("dual",), tuple(folds[:used]))


def _equal_rows(rows: object) -> np.ndarray:
    """A number for each row, which only equal rows share."""
    leaves = jax.tree.leaves(rows)
    digests = [hash(b"".join(part.tobytes() for part in row)) for row in zip(*leaves, strict=True)]
    # Python's hashes differ between processes, so each row goes by the first one that equals it.
    _, first, which = np.unique(digests, return_index=True, return_inverse=True)
    return first[which]
