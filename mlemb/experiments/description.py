"""What an experiment consists of: data sets, methods, measures and a protocol."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mlemb._settings import COUNT, FLAG, SHARE, Rule, check_fields, either
from mlemb.data.formats import files

_TEXT: Rule = (lambda v: isinstance(v, str), "text")
_TABLE: Rule = (lambda v: isinstance(v, Mapping), "a table")
_LIST: Rule = (lambda v: isinstance(v, tuple), "a list")
_SOME: Rule = (lambda v: isinstance(v, tuple) and bool(v), "a list that is not empty")
_NUMBERS: Rule = (
    lambda v: _SOME[0](v) and all(type(each) is int and each >= 0 for each in v),
    "a list of whole numbers from 0 up",
)
_GRID: Rule = (
    lambda v: _TABLE[0](v) and all(map(_SOME[0], v.values())),
    "a table in which each value must be a list that is not empty",
)
_FUNCTION: Rule = (lambda v: callable(v) or isinstance(v, str), "a function or its import path")


@dataclass(frozen=True)
class Data:
    """One data set of an experiment.

    Attributes:
        source: A ``Dataset``, or anything that ``mlemb.data.load`` takes.
        name: Its name in the results. By default the name of the set or file.
        test: A second source with the test rows, for the protocol ``"given"``.
        top_labels: Keep only this many of the most common labels. Every row stays.
        options: Passed to ``mlemb.data.load``, such as ``{"labels": "Genre"}``.
    """

    source: Any
    name: str = ""
    test: Any = None
    top_labels: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_fields(self, name=_TEXT, options=_TABLE, top_labels=either(COUNT, None))
        if isinstance(self.source, str | os.PathLike):
            _set(self, name=self.name or files.stem(Path(self.source)))
        else:
            own = getattr(self.source, "name", "")
            _set(self, name=self.name or (own if isinstance(own, str) else "") or "data")


@dataclass(frozen=True)
class Method:
    """One method of an experiment.

    Attributes:
        estimator: A method's name such as ``"facle"``; a class as ``"package.module.Class"`` or
            ``"file.py:Class"``; or a scikit-learn estimator that takes a label matrix.
        label: Its name in the results.
        settings: Parameters, as ``set_params`` takes them. A mapping with the key ``"estimator"``
            stands for an estimator with the other keys as its settings.
        paper: Start from the class's ``paper()`` settings.
        grid: Values to choose among, for each split and measure, on the validation rows.
        sweep: Values to report side by side, each combination under its own label.
        tune_threshold: Predict from the method's scores, with a threshold, and whether to always
            predict the top label, chosen for each cost on the validation rows.
        hide_labels: The share of the training labels to hide at random.
        hide_as: What the method sees in their place: ``"unknown"`` (NaN) or ``"zero"``.
        batched: False fits its runs one by one, so that each one's time is its own.
        datasets: Run on the data sets of these names only.
    """

    estimator: Any
    label: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    paper: bool = False
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    sweep: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    tune_threshold: bool = False
    hide_labels: float = 0.0
    hide_as: str = "unknown"
    batched: bool = True
    datasets: Sequence[str] | None = None

    def __post_init__(self) -> None:
        _freeze(self, "grid", "sweep", "datasets")
        check_fields(self, label=_TEXT, settings=_TABLE, grid=_GRID, sweep=_GRID)
        check_fields(self, paper=FLAG, tune_threshold=FLAG, batched=FLAG, hide_labels=SHARE)
        check_fields(self, hide_as=_one_of("unknown", "zero"), datasets=either(_LIST, None))
        if twice := self.grid.keys() & self.sweep.keys():
            raise ValueError(f"{min(twice)!r} is in both the grid and the sweep.")
        named = self.estimator if isinstance(self.estimator, str) else type(self.estimator).__name__
        _set(self, label=self.label or named.replace(":", ".").rpartition(".")[2])

    def runs_on(self, data: Data) -> bool:
        """Whether the method is to run on a data set."""
        return self.datasets is None or data.name in self.datasets


@dataclass(frozen=True)
class Metric:
    """Your own metric in an experiment.

    Attributes:
        function: A function of the true labels and an output, both NumPy arrays of shape
            ``(n, L)``, that returns one number; or ``"package.module.name"`` or ``"file.py:name"``.
        name: Its name in the results. By default the function's.
        takes: The output that it evaluates: predicted ``"sets"`` or ``"scores"``. By default scores
            if the name of its second parameter has ``score`` or ``prob`` in it.
        lower_is_better: By default, whether the function's name ends in ``loss`` or ``error``.
    """

    function: Any
    name: str = ""
    takes: str | None = None
    lower_is_better: bool | None = None

    def __post_init__(self) -> None:
        check_fields(self, function=_FUNCTION, name=_TEXT, lower_is_better=either(FLAG, None))
        check_fields(self, takes=either(_one_of("sets", "scores"), None))


@dataclass(frozen=True)
class Experiment:
    """Every method on every data set, split and seed.

    Attributes:
        datasets: Each a ``Data``, or its source.
        methods: Each a ``Method``, or its estimator.
        costs: Costs, or their names. A method with a ``cost`` parameter is fitted for each.
        metrics: Names such as ``"micro_f1"``, ``"precision@3"`` or ``"map"``, or your own: each a
            ``Metric``, or its function. They use the fit and predictions for the first cost.
        protocol: ``"facle"`` (a half, a quarter to validate and a quarter to test), ``"tsle"``
            (80% and 20%), ``"kfold"`` (stratified folds) or ``"given"`` (train and test files).
        splits: The numbers of the splits. By default 0 to 4, every fold, or the one given split.
        seeds: Each split is fitted once for each seed.
        n_folds: The number of folds of ``"kfold"``.

    Example:
        >>> Experiment(["digits"], ["facle", Method("tsle", paper=True)]).split_numbers
        (0, 1, 2, 3, 4)
    """

    datasets: Sequence[Any]
    methods: Sequence[Any]
    costs: Sequence[Any] = ("hamming", "f1")
    metrics: Sequence[Any] = ()
    protocol: str = "facle"
    splits: Sequence[int] | None = None
    seeds: Sequence[int] = (0,)
    n_folds: int = 5

    def __post_init__(self) -> None:
        _freeze(self, "datasets", "methods", "costs", "metrics", "splits", "seeds")
        check_fields(self, datasets=_SOME, methods=_SOME, costs=_LIST, metrics=_LIST)
        check_fields(self, seeds=_NUMBERS, splits=either(_NUMBERS, None))
        check_fields(self, protocol=_one_of("facle", "tsle", "kfold", "given"))
        check_fields(self, n_folds=(lambda v: COUNT[0](v) and v > 1, "a whole number above 1"))
        _set(
            self,
            datasets=tuple(d if isinstance(d, Data) else Data(d) for d in self.datasets),
            methods=tuple(m if isinstance(m, Method) else Method(m) for m in self.methods),
        )
        require_distinct("seed", self.seeds)
        require_distinct("split", self.split_numbers)
        if not self.costs and not self.metrics:
            raise ValueError("There is nothing to measure: give a cost or a metric.")
        require_distinct("data set", [data.name for data in self.datasets])
        for data in self.datasets:
            require_distinct("method", [each.label for each in self.methods if each.runs_on(data)])
            if data.test is not None and self.protocol != "given":
                raise ValueError(
                    f"{data.name!r} has a test file, which needs the protocol 'given'."
                )

    @property
    def split_numbers(self) -> tuple[int, ...]:
        """The splits to run."""
        count = {"kfold": self.n_folds, "given": 1}.get(self.protocol, 5)
        return tuple(range(count) if self.splits is None else self.splits)


def require_distinct(kind: str, names: Iterable[Any]) -> None:
    """Refuse names that would merge different things into one cell of a table."""
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"The {kind} {name!r} appears twice. Drop one, or rename it.")


def _one_of(*words: str) -> Rule:
    return words.__contains__, " or ".join(words)


def _set(frozen: Any, **values: Any) -> None:
    for name, value in values.items():
        object.__setattr__(frozen, name, value)


def _freeze(frozen: Any, *names: str) -> None:
    """Turn the lists, ranges and arrays in these fields into tuples."""

    def listed(values: Any) -> Any:
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            return values
        return tuple(int(each) if isinstance(each, np.integer) else each for each in values)

    for name in names:
        if isinstance(value := getattr(frozen, name), Mapping):
            value = {key: listed(values) for key, values in value.items()}
        _set(frozen, **{name: listed(value)})
