"""Carrying out runs: the host's stages one at a time, and the compiled stage in batches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import jax

from mlemb.estimators.base import DivergenceError, Job, MultiLabelClassifier, Sample
from mlemb.estimators.rows import for_sklearn
from mlemb.experiments import batching
from mlemb.experiments.planning import Run
from mlemb.experiments.protocols import take
from mlemb.experiments.scoring import Part, score
from mlemb.experiments.timing import Stopwatch


@dataclass
class Fit:
    """A run under way. Whatever goes wrong in it ends this run alone."""

    run: Run
    clock: Stopwatch = field(default_factory=Stopwatch)
    outcome: dict[str, Any] = field(default_factory=dict)
    encoder: Any = None
    estimator: Any = None
    sample: Sample | None = None
    job: Job | None = None

    def begin(self) -> None:
        """Do all that comes before the job. An estimator without stages is fitted here."""
        with self._guarded():
            self.encoder, self.estimator = self.run.new_encoder(), self.run.new_estimator()
            if self.encoder is not None:
                self.encoder.fit(take(self.run.data.X, self.run.split.train))
            with self.clock.running():
                X, Y = self._features(self.run.split.train), self.run.training_labels()
                if type(self.estimator).fit is MultiLabelClassifier.fit:
                    self.sample, self.job = self.estimator._begin(X, Y)
                else:
                    self.estimator.fit(X, Y)

    def finish(self, model: Any = None, batch_size: int = 1) -> tuple[Run, dict[str, Any]]:
        """Do the rest, the job too unless its model is given, and let go of the estimator."""
        if not self.outcome:
            with self._guarded():
                with self.clock.running():
                    if model is None and self.job is not None:
                        model = self.job.fit(*self.job.arguments)
                    if self.sample is not None:
                        self.estimator._finish(self.sample, model)
                self.outcome = {"status": "done", "scores": self._scores()}
        self.encoder = self.estimator = self.sample = self.job = None
        times = {"fit_seconds": self.clock.seconds, "compile_seconds": self.clock.compiling}
        return self.run, self.outcome | times | {"batch_size": batch_size}

    def _scores(self) -> dict[str, dict[str, float]]:
        def part(rows: Any) -> Part:
            # For integers the mask of known labels is a constant, which XLA is slow to fold.
            truth = self.run.data.Y[rows].astype("float32")
            return Part(self.estimator, self._features(rows), truth)

        variant, split = self.run.variant, self.run.split
        validation = part(split.validation) if variant.validates else None
        return score(variant.measures, part(split.test), validation, variant.method.tune_threshold)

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
            self.job = None


def carry_out(runs: Sequence[Run], most: int | None) -> Iterator[tuple[Run, dict[str, Any]]]:
    """Yield each run with its outcome as soon as it has one. ``most`` caps a batch."""
    waiting: list[Fit] = []
    held = 0
    for fit in map(Fit, runs):
        fit.begin()
        if fit.job is None or most == 1 or not fit.run.variant.method.batched:
            yield fit.finish()
            continue
        waiting.append(fit)
        # The sample holds the same rows as the job once more, in up to twice the precision.
        held += 3 * sum(leaf.nbytes for leaf in jax.tree.leaves(fit.job.data))
        if held > batching.host_budget():
            yield from _in_groups(waiting, most)
            waiting, held = [], 0
    yield from _in_groups(waiting, most)


def _in_groups(fits: list[Fit], most: int | None) -> Iterator[tuple[Run, dict[str, Any]]]:
    # Runs that differ only after the job, as in their regressor, are twins and share its model.
    groups: dict[Any, dict[str, list[Fit]]] = defaultdict(lambda: defaultdict(list))
    for fit in fits:
        assert fit.job is not None
        groups[batching.structure(fit.job)][batching.fingerprint(fit.job)].append(fit)
    for group in groups.values():
        yield from _in_batches(list(group.values()), most)


def _in_batches(twins: list[list[Fit]], most: int | None) -> Iterator[tuple[Run, dict[str, Any]]]:
    jobs: list[Any] = [same[0].job for same in twins]
    clock, batcher = Stopwatch(), None
    # If a batch fails as a whole, its runs are tried alone, and only those at fault fail again.
    with suppress(Exception), clock.running():
        batcher = batching.Batcher(jobs, most) if sum(map(len, twins)) > 1 else None
    size = batcher.size if batcher else 1
    for start in range(0, len(jobs), size):
        batch, models = twins[start : start + size], None
        with suppress(Exception), clock.running():
            models = batcher.fit(jobs[start : start + size]) if batcher else None
        for i, same in enumerate(batch):
            for fit in same:
                fit.clock.add_share(clock, len(batch))
                yield fit.finish(models[i], len(batch)) if models else fit.finish()
        clock = Stopwatch()
