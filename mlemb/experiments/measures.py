"""The costs and metrics that an experiment reports."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
import numpy as np

from mlemb.experiments.description import Experiment, Metric, require_distinct
from mlemb.functional import costs, metrics
from mlemb.functional.metrics._shared import ordered
from mlemb.workflows.building import imported

_OF_SETS = {
    each.__name__: each for each in (metrics.micro_f1, metrics.macro_f1, metrics.example_f1)
}
_OF_SCORES: dict[str, Callable[..., Any]] = {
    "map": metrics.mean_average_precision,
    "macro_auprc": metrics.mean_average_precision,
    "micro_auprc": metrics.micro_average_precision,
    "macro_roc_auc": metrics.macro_roc_auc,
    "micro_roc_auc": metrics.micro_roc_auc,
    "lrap": metrics.label_ranking_average_precision,
    "coverage": metrics.coverage,
    "one_error": metrics.one_error,
    "precision@K": metrics.precision_at_k,
    "recall@K": metrics.recall_at_k,
    "ndcg@K": metrics.ndcg_at_k,
    "psp@K": metrics.propensity_precision_at_k,
}
_mean_cost = jax.jit(metrics.mean_cost)


@dataclass(frozen=True)
class Measure:
    """One column of a table.

    Attributes:
        name: The column's name.
        kind: A ``"cost"``, or a metric of predicted ``"sets"`` or of ``"scores"``.
        cost: The cost that the fit and the predictions are made for, if any.
        lower_is_better: Which way a choice or a rank goes.
        function: A metric's function.
        options: Its keyword arguments, or None if it is the user's.
    """

    name: str
    kind: str
    cost: costs.Cost | None
    lower_is_better: bool = True
    function: Any = None
    options: dict[str, Any] | None = field(default=None, hash=False)

    def __call__(self, truth: np.ndarray, output: np.ndarray, training: np.ndarray) -> float:
        """Evaluate predicted sets or scores. The ``training`` labels give the propensities."""
        if self.function is None and self.cost is not None:
            return float(_mean_cost(truth, output, cost=self.cost.for_labels(truth.shape[1])))
        if self.options is None:
            # Copies, since the other measures use the same arrays.
            value = self.function(
                truth.copy(), output.astype(int if self.kind == "sets" else float)
            )
            if np.ndim(value) or value is None:
                raise ValueError(f"The metric {self.name!r} must return one number.")
            return float(value)
        if self.kind == "scores":
            output = ordered(output)
        options = self.options
        if self.function is metrics.propensity_precision_at_k:
            options = options | {"propensities": metrics.label_propensities(training)}
        return float(_compiled(self.function)(truth, output, **options))


def measures_of(experiment: Experiment) -> tuple[Measure, ...]:
    """An experiment's costs, then its metrics."""
    found = [Measure(costs.name_of(cost), "cost", costs.get(cost)) for cost in experiment.costs]
    first = found[0].cost if found else None
    for metric in experiment.metrics:
        if isinstance(metric, str) and not re.search("[.:]", metric):
            found.append(_built_in(metric, first, float(experiment.protocol != "tsle")))
        else:
            found.append(_own(metric if isinstance(metric, Metric) else Metric(metric), first))
    require_distinct("cost or metric", [measure.name for measure in found])
    return tuple(found)


def _built_in(name: str, cost: costs.Cost | None, empty_f1: float) -> Measure:
    if name in _OF_SETS:
        return Measure(name, "sets", cost, False, _OF_SETS[name], {"zero_division": empty_f1})
    stem, at, k = name.partition("@")
    function = _OF_SCORES.get(f"{stem}@K" if at else stem)
    if function is None or (at and not re.fullmatch(r"[1-9]\d*", k)):
        raise ValueError(
            f"Unknown metric {name!r}. Use {', '.join([*_OF_SETS, *_OF_SCORES])}, with a number "
            "for K, or the import path of a function."
        )
    lower = name in ("coverage", "one_error")
    return Measure(name, "scores", cost, lower, function, {"k": int(k)} if at else {})


def _own(metric: Metric, cost: costs.Cost | None) -> Measure:
    function = imported(metric.function) if isinstance(metric.function, str) else metric.function
    if not callable(function):
        raise ValueError(f"The metric {metric.function!r} is no function.")
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    takes, lower = metric.takes, metric.lower_is_better
    if takes is None:
        second = "".join(list(inspect.signature(function).parameters)[1:2])
        takes = "scores" if re.search("score|prob", second) else "sets"
    if lower is None:
        lower = name.endswith(("loss", "error")) or function is metrics.coverage
    return Measure(metric.name or name, takes, cost, lower, function)


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function, static_argnames=inspect.signature(function).parameters.keys() & {"k"})
