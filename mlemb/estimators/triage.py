"""Accepting, rejecting or referring each label, with a guaranteed precision and recall."""

import copy
import warnings
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from mlemb._settings import COUNT, MODEL, Rule, check_settings, either
from mlemb.data.conversions import as_frame, from_tags, to_tags
from mlemb.data.errors import show_some
from mlemb.estimators import label_checks
from mlemb.estimators.any_model import (
    as_fit_argument,
    has_scores,
    label_scores,
    last_step,
    row_count,
    seeded,
    take,
)
from mlemb.estimators.grouping import find_groups
from mlemb.estimators.validation import check_count, check_groups
from mlemb.functional.decoding.allowed import survivors
from mlemb.members import rows
from mlemb.methods import risk_control
from mlemb.rules import Graph

_FRACTION: Rule = (
    lambda v: isinstance(v, Real) and 0 < float(v) < 1,
    "a number above 0 and below 1",
)
_RULES = {
    "estimator": MODEL,
    "precision": either(_FRACTION, None),
    "recall": either(_FRACTION, None),
    "confidence": _FRACTION,
    "calibration_fraction": either(_FRACTION, None),
    "row_limit": either(COUNT, None),
}
_HELD_OUT = 0.3
# A recall that is hard to prove costs some referrals, but such a precision costs all acceptances.
_RISK_SHARES = {"precision": 0.75, "recall": 0.25}
_SEARCHES = {"precision": risk_control.for_precision, "recall": risk_control.for_recall}


