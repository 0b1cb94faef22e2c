"""A fitted model together with the layout of the file that it learnt from."""

from collections.abc import Iterable, Mapping, Sequence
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
from mlemb.data.dataset import present_and_unknown
from mlemb.data.errors import DataError, Option, show_some, warn
from mlemb.data.selection import locate
from mlemb.estimators.any_model import label_scores, last_step, take
from mlemb.estimators.mincost import MinCostClassifier
from mlemb.estimators.pipeline import features_of
from mlemb.estimators.triage import Triage
from mlemb.features.images import located
from mlemb.features.table_cells import is_blank
from mlemb.features.table_encoder import TableEncoder
from mlemb.functional.decoding.allowed import allowed_top_k
from mlemb.pretrained.pixels import checked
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
    def read(cls, file: File, text_model: Any = None, image_model: Any = None) -> Self:
        """Open a model file, perhaps with other copies of its pretrained models."""
        metadata = persistence.read_metadata(path := as_path(file))
        model = cls(persistence.load(path, text_model=text_model, image_model=image_model), {})
        layout = metadata.get("layout") or model._own_layout()
        if not isinstance(layout, dict) or not layout.get("label_names"):
            raise ValueError(
                f"{path} does not say how its training file was read. Write it with mlemb fit, or "
                "with mlemb.save(model, path, metadata={'layout': data.layout})."
            )
        if getattr(model.classifier, "n_labels_", None) != len(layout["label_names"]):
            raise ValueError(f"{path} holds no classifier for the labels that its layout names.")
        return cls(model.estimator, layout, metadata.get("encoding"))

    @classmethod
    def for_file(cls, file: File, options: Mapping[str, Any], rules: Any, *copies: Any) -> Self:
        """Open a model that is to predict a file with these options, under these rules if any."""
        model = cls.read(file, *copies)
        if rules is not None:
            model.check_request(rules=rules)
            model.classifier.set_params(rules=as_rules(rules))
        if model.encoding and options.get("encoding") is None:
            warn("this file may need ", Option("encoding", model.encoding), ", as in training")
        return model

    def write(self, path: Path, sources: Iterable[Any]) -> None:
        """Save the model, with no wider permissions than the files that it was made from."""
        # With this, it can be loaded and saved in Python and still knows its files.
        self.classifier.layout_ = self.layout
        metadata = {"labels": self.labels, "layout": self.layout, "encoding": self.encoding}
        persistence.save(self.estimator, path, metadata=metadata, mode=widest_mode(path, sources))

    def _own_layout(self) -> dict[str, Any]:
        """The layout that a command left in the model, or else that of its DataFrames."""
        layout = getattr(self.classifier, "layout_", {})
        if not layout and (columns := self.columns()):
            texts = [each["column"] for each in columns if each["kind"] in ("category", "text")]
            layout = {"feature_names": [each["column"] for each in columns], "text_columns": texts}
        return layout and layout | {"label_names": [*getattr(self.classifier, "label_names_", ())]}

    @property
    def labels(self) -> list[str]:
        """The names of the labels."""
        return list(self.layout["label_names"])

    @property
    def classifier(self) -> Any:
        """The last step."""
        return last_step(self._model)

    @property
    def triage(self) -> Triage | None:
        """What keeps the model's promises, if it made any."""
        return self.estimator if isinstance(self.estimator, Triage) else None

    def columns(self) -> list[dict[str, Any]]:
        """What each column of the training table was taken for. A matrix has none."""
        is_table = hasattr(self._encoder, "feature_names_in_")
        return self._encoder.report().to_dict("records") if is_table else []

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
        X, name = self.features(data), "probability" if hasattr(model, "predict_proba") else "score"
        if self.triage:
            decisions, suggested = self.triage._route(found := label_scores(model, X))
            routes = {"review": np.isnan(decisions), "suggested": suggested}
            return {"labels": decisions == 1} | routes | ({name: found} if scores else {})
        if top_k:
            return _best_scored(model, X, top_k, name if scores else None)
        if isinstance(model, MinCostClassifier) and (scores or risks):
            return model._outputs(X, cost, scores, risks)
        outputs = {"labels": model.predict(X, **decision) == 1}
        outputs |= {name: label_scores(model, X)} if scores else {}
        return outputs | ({"expected_cost": model.expected_cost(X, **decision)} if risks else {})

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
        names = [*getattr(self._encoder, "rarely_blank_", ())]
        if not names or not isinstance(data.X, pd.DataFrame):
            return set()
        places = zip(names, locate(names, data.feature_names), strict=True)
        return {name for name, i in places if i is not None and is_blank(data.X.iloc[:, i]).all()}

    def check_images(self, data: Dataset) -> None:
        """Refuse any image that cannot be read, before the first block is embedded."""
        for column in self.columns():
            if column["kind"] == "image" and column["features"] and column["column"] in data.X:
                checked(located(data.X[column["column"]])[:, 0], index=data.X.index)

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
        if self._encoder is not None:
            return X.toarray() if sp.issparse(X) else X
        return (
            X
            if isinstance(X, pd.DataFrame) or self._model is not self.classifier
            else without_nan(X)
        )

    def features(self, data: Dataset) -> Any:
        """What its last step takes."""
        return features_of(self._model, self.inputs(data))

    @property
    def _model(self) -> Any:
        return self.triage.estimator_ if self.triage else self.estimator

    @property
    def _encoder(self) -> Any:
        first = self._model[0] if isinstance(self._model, Pipeline) else None
        return first if isinstance(first, TableEncoder) else None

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


