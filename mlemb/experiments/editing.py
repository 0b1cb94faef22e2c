"""Narrowing an experiment and changing its settings, as the command's options do."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mlemb.experiments.description import Experiment
from mlemb.workflows.building import build


def select(
    experiment: Experiment,
    datasets: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
) -> Experiment:
    """Keep only the data sets and methods of these names."""
    return replace(
        experiment,
        datasets=_kept("data set", [(data.name, data) for data in experiment.datasets], datasets),
        methods=_kept("method", [(each.label, each) for each in experiment.methods], methods),
    )


def override(experiment: Experiment, settings: Mapping[str, Any], **fields: Any) -> Experiment:
    """Change fields, and give each method those of the settings that it has."""
    if not settings:
        return replace(experiment, **fields)
    methods, unused = [], set(settings)
    for method in experiment.methods:
        known = build(method.estimator, method.settings, paper=method.paper).get_params()
        taken = {name: value for name, value in settings.items() if name in known}
        unused -= taken.keys()
        grid = {name: values for name, values in method.grid.items() if name not in taken}
        sweep = {name: values for name, values in method.sweep.items() if name not in taken}
        methods.append(
            replace(method, settings={**method.settings, **taken}, grid=grid, sweep=sweep)
        )
    if unused:
        raise ValueError(f"None of the methods has the setting {min(unused)!r}.")
    return replace(experiment, methods=methods, **fields)


def _kept(kind: str, named: list[tuple[str, Any]], wanted: Sequence[str] | None) -> list[Any]:
    if wanted is None:
        return [item for _, item in named]
    known = {name.casefold(): name for name, _ in named}
    for name in wanted:
        if name.casefold() not in known:
            raise ValueError(f"There is no {kind} {name!r} among {', '.join(known.values())}.")
    return [item for name, item in named if name.casefold() in map(str.casefold, wanted)]
