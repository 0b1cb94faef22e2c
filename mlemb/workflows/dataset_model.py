"""A fitted model together with the layout of the file that it learnt from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.pipeline import Pipeline

from mlemb import persistence
from mlemb.data import Dataset
from mlemb.data.dataset import has_known
from mlemb.data.errors import DataError, Option, show_some, warn
from mlemb.data.selection import locate
from mlemb.estimators.any_model import label_scores, take
from mlemb.estimators.mincost import MinCostClassifier
from mlemb.estimators.triage import Triage
from mlemb.features.table_cells import is_blank
from mlemb.features.table_encoder import TableEncoder
from mlemb.functional import decoding
from mlemb.functional.decoding.allowed import allowed_top_k
from mlemb.workflows.building import as_rules
from mlemb.workflows.outputs import File, as_path, widest_mode

_BLOCK_LABELS, _SOME_ROWS = 2**24, 20


@dataclass(frozen=True)
class DatasetModel:
    """A model that predicts for what ``mlemb.data.load`` returns.

    Attributes:
        estimator: A classifier, a pipeline that ends in one, or a ``Triage`` around either.
        layout: The training data's layout, which has the names of the labels.
        encoding: The text encoding that the training file had to be given, if any.
    """

    estimator: Any
    layout: dict[str, Any]
    encoding: str | None = None

    @classmethod
    def read(cls, file: File, text_model: Any = None) -> Self:
        """Open a model file that has a layout among its metadata."""
        path = as_path(file)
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

    @classmethod
    def for_file(cls, file: File, text_model: Any, rules: Any, encoding: str | None) -> Self:
        """Open a model that is to predict a file of this encoding, under these rules if any."""
        model = cls.read(file, text_model)
        if rules is not None:
            model.check_request(rules=rules)
            model.classifier.set_params(rules=as_rules(rules))
        if model.encoding and encoding is None:
            warn("this file may need ", Option("encoding", model.encoding), ", as in training")
        return model

    def write(self, path: Path, sources: Iterable[Any]) -> None:
        """Save the model, with no wider permissions than the files that it was made from."""
        metadata = {"labels": self.labels, "layout": self.layout, "encoding": self.encoding}
        persistence.save(self.estimator, path, metadata=metadata, mode=widest_mode(path, sources))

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
    ) -> dict[str, Any]:
        """``labels``, and on request ``probability`` or ``score``, and ``expected_cost``.

        A model with promises gives the accepted labels, the doubtful ones as ``review``, and the
        numbers of those that are ``suggested``, which a row that is done has none of.
        With ``top_k``, ``ranked`` lists the numbers of each row's labels, best first.
        """
        self.check_request(cost=cost, expected_cost=risks, top_k=top_k)
        model, decision = self.classifier, {} if cost is None else {"cost": cost}
        X = self.features(data)
        if top_k and not scores and hasattr(model, "top_k") and not getattr(model, "rules", None):
            ranked = model.top_k(X, top_k)[0]
            chosen = np.zeros((len(ranked), len(self.labels)), bool)
            np.put_along_axis(chosen, ranked, True, 1)
            return {"labels": chosen, "ranked": ranked.tolist()}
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

    def check_request(self, **options: Any) -> None:
        """Refuse those options of a prediction that are given, and that the model cannot heed."""
        asked, kind = [k for k, value in options.items() if value], type(self.classifier).__name__
        has_cost = "cost" in asked or "expected_cost" in asked
        if asked and self.triage:
            problem = "This model's promises hold only for its own decisions. Leave out "
            raise DataError(problem, Option(asked[0]))
        if "rules" in asked and "rules" not in self.classifier.get_params():
            raise DataError(f"{kind} takes no rules. Leave out ", Option("rules"))
        if has_cost and "top_k" in asked:
            raise DataError(Option("top_k"), " goes by the scores alone, so no cost applies.")
        if has_cost and not hasattr(self.classifier, "expected_cost"):
            problem = f"A {kind} model cannot weigh costs anew. Fit with "
            raise DataError(problem, Option("method", "mincost"))

    def blank_columns(self, data: Dataset) -> set[str]:
        """The columns that are blank in all these rows, and hardly ever were in training."""
        names = [*getattr(self._steps[0], "rarely_blank_", ())]
        if not names or not isinstance(data.X, pd.DataFrame):
            return set()
        places = zip(names, locate(names, data.feature_names), strict=True)
        return {name for name, i in places if i is not None and is_blank(data.X.iloc[:, i]).all()}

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
            X = without_nan(X)
        return X

    def _by_scores(self, scores: np.ndarray, k: int) -> dict[str, Any]:
        if not self.triage:
            chosen = _best_scored(self.classifier, scores, k)
            rows = zip(scores, map(np.flatnonzero, chosen), strict=True)
            ranked = [sorted(own, key=row.__getitem__, reverse=True) for row, own in rows]
            return {"labels": chosen, "ranked": ranked}
        decisions, suggested = self.triage._route(scores)
        return {"labels": decisions == 1, "review": np.isnan(decisions), "suggested": suggested}

    def features(self, data: Dataset) -> Any:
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
    return replace(data, X=take(data.X, which), Y=data.Y[which], positions=None)


def _best_scored(classifier: Any, scores: np.ndarray, k: int) -> np.ndarray:
    if (graph := getattr(classifier, "_graph", None)) is None:
        return np.asarray(decoding.top_k(scores, k=k))
    return np.asarray(jax.vmap(lambda row: allowed_top_k(row, k, graph))(scores))


def require_filled(blank: set[str], n_rows: int) -> None:
    """Refuse a file that has lost a column's cells. A few rows may well lack them."""
    if blank and n_rows >= _SOME_ROWS:
        problem = f"Column {show_some(sorted(blank))} is blank in all {n_rows:,} rows, but hardly "
        problem += "ever was in training. Fill it in, or fit again with "
        raise DataError(problem, Option("kinds", {min(blank): "skip"}))


def require_labels(Y: Any, name: str) -> None:
    """Refuse data that can neither teach nor test a model."""
    if not has_known(Y):
        problem = f"No label is known in {name}, so its rows can only be predicted. "
        raise DataError(problem, "If it does have labels, name them with ", Option("labels"))


def without_nan(X: Any) -> Any:
    """Sparse features with 0, which stands for an absent one, in place of each missing value."""
    if not (count := np.isnan(X.data if sp.issparse(X) else X).sum()):
        return X
    warn(f"{count:,} missing feature value(s) count as 0")
    X = X.copy()
    values = X.data if sp.issparse(X) else X
    values[np.isnan(values)] = 0
    return X
