"""What an experiment consists of: data sets, methods, measures and a protocol."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

from mlemb._settings import COUNT, FLAG, SHARE, Rule, check_fields, either
from mlemb.data import files

_TEXT: Rule = (lambda v: isinstance(v, str), "text")
_TABLE: Rule = (lambda v: isinstance(v, Mapping), "a table")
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
        check_fields(self, label=_TEXT, settings=_TABLE, grid=_TABLE, sweep=_TABLE)
        check_fields(self, paper=FLAG, tune_threshold=FLAG, batched=FLAG)
        check_fields(self, hide_labels=SHARE, hide_as=_one_of("unknown", "zero"))
        for name in ("grid", "sweep"):
            _set(self, **{name: {k: _some(k, v) for k, v in getattr(self, name).items()}})
        if twice := self.grid.keys() & self.sweep.keys():
            raise ValueError(f"{min(twice)!r} is in both the grid and the sweep.")
        if self.datasets is not None:
            _set(self, datasets=_many("datasets", self.datasets))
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
        datasets, methods = _some("datasets", self.datasets), _some("methods", self.methods)
        _set(
            self,
            datasets=tuple(data if isinstance(data, Data) else Data(data) for data in datasets),
            methods=tuple(each if isinstance(each, Method) else Method(each) for each in methods),
            costs=_many("costs", self.costs),
            metrics=_many("metrics", self.metrics),
            seeds=_numbers("seeds", self.seeds),
            splits=None if self.splits is None else _numbers("splits", self.splits),
        )
        check_fields(self, protocol=_one_of("facle", "tsle", "kfold", "given"))
        _require(_is_whole(self.n_folds, 2), "n_folds", "a whole number above 1", self.n_folds)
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


def _require(fine: bool, name: str, expected: str, value: Any) -> None:
    if not fine:
        raise ValueError(f"{name} must be {expected}, but it is {value!r}.")


def _is_whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _many(name: str, values: Any) -> tuple[Any, ...]:
    is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    _require(is_list, name, "a list", values)
    return tuple(values)


def _some(name: str, values: Any) -> tuple[Any, ...]:
    values = _many(name, values)
    _require(bool(values), name, "a list that is not empty", list(values))
    return values


def _numbers(name: str, values: Any) -> tuple[int, ...]:
    values = _some(name, values)
    _require(all(_is_whole(v, 0) for v in values), name, "whole numbers from 0 up", list(values))
    require_distinct(name.removesuffix("s"), values)
    return tuple(map(int, values))
