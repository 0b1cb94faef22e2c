"""Labels that come with rules, as those of Clus's hierarchical attribute do."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from mlemb.data.dataset import as_labels, zero_labels
from mlemb.data.errors import DataError, show
from mlemb.rules import Rules

_ROOT = "root"


def checked_rules(implies: Any = (), excludes: Any = ()) -> Rules | None:
    """A file's rules, or None without any."""
    try:
        return Rules(implies, excludes) if implies or excludes else None
    except ValueError as error:
        raise DataError(str(error)) from None


def read_clus(
    declared: Iterable[str], values: list[str], codes: np.ndarray
) -> tuple[np.ndarray, list[str], Rules | None]:
    """The labels with all their ancestors, their names and their rules.

    Args:
        declared: The hierarchy: paths such as ``a/b/c``, or ``parent/child`` edges.
        values: What the rows hold: labels joined by ``@``.
        codes: Each row's position in ``values``, or NaN if its labels are unknown.
    """
    names, implies = _hierarchy([entry.split("/") for entry in declared if entry])
    columns = {name: column for column, name in enumerate(names)}
    sets = zero_labels(len(values), len(names))
    for row, value in zip(sets, values, strict=True):
        for name in set(map(str.strip, value.split("@"))) - {"", _ROOT}:
            if name not in columns:
                raise DataError(f"the label {show(name)} is not in the declared hierarchy")
            row[columns[name]] = 1
    rules = checked_rules(implies)
    Y = (rules.complete(sets, names) if rules else sets)[np.nan_to_num(codes).astype(int)]
    unknown = np.isnan(codes)[:, None]
    return as_labels(np.where(unknown, np.nan, Y) if unknown.any() else Y), names, rules


def _hierarchy(entries: list[list[str]]) -> tuple[list[str], list[tuple[str, str]]]:
    """In a list of edges, some edge starts at the root or goes on from the end of another."""
    firsts, lasts = {entry[0] for entry in entries}, {entry[-1] for entry in entries}
    are_edges = all(len(entry) == 2 for entry in entries) and firsts & (lasts | {_ROOT})
    chains = entries if are_edges else [list(accumulate(e, "{}/{}".format)) for e in entries]
    chains = [[name for name in chain if name != _ROOT] for chain in chains]
    names = list(dict.fromkeys(name for chain in chains for name in chain))
    return names, [(child, parent) for chain in chains for parent, child in pairwise(chain)]
