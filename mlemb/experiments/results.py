"""The results of an experiment, as data frames and tables."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from mlemb.experiments.ranking import Ranking, rank
from mlemb.workflows import tables

_CELL = ["dataset", "method", "metric"]
_TIMES = {"fit_seconds": "fit s", "compile_seconds": "compiling s", "predict_seconds": "predict s"}


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """What ``run`` returns.

    Attributes:
        runs: One row for each run and measure, at every point of the grid.
        histories: Each training history by its ``run``; see ``curves``.
        models: Each kept model by its ``run``; see ``model``.
    """

    runs: pd.DataFrame
    histories: dict[str, dict[str, list[Any]]] = field(default_factory=dict)
    models: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """One row a data set, method, split, seed and measure: the best choice on validation."""
        runs = self.runs.reset_index(drop=True)
        loss = runs["validation"].where(runs["is_cost"], -runs["validation"]).fillna(np.inf)
        best = loss.groupby([runs[key] for key in [*_CELL, "split", "seed"]]).idxmin()
        return runs.loc[sorted(best)].reset_index(drop=True)

    @property
    def metrics(self) -> list[str]:
        """The names of the measures, those first for which lower is better."""
        ordered = self.runs.sort_values("is_cost", ascending=False, kind="stable")
        return list(ordered["metric"].unique())

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The learning curves: one row for each run, ``step`` and ``term`` of the loss.

        ``metric`` is the run's first measure, which for a fit to one cost is that cost.
        """
        points = [
            (run, step, term, value)
            for run, history in self.histories.items()
            for term in history
            if term != "step"
            for step, value in zip(history["step"], history[term], strict=True)
        ]
        curves = pd.DataFrame(points, columns=["run", "step", "term", "value"])
        runs = self.runs.drop_duplicates(["dataset", "method", "choice", "run"])
        runs = runs[[*_CELL, "split", "seed", "choice", "run"]]
        return runs.merge(curves.astype({"run": str, "step": int, "value": float}), on="run")

    def model(
        self,
        dataset: str | None = None,
        method: str | None = None,
        *,
        split: int | None = None,
        seed: int | None = None,
        metric: str | None = None,
    ) -> Any:
        """The fitted model behind a row of ``frame``. Give as much as it takes to single one out.

        It needs ``run(..., keep_models=True)``. For a table it is a pipeline with the encoder.
        """
        given = dict(
            zip([*_CELL, "split", "seed"], (dataset, method, metric, split, seed), strict=True)
        )
        rows = self.frame
        for name, value in given.items():
            if value is not None and value not in (known := rows[name].unique().tolist()):
                raise ValueError(f"No run has the {name} {value!r}. There are {known}.")
            rows = rows if value is None else rows[rows[name] == value]
        if rows["run"].nunique() > 1:
            open_names = [name for name in given if rows[name].nunique() > 1]
            raise ValueError(f"Several models match. Choose by {', '.join(open_names)}.")
        run, error = rows.iloc[0][["run", "error"]]
        if run not in self.models:
            reason = error or "Pass keep_models=True to run; each host keeps those that it fitted."
            raise ValueError(f"That run has no model. {reason}")
        return self.models[run]

    def summary(self, metric: str | None = None) -> pd.DataFrame:
        """The mean test value of each data set, method and measure, with its standard error.

        The error is over splits, whose seeds are averaged first; with one split, over seeds.
        ``metric`` keeps one measure only.
        """
        frame = self.frame if metric is None else self._of(metric)
        unit = "split" if frame["split"].nunique() > 1 else "seed"
        units = frame.groupby([*_CELL, unit], sort=False)["test"].mean()
        values = units.groupby(_CELL, sort=False).agg(mean="mean", standard_error="sem")
        rest = frame.groupby(_CELL, sort=False).agg(
            runs=("test", "size"),
            failed=("test", lambda test: int(test.isna().sum())),
            **{name: (name, "mean") for name in ["expected", *_TIMES]},
        )
        return values.join(rest).reset_index()

    def table(self, format: str = "terminal", *, digits: int = 3) -> str:
        """The summary as ``terminal``, ``markdown``, ``html``, ``latex`` or ``csv``."""
        summary = self.summary()
        if format == "csv":
            return tables.render(list(summary), summary.itertuples(index=False), "csv")
        metrics, rows = self.metrics, []
        for names, group in summary.groupby(["dataset", "method"], sort=False):
            cells = as_text(group.set_index("metric"), digits)
            seconds = [tables.number(group[name].mean(), 2) for name in _TIMES]
            rows.append([*names, *(cells.get(metric, "") for metric in metrics), *seconds])
        header = ["dataset", "method", *metrics, *_TIMES.values()]
        return tables.render(header, rows, format, text_columns=2)

    def ranks(self, metric: str, *, test: str = "wilcoxon") -> Ranking:
        """Compare the methods by one measure, over the data sets on which all of them finished.

        Pairs are compared by the ``test`` of ``"wilcoxon"`` or of ``"nemenyi"``; see ``Ranking``.
        """
        sign = 1 if self._is_cost(metric) else -1
        cells = self.summary(metric)
        cells = cells.assign(mean=cells["mean"].where(cells["failed"] == 0))
        means = cells.pivot(index="dataset", columns="method", values="mean")
        return rank(means[cells["method"].unique()].dropna() * sign, test)

    def differences(self, baseline: str, *, level: float = 0.95) -> pd.DataFrame:
        """Each other method's mean ``difference`` from a baseline, between ``low`` and ``high``.

        Runs are paired by split, whose seeds are averaged first; with one split, by seed. The
        interval is Student's. Splits share rows, so it speaks of this data set alone.
        """
        if baseline not in (methods := self.frame["method"].unique().tolist()):
            raise ValueError(f"The baseline must be one of {methods}, but it is {baseline!r}.")
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, but it is {level}.")
        runs = self.frame.set_index(["dataset", "metric", "split", "seed", "method"])["test"]
        gaps = runs.drop(baseline, level="method").sub(runs.xs(baseline, level="method"))
        unit = "split" if self.frame["split"].nunique() > 1 else "seed"
        by_unit = gaps.groupby([*_CELL, unit], sort=False).mean().groupby(_CELL, sort=False)
        found = by_unit.agg(difference="mean", error="sem", pairs="count")
        reach = found.pop("error") * stats.t.isf((1 - level) / 2, found["pairs"] - 1)
        found.insert(1, "low", found["difference"] - reach)
        found.insert(2, "high", found["difference"] + reach)
        return found.reset_index()

    def _is_cost(self, metric: str) -> bool:
        return bool(self._of(metric)["is_cost"].all())

    def _of(self, metric: str) -> pd.DataFrame:
        if metric not in self.metrics:
            known = ", ".join(self.metrics)
            raise ValueError(f"{metric!r} was not measured. The measures are {known}.")
        return self.frame[self.frame["metric"] == metric]

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return self.table("html")


def as_text(summary: pd.DataFrame, digits: int = 3) -> pd.Series:
    """Each row of a summary as a table's cell. One that lacks runs says so."""
    return pd.Series([_figure(cell, digits) for cell in summary.itertuples()], summary.index)


def _figure(cell: Any, digits: int) -> str:
    if cell.failed == cell.runs:
        return "failed"
    text = tables.mean_and_error(cell.mean, cell.standard_error, digits)
    return f"{text} ({cell.failed} of {cell.runs} failed)" if cell.failed else text
