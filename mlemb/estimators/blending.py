"""The host's part in fitting a blend: its rows, its jobs, and putting the results together."""

from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from typing import Any

import jax
import joblib
import numpy as np

from mlemb.estimators.fit import Decoder, Evidence, Goal, Job, finite
from mlemb.features.text import Views
from mlemb.members import Sample, copies
from mlemb.members.boosting import Boosting
from mlemb.members.forest import Forest
from mlemb.members.host import FOLDS, HostMember
from mlemb.members.rows import apply, in_parts, on_device, view
from mlemb.members.rows import evidence as evidence_of
from mlemb.methods import mincost
from mlemb.methods.mincost import combining
from mlemb.methods.mincost.combining import OutOfFold
from mlemb.methods.mincost.members import cross_fit
from mlemb.methods.mincost.recall import Recall, TextRecall
from mlemb.rules import Graph
from mlemb.training import TrainingData
from mlemb.training.data import bucket, pad_rows

_FEWEST_GROUPS = 4
# From this many rows on, a member that fits once leaves out a tenth of them and not a fifth.
_MANY_ROWS = 5000
_MOST_UNEVEN = 2.5
_STRENGTHS = np.logspace(-1.5, 2, 15)
# With sparse labels, the members never learn from the rows that judge them. So those are few.
_JUDGED_CELLS, _FEWEST_JUDGED, _JUDGED_ONE_IN = 2**23, 256, (10, 40)
_RECALLED_LABELS = 2**22
# On more cells than this, compiling hardly counts, and two fits at once take too much memory.
_SMALL_DATA = 2**24