@dataclass(eq=False, repr=False)
class Triage(MetaEstimatorMixin, BaseEstimator):
    """Accepts the labels that a classifier is sure of, rejects others, and refers the rest.

    The two thresholds are tested on rows that the classifier has not seen. With probability
    ``confidence`` both promises then hold for new rows from the same source. If the rows cannot
    support a promise, its side is referred, and a warning names one that they can.

    Args:
        estimator: Any classifier or pipeline with ``predict_proba`` or ``decision_function``. One
            in scikit-learn's ``FrozenEstimator`` is not fitted again, and all rows calibrate.
        precision: At least this share of the accepted labels is true. None accepts nothing.
        recall: At least this share of the true labels is not rejected. None rejects nothing.
        confidence: The probability that both promises hold.
        calibration_fraction: The share of rows held out from the classifier's fit, by default 0.3.
            ``MinCostClassifier`` by default needs none: its out-of-fold scores are tested.
        row_limit: The most labels of a row that are accepted. In the recall, a row with more true
            labels counts as that many. By default it is the most that any row has.
        random_state: Seeds the split, and the classifier if that has no seed.

    Attributes:
        estimator_: The fitted classifier.
        accept_from_: Labels with at least this score are accepted.
        max_accepted_: Only this many of a row's labels are, the best scored, and the others are
            referred.
        reject_below_: Other labels with a lower score than this are rejected.
        done_below_: For ``route``, a row is done if all its other labels score lower than this.
        row_limit_: The limit that was used.
    """

    estimator: Any
    _: KW_ONLY
    precision: float | None = 0.9
    recall: float | None = 0.9
    confidence: float = 0.9
    calibration_fraction: float | None = None
    row_limit: int | None = None
    random_state: Any = None

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Fit the classifier on some rows, and find the thresholds on the others.

        Args:
            X: What the classifier takes.
            y: Labels, shape ``(n, L)``. The promises say nothing of unknown ones (NaN).
            groups: For each row its customer or the like. By default, those of duplicates or of a
                table's column. A group is held out as a whole, and one of its rows is tested.
        """
        check_settings(self, _RULES)
        if self.precision is None and self.recall is None:
            raise ValueError("Triage needs a precision, a recall or both.")
        fresh = copy.copy(self)
        fresh.__dict__.pop("label_names_", None)
        fresh._fit(as_frame(X), from_tags(y, self._frozen_names), groups)
        self.__dict__ = fresh.__dict__
        return self

    def add_labels(self, labels: Any) -> Self:
        """Append labels to the classifier. No promise covers them, so they are always referred."""
        check_is_fitted(self)
        if not hasattr(last := copy.copy(last_step(self.estimator_)), "add_labels"):
            raise ValueError(f"{type(last).__name__} cannot take new labels.")
        self.estimator_: Any = _with_last_step(self.estimator_, last.add_labels(labels))
        self.n_labels_, self.label_names_ = last.n_labels_, last.label_names_
        return self

    def predict(self, X: Any) -> np.ndarray:
        """1 for accepted, 0 for rejected and NaN where a person should look, shape ``(n, L)``."""
        check_is_fitted(self)
        return self.decide(label_scores(self.estimator_, X))

    def decide(self, scores: Any) -> np.ndarray:
        """What ``predict`` gives, from the classifier's scores ``(n, L)``."""
        check_is_fitted(self)
        _check_names("The scores", getattr(scores, "columns", None), vars(self).get("label_names_"))
        limits = self.accept_from_, self.reject_below_, self.max_accepted_
        return self._decide(self._checked(scores), *limits)

    def route(self, X: Any, k: int = 5) -> pd.DataFrame:
        """Each row's ``status``, its accepted ``labels``, and at most ``k`` ``suggestions``.

        A row is ``"done"``, or is for a person to ``"review"``. At least ``recall`` of the true
        labels are accepted or are in such a row, though they need not be among its suggestions.
        """
        check_is_fitted(self)
        decisions, suggested = self._route(label_scores(self.estimator_, X), check_count(k, "k"))
        accepted = decisions == 1
        names = list(map(str, vars(self).get("label_names_", range(self.n_labels_))))
        return pd.DataFrame(
            {
                "status": ["review" if row else "done" for row in suggested],
                "labels": to_tags(accepted, names),
                "suggestions": [[names[label] for label in row] for row in suggested],
            },
            X.index if isinstance(X, pd.DataFrame | pd.Series) else None,
        )

    def _route(self, scores: np.ndarray, k: int = 5) -> tuple[np.ndarray, list[list[int]]]:
        decisions = self.decide(scores)
        doubts = np.where(np.isnan(decisions), scores, -np.inf)
        is_done = doubts.max(1) < vars(self).get("done_below_", self.reject_below_)
        best = np.argsort(-doubts, 1, kind="stable")[:, :k]
        is_shown = np.isfinite(np.take_along_axis(doubts, best, 1)) & ~is_done[:, None]
        return decisions, [row[own].tolist() for row, own in zip(best, is_shown, strict=True)]

    def referrals(self, targets: Iterable[float], *, vary: str = "precision") -> pd.DataFrame:
        """The shares of calibration cells ``accepted``, ``rejected`` and ``referred``, by target.

        Args:
            targets: Values for one promise. The other stays as it is.
            vary: ``"precision"`` or ``"recall"``.
        """
        check_is_fitted(self)
        if vary not in _SEARCHES:
            raise ValueError(f"vary must be 'precision' or 'recall', but it is {vary!r}.")
        shares = {}
        for target in targets:
            other = copy.copy(self).set_params(**{vary: target})
            check_settings(other, _RULES)
            cells = self._decide(self._calibration_scores, *_thresholds(other._findings()))
            cells = cells[:, : self.calibration_labels_.shape[1]]
            shares[target] = np.mean(cells == 1), np.mean(cells == 0), np.mean(np.isnan(cells))
        columns = ["accepted", "rejected", "referred"]
        return pd.DataFrame(shares.values(), pd.Index(shares, name=vary), columns)

    def _fit(self, X: Any, y: Any, groups: Any) -> None:
        labels = label_checks.check_labels(y)
        n, self.n_labels_ = labels.shape
        _check_names("y", getattr(y, "columns", None), self._frozen_names)
        names = getattr(y, "columns", None) if self._frozen_names is None else self._frozen_names
        if names is not None:
            self.label_names_ = np.array([str(name) for name in names], object)
        if (n_rows := row_count(X)) != n:
            raise ValueError(f"X has {n_rows} rows, but y has {n}.")
        self.row_limit_ = int(self.row_limit or np.sum(labels == 1, 1).max(initial=1))
        held_out, scores = self._fit_classifier(X, y, labels, check_groups(groups, n))
        self.calibration_scores_ = self._checked(scores)
        self.calibration_labels_ = labels[held_out].astype(np.float16)
        findings = self._findings()
        self.accept_from_, self.reject_below_, self.max_accepted_ = _thresholds(findings)
        self.done_below_ = self._done_below()
        for name, finding in findings.items():
            if finding.threshold is None:
                warnings.warn(self._failure(name, finding.rows_needed), stacklevel=3)

    def _fit_classifier(self, X: Any, y: Any, labels: np.ndarray, groups: Any) -> tuple[Any, Any]:
        """Set ``estimator_``, and return the rows to test with the scores that it gave them."""
        random, is_frozen = check_random_state(self.random_state), self._is_frozen
        model = self.estimator.estimator if is_frozen else clone(self.estimator)
        rest = model if is_frozen else seeded(model, random.randint(2**31 - 1))
        has_folds = hasattr(last_step(model), "_held_out_scores") and not is_frozen
        has_folds &= self.calibration_fraction is None
        if has_folds and isinstance(model, Pipeline) and len(model) > 1:
            # These steps see every row in any case, so their one fit also shows the groups.
            X, rest = (front := model[:-1]).fit_transform(X, y), model[-1]
            model.steps[:-1] = front.steps
        groups = find_groups(rest, X, y, labels) if groups is None else groups
        ids = np.arange(len(labels)) if groups is None else np.unique(groups, False, True)[1]
        share = 1 if is_frozen or has_folds else self.calibration_fraction or _HELD_OUT
        training, tested = _split(ids, share, random)
        if not is_frozen:
            kept = np.arange(len(ids)) if has_folds else training
            routed = {} if groups is None else as_fit_argument(rest, "groups", ids[kept])
            rest.fit(take(X, kept), take(y, kept), **routed)
        if not has_scores(model):
            kind = type(last_step(model)).__name__
            raise ValueError(f"{kind} has no predict_proba or decision_function.")
        if not has_folds:
            self.estimator_ = model
            return tested, label_scores(model, take(X, tested))
        # New rows must get scores of the same kind as those that are tested.
        self.estimator_ = _with_last_step(model, last_step(model)._with_stack_probabilities())
        scored, scores = last_step(self.estimator_)._held_out_scores()
        return scored[is_tested := np.isin(scored, tested)], scores[is_tested]

    def _findings(self) -> dict[str, risk_control.Finding]:
        return {name: self._finding(name, target) for name, target in self._targets.items()}

    def _finding(self, name: str, target: float, scores: Any = None) -> risk_control.Finding:
        share = _RISK_SHARES[name] / sum(_RISK_SHARES[each] for each in self._targets)
        labels, risk = self.calibration_labels_, share * (1 - self.confidence)
        if scores is None:
            scores = self._calibration_scores
            scores = (self._acceptable(scores) if name == "precision" else scores)[
                :, : labels.shape[1]
            ]
        return _SEARCHES[name](labels, scores, target, risk, self.row_limit_)

    @property
    def _targets(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in _SEARCHES if getattr(self, name)}

    def _done_below(self) -> float:
        """A label is lost only if its whole row is done, so its row's best doubt is its score."""
        scores = self.calibration_scores_
        accepted = self.decide(scores) == 1
        doubts = np.where(accepted, -np.inf, scores).max(1, keepdims=True)
        by_row = np.where(accepted, scores.max() + 1, doubts)
        found = self.recall and self._finding("recall", self.recall, by_row).threshold
        return self.reject_below_ if found is None else max(found, self.reject_below_)

    def _decide(
        self, scores: np.ndarray, accept_from: float, reject_below: float, most: int | None
    ) -> np.ndarray:
        # Labels that were added after the calibration come last.
        promised = np.arange(self.n_labels_) < self.calibration_labels_.shape[1]
        acceptable = np.where(promised, self._acceptable(scores), -np.inf)
        others = np.where(promised & (scores < reject_below), 0, np.nan)
        return np.where(
            promised & (risk_control.best_few(acceptable, most) >= accept_from), 1, others
        )

    def _acceptable(self, scores: np.ndarray) -> np.ndarray:
        """Of labels that the classifier's rules keep apart, only the best may be accepted."""
        model = last_step(self.estimator_)
        graph = getattr(model, "_graph", None)
        if graph is None or not graph.excludes:
            return scores
        return np.where(rows.apply(_survivors, None, scores, graph=graph), scores, -np.inf)

    def _checked(self, scores: Any) -> np.ndarray:
        scores = np.asarray(scores, float)
        if scores.shape[1:] != (self.n_labels_,) or not np.isfinite(scores).all():
            raise ValueError(
                f"Triage needs a finite score for each of {self.n_labels_} labels, but the scores "
                f"have shape {scores.shape}, and {np.sum(~np.isfinite(scores))} are not finite."
            )
        return scores

    @property
    def _calibration_scores(self) -> np.ndarray:
        """With the lowest of them for each label that was added since."""
        scores = self.calibration_scores_
        added = [(0, 0), (0, self.n_labels_ - scores.shape[1])]
        return np.pad(scores, added, constant_values=scores.min())

    @property
    def _frozen_names(self) -> Any:
        """The labels of a classifier that is already fitted, if it knows their names."""
        fitted = last_step(self.estimator.estimator) if self._is_frozen else None
        return getattr(fitted, "label_names_", None)

    @property
    def _is_frozen(self) -> bool:
        return isinstance(self.estimator, FrozenEstimator)

    def _failure(self, name: str, needed: float) -> str:
        n, promise = len(self.calibration_labels_), f"a {name} of {getattr(self, name):g}"
        outcome = f"No label is {'accepted' if name == 'precision' else 'rejected'} automatically."
        lower = (share / 20 for share in range(19, 0, -1) if share / 20 < getattr(self, name))
        kept = next((t for t in lower if self._finding(name, t).threshold is not None), None)
        advice = (
            f"A {name} of {kept:g} can be promised." if kept else "No lower one can be promised."
        )
        if np.isinf(needed):
            return (
                f"No threshold reaches {promise} on the {n:,} calibration rows: they are too few, "
                f"or the classifier is too weak. {outcome} {advice}"
            )
        estimate = "" if np.isnan(needed) else f"; it would take about {needed:,.0f}"
        return (
            f"{n:,} calibration rows are too few to promise {promise} with confidence "
            f"{self.confidence:g}{estimate}. {outcome} {advice}"
        )


