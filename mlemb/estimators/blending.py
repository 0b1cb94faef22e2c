"""From ``MinCostClassifier``'s settings and checked rows to its plan, features and members."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from mlemb.blend import fitting, timing
from mlemb.blend.plan import PROPOSING, Plan, Size, make_plan, usual_members
from mlemb.estimators import naming, texts
from mlemb.features import Features
from mlemb.features.documents import Documents
from mlemb.features.inputs import Inputs
from mlemb.features.tokens import TokenFeatures, as_matrix
from mlemb.features.views import Views
from mlemb.members import Kernel, Member, Sample, duplicates, label_vectors
from mlemb.members.choice import choose
from mlemb.members.names import Match, Names

_FEWEST_GROUPS = 4
# The log odds that a whole name in the text and a cosine of 1 are taken to add, before any fit.
_MATCHES = {"mentions": (0, 12.0), "meanings": (-1, 24.0)}
_NEEDS = {
    "ngrams": "raw text",
    "keywords": "raw text",
    "mentions": "raw text, and labels with names or descriptions",
    "meanings": "raw text, a frozen text_model, and labels with names or descriptions",
    "transformer": "a text_model or an image_model, and fine_tune=True",
    "dual": "labels that are all known",
    "index": "'dual' beside it, and raw text or sparse rows",
    "names": "'dual' beside it, and raw text",
}


def given_members(model: Any) -> dict[str, Any] | None:
    """The members that the settings name, or None for the default ones."""
    if model.members is not None and model.estimator != "blend":
        raise ValueError("Give members or estimator, not both: list the estimator in members.")
    if model.estimator != "blend":
        return choose(["kernel", "network"] if model.estimator == "jax" else [model.estimator])
    return None if model.members is None else choose(model.members)


def fit(model: Any, sample: Sample, started: float) -> tuple[Features, fitting.Fitted]:
    """Plan and fit the blend. Sets ``plan_``, ``descriptions_`` and ``text_model_``."""
    model.descriptions_ = naming.describe(model._label_names, model.descriptions)
    texts.check_tuning(model, len(sample.weights))
    model.text_model_ = texts.load(model.text_model)
    size = _size(model, sample)
    model.plan_, members = _planned(model, size, started)
    if model.plan_.n_rows < len(sample.weights):
        some = np.random.default_rng(model.seed_).permutation(len(sample.weights))
        sample = sample.take(np.sort(some[: model.plan_.n_rows]))
    taught = _with_names(sample, model.descriptions_) if "mentions" in members else sample
    features, X = _read(model, taught, members)
    n, taught = len(sample.weights), taught.replace(X=X)
    sample = with_folds(model.plan_, taught.take(slice(n)), model.seed_)
    added = np.arange(n, len(taught.weights))
    taught = taught.replace(
        fold=np.append(sample.fold, np.full(len(added), -1)),
        groups=None if sample.groups is None else np.append(sample.groups, added),
    )
    names = dual = None
    if getattr(features, "n_texts", 0):
        names = Names.of(features, model.descriptions_, X)
    if model.plan_.proposes:
        dual = label_vectors.default_config(sample, features, model.descriptions_, model._graph)
        dual = dual.replace(training=dual.training.replace(data_parallel=bool(model.data_parallel)))
    members = {name: _made(model, m, names) for name, m in members.items() if name not in PROPOSING}
    work = timing.stages(model.plan_, size)
    with model._progress() as progress:
        show = progress and partial(_show, progress, work, dict.fromkeys(work, 0.0))
        found = fitting.fit_members(model.seed_, model.plan_, taught, members, dual, names, show)
        show and show(timing.CALIBRATING, 0)
        fitted = fitting.combine(model.seed_, model.plan_, sample, found)
    n_groups = np.inf if sample.groups is None else sample.groups.max() + 1
    model.n_effective_rows_ = float(min(fitted.calibration.weights.sum(), n_groups))
    return features, fitted


def _show(progress: Any, work: dict[str, float], done: Any, stage: str, share: float) -> None:
    """Move the bar by the stages' usual times, and name those that are under way."""
    done[stage] = max(share, 1e-9)
    running = ", ".join(name for name in work if 0 < done[name] < 1)
    progress(sum(work[name] * done[name] for name in work), sum(work.values()), running)


def _with_names(sample: Sample, descriptions: list[list[str]]) -> Sample:
    """Rows of text alone, and after them each label's name as one more row that has that label."""
    X, has_rows = sample.X, (sample.labels == 1).sum(0) > 0
    named = [label for label, texts in enumerate(descriptions) if texts and has_rows[label]]
    if X.table.shape[1] or sample.has_sparse_labels or not named:
        return sample
    texts = np.full((len(named), X.texts.shape[1]), "", object)
    texts[:, 0] = [descriptions[label][-1] for label in named]
    return Sample(
        replace(
            X, texts=np.vstack([X.texts, texts]), table=np.zeros((len(X.texts) + len(named), 0))
        ),
        np.vstack([sample.labels, np.equal.outer(named, np.arange(len(descriptions)))]),
        np.append(sample.weights, np.full(len(named), np.median(sample.weights))),
        np.append(sample.positions, np.full(len(named), -1)),
    )


