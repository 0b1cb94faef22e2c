"""Unrolling an experiment into its runs, each of them one fit."""

import inspect
import itertools
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from mlemb.data import Dataset
from mlemb.estimators.any_model import named_like, reads_text, seeded
from mlemb.experiments import protocols
from mlemb.experiments.description import Experiment, Method, require_distinct
from mlemb.experiments.identity import UNVERSIONED, describe, digest
from mlemb.experiments.measures import Measure, measures_of
from mlemb.features.images import contents
from mlemb.features.table_encoder import TableEncoder
from mlemb.functional import costs
from mlemb.rules import Rules
from mlemb.workflows.building import build, unfitted_copy


@dataclass(frozen=True)
class Variant:
    """A method at one point of its sweep and grid, set up for the measures that it serves."""

    method: Method
    label: str
    choice: str
    estimator: Any
    measures: tuple[Measure, ...]

    @property
    def validates(self) -> bool:
        """Whether anything is chosen on validation rows."""
        return self.method.tune_threshold or any(len(v) > 1 for v in self.method.grid.values())

    def for_labels(self, names: Sequence[str]) -> "Variant":
        """Turn names in prices and rules into positions, since a fit sees labels as an array."""

        def ordered(cost: Any) -> Any:
            is_table = isinstance(cost, Mapping) and str(cost.get("name")).lower() == "prices"
            is_prices = is_table or isinstance(cost, costs.Prices)
            return costs.get(cost).for_labels(len(names), names) if is_prices else cost

        settings = {key: ordered(cost) for key, cost in named_like(self.estimator, "cost").items()}
        for key, rules in named_like(self.estimator, "rules").items():
            if isinstance(rules, Rules):
                graph = rules.for_labels(len(names), names)
                settings[key] = Rules(graph.implies, graph.excludes)
        return replace(
            self,
            estimator=unfitted_copy(self.estimator).set_params(**settings),
            measures=tuple(replace(each, cost=ordered(each.cost)) for each in self.measures),
        )


@dataclass(frozen=True)
class Run:
    """A variant on one split of one data set, with one seed. No other run has its ``stamp``."""

    variant: Variant
    data: Dataset
    checksum: str
    number: int
    split: protocols.Split
    seed: int
    stamp: str

    def new_estimator(self) -> Any:
        """An unfitted estimator, with whatever in it is unseeded seeded by the seed and split."""
        state = np.random.default_rng([self.seed, self.number]).integers(2**31 - 1)
        return seeded(unfitted_copy(self.variant.estimator), int(state))

    def new_encoder(self) -> TableEncoder | None:
        """What makes features of a table or fills in NaN. A pipeline sees to that itself."""
        X = self.data.X
        is_raw = isinstance(X, pd.DataFrame) or (isinstance(X, np.ndarray) and np.isnan(X.min()))
        is_pipeline = isinstance(self.variant.estimator, Pipeline)
        encoder = TableEncoder(keep_text=reads_text(self.variant.estimator))
        encoder.keep_images = getattr(self.variant.estimator, "image_model", None) is not None
        return encoder if is_raw and not is_pipeline else None

    def training_labels(self) -> np.ndarray:
        """The labels that the method sees."""
        method, labels = self.variant.method, self.data.Y[self.split.train]
        return protocols.hide(labels, method.hide_labels, method.hide_as, self.number)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that the result depends on. Names do not count."""
        method = self.variant.method
        identity: dict[str, Any] = {
            "estimator": self.new_estimator(),
            "encoder": self.new_encoder(),
            "data": self.checksum,
            "rows": digest(self.split),
            "split": self.number,
            "seed": self.seed,
            "hidden": [method.hide_labels, method.hide_as] if method.hide_labels else None,
            "validates": self.variant.validates,
            "tune_threshold": method.tune_threshold,
            "measures": self.variant.measures,
            "device": jax.local_devices()[0].device_kind,
            "floats": jax.dtypes.canonicalize_dtype(float).name,
        }
        # What cannot be told from an edit of itself must never match a stored run.
        identity = describe(identity)
        return identity | ({"stamp": self.stamp} if UNVERSIONED in str(identity) else {})

    @cached_property
    def id(self) -> str:
        """The checksum of the identity."""
        return digest(self.identity)


def plan(experiment: Experiment, token: str | None = None) -> list[list[Run]]:
    """The runs of each method on each data set. A mistake in the description raises here.

    Hosts that share an experiment give the same ``token``, so that their runs have the same stamps.
    """
    stamps = map(f"{token or uuid.uuid4().hex}-{{}}".format, itertools.count())
    measures = measures_of(experiment)
    variants = [list(_variants(method, measures)) for method in experiment.methods]
    blocks = []
    for source in experiment.datasets:
        wanted = [some for some in variants if some[0].method.runs_on(source)]
        if not wanted:
            continue
        data = protocols.load_data(source)
        has_images = any(any(named_like(v[0].estimator, "image_model").values()) for v in wanted)
        checksum = digest([data.X, data.Y, *(contents(data.X) if has_images else [])])
        splits = {
            number: protocols.make_split(data, experiment.protocol, number, experiment.n_folds)
            for number in experiment.split_numbers
        }
        validating = {n: protocols.with_validation(split, n) for n, split in splits.items()}
        blocks += [
            [
                Run(variant, data, checksum, number, split, seed, next(stamps))
                for variant in [each.for_labels(data.label_names) for each in some]
                for number, split in (validating if variant.validates else splits).items()
                for seed in experiment.seeds
            ]
            for some in wanted
        ]
    if not blocks:
        raise ValueError("None of the methods runs on any of the data sets.")
    return blocks


def decides_for_any_cost(estimator: Any) -> bool:
    """Whether one fit serves every cost, through ``predict(X, cost=...)``."""
    if isinstance(estimator, Pipeline):
        return decides_for_any_cost(estimator[-1])
    predict = getattr(estimator, "predict", None)
    return predict is not None and "cost" in inspect.signature(predict).parameters


def _variants(method: Method, measures: tuple[Measure, ...]) -> Iterator[Variant]:
    sweep = _combinations(method.sweep)
    require_distinct("sweep value", map(_spelled, sweep))
    for swept, choice in itertools.product(sweep, _combinations(method.grid)):
        label = f"{method.label} ({_spelled(swept)})" if swept else method.label
        settings = {**method.settings, **swept, **choice}
        estimator = build(method.estimator, settings, paper=method.paper)
        names = [name for name in named_like(estimator, "cost") if name not in settings]
        if not names or decides_for_any_cost(estimator) or measures[0].cost is None:
            yield Variant(method, label, _spelled(choice), estimator, measures)
            continue
        for cost in dict.fromkeys(measure.cost for measure in measures):
            for_cost = unfitted_copy(estimator).set_params(**dict.fromkeys(names, cost))
            served = tuple(measure for measure in measures if measure.cost == cost)
            yield Variant(method, label, _spelled(choice), for_cost, served)


def _combinations(values: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


def _spelled(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={getattr(v, '__name__', v)}" for name, v in settings.items())
