"""``compare``: what the command of that name does."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax

from mlemb.experiments import editing
from mlemb.experiments.config import read_config
from mlemb.experiments.description import Data, Experiment
from mlemb.experiments.ranking import Ranking
from mlemb.experiments.results import Results
from mlemb.experiments.runner import run
from mlemb.workflows import outputs, tables

_USUAL_METHODS = ("mincost", "facle", "tsle")


def compare(
    sources: Sequence[Any],
    *,
    output: outputs.File | None = None,
    post_hoc: str | None = None,
    baseline: str | None = None,
    distributed: bool = False,
    store: outputs.File | None = None,
    fresh: bool = False,
    batch_size: int | None = None,
    progress: bool = False,
    **options: Any,
) -> tuple[Results, dict[str, Ranking]]:
    """Run methods on data sets, or the experiment of one TOML config.

    Args:
        sources: The data sets, or the config.
        output: A CSV file for the results of each split.
        post_hoc: The test with which to rank the methods by each measure, if any.
        baseline: The label for ``Results.differences``, to check it before the runs.
        distributed: First join the other hosts of a cluster job.
        store: As in ``run``, and so are the next three.
        fresh: Fit everything again.
        batch_size: The most runs in one compiled batch.
        progress: Report on standard error. Failed runs are always reported.
        **options: The fields of ``Experiment``, where ``datasets`` and a config's ``methods`` are
            the names to keep; ``test``, ``labels``, ``columns`` and ``drop`` for the data; and
            ``settings`` for every method that has them.

    Returns:
        The results, and the rankings by measure.
    """
    experiment = _experiment(sources, **options)
    if post_hoc and len(experiment.datasets) < 2:
        raise ValueError("Ranks compare methods over data sets, and need at least two.")
    if baseline and baseline not in (labels := [each.label for each in experiment.methods]):
        raise ValueError(f"The baseline must be one of {labels}, but it is {baseline!r}.")
    inputs = [part for data in experiment.datasets for part in (data.source, data.test)]
    inputs += [*sources, options.get("labels")]
    path = None if output is None else outputs.checked(output, inputs)
    if distributed:
        jax.distributed.initialize()
    results = run(experiment, store, fresh=fresh, batch_size=batch_size, progress=progress)
    if results.frame["test"].isna().all():
        raise ValueError(f"Every run failed. The first: {results.frame['error'].iloc[0]}")
    if jax.process_index() == 0:
        failed = results.runs[results.runs["status"] != "done"].drop_duplicates("run")
        for (name, method), errors in failed.groupby(["dataset", "method"], sort=False)["error"]:
            outputs.tell(f"{method} on {name}: {len(errors)} failed. The first: {errors.iloc[0]}")
        if path:
            tables.write_csv(results.frame.drop(columns="run").round(6), path)
    return results, {m: results.ranks(m, test=post_hoc) for m in results.metrics if post_hoc}


def _experiment(
    sources: Sequence[Any],
    *,
    methods: Sequence[Any] | None = None,
    datasets: Sequence[str] | None = None,
    test: Any = None,
    settings: Mapping[str, Any] | None = None,
    **fields: Any,
) -> Experiment:
    options = {name: fields.pop(name, None) for name in ("labels", "columns", "drop")}
    options = {name: value for name, value in options.items() if value is not None}
    if test is not None or "n_folds" in fields:
        fields.setdefault("protocol", "kfold" if test is None else "given")
    if any(str(source).lower().endswith(".toml") for source in sources):
        if len(sources) > 1 or test is not None or options:
            raise ValueError("A config names its own data: give no other file, labels or columns.")
        experiment = editing.select(read_config(sources[0]), datasets, methods)
        return editing.override(experiment, settings or {}, **fields)
    if test is not None and len(sources) > 1:
        raise ValueError("A test file goes with one training file.")
    data = [Data(source, test=test, options=options) for source in sources]
    experiment = Experiment(data, _USUAL_METHODS if methods is None else methods, **fields)
    return editing.override(editing.select(experiment, datasets), settings or {})