def with_folds(plan: Plan, sample: Sample, seed: int) -> Sample:
    """The transformed rows with their groups, given or of duplicates, and their folds."""
    n_groups = len(sample.weights) if sample.groups is None else len(np.unique(sample.groups))
    if n_groups < _FEWEST_GROUPS and (plan.proposes or sample.groups is not None):
        raise ValueError(
            f"Whole groups are held out in turn, which takes at least {_FEWEST_GROUPS}, but groups "
            f"has {n_groups}. Use more rows, finer groups, or none."
        )
    matrix = as_matrix(sample.X) if isinstance(sample.X, Inputs) else sample.X
    sample = sample.replace(groups=duplicates.held_together(sample.replace(X=matrix), seed))
    return sample.replace(fold=plan.folds(sample, seed))


def _planned(model: Any, size: Size, started: float) -> tuple[Plan, dict[str, Any]]:
    given = given_members(model)
    members = given or choose(usual_members(size)[0])
    proposes = "dual" in members
    is_possible = dict.fromkeys(["ngrams", "keywords"], size.has_text) | {
        "mentions": size.has_names,
        "meanings": size.has_names and size.has_embedding,
        "transformer": model.fine_tune,
        "dual": not size.has_unknown,
        "index": proposes and size.has_terms,
        "names": proposes and size.has_text,
    }
    if impossible := [name for name in members if not is_possible.get(name, True)]:
        raise ValueError(f"The member {impossible[0]!r} needs {_NEEDS[impossible[0]]}.")
    if model.fine_tune and "transformer" not in members:
        raise ValueError("fine_tune=True needs 'transformer' among the members.")
    can_shard = proposes or model.fine_tune or any(isinstance(m, Member) for m in members.values())
    if model.data_parallel and not can_shard:
        raise ValueError(
            f"data_parallel=True would do nothing, since {', '.join(members)} are fitted on the "
            "host. Leave it out, or add 'network' to the members."
        )
    fits_once = model.fine_tune or any(getattr(m, "fits_once", False) for m in members.values())
    seconds = model.time_limit and model.time_limit - (time.monotonic() - started)
    plan = make_plan(size, [*(given or ())], fits_once=fits_once, seconds=seconds)
    return plan, {name: members[name] for name in plan.members}


def _size(model: Any, sample: Sample) -> Size:
    X, (n, n_labels) = sample.X, sample.labels.shape
    table = X.table if isinstance(X, Documents) else X
    has_text = isinstance(X, Documents) and X.texts.shape[1] > 0
    return Size(
        n_rows=n,
        n_labels=n_labels,
        n_columns=table.shape[1],
        n_entries=int(table.nnz if sp.issparse(table) else np.count_nonzero(table)) / n,
        n_characters=sum(map(len, X.texts.flat)) / n if has_text else 0,
        has_text=has_text,
        has_embedding=model.text_model is not None and not model.fine_tune,
        has_names=has_text and any(model.descriptions_),
        has_unknown=not sample.has_sparse_labels and bool(np.isnan(sample.labels).any()),
        fine_tunes=bool(model.fine_tune),
    )


def _read(model: Any, sample: Sample, members: dict[str, Any]) -> tuple[Any, Any]:
    """The fitted features, and the training rows as they make them."""
    X, weights = sample.X, sample.weights
    if not isinstance(X, Documents) and not model.plan_.proposes:
        features = model.fit_features(sample)
        return features, features.transform(X)
    X = X if isinstance(X, Documents) else Documents.of_numbers(X)
    # A frozen model is run only for a member that reads its embeddings.
    is_read = not members.keys() <= {"ngrams", "keywords", "mentions"}
    frozen = model.text_model_ if is_read and not model.fine_tune else None
    options: dict[str, Any] = {"scale": model.scale, "model": frozen, "keep_terms": True}
    with model._progress("reading") as progress:
        features, rows = TokenFeatures.fit_transform(
            X, weights, model.descriptions_, progress=progress, **options
        )
    wanted = {getattr(each, "view", "") for each in members.values()} & {"matrix", "texts"}
    wanted |= {"texts"} if model.fine_tune else set()
    if not wanted or not isinstance(rows.arrays, dict):
        return features, rows
    return Views.extend(features, X, rows, weights, wanted, model.scale)


def _made(model: Any, member: Any, names: Any) -> Any:
    if isinstance(member, Kernel) and model.keep_rows:
        member = member.replace(keep_rows=True)
    if isinstance(member, Member):
        return member.replace(data_parallel=bool(model.data_parallel))
    if not isinstance(member, str):
        return member
    if member in _MATCHES:
        return Match(names, *_MATCHES[member])
    return texts.tuned(model)
