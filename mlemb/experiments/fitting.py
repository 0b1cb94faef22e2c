"""Carrying out runs: the host's stages one at a time, and the compiled stage in batches."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from sklearn.pipeline import Pipeline, make_pipeline

from mlemb.data.errors import one_line
from mlemb.estimators.any_model import take
from mlemb.estimators.base import DivergenceError, MultiLabelClassifier, PendingFit
from mlemb.experiments import batching
from mlemb.experiments.identity import digest
from mlemb.experiments.planning import Run
from mlemb.experiments.scoring import Part, score
from mlemb.experiments.timing import Stopwatch
from mlemb.members.rows import for_sklearn


@dataclass
class Attempt:
    """A run under way. Whatever goes wrong in it ends this run alone."""

    run: Run
    keep_model: bool = False
    clock: Stopwatch = field(default_factory=Stopwatch)
    outcome: dict[str, Any] = field(default_factory=dict)
    encoder: Any = None
    estimator: Any = None
    plan: PendingFit | None = None
    model: Any = None
    batch_size: int = 1

    @property
    def job(self) -> Any:
        """The compiled stage, if the fit has exactly one. Only such fits are batched."""
        jobs = list(self.plan.jobs.values()) if self.plan else []
        return jobs[0] if len(jobs) == 1 else None

    def begin(self) -> None:
        """Do all that comes before the jobs. An estimator without stages is fitted here."""
        with self._guarded():
            self.encoder, self.estimator = self.run.new_encoder(), self.run.new_estimator()
            if self.encoder is not None:
                self.encoder.fit(take(self.run.data.X, self.run.split.train))
            with self.clock.running():
                X, Y = self._features(self.run.split.train), self.run.training_labels()
                if type(self.estimator).fit is MultiLabelClassifier.fit:
                    self.plan = self.estimator._begin(X, Y)
                else:
                    self.estimator.fit(X, Y)

    def share_arrays(self, pool: dict[str, Any]) -> None:
        """Let go of each array that the pool has too, and add the others to it."""

        def shared(leaf: Any) -> Any:
            return pool.setdefault(digest(leaf), leaf) if np.ndim(leaf) > 1 else leaf

        assert self.plan is not None
        self.plan = PendingFit(self.plan.features, *jax.tree.map(shared, self.plan[1:]))

    def finish(self) -> tuple[Run, dict[str, Any]]:
        """Do the rest, with the job unless a batch has done it, and let go of the estimator."""
        if not self.outcome:
            with self._guarded():
                if self.plan is not None:
                    with self.clock.running():
                        models = dict.fromkeys(self.plan.jobs, self.model)
                        if self.model is None:
                            models = self.estimator._results(self.plan)
                        self.estimator._finish(self.plan, models)
                self.outcome = {"status": "done", "scores": self._scores()} | self._history()
                if self.keep_model:
                    steps = self.encoder, self.estimator
                    self.outcome["model"] = make_pipeline(*steps) if self.encoder else steps[1]
        self.encoder = self.estimator = self.plan = self.model = None
        times = {"fit_seconds": self.clock.seconds, "compile_seconds": self.clock.compiling}
        return self.run, self.outcome | times | {"batch_size": self.batch_size}

    def _scores(self) -> dict[str, dict[str, float]]:
        def part(rows: Any) -> Part:
            # For integers the mask of known labels is a constant, which XLA is slow to fold.
            truth = self.run.data.Y[rows].astype("float32")
            return Part(self.estimator, self._features(rows), truth, training)

        variant, split = self.run.variant, self.run.split
        training = self.run.data.Y[split.train]
        validation = part(split.validation) if variant.validates else None
        return score(variant.measures, part(split.test), validation, variant.method.tune_threshold)

    def _history(self) -> dict[str, Any]:
        last = self.estimator[-1] if isinstance(self.estimator, Pipeline) else self.estimator
        if not isinstance(last, MultiLabelClassifier) or not hasattr(last, "history_"):
            return {}
        # JSON has no NaN.
        plain = {
            name: [float(v) if np.isfinite(v) else None for v in curve]
            for name, curve in last.history_.items()
        }
        return {"history": plain}

    def _features(self, rows: Any) -> Any:
        X = take(self.run.data.X, rows)
        return for_sklearn(self.estimator, X if self.encoder is None else self.encoder.transform(X))

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            status = "diverged" if isinstance(error, DivergenceError) else "failed"
            self.outcome = {"status": status, "error": f"{type(error).__name__}: {error}"}


def carry_out(
    runs: Sequence[Run], most: int | None, keep_models: bool = False
) -> Iterator[tuple[Run, dict[str, Any]]]:
    """Yield each run with its outcome as soon as it has one. ``most`` caps a batch."""
    waiting: list[Attempt] = []
    pool: dict[str, Any] = {}
    for run in runs:
        fit = Attempt(run, keep_models)
        fit.begin()
        is_batched = fit.job is not None and most != 1 and run.variant.method.batched
        if not is_batched or fit.estimator.callback is not None:
            yield fit.finish()
            continue
        fit.share_arrays(pool)
        waiting.append(fit)
        if 8 * sum(each.size for each in pool.values()) > batching.host_budget():
            yield from _in_groups(waiting, most)
            waiting, pool = [], {}
    yield from _in_groups(waiting, most)


def _in_groups(fits: list[Attempt], most: int | None) -> Iterator[tuple[Run, dict[str, Any]]]:
    # Equal jobs, as of runs that differ only in their regressor, are done once for all of them.
    groups: dict[Any, dict[str, list[Attempt]]] = defaultdict(lambda: defaultdict(list))
    for fit in fits:
        groups[batching.structure(fit.job)][batching.fingerprint(fit.job)].append(fit)
    for group in groups.values():
        yield from (fit.finish() for fit in _in_batches(list(group.values()), most))


def _in_batches(equals: list[list[Attempt]], most: int | None) -> Iterator[Attempt]:
    """Yield each fit, with its job's model unless its batch has failed."""
    jobs = [fits[0].job for fits in equals]
    clock, batcher = Stopwatch(), None
    with _or_singly(), clock.running():
        batcher = batching.Batcher(jobs, most) if sum(map(len, equals)) > 1 else None
    size = batcher.size if batcher else 1
    for start in range(0, len(jobs), size):
        batch, models = equals[start : start + size], None
        with _or_singly(), clock.running():
            models = batcher.fit(jobs[start : start + size]) if batcher else None
        for i, fits in enumerate(batch):
            for fit in fits:
                fit.clock.add_share(clock, len(batch))
                if models:
                    fit.model, fit.batch_size = models[i], len(batch)
                yield fit
        clock = Stopwatch()


@contextmanager
def _or_singly() -> Iterator[None]:
    """If a batch fails as a whole, its runs are tried alone, and only those at fault fail again."""
    try:
        yield
    except Exception as error:
        reason = f"{type(error).__name__}: {one_line(error)}"
        warnings.warn(f"A batch failed, so its runs are fitted one by one. {reason}", stacklevel=1)
