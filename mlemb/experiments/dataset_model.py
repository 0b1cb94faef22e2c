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
from tqdm import tqdm

from mlemb import persistence
from mlemb.data import Dataset
from mlemb.data.alignment import align_labels
from mlemb.data.conversions import label_frame
from mlemb.data.dataset import has_known, present_and_unknown
from mlemb.data.errors import DataError, Option, show_some, warn
from mlemb.data.selection import locate, select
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
_BLOCK_ROWS = 4096
_USUAL_K = (1, 3, 5, 20)
_PROGRESS_AFTER_SECONDS = 3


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


def _with_described(data: Dataset, descriptions: Any) -> Dataset:
    """Append the described labels that no list of tags holds."""
    has_tags = data.layout.get("listed_labels") and not data.layout.get("unnamed_labels")
    if not has_tags or not isinstance(descriptions, Mapping):
        return data
    names = [name for name in descriptions if isinstance(name, str)]
    places = locate(names, data.label_names)
    if not (new := [name for name, at in zip(names, places, strict=True) if at is None]):
        return data
    data = align_labels(data, data.label_names + new)
    return replace(data, layout=data.layout | {"label_names": data.label_names})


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
        Where the labels are lists of tags, those that only its ``descriptions`` name are appended.
        """
        _check_labels(data)
        check_kinds(data, kinds)
        if promises and groups is not None:
            raise DataError(
                "A promise needs independent rows. Keep one row of each group, and leave out ",
                Option("groups"),
            )
        data = _with_described(data, classifier.get_params().get("descriptions"))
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

    def add_labels(self, descriptions: Mapping[str, Sequence[str]]) -> None:
        """Append labels that have no rows. One without a description goes by its name."""
        if not hasattr(self.classifier, "add_labels"):
            raise DataError(
                f"A {type(self.classifier).__name__} model cannot take new labels. Fit with ",
                *(Option("method", "mincost"), " or ", Option("method", "dual")),
            )
        # A file's tags are matched without case, so these could not be told from the model's.
        labels = self.labels
        if known := [labels[at] for at in locate(list(descriptions), labels) if at is not None]:
            raise DataError(f"The model already has the label(s) {show_some(known)}.")
        new = {name: list(texts) for name, texts in descriptions.items()}
        (self.triage or self.classifier).add_labels(new)
        self.layout["label_names"] = [*labels, *new]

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
    ) -> dict[str, Any]:
        """``labels``, and on request ``probability`` or ``score``, and ``expected_cost``.

        A model with promises gives the accepted labels, and the doubtful ones as ``review``.
        With ``top_k``, ``ranked`` lists the numbers of each row's labels, best first.
        """
        self._check_request(cost, risks, top_k)
        model, decision = self.classifier, {} if cost is None else {"cost": cost}
        X = self._features(data)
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

    def _check_request(self, cost: Any, risks: bool = False, top_k: int | None = None) -> None:
        asked = {"cost": cost, "expected_cost": risks, "top_k": top_k}
        for option in filter(asked.get, asked):
            self._refuse_with_promises(option)
        if top_k and (cost or risks):
            raise DataError(Option("top_k"), " goes by the scores alone, so no cost applies.")
        if (cost is not None or risks) and not hasattr(self.classifier, "expected_cost"):
            problem = f"A {type(self.classifier).__name__} model cannot weigh costs anew. Fit with "
            raise DataError(problem, Option("method", "mincost"))

    def like_for_evaluation(self) -> dict[str, Any]:
        """The layout for a test file, whose labels that the model lacks then follow its own."""
        return self.like() | {"keep_new_labels": True}

    def evaluate(
        self, data: Dataset, cost: Any = None, ks: Sequence[int] = (), *, progress: bool = False
    ) -> dict[str, Any]:
        """The costs and metrics of the predictions and of the ranking, overall and by label.

        Args:
            data: Rows that were read with ``like_for_evaluation``.
            cost: What to predict for, in place of the model's cost.
            ks: How many of a row's best scored labels count. By default 1, 3, 5 and 20.
            progress: Whether a long run shows a bar.
        """
        labels = self.labels
        _check_labels(replace(data, Y=data.Y[:, : len(labels)]))
        self._check_request(cost)
        if new := data.label_names[len(labels) :]:
            warn(
                "labels that the model lacks count as missed in recall and nDCG at k, and are "
                f"left out of the other figures: {show_some(new)}"
            )
        present, unknown = map(sp.csr_array, present_and_unknown(data.Y))
        unknown = unknown[:, : len(labels)]
        ks = sorted(set(ks)) or [k for k in _USUAL_K if k <= len(labels)]
        depth = evaluation.ranking_depth(unknown, ks[-1])
        ranked, predicted, review = self._ranked_and_predicted(data, depth, cost, progress)
        aim = None if self.triage else cost or getattr(self.classifier, "cost", None)
        own = present[:, : len(labels)]
        counts = getattr(self.classifier, "label_counts_", None)
        found = evaluation.measure(own, unknown, predicted, labels, aim, review)
        return found | evaluation.measure_ranking(present, unknown, ranked, ks, counts)

    def _ranked_and_predicted(
        self, data: Dataset, k: int, cost: Any, progress: bool
    ) -> tuple[np.ndarray, Any, Any]:
        """Each row's k best labels, and as CSR arrays those predicted and any referred."""
        model, n = self.classifier, data.Y.shape[0]
        is_sparse = not self.triage and hasattr(model, "_ranked_and_predicted")
        blocks = np.split(np.arange(n), range(_BLOCK_ROWS, n, _BLOCK_ROWS))
        ranked, predicted, review = [], [], []
        delay = _PROGRESS_AFTER_SECONDS
        with tqdm(total=n, unit="row", delay=delay, leave=False, disable=not progress) as bar:
            for block in blocks if is_sparse else self.blocks(data):
                rows = some_rows(data, block)
                if is_sparse:
                    best, _, chosen = model._ranked_and_predicted(self._features(rows), k, cost)
                else:
                    outputs = self.predict(rows, cost, scores=True)
                    scores = outputs.get("probability", outputs.get("score"))
                    best, chosen = jax.lax.top_k(np.asarray(scores, float), k)[1], outputs["labels"]
                    review += [sp.csr_array(outputs["review"])] if self.triage else []
                ranked.append(best)
                predicted.append(sp.csr_array(chosen) == 1)
                bar.update(len(block))
        referred = sp.vstack(review, "csr") if review else None
        return np.concatenate(ranked), sp.vstack(predicted, "csr"), referred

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

    def _by_scores(self, scores: np.ndarray, k: int) -> dict[str, Any]:
        if not self.triage:
            chosen = _best_scored(self.classifier, scores, k)
            rows = zip(scores, map(np.flatnonzero, chosen), strict=True)
            ranked = [sorted(own, key=row.__getitem__, reverse=True) for row, own in rows]
            return {"labels": chosen, "ranked": ranked}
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
