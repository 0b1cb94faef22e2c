"""Fitting the joint model to the calibration rows, by the likelihood of their label sets.

A set that was seen ``count`` times, where independent labels would have given it ``expected``
times, gets ``log boost = b₀ + b₁ log count − b₂ log expected``. The fit starts from independent
labels with a mild boost, and penalises each move from there. It runs on the host, which takes less
time than compiling it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit, logsumexp

from mlemb.blend.calibration import Calibration
from mlemb.blend.set_sums import set_sums
from mlemb.blend.stacking import mean_loss
from mlemb.members import Sample
from mlemb.methods._shared import distinct_sets
from mlemb.methods.mincost.joint import Joint
from mlemb.training.data import as_labels, pad_rows

_MOST_SETS, _MOST_ROWS, _MOST_CELLS, _STEPS, _WORSE = 1024, 4096, 2**21, 12, 1.005
# A move of 1 changes its term by this much, so a term with a small scale needs more evidence.
_SLOPE, _RARITY, _SPREAD, _SIZE, _BIAS = 0.25, 0.25, 0.25, 2.0, 0.22
_BOOST_START, _BOOST_SCALES = np.array([-1.0, 1.0, 0.7]), np.array([2.0, 0.5, 0.5])


def fit(calibration: Calibration, sample: Sample | None) -> tuple[Joint, float]:
    """The joint model, which boosts the sets of ``sample``, and its log loss over the stack's.

    If it does no better than independent labels, it is those. Single labels keep the stack's
    probabilities if its own are clearly worse.
    """
    problem = _Problem.of(calibration, sample)
    weights, n_moves = problem.weights, problem.n_moves
    # The rows' slopes tell the curvature, and in its units a few steps suffice.
    slopes = problem.evaluate(np.zeros(n_moves))[1]
    basis = np.linalg.inv(np.linalg.cholesky(slopes.T * weights @ slopes + np.eye(n_moves))).T

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes, _ = problem.evaluate(moves := basis @ point)
        return weights @ losses + moves @ moves / 2, (weights @ slopes + moves) @ basis

    options = {"maxfun": _STEPS, "gtol": 0.05}
    moves = (
        basis
        @ minimize(objective, np.zeros(n_moves), method="L-BFGS-B", jac=True, options=options).x
    )
    (losses, _, p), counted = problem.evaluate(moves), weights[:, None] * problem.known
    alone = mean_loss(problem.logits, problem.truth, counted)
    if (together := weights @ losses / (counted.sum() or 1)) >= alone:
        zero = problem.joint(0 * moves)
        no_boosts = None if zero.sets is None else np.full_like(zero.log_boosts, -1e30)
        return zero.replace(log_boosts=no_boosts), 1.0
    marginal = mean_loss(logit(p.clip(1e-7, 1 - 1e-7)), problem.truth, counted)
    has_marginals = bool(sample is not None and marginal < _WORSE * alone)
    return problem.joint(moves).replace(has_marginals=has_marginals), float(together / alone)


@dataclass(frozen=True)
class _Problem:
    """Some calibration rows, and for each group of the model's numbers the terms that move it.

    Attributes:
        n_others: Each row's number of true labels that are no candidates.
        base: The log odds about which the slope turns those of each label.
        shifts: What each move adds to the labels' log odds, shape ``(moves, K)``,
        sizes: and to the log weights of the sizes.
        sets: The boosted sets, shape ``(U, K)``,
        terms: and the terms of their log boosts, shape ``(3, U)``.
        corrections: What each row takes off the log count of its own set, shape ``(n, U)``.
    """

    n_labels: int
    logits: Any
    truth: Any
    known: Any
    weights: Any
    n_others: Any
    rest: Any
    base: Any
    shifts: Any
    sizes: Any
    sets: Any
    terms: Any
    corrections: Any

    @classmethod
    def of(cls, rows: Calibration, sample: Sample | None) -> "_Problem":
        (n, width), n_labels, counts = (
            rows.indices.shape,
            rows.labels.shape[1],
            (rows.labels == 1).sum(1),
        )
        known = (rows.truth >= 0) | (rows.indices == n_labels)
        usual = np.quantile(counts / np.maximum(known.mean(1), 0.25), 0.998, method="higher")
        # A decision's work grows with the cube of the largest size, so one odd row must not set it.
        largest = min(int(usual + 11) // 8 * 8, n_labels)
        most = np.clip(
            _MOST_CELLS // (4 * width + largest**2 + _MOST_SETS * bool(sample)),
            _MOST_ROWS // 8,
            _MOST_ROWS,
        )
        kept = np.linspace(0, n - 1, min(n, most)).astype(int)
        rows, known, counts = rows.take(kept), known[kept], counts[kept]
        logits, truth, weights = (
            rows.logits.astype(float),
            rows.truth == 1,
            rows.weights * (counts <= largest),
        )
        n_others = np.minimum(counts - truth.sum(1), largest)
        shared = n_labels, logits, truth, known, weights, n_others
        rest, sizes = np.float32(weights @ n_others / weights.sum()), _SIZE * np.eye(largest + 1)
        if sample is None:
            return cls(
                *shared,
                rest,
                0.0,
                np.ones((1, 1)),
                sizes,
                np.zeros((0, width)),
                np.zeros((3, 0)),
                0.0,
            )
        base, mean_size = logit(sample.prior), sample.prior.sum()
        shifts = np.vstack([np.ones(width), _RARITY * (base - base.mean()), _BIAS * np.eye(width)])
        spread = _SPREAD * (np.arange(largest + 1) - mean_size) ** 2 / (1 + mean_size)
        sets, seen, own = _count_sets(sample, largest)
        # The rows may be a sample of those that the sets were counted in.
        log_p = logits @ sets.T + log_expit(-logits).sum(1, keepdims=True)
        expected = logsumexp(log_p, 0, b=weights[:, None] * max(seen.sum() / weights.sum(), 1))
        # A set must not be boosted by the row that it is scored on.
        is_own = (1 - 2.0 * truth) @ sets.T + truth.sum(1, keepdims=True) == 0
        left = seen - is_own * own[kept, None]
        corrections = np.where(left > 1e-3, np.log(seen / np.maximum(left, 1e-3)), np.inf)
        terms = np.stack([np.ones(len(seen)), np.log(seen), -expected])
        return cls(
            *shared, rest, base, shifts, np.vstack([sizes, spread]), sets, terms, corrections
        )

    @property
    def largest(self) -> int:
        return int(self.sizes.shape[1]) - 1

    @property
    def n_moves(self) -> int:
        return 1 + len(self.shifts) + len(self.sizes) + 3

    def numbers(self, moves: np.ndarray) -> tuple[Any, ...]:
        """The slope, the offsets, the log weights of the sizes, and b₀, b₁ and b₂."""
        turn, shifts, sizes, b = np.split(moves, np.cumsum([1, len(self.shifts), len(self.sizes)]))
        offsets = shifts @ self.shifts - _SLOPE * turn[0] * self.base
        log_weights = np.clip(sizes @ self.sizes, -20, 20)
        return 1 + _SLOPE * turn[0], offsets, log_weights, _BOOST_START + _BOOST_SCALES * b

    def joint(self, moves: np.ndarray) -> Joint:
        slope, offsets, log_weights, b = (np.float32(each) for each in self.numbers(moves))
        if not (count := len(self.sets)):
            return Joint(self.n_labels, slope, offsets.mean(), log_weights, self.rest)
        # Rounded up, so that splits of one data set share a program.
        room = min(2**self.n_labels, max(256, 2 ** (count - 1).bit_length()))
        boosts = np.append(b @ self.terms, [-1e30] * (room - count)).astype(np.float32)
        sets = pad_rows(self.sets > 0, room)
        return Joint(self.n_labels, slope, offsets, log_weights, self.rest, sets, boosts)

    def evaluate(self, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's loss, that loss's slope along each move, and the labels' probabilities.

        The loss is the log of the sum over all sets, less that over those that agree with the row.
        """
        slope, offsets, log_weights, b = self.numbers(moves)
        z, known = np.clip(slope * self.logits + offsets, -30, 30), self.known
        is_seen, taken = np.isfinite(self.corrections), np.nan_to_num(self.corrections, posinf=0)
        log_sets = (
            z @ self.sets.T + log_expit(-z).sum(1, keepdims=True) + b @ self.terms - b[1] * taken
        )
        log_known = np.sum(log_expit(np.where(self.truth, z, -z)), 1, where=known)
        agrees = (known - 2.0 * self.truth) @ self.sets.T + self.truth.sum(1, keepdims=True) == 0
        shared = np.exp(log_weights), self.sets
        every = set_sums(
            expit(z),
            0 * self.truth,
            0 * self.n_others,
            self.rest,
            np.where(is_seen, log_sets, -np.inf),
            *shared,
        )
        given = np.where(is_seen & agrees, log_sets - log_known[:, None], -np.inf)
        own = set_sums(expit(z) * ~known, self.truth, self.n_others, 0.0, given, *shared)
        total, labels, sizes, sets = (a - b for a, b in zip(every, own, strict=True))
        boosts = sets @ self.terms.T - np.outer(np.sum(sets * taken, 1), [0, 1, 0])
        turn = _SLOPE * np.sum(labels * (self.logits - self.base), 1)
        shifts = labels @ np.broadcast_to(self.shifts, (len(self.shifts), z.shape[1])).T
        slopes = np.column_stack([turn, shifts, sizes @ self.sizes.T, boosts * _BOOST_SCALES])
        return total - log_known, slopes, every[1]


def _count_sets(sample: Sample, largest: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The commonest known sets, their counts, and what each calibration row's group added."""
    labels = as_labels(sample.labels)
    sets, which = distinct_sets(labels == 1)
    counted = sample.weights * ~np.isnan(labels).any(1) * (sets.sum(1) <= largest)[which]
    groups = np.arange(len(which)) if sample.groups is None else sample.groups
    same = np.unique(groups.astype(np.int64) * len(sets) + which, return_inverse=True)[1]
    counts = np.bincount(which, counted)
    kept = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_SETS)]
    return (
        sets[kept].astype(float),
        counts[kept],
        np.bincount(same, counted)[same][sample.fold >= 0],
    )