def _split(ids: np.ndarray, share: float, random: Any) -> tuple[np.ndarray, np.ndarray]:
    """Hold out a share of the groups. Returns the others' rows, and at most one of each group."""
    shuffled, chosen = random.permutation(len(ids)), np.zeros(ids.max() + 1, int)
    chosen[ids[shuffled]] = shuffled
    tested = random.permutation(chosen)[: round(share * len(chosen))]
    training = np.flatnonzero(~np.isin(ids, ids[tested]))
    if share < 1 and not (len(tested) and len(training)):
        unit = "rows" if len(chosen) == len(ids) else "groups"
        raise ValueError(f"{len(chosen)} {unit} are too few to hold out {share:.0%}.")
    # A group's chance to be tested follows its size, so that the shares are those of rows.
    sizes = np.bincount(ids)[ids]
    return training, tested[random.rand(len(tested)) * np.quantile(sizes, 0.9) < sizes[tested]]


def _with_last_step(model: Any, last: Any) -> Any:
    """A copy with another classifier. A frozen model is the user's, and must not change."""
    if last_step(model) is model:
        return last
    model = copy.copy(model)
    model.steps = [*model.steps[:-1], (model.steps[-1][0], _with_last_step(model[-1], last))]
    return model


def _check_names(what: str, given: Any, known: Any) -> None:
    if given is None or known is None or isinstance(given, pd.RangeIndex):
        return
    if list(map(str, given)) != list(known):
        raise ValueError(
            f"{what} must have the classifier's labels, in the same order: {show_some(known)}."
        )


def _thresholds(findings: dict[str, risk_control.Finding]) -> tuple[float, float, int | None]:
    """From which score labels are accepted, below which rejected, and the most accepted a row."""
    found = {name: each.threshold for name, each in findings.items() if each.threshold is not None}
    most = findings["precision"].most if "precision" in found else None
    return found.get("precision", np.inf), found.get("recall", -np.inf), most


def _survivors(_: None, scores: jax.Array, graph: Graph) -> jax.Array:
    return jax.vmap(lambda row: survivors(row, graph))(scores)
