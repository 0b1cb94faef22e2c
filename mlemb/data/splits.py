"""Cross-validation folds that keep every label's share."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length, check_random_state

from mlemb.data.dataset import present_and_unknown


class IterativeStratifiedKFold(BaseCrossValidator):
    """K folds of equal size in which each label is spread as evenly as possible.

    This is iterative stratification (Sechidis, Tsoumakas and Vlahavas, 2011), with two changes: a
    full fold takes no more rows, and a tie goes to the fold that most lacks rows and the row's
    other labels. Rows of one group stay in one fold. An unknown (NaN) label counts as absent.

    Args:
        n_splits: The number of folds, at least 2.
        random_state: The seed. None or a ``RandomState`` is drawn from once, here, so that every
            call of ``split`` gives the same folds.

    Example:
        >>> Y = np.array([[1, 0], [1, 0], [0, 1], [0, 1]])
        >>> [Y[test].sum(0).tolist() for _, test in IterativeStratifiedKFold(2).split(Y, Y)]
        [[1, 1], [1, 1]]
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(
        self, n_splits: int = 5, *, random_state: int | np.random.RandomState | None = 0
    ) -> None:
        if not isinstance(n_splits, int | np.integer) or n_splits < 2:
            raise ValueError(f"n_splits must be an integer of at least 2, not {n_splits!r}")
        self.n_splits = n_splits
        self.random_state = random_state
        self._seed = check_random_state(random_state).randint(2**31 - 1)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds."""
        return self.n_splits

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the training rows and the test rows of each fold.

        Args:
            X: Features, ``n`` rows. Only their number is used.
            y: Labels, shape ``[n, L]``: 0, 1 or NaN, dense or sparse.
            groups: Optionally one key a row. Rows with equal keys are never separated.
        """
        if y is None:
            raise ValueError("stratifying needs the labels: call split(X, y)")
        check_consistent_length(X, y, groups)
        present, _ = present_and_unknown(y)
        rows = np.arange(present.shape[0])
        group_of = rows if groups is None else _number_groups(groups)
        sizes = np.bincount(group_of)
        if len(sizes) < self.n_splits:
            unit = "rows" if groups is None else "groups"
            raise ValueError(f"cannot make {self.n_splits} folds of {len(sizes)} {unit}")
        membership = sparse.csr_matrix((np.ones(len(rows)), (group_of, rows)))
        fold_of = _assign(membership @ present, sizes, self.n_splits, self._seed)[group_of]
        for fold in range(self.n_splits):
            yield rows[fold_of != fold], rows[fold_of == fold]


def _number_groups(groups: Any) -> np.ndarray:
    import pandas as pd

    if np.ndim(groups) != 1:
        raise ValueError(f"groups must have one key a row, not the shape {np.shape(groups)}")
    numbers, _ = pd.Series(groups).factorize()
    if (numbers < 0).any():
        raise ValueError(f"the group of row {numbers.argmin()} is missing")
    return numbers


def _assign(counts: sparse.csr_matrix, sizes: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """The fold of each group, from its count of each label and its number of rows."""
    random = np.random.RandomState(seed)
    weights = 1 / np.maximum(np.asarray(counts.sum(0))[0], 1)
    held = np.zeros((counts.shape[1], n_folds))
    rows = int(sizes.sum())
    room = [rows // n_folds + (fold < rows % n_folds) for fold in range(n_folds)]
    empty = set(range(n_folds))
    fold_of = np.empty(len(sizes), int)
    luck = random.random_sample((len(sizes), n_folds))
    for done, (group, rarest) in enumerate(_rarest_first(counts, sizes, random)):
        entries = slice(counts.indptr[group], counts.indptr[group + 1])
        labels, amounts = counts.indices[entries], counts.data[entries]
        of_rarest = [0] * n_folds if rarest is None else held[rarest].tolist()
        shares = ((amounts * weights[labels]) @ held[labels]).tolist()
        of_all = [share - free / rows for share, free in zip(shares, room, strict=True)]
        if len(sizes) - done == len(empty):
            choices = list(empty)
        else:
            needed = min(sizes[group], max(room))
            choices = [fold for fold in range(n_folds) if room[fold] >= needed]
        *_, fold = min((of_rarest[f], of_all[f], luck[group, f], f) for f in choices)
        held[labels, fold] += amounts
        room[fold] -= int(sizes[group])
        empty.discard(fold)
        fold_of[group] = fold
    return fold_of


def _rarest_first(
    counts: sparse.csr_matrix, sizes: np.ndarray, random: np.random.RandomState
) -> Iterator[tuple[int, int | None]]:
    """Each group once, with the label that had the fewest rows left when its turn came."""
    by_label = counts.tocsc()
    left = np.asarray(counts.sum(0))[0]
    waiting = np.ones(len(sizes), bool)

    def large_first(groups: np.ndarray) -> list[int]:
        groups = random.permutation(groups)
        return groups[np.argsort(-sizes[groups], kind="stable")].tolist()

    while left.any():
        label = int(np.where(left > 0, left, np.inf).argmin())
        groups = by_label.indices[by_label.indptr[label] : by_label.indptr[label + 1]]
        groups = groups[waiting[groups]]
        waiting[groups] = False
        left -= np.asarray(counts[groups].sum(0))[0]
        yield from ((group, label) for group in large_first(groups))
    yield from ((group, None) for group in large_first(np.flatnonzero(waiting)))
