"""Which members a blend has and which rows calibrate it, decided once from the data's size."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlemb.blend import timing
from mlemb.members import Sample
from mlemb.members.proposers import FEW_LABELS
from mlemb.methods.mincost.distribution import SHORTLIST

# Every switch by size. All other numbers of the blend are caps, which work approaches gradually.
#
#   Past                                 What changes
#   FEW_LABELS labels, on raw text       Members propose candidates
#   MANY_LABELS labels                   The same on sparse rows, and past MANY_CELLS on any
#   SHORTLIST labels                     No set is boosted, and sums run over the likeliest labels
#   kernel.MOST_ROWS rows                One kernel, whose width is searched, replaces the others
#   kernel.MOST_FEATURES features        The kernels are all Gaussian and unweighted
MANY_LABELS, MANY_CELLS = 1024, 2**25

PROPOSING = ("dual", "index", "names")
_FOLDS, _LARGEST_FOLD, _FEWEST_ROWS = 4, 8192, 512
# The stack is fitted on this many cells and between so many rows; the reranker on so many rows.
_CALIBRATED_CELLS, _CALIBRATION_ROWS, _RERANKED_ROWS = 2**21, (1024, 16384), 2048
_MOST_UNEVEN = 2.5


class Size(NamedTuple):
    """What a plan knows of the data.

    Attributes:
        n_rows: The number of rows,
        n_labels: of labels,
        n_columns: of features beside any text,
        n_entries: of those that are not 0 in a row,
        n_characters: and of a row's characters, on average.
        has_text: Whether the rows hold raw text,
        has_embedding: whether a frozen model embeds it,
        has_names: and whether any label has words to compare it with.
        has_unknown: Whether any label is unknown.
        fine_tunes: Whether a transformer is to be trained.
    """

    n_rows: int
    n_labels: int
    n_columns: int
    n_entries: float
    n_characters: float = 0
    has_text: bool = False
    has_embedding: bool = False
    has_names: bool = False
    has_unknown: bool = False
    fine_tunes: bool = False

    @property
    def is_sparse(self) -> bool:
        """Whether most of a row's features are 0."""
        return self.n_entries < self.n_columns / 5

    @property
    def has_terms(self) -> bool:
        """Whether the rows hold words, or sparse features, to look labels up by."""
        return self.has_text or self.is_sparse


@dataclass(frozen=True, repr=False)
class Plan:
    """How a blend is fitted: each member without each fold, to calibrate it, and then on all rows.

    Attributes:
        members: The members' names.
        n_rows: How many rows are used.
        n_folds: How many folds are held out in turn. Their rows are the calibration rows.
        fold_size: About how many rows each has. A group or a row's duplicates are never split.
        boosts_sets: Whether the joint model favours the label sets that it has seen.
        reasons: Why, in sentences.
    """

    members: tuple[str, ...]
    n_rows: int
    n_folds: int
    fold_size: int
    boosts_sets: bool
    reasons: tuple[str, ...]

    @property
    def proposes(self) -> bool:
        """Whether members propose each row's candidates. If not, every label is one."""
        return "dual" in self.members

    @property
    def n_calibration_rows(self) -> int:
        """About how many rows weigh and calibrate the members."""
        return min(self.n_folds * self.fold_size, self.n_rows)

    def __repr__(self) -> str:
        lines = [
            f"members: {', '.join(self.members)}",
            f"rows: {self.n_rows:,}",
            f"folds: {self.n_folds} of about {self.fold_size:,} rows",
            f"calibration rows: about {self.n_calibration_rows:,}",
        ]
        return "\n".join([*lines, *(f"- {reason}" for reason in self.reasons)])

    def folds(self, sample: Sample, seed: int) -> np.ndarray:
        """The fold of each row, or -1 for one that is never held out."""
        n = len(sample.weights)
        ids = np.arange(n) if sample.groups is None else sample.groups
        distinct, which = np.unique(ids, return_inverse=True)
        count = min(max(round(n / self.fold_size), self.n_folds), len(distinct))
        parts = np.random.default_rng(seed).permutation(len(distinct))[which] % count
        # A fold of one huge group would leave the members too little to learn from.
        errors = np.abs(np.log(np.bincount(parts) * count / n))
        if self.n_folds == 1 and errors.min() > np.log(_MOST_UNEVEN):
            raise ValueError(
                f"One row in {count} must be held out to calibrate the fit. That takes finer "
                f"groups: one fold has {np.bincount(parts).max():,} of {n:,} rows."
            )
        places = np.argsort(np.argsort(errors, kind="stable"))
        return np.where(places < self.n_folds, places, -1)[parts]