def _best_scored(model: Any, X: Any, k: int, name: str | None) -> dict[str, Any]:
    """Each row's ``k`` best labels that the rules allow, and all scores under ``name`` if given."""
    if model.rules is None and name is None:
        ranked, found = model.top_k(X, k)[0].tolist(), {}
    else:
        scores, graph = label_scores(model, X), model._graph
        best = np.argsort(-scores, 1, kind="stable")
        if graph is None:
            ranked = best[:, :k].tolist()
        else:
            kept = np.asarray(jax.vmap(lambda row: allowed_top_k(row, k, graph))(scores))
            ranked = [row[own[row]].tolist() for row, own in zip(best, kept, strict=True)]
        found = {name: scores} if name else {}
    chosen = np.zeros((len(ranked), model.n_labels_), bool)
    for row, own in zip(chosen, ranked, strict=True):
        row[own] = True
    return {"labels": chosen, "ranked": ranked} | found


def require_filled(blank: set[str], n_rows: int) -> None:
    """Refuse a file that has lost a column's cells. A few rows may well lack them."""
    if blank and n_rows >= _SOME_ROWS:
        problem = f"Column {show_some(sorted(blank))} is blank in all {n_rows:,} rows, but hardly "
        problem += "ever was in training. Fill it in, or fit again with "
        raise DataError(problem, Option("kinds", {min(blank): "skip"}))


def labelled_rows(data: Dataset, n_labels: int | None = None) -> tuple[Dataset, np.ndarray]:
    """The rows that can teach or test a model of the first ``n_labels``, and their numbers."""
    unknown = present_and_unknown(data.Y[:, :n_labels])[1]
    if not len(rows := np.flatnonzero(unknown.getnnz(1) < unknown.shape[1])):
        problem = f"No label is known in {data.name}, so its rows can only be predicted. "
        raise DataError(problem, "If it does have labels, name them with ", Option("labels"))
    return data if len(rows) == unknown.shape[0] else some_rows(data, rows), rows


def without_nan(X: Any) -> Any:
    """Sparse features with 0, which stands for an absent one, in place of each missing value."""
    if not (count := np.isnan(X.data if sp.issparse(X) else X).sum()):
        return X
    warn(f"{count:,} missing feature value(s) count as 0")
    X = X.copy()
    values = X.data if sp.issparse(X) else X
    values[np.isnan(values)] = 0
    return X
