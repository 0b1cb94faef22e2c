"""``fit``: from a file of labelled rows to a model file."""

import inspect
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import scipy.sparse as sp
from sklearn.pipeline import make_pipeline

from mlemb.data import Dataset
from mlemb.data.alignment import align_labels
from mlemb.data.conversions import label_frame
from mlemb.data.errors import DataError, Option
from mlemb.data.selection import locate, select
from mlemb.estimators.any_model import reads_text
from mlemb.estimators.registry import METHODS
from mlemb.estimators.triage import Triage
from mlemb.features.table_encoder import TableEncoder
from mlemb.functional import costs
from mlemb.workflows import inputs, outputs
from mlemb.workflows.building import build
from mlemb.workflows.dataset_model import DatasetModel, labelled_rows, without_nan
from mlemb.workflows.held_out import held_out
from mlemb.workflows.leaks import giveaways


def fit(
    source: Any,
    output: outputs.File,
    *,
    method: str = "mincost",
    settings: Mapping[str, Any] | None = None,
    cost: Any = None,
    rules: Any = None,
    time_limit: float | None = None,
    text_model: Any = None,
    image_model: Any = None,
    fine_tune: bool | Mapping[str, Any] = False,
    descriptions: Any = None,
    precision: float | None = None,
    recall: float | None = None,
    confidence: float | None = None,
    kinds: Mapping[str, str] | None = None,
    groups: str | None = None,
    holdout: float = 0.2,
    seed: int = 0,
    progress: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Train on all rows, save the model, and return what ``mlemb fit --json`` prints.

    Args:
        source: The training rows.
        output: The model file. It gets no wider permissions than the files that it is made from.
        method: A method's name.
        settings: Its parameters. The next seven are among them, and an error if it lacks them.
        cost: A cost, its name, a TOML table or a file of prices. By default F1.
        rules: ``mlemb.Rules``, or a file of them. By default those that the data declare.
        time_limit: The seconds that the fit may take.
        text_model: A pretrained model for raw text.
        image_model: One for a column of image files, named relative to the table's folder.
        fine_tune: Train that model too: True, or its ``epochs``, ``batch_size``, ``learning_rate``.
        descriptions: What the labels mean, or a file that says so.
        precision: With this or one of the next two, a ``Triage`` is fitted around the model.
        recall: As in ``Triage``.
        confidence: As in ``Triage``.
        kinds: As in ``TableEncoder``.
        groups: A column that is no feature, but tells which rows belong together.
        holdout: A method that keeps no out-of-fold predictions is measured on this share of the
            rows, by a second fit on the others. 0 saves that time.
        seed: Seeds the fit.
        progress: Report on standard error.
        **options: For ``mlemb.data.load``.
    """
    files = [source, options.get("labels"), descriptions]
    path = outputs.checked_for_model(output, [*files, cost, rules])
    if not 0 <= holdout < 1:
        raise DataError(Option("holdout"), f" must be a share from 0 to below 1, not {holdout}.")
    method, settings = method if method in METHODS else method.lower(), settings or {}
    classifier = new_classifier(
        method,
        settings,
        seed,
        cost=inputs.read_cost(cost),
        rules=rules,
        time_limit=time_limit,
        text_model=text_model,
        image_model=image_model,
        fine_tune=fine_tune or None,
        descriptions=inputs.described(descriptions),
    )
    promises = {"precision": precision, "recall": recall, "confidence": confidence}
    promises = {name: share for name, share in promises.items() if share is not None}
    if promises and cost is not None and hasattr(classifier, "expected_cost"):
        problem = f"A promise goes by {method}'s probabilities, which no cost changes. Leave out "
        raise DataError(problem, Option("cost"))
    data = inputs.read_rows(source, **options)
    n_read, data = data.Y.shape[0], labelled_rows(data)[0]
    n_rows, n_labels = data.Y.shape
    if progress:
        outputs.tell(f"fitting {method} on {n_rows:,} rows and {n_labels:,} labels")
        if "verbose" in classifier.get_params():
            classifier.set_params(verbose=settings.get("verbose", "auto"))
    start = time.perf_counter()
    model = fit_dataset(classifier, data, kinds or {}, groups, promises)
    seconds = time.perf_counter() - start
    replace(model, encoding=options.get("encoding")).write(path, files)
    columns = model.columns()
    used = {c["column"]: c["kind"] for c in columns if c["features"] or c["kind"] == "group"}
    summary = {
        "model": str(path),
        "method": method,
        "cost": getattr(classifier, "cost", None),
        "n_rows": n_rows,
        "n_unlabelled": n_read - n_rows,
        "n_features": getattr(model.classifier, "n_features_in_", None),
        "labels": model.labels,
        "appended_labels": model.labels[n_labels:],
        "columns": columns + inputs.left_out(data),
        "giveaways": giveaways(data, used),
        "held_out": held_out(model, data, holdout, seed),
        "seconds": round(seconds, 3),
    }
    if triage := model.triage:
        summary["triage"] = triage.referrals([triage.get_params()["precision"]]).iloc[0].to_dict()
        summary["n_held_out"] = len(triage.calibration_labels_)
    return summary


def new_classifier(method: str, settings: Mapping[str, Any], seed: int, **options: Any) -> Any:
    """An unfitted estimator. ``options`` are the settings that have a flag, or None."""
    if method not in METHODS:
        raise DataError(Option("method"), f" must be one of {', '.join(METHODS)}, not {method!r}.")
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if not _takes(method, name):
            others = ", ".join(each for each in METHODS if _takes(each, name)) or "other methods"
            raise DataError(Option(name), f" is for {others}, not {method}.")
        if name in settings:
            raise DataError("Give ", Option(name), " once, and not among the settings too.")
    usual = {k: v for k, v in {"cost": "f1", "random_state": seed}.items() if _takes(method, k)}
    classifier = build(method, usual | dict(settings) | given)
    may_pool = hasattr(classifier, "expected_cost")
    if "cost" in usual and not (may_pool and costs.pooled_name(classifier.cost)):
        costs.get(classifier.cost)
    return classifier


def fit_dataset(
    classifier: Any,
    data: Dataset,
    kinds: Mapping[str, str],
    groups: str | None = None,
    promises: Mapping[str, Any] | None = None,
) -> DatasetModel:
    """Fit a classifier, behind an encoder unless the features are sparse."""
    inputs.require_table(data, kinds=kinds, groups=groups)
    settings = classifier.get_params()
    data = _with_described(data, settings.get("descriptions"))
    if data.rules and settings.get("rules", False) is None:
        classifier.set_params(rules=data.rules)
    if groups is not None:
        kinds = {**kinds, data.feature_names[select([groups], data.feature_names)[0]]: "group"}
    if sp.issparse(data.X):
        model, X = classifier, without_nan(data.X)
    else:
        # Even a complete matrix gets the encoder, since a later file may have gaps.
        encoder = TableEncoder(dict(kinds) or None, keep_text=reads_text(classifier))
        encoder.set_params(keep_images=settings.get("image_model") is not None)
        model, X = make_pipeline(encoder, classifier), data.X
    if promises:
        model = Triage(model, random_state=settings.get("random_state") or 0, **promises)
    return DatasetModel(model.fit(X, label_frame(data.Y, data.label_names)), data.layout)


def _takes(method: str, setting: str) -> bool:
    return setting in inspect.signature(METHODS[method].load()).parameters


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