def are_very_many(shape: tuple[int, ...]) -> bool:
    """Whether labels of this shape are too many to score each for every row."""
    return len(shape) == 2 and shape[1] > MANY_LABELS and math.prod(shape) > MANY_CELLS


def make_plan(
    size: Size,
    members: Sequence[str] | None = None,
    *,
    fits_once: bool = False,
    seconds: float | None = None,
) -> Plan:
    """The plan for data of this size.

    Args:
        size: The data.
        members: The names of the user's own choice, if any.
        fits_once: Whether one of them is too costly to fit for each fold.
        seconds: The time allowed. Only with this does the machine's speed play a part.
    """
    chosen, why = (members, "The members were given.") if members else usual_members(size)
    proposes = "dual" in chosen
    wanted = int(np.clip(_CALIBRATED_CELLS // size.n_labels, *_CALIBRATION_ROWS))
    wanted = _RERANKED_ROWS if proposes else wanted
    fold_size = min(math.ceil(size.n_rows / _FOLDS), _LARGEST_FOLD if proposes else wanted // 2)
    n_folds = min(math.ceil(wanted / fold_size), _FOLDS)
    how = f"Folds are held out until the stack has {wanted:,} rows, or all of them."
    if fits_once:
        n_folds, fold_size = 1, max(min(size.n_rows // 5, 1000), size.n_rows // 10, 1)
        how = "A member is fitted only once, so one fold is held out."
    boosts_sets = not proposes and size.n_labels <= SHORTLIST
    plan = Plan(tuple(chosen), size.n_rows, n_folds, fold_size, boosts_sets, (why, how))
    if seconds is None:
        return plan
    allowed = seconds * (speed := timing.speed())
    for cheaper, change in _cheaper(plan, may_drop=not members):  # noqa: B007
        if (needed := timing.estimate(cheaper, size)) <= allowed:
            break
    else:
        warnings.warn(
            f"time_limit cannot be kept: the quickest fit takes about {needed / speed:.0f} s.",
            stacklevel=2,
        )
    reasons = plan.reasons if cheaper == plan else (why,)
    return replace(cheaper, reasons=(*reasons, f"For the time limit, {change}."))


def usual_members(size: Size) -> tuple[list[str], str]:
    """The default members, those that add most for their time first, and why these."""
    most = FEW_LABELS if size.has_text else MANY_LABELS if size.is_sparse else math.inf
    is_many = size.n_labels > most or are_very_many(size[:2])
    if is_many and not (size.has_unknown or size.fine_tunes):
        members = ["dual"] + ["index"] * size.has_terms + ["names"] * size.has_text
        members += ["forest"] * bool(size.n_columns and (size.has_text or not size.is_sparse))
        return members, f"Of {size.n_labels:,} labels, members propose some for each row."
    for_matrix = ["kernel", "network"] * bool(size.n_columns or size.has_embedding)
    for_matrix += ["boosting", "forest"] * bool(size.n_columns)
    if not size.has_text:
        members = ["transformer"] * size.fine_tunes + for_matrix
        return members, f"Each of {size.n_labels:,} labels is scored for every row of numbers."
    for_names = ["mentions"] * size.has_names + ["meanings"] * (size.has_names & size.has_embedding)
    members = [*["transformer"] * size.fine_tunes, "ngrams", *for_names, *for_matrix, "keywords"]
    return members, f"Each of {size.n_labels:,} labels is scored for every text."


def _cheaper(plan: Plan, may_drop: bool) -> Iterator[tuple[Plan, str]]:
    """The plan, and then ever quicker ones, each with what it gives up."""
    yield plan, "nothing had to change"
    plan, changes = replace(plan, n_folds=1), "one fold is held out"
    yield plan, changes
    members = plan.members
    while may_drop and len(plan.members) > 1 and plan.members[-1] not in PROPOSING:
        plan = replace(plan, members=plan.members[:-1])
        left_out = ", ".join(members[len(plan.members) :])
        changes = f"one fold is held out, the blend goes without {left_out}"
        yield plan, changes
    while (n_rows := plan.n_rows * 4 // 5) >= _FEWEST_ROWS:
        plan = replace(plan, n_rows=n_rows, fold_size=min(plan.fold_size, n_rows // _FOLDS))
        yield plan, f"{changes}, and a sample of the rows is used"