@dataclass(frozen=True)
class LeastCost(Decoder):
    """Stacks the evidence, models the label sets, and takes the one of least expected cost.

    Attributes:
        model: The stack and the joint model, without members.
        columns: The member behind each column of the stack.
        out_of_fold: How the members and the stack did on training rows that they had not seen.
    """

    model: mincost.Model
    columns: list[str]
    out_of_fold: OutOfFold | None = None

    def probabilities(self, evidence: Evidence, rules: Graph | None = None) -> np.ndarray:
        """Each label's probability, strictly between 0 and 1."""
        found = finite(self._run(mincost.probabilities, evidence, rules))
        return np.clip(found.astype(float), 1e-12, 1 - 1e-12)

    def decide(self, evidence: Evidence, goal: Goal) -> tuple[np.ndarray, np.ndarray]:
        """The best sets, and their expected costs."""
        limits = {"min_labels": goal.min_labels, "max_labels": goal.max_labels}
        labels, risks = self._run(mincost.decide, evidence, goal.rules, goal.cost, **limits)
        return checked_decision(labels, risks, goal)

    def scores(self, evidence: Evidence, goal: Goal) -> np.ndarray:
        """Each label's probability, less 1 where it is not in the best set."""
        return self.probabilities(evidence, goal.rules) - ~self.predict(evidence, goal)

    def top_k(self, evidence: Evidence, goal: Goal, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest labels, and their probabilities."""
        return best_first(self.probabilities(evidence, goal.rules), k)

    def predict(self, evidence: Evidence, goal: Goal) -> np.ndarray:
        """The best sets."""
        return self.decide(evidence, goal)[0]

    def best_sets(self, evidence: Evidence, goal: Goal, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The best set and its runners-up, with their expected costs."""
        limits = {"min_labels": goal.min_labels, "max_labels": goal.max_labels}
        return self._run(mincost.best_sets, evidence, goal.rules, goal.cost, k=k, **limits)

    def _run(
        self, function: Any, evidence: Evidence, rules: Graph | None, *others: Any, **static: Any
    ) -> Any:
        # A dropped member's columns stay, as zeros, so that one program serves whichever are kept.
        shape = next(iter(evidence.values())).shape[:2]
        columns = np.zeros((*shape, len(self.columns)), np.float32)
        for name, found in evidence.items():
            columns[..., np.equal(self.columns, name)] = np.atleast_3d(found)
        model = on_device(self.model).replace(rules=rules)
        return apply(function, model, columns, *others, **static)


def checked_decision(labels: Any, risks: Any, goal: Goal) -> tuple[np.ndarray, np.ndarray]:
    """Sets and their expected costs, unless the goal could not be met."""
    if goal.rules is not None and goal.min_labels and np.isposinf(risks).any():
        raise ValueError(f"No set of min_labels={goal.min_labels} was found that the rules allow.")
    return labels, finite(risks)


def best_first(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns of each row's ``k`` highest scores, and those. Of equals, the first."""
    columns = np.argsort(-scores, 1, kind="stable")[:, :k]
    return columns, np.take_along_axis(scores, columns, 1)


def jobs(members: dict[str, Any], sample: Sample, seed: int, data_parallel: bool) -> dict[str, Job]:
    """One job for each member that runs in JAX."""
    if sample.groups is not None and (count := len(np.unique(sample.groups))) < _FEWEST_GROUPS:
        raise ValueError(
            f"Whole groups are held out in turn, which takes at least {_FEWEST_GROUPS}, but groups "
            f"has {count}. Use finer groups, or none."
        )
    if all(isinstance(member, HostMember) for member in members.values()):
        return {}
    sample, _, judged = _arranged(members, sample, seed)
    data = _to_data(sample.replace(X=view(sample.X)))
    prepared = {
        name: member.prepare(data).replace(data_parallel=data_parallel)
        for name, member in members.items()
        if not isinstance(member, HostMember)
    }
    return {name: Job(cross_fit, seed, (member, judged), data) for name, member in prepared.items()}


def with_trees(
    work: Callable[[], dict[str, Any]], members: dict[str, Any], sample: Sample, seed: int
) -> dict[str, Any]:
    """The results of JAX's ``work``, and on small data of the trees, which grow meanwhile."""
    trees = {name: each for name, each in members.items() if type(each) in (Forest, Boosting)}
    n_cells = len(sample.weights) * (sample.X.shape[1] + sample.labels.shape[1])
    if not trees or n_cells > _SMALL_DATA or joblib.effective_n_jobs(-1) == 1:
        return work()
    rows = _arranged(members, sample, seed)[0].replace(X=view(sample.X))
    # Unlike an executor, this pool does not make an interrupted fit wait for its thread.
    with ThreadPool(1) as pool:
        grown = {name: pool.apply_async(m.cross_fit, (seed, rows)) for name, m in trees.items()}
        return work() | {name: result.get() for name, result in grown.items()}


def assemble(
    members: dict[str, Any], sample: Sample, seed: int, results: dict[str, Any]
) -> tuple[dict[str, Any], LeastCost]:
    """Fit the host's members, and then the stack and the joint model to all evidence."""
    sample, found, rows = _arranged(members, sample, seed)
    data, fitted, evidence = _labels_of(sample), {}, {}
    for name, member in members.items():
        if sample.has_sparse_labels or _fits_once(member):
            fitted[name], evidence[name] = _fit_once(member, seed, sample, rows)
        elif isinstance(member, HostMember):
            fitted[name], everywhere = results.get(name) or member.cross_fit(
                seed, sample.replace(X=view(sample.X, member.view))
            )
            evidence[name] = pad_rows(everywhere, data.n_rows)[rows]
        else:
            fitted[name], evidence[name] = results[name]
        _check_evidence(name, evidence[name], data.take(rows))
    options = {"are_copies": found is not None, "may_drop": True}
    combined = combining.combine(jax.random.key(seed), evidence, data, rows, **options)
    stack, joint, judged = jax.device_get(combined)
    columns = [name for name, each in evidence.items() for _ in np.atleast_3d(each).T]
    fitted = {
        name: each for name, each in fitted.items() if stack.used[np.equal(columns, name)].any()
    }
    real = rows < len(sample.weights)
    rows, judged = rows[real], judged.take(real)
    # The table of copies would hold every label of every row.
    found = None if sample.has_sparse_labels else found
    if found is not None and isinstance(sample.X, Views):
        found = copies.find(sample.replace(X=sample.X.identity, groups=None))
    if found is not None:
        fitted["copies"], strength = _recall(found, sample, rows, judged.probabilities)
        stack, columns = stack.replace(strength=strength), [*columns, "copies", "copies"]
    decoder = LeastCost(
        mincost.Model((), None, stack, joint), columns, judged.replace(rows=sample.positions[rows])
    )
    return fitted, decoder


def _arranged(
    members: dict[str, Any], sample: Sample, seed: int
) -> tuple[Sample, copies.Copies | None, np.ndarray]:
    """The rows with their groups, the copies among them, and the rows to fit the stack on."""
    found = copies.find(sample.replace(X=view(sample.X)))
    sample = copies.grouped(sample, found, seed)
    rows, n = combining.judged_rows(seed, _labels_of(sample)), len(sample.weights)
    judged, count = None, len(rows)
    if sample.has_sparse_labels:
        most = max(_JUDGED_CELLS // sample.labels.shape[1], _FEWEST_JUDGED)
        one_in = max(np.clip(n // _FEWEST_JUDGED, *_JUDGED_ONE_IN), n // most)
        n_groups = n if sample.groups is None else len(np.unique(sample.groups))
        judged, count = _one_fold(sample, seed, min(one_in, n_groups)), 2 * most
    elif any(map(_fits_once, members.values())):
        judged = _one_fold(sample, seed, FOLDS if n < _MANY_ROWS else 2 * FOLDS)
    elif isinstance(sample.X, Views) and len(rows) < n:
        # A fit on text is costly. With the sample in few folds, the others need no fit.
        judged = sample.folds(seed, FOLDS) < max(round(FOLDS * len(rows) / n), 1)
    if judged is not None:
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(judged))[:count]
    return sample.replace(judged=np.isin(np.arange(n), rows)), found, rows


def _fits_once(member: Any) -> bool:
    return isinstance(member, HostMember) and member.fits_once


def _fit_once(member: Any, seed: int, sample: Sample, rows: np.ndarray) -> tuple[Any, np.ndarray]:
    """The member, fitted without some rows and their groups, and its evidence for those rows."""
    sample, judged = sample.replace(X=view(sample.X, member.view)), sample.judged
    unseen = judged if sample.groups is None else np.isin(sample.groups, sample.groups[judged])
    fitted = member.fit(seed, sample.take(~unseen))
    width = 8 * sample.labels.shape[1]
    return fitted, in_parts(lambda part: evidence_of(fitted, part), sample.X[rows], width)


def _one_fold(sample: Sample, seed: int, count: int) -> np.ndarray:
    """The rows of the fold whose size is nearest to an even share, which groups may upset."""
    folds = sample.folds(seed, count)
    sizes = np.bincount(folds)
    errors = np.abs(np.log(sizes * count / len(folds)))
    if errors.min() > np.log(_MOST_UNEVEN):
        raise ValueError(
            f"One row in {count} must be held out to judge the fit. That takes finer groups: "
            f"one fold has {sizes.max():,} of {len(folds):,} rows."
        )
    return folds == errors.argmin()


def _labels_of(sample: Sample) -> TrainingData:
    if sample.has_sparse_labels:
        weights = (sample.weights / sample.weights.mean()).astype(np.float32)
        return TrainingData(None, sample.labels == 1, None, weights, sample.groups)  # type: ignore[arg-type, call-arg]
    return _to_data(sample.replace(X=np.zeros((len(sample.weights), 0))))


def _to_data(sample: Sample) -> TrainingData:
    data = combining.with_mean_weight_one(sample.to_data())
    groups = None if sample.groups is None else sample.groups.astype(np.int32)
    return data.replace(groups=pad_rows(groups, data.n_rows))


def _recall(
    found: copies.Copies, sample: Sample, rows: np.ndarray, probabilities: np.ndarray
) -> tuple[Recall, float]:
    """The table of distinct rows, and how many copies the stack's own opinion is worth."""
    _, first, which, sizes = np.unique(found.originals, True, True, True)
    # The copies of a row share their number of votes by their weights.
    shares = sample.weights * (sizes / np.bincount(which, sample.weights))[which]
    given = np.dstack([sample.labels == 1, sample.labels == 0])
    votes = given * shares.astype(np.float32)[:, None, None]
    counts = np.zeros((len(first), *votes.shape[1:]), np.float32)
    np.add.at(counts, which, votes)
    # Each judged row is predicted from the stack and its other copies.
    own, others = given[rows], np.maximum(counts[which[rows]] - votes[rows], 0)
    prior = np.dstack([probabilities, 1 - probabilities])[own]
    agreeing, all_copies = others[own], others.sum(-1)[own.any(-1)]
    chances = ((k * prior + agreeing + 1e-12) / (k + all_copies) for k in _STRENGTHS)
    fits = [np.log(each) @ votes[rows][own] for each in chances]
    room = min(bucket(len(votes)), max(_RECALLED_LABELS // votes.shape[1], 1024), 16384)
    kept = np.argsort(-sizes, kind="stable")[:room]
    points = np.full((room, found.points.shape[1]), np.inf, np.float32)
    points[: len(kept)] = found.points[first[kept]]
    cls = TextRecall if isinstance(sample.X, Views) else Recall
    member = cls(found.projection, points, pad_rows(counts[kept], room), found.radius)
    return member, float(_STRENGTHS[np.argmax(fits)])


def _check_evidence(name: str, evidence: np.ndarray, data: TrainingData) -> None:
    if evidence.shape[:2] != data.labels.shape or evidence.ndim > 3:
        raise ValueError(
            f"The member {name!r} must give one number for each row and each of {data.n_labels} "
            f"labels, but its evidence has shape {evidence.shape}."
        )
    if not np.isfinite(evidence[data.weights > 0]).all():
        raise ValueError(
            f"The evidence of the member {name!r} is not finite. Can it take unknown labels (NaN)? "
            "If the features are very large, rescale them, or fit with scale=True."
        )
