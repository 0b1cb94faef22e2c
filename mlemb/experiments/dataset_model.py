"""A fitted model together with the layout of the file that it learnt from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.validation import has_fit_parameter

from mlemb import persistence
from mlemb.data import Dataset
from mlemb.data.conversions import label_frame
from mlemb.data.dataset import has_known
from mlemb.data.errors import DataError, Option, show_some, warn
from mlemb.data.selection import select
from mlemb.estimators.any_model import label_scores, reads_text, take
from mlemb.estimators.mincost import MinCostClassifier
from mlemb.estimators.triage import Triage
from mlemb.experiments import evaluation
from mlemb.experiments.building import build
from mlemb.features.table_encoder import TableEncoder
from mlemb.features.table_report import check_kinds
from mlemb.functional import costs, decoding
from mlemb.functional.decoding.allowed import allowed_top_k
from mlemb.rules import Rules

_BLOCK_LABELS = 2**24


def new_classifier(
    method: str, cost: Any, settings: Mapping[str, Any], seed: int, rules: Rules | None = None
) -> Any:
    """An unfitted estimator, whose settings and cost are checked."""
    known = build(method, {}).get_params()
    if cost is not None and "cost" not in known:
        raise DataError(
            f"{method} is not fitted for a cost, unlike mincost. Leave out ", Option("cost")
        )
    if cost is not None and "cost" in settings:
        raise DataError("Give the cost once: with ", Option("cost"), " or among the settings.")
    usual = {"cost": "f1" if cost is None else cost, "random_state": seed}
    classifier = build(method, {k: v for k, v in usual.items() if k in known} | dict(settings))
    if "cost" in known and not (
        hasattr(classifier, "expected_cost") and costs.pooled_name(classifier.cost)
    ):
        costs.get(classifier.cost)
    return classifier if rules is None else _with_rules(classifier, rules)


def _with_rules(classifier: Any, rules: Rules) -> Any:
    if "rules" not in classifier.get_params():
        raise DataError(f"{type(classifier).__name__} takes no rules. Leave out ", Option("rules"))
    return classifier.set_params(rules=rules)


def _check_labels(data: Dataset) -> None:
    """Refuse data that can neither teach nor test a model."""
    if not has_known(data.Y):
        problem = f"No label is known in {data.name}, so its rows can only be predicted. "
        raise DataError(problem, "If it does have labels, name them with ", Option("labels"))


@dataclass(frozen=True)
class DatasetModel:
    """A model that is fitted on, predicts and is measured on what ``mlemb.data.load`` returns.

    Attributes:
        estimator: A classifier, a pipeline that ends in one, or a ``Triage`` around either.
        layout: The training data's layout, which has the names of the labels.
        encoding: The text encoding that the training file had to be given, if any.
    """

    estimator: Any
    layout: dict[str, Any]
    encoding: str | None = None

    @classmethod
    def fit(
        cls,
        classifier: Any,
        data: Dataset,
        kinds: Mapping[str, str],
        encoding: str | None = None,
        groups: str | None = None,
        promises: Mapping[str, Any] | None = None,
    ) -> Self:
        """Fit a classifier, behind an encoder unless the features are sparse.

        ``groups`` names a column that is no feature, but tells which rows belong together.
        ``promises`` are settings of a ``Triage``. A classifier without rules takes the file's.
        """
        _check_labels(data)
        check_kinds(data, kinds)
        if promises and groups is not None:
            raise DataError(
                "A promise needs independent rows. Keep one row of each group, and leave out ",
                Option("groups"),
            )
        if data.rules and classifier.get_params().get("rules", False) is None:
            classifier.set_params(rules=data.rules)

        def promising(model: Any) -> Any:
            seed = classifier.get_params().get("random_state") or 0
            return Triage(model, random_state=seed, **promises) if promises else model

        extra = {}
        if groups is not None:
            extra["groups"] = _groups(classifier, data, groups)
            kinds = {**kinds, groups: "skip"}
        Y = label_frame(data.Y, data.label_names)
        if sp.issparse(data.X):
            return cls(promising(classifier).fit(_without_nan(data.X), Y), data.layout, encoding)
        # Even a complete matrix gets the encoder, since a later file may have gaps.
        encoder = TableEncoder(dict(kinds) or None, keep_text=reads_text(classifier))
        pipeline = make_pipeline(encoder, classifier)
        routed = {f"{pipeline.steps[-1][0]}__{name}": value for name, value in extra.items()}
        return cls(promising(pipeline).fit(data.X, Y, **routed), data.layout, encoding)

    @classmethod
    def read(cls, path: Path, text_model: str | None = None) -> Self:
        """Open a model file that has a layout among its metadata."""
        metadata = persistence.read_metadata(path)
        layout = metadata.get("layout")
        if not isinstance(layout, dict) or not layout.get("label_names"):
            raise ValueError(
                f"{path} does not say how its training file was read. Write it with mlemb fit, or "
                "with mlemb.save(model, path, metadata={'layout': data.layout})."
            )
        model = cls(persistence.load(path, text_model=text_model), layout, metadata.get("encoding"))
        if getattr(model.classifier, "n_labels_", None) != len(model.labels):
            raise ValueError(f"{path} holds no classifier for the labels that its layout names.")
        return model

    def write(self, path: Path) -> None:
        """Save the model, so that ``mlemb.load`` opens it too."""
        metadata = {"labels": self.labels, "layout": self.layout, "encoding": self.encoding}
        persistence.save(self.estimator, path, metadata=metadata)

    @property
    def labels(self) -> list[str]:
        """The names of the labels."""
        return list(self.layout["label_names"])

    @property
    def classifier(self) -> Any:
        """The last step."""
        return self._steps[-1]

    @property
    def triage(self) -> Triage | None:
        """What keeps the model's promises, if it made any."""
        return self.estimator if isinstance(self.estimator, Triage) else None

    def obey(self, rules: Rules) -> None:
        """Predict under these rules from now on."""
        self._refuse_with_promises("rules")
        _with_rules(self.classifier, rules)

    def _refuse_with_promises(self, option: str) -> None:
        if self.triage:
            problem = "This model's promises hold only for its own decisions. Leave out "
            raise DataError(problem, Option(option))

    def columns(self) -> list[dict[str, Any]]:
        """What each column of the training table was taken for. A matrix has none."""
        first = self._steps[0]
        is_table = isinstance(first, TableEncoder) and hasattr(first, "feature_names_in_")
        return first.report().to_dict("records") if is_table else []

    def like(self, text_columns: Sequence[str] = ()) -> dict[str, Any]:
        """The layout for a later file. Columns that give no feature may then hold anything."""
        unused = [column["column"] for column in self.columns() if not column["features"]]
        text = [*self.layout.get("text_columns", ()), *unused, *text_columns]
        numeric = [name for name in self.layout.get("numeric_columns", ()) if name not in text]
        return self.layout | {"text_columns": text, "numeric_columns": numeric}

    def predict(
        self,
        data: Dataset,
        cost: Any = None,
        *,
        scores: bool = False,
        risks: bool = False,
        top_k: int | None = None,
    ) -> dict[str, np.ndarray]:
        """``labels``, and on request ``probability`` or ``score``, and ``expected_cost``.

        A model with promises gives the accepted labels, and the doubtful ones as ``review``.
        """
        asked = {"cost": cost, "expected_cost": risks, "top_k": top_k}
        for option in filter(asked.get, asked):
            self._refuse_with_promises(option)
        if top_k and (cost or risks):
            raise DataError(Option("top_k"), " goes by the scores alone, so no cost applies.")
        model, decision = self.classifier, {} if cost is None else {"cost": cost}
        if (decision or risks) and not hasattr(model, "expected_cost"):
            problem = f"A {type(model).__name__} model cannot weigh costs anew. Fit with "
            raise DataError(problem, Option("method", "mincost"))
        X = self._features(data)
        name = "probability" if hasattr(model, "predict_proba") else "score"
        if self.triage or top_k:
            found = label_scores(model, X)
            outputs = self._by_scores(found, top_k or 0) | {name: found}
        elif isinstance(model, MinCostClassifier) and (scores or risks):
            outputs = model._outputs(X, cost, scores, risks)
        else:
            outputs = {"labels": model.predict(X, **decision) == 1}
            outputs |= {name: label_scores(model, X)} if scores else {}
            outputs |= {"expected_cost": model.expected_cost(X, **decision)} if risks else {}
        return {key: values for key, values in outputs.items() if scores or key != name}

    def evaluate(self, data: Dataset, cost: Any = None) -> dict[str, Any]:
        """The costs and metrics of the predictions, overall and for each label."""
        _check_labels(data)
        parts = [
            {
                name: sp.csr_array(each)
                for name, each in self.predict(some_rows(data, block), cost).items()
            }
            for block in self.blocks(data)
        ]
        outputs = {name: sp.vstack([part[name] for part in parts], "csr") for name in parts[0]}
        aim = None if self.triage else cost or getattr(self.classifier, "cost", None)
        return evaluation.measure(
            data.Y, outputs["labels"], self.labels, aim, outputs.get("review")
        )

    def blocks(self, data: Dataset) -> list[np.ndarray]:
        """The numbers of the rows, in blocks for which an array of all labels is small."""
        n = data.Y.shape[0]
        return np.array_split(np.arange(n), n * len(self.labels) // _BLOCK_LABELS + 1)

    def inputs(self, data: Dataset) -> Any:
        """What the estimator takes, from data that were read with ``like``."""
        X, knows_table = data.X, bool(self.columns()) or "text_columns" in self.layout
        if knows_table and data.layout.get("unnamed_features"):
            raise ValueError(
                f"The model finds a table's columns by name, but those of {data.name} have none."
            )
        if isinstance(X, pd.DataFrame) and not knows_table:
            X = self._as_matrix(X)
        if isinstance(self._steps[0], TableEncoder):
            X = X.toarray() if sp.issparse(X) else X
        elif len(self._steps) == 1 and not isinstance(X, pd.DataFrame):
            X = _without_nan(X)
        return X

    def _by_scores(self, scores: np.ndarray, k: int) -> dict[str, np.ndarray]:
        if not self.triage:
            return {"labels": _best_scored(self.classifier, scores, k)}
        decisions = self.triage.decide(scores)
        return {"labels": decisions == 1, "review": np.isnan(decisions)}

    def _features(self, data: Dataset) -> Any:
        """What its last step takes."""
        X = self.inputs(data)
        for step in self._steps[:-1]:
            X = step.transform(X)
        return X

    @property
    def _steps(self) -> list[Any]:
        model = self.triage.estimator_ if self.triage else self.estimator
        return [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]

    def _as_matrix(self, table: pd.DataFrame) -> np.ndarray:
        """A table's numbers, for a model that learnt from a matrix."""
        names = self.layout.get("feature_names", list(table))
        numeric = set(table.select_dtypes(["number", "bool"]))
        if absent := [name for name in names if name not in numeric]:
            raise ValueError(f"The table lacks these columns of numbers: {show_some(absent)}.")
        return table[names].to_numpy(float, na_value=np.nan)


def some_rows(data: Dataset, which: np.ndarray) -> Dataset:
    """Select rows by number."""
    return replace(data, X=take(data.X, which), Y=data.Y[which])


def _best_scored(classifier: Any, scores: np.ndarray, k: int) -> np.ndarray:
    if (graph := getattr(classifier, "_graph", None)) is None:
        return np.asarray(decoding.top_k(scores, k=k))
    return np.asarray(jax.vmap(lambda row: allowed_top_k(row, k, graph))(scores))


def _groups(classifier: Any, data: Dataset, column: str) -> np.ndarray:
    """A number for each row's group. A row whose cell is blank is a group of its own."""
    if not has_fit_parameter(classifier, "groups"):
        raise DataError(
            f"{type(classifier).__name__} takes no groups. Leave out ", Option("groups")
        )
    if not isinstance(data.X, pd.DataFrame):
        raise DataError(
            Option("groups"), f" needs a table, but {data.name} is a matrix of numbers."
        )
    codes, values = data.X.iloc[:, select([column], data.feature_names)[0]].factorize()
    return np.where(codes < 0, len(values) + np.arange(len(codes)), codes)


def _without_nan(X: Any) -> Any:
    """Sparse features with 0, which stands for an absent one, in place of each missing value."""
    if not (count := np.isnan(X.data if sp.issparse(X) else X).sum()):
        return X
    warn(f"{count:,} missing feature value(s) count as 0")
    X = X.copy()
    values = X.data if sp.issparse(X) else X
    values[np.isnan(values)] = 0
    return X
