"""MinCostClassifier's fit over candidates, and its labels without rows in any fit on text."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import jax
import numpy as np
import scipy.sparse as sp
from scipy.special import logit

from mlemb.blend import fitting
from mlemb.blend.calibration import Calibration
from mlemb.blend.decision import Sets
from mlemb.blend.model import N_CANDIDATES, NEVER, Candidates, Model
from mlemb.blend.plan import make_plan
from mlemb.estimators.blending import LeastCost, best_first, checked_decision
from mlemb.estimators.fit import Decoder, Evidence, Fit, Goal
from mlemb.features.documents import Documents
from mlemb.features.inputs import Inputs
from mlemb.features.text import Views
from mlemb.features.tokens import TokenFeatures
from mlemb.functional import costs
from mlemb.members import Sample, label_vectors, rows
from mlemb.methods.mincost.combining import OutOfFold
from mlemb.rules import Graph
from mlemb.training.loop import Progress

_DENSE_CELLS, _MOST_FILLED = 2**23, 0.2


@dataclass(frozen=True)
class AmongCandidates(Decoder):
    """Takes the set of least expected cost among a row's candidates.

    Attributes:
        sets: The distribution of label sets, given the candidates.
        prices: Those that stand for ``"micro_f1"`` and ``"macro_f1"``.
        weights: Each member's share in the stack.
        stacked: In a blend of few labels, what gives those with rows their probabilities.
    """

    sets: Sets
    prices: dict[str, costs.Prices]
    weights: dict[str, float] = field(default_factory=dict)
    stacked: LeastCost | None = None

    def probabilities(self, evidence: Evidence, rules: Graph | None = None) -> np.ndarray:
        """Each label's probability, strictly between 0 and 1."""
        return _within(self._run(Sets.probabilities, evidence, rules=rules))

    def top_k(self, evidence: Evidence, goal: Goal, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest labels, and their probabilities."""
        if goal.rules is not None:
            return best_first(self.probabilities(evidence, goal.rules), k)
        indices, p = self._run(Sets.top_k, evidence, k=k)
        return indices, _within(p)

    def decide(self, evidence: Evidence, goal: Goal) -> tuple[np.ndarray, np.ndarray]:
        """The best sets, and their expected costs."""
        labels, risks = self._run(Sets.decide, evidence, goal.cost, **_kept(goal))
        return checked_decision(labels, risks, goal)

    def predict(self, evidence: Evidence, goal: Goal) -> np.ndarray:
        """The best sets."""
        return self.decide(evidence, goal)[0]

    def scores(self, evidence: Evidence, goal: Goal) -> np.ndarray:
        """Each label's probability, less 1 where it is not in the best set."""
        return self.probabilities(evidence, goal.rules) - ~self.predict(evidence, goal)

    def best_sets(self, evidence: Evidence, goal: Goal, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The best set and its runners-up, with their expected costs."""
        return self._run(Sets.best_sets, evidence, goal.cost, k=k, **_kept(goal))

    def with_labels(self, count: int) -> Self:
        """With so many more labels, which have no rows. Macro-F1 prices them as micro-F1 does."""
        micro, macro = (jax.tree.leaves(self.prices[name]) for name in ("micro_f1", "macro_f1"))
        parts = (
            np.append(own, np.repeat(all_, count)) for own, all_ in zip(macro, micro, strict=True)
        )
        is_new = np.append(self.sets.is_new, [True] * count)
        return replace(
            self,
            sets=self.sets.replace(n_labels=len(is_new), is_new=is_new),
            prices=self.prices | {"macro_f1": costs.Prices(*parts)},
        )

    def _run(self, function: Any, evidence: Any, *others: Any, **static: Any) -> Any:
        found = evidence["candidates"]
        if self.stacked is not None:
            others_say = {name: each for name, each in evidence.items() if name != "candidates"}
            old = _every_label(self.stacked.probabilities(others_say))
            is_new = np.append(self.sets.is_new, False)
            is_kept = np.hstack([~is_new[old.indices], is_new[found.indices]])
            indices, logits = map(np.hstack, zip(old, found, strict=True))
            indices = np.where(is_kept, indices, self.sets.n_labels).astype(np.int32)
            found = Candidates(indices, np.where(is_kept, logits, np.float32(NEVER)))
        return rows.apply(function, self.sets, Inputs(found), *others, **static)


@dataclass(frozen=True)
class ByName:
    """Scores labels by their names alone, beside a blend of few labels on raw text."""

    on_host: ClassVar[bool] = True
    view: ClassVar[str] = "whole"
    features: TokenFeatures
    model: Model

    @classmethod
    def fit(
        cls, sample: Sample, texts: Sequence[Sequence[str]], text_model: Any, seed: int
    ) -> Self:
        """Learn from the labels with rows what a name is worth. Unknown labels count as absent."""
        features, X = TokenFeatures.fit_transform(
            _documents(sample.X), sample.weights, texts, scale=False, model=None, keep_terms=True
        )
        features, X = replace(features, model=text_model), _with_embedding(X, sample.X)
        sample = sample.replace(X=X, labels=sp.csr_array(sample.labels == 1))
        return cls(
            features, fitting.fit_names(sample, fitting.names_member(features, texts, X), seed)
        )

    def evidence(self, X: Views) -> Candidates:
        """The labels that the names propose, with their log odds."""
        terms = replace(self.features, model=None).transform(_documents(X))
        return rows.evidence(self.model, _with_embedding(terms, X))


def is_worthwhile(X: Any, labels: Any) -> bool:
    """Whether the labels are too many for members that score each of them."""
    if sp.issparse(labels):
        # On dense features, kernels and trees do better than the dual encoder alone.
        return isinstance(X, Documents) or (X != 0).sum() < _MOST_FILLED * np.prod(X.shape)
    is_text = isinstance(X, Documents) and not X.table.shape[1]
    return is_text and labels.shape[1] > N_CANDIDATES and not np.isnan(labels).any()


def fit(
    estimator: Any, sample: Sample, features: TokenFeatures, progress: Progress | None
) -> tuple[Fit, Calibration]:
    """The fitted blend, and its calibration rows."""
    seed, texts = estimator.seed_, estimator.descriptions_
    sample = sample.replace(labels=sp.csr_array(sample.labels == 1))
    config = label_vectors.default_config(sample, features, texts, estimator._graph)
    settings = config.training.replace(data_parallel=bool(estimator.data_parallel))
    names = fitting.names_member(features, texts, sample.X) if features.n_texts else None
    model, calibration, weights = fitting.fit(
        make_plan(sample, seed), sample, config.replace(training=settings), names, seed, progress
    )
    sets = calibration.fit_sets(seed).replace(is_new=model.counts == 0)
    decoder = AmongCandidates(sets, calibration.f1_prices(), weights)
    return Fit(features, {"candidates": model}, decoder), calibration


def beside_names(fit: Fit, by_name: ByName, has_rows: np.ndarray, seed: int) -> Fit:
    """A blend of few labels, made ready for labels without rows."""
    assert isinstance(fit.decoder, LeastCost)
    judged: Any = fit.decoder.out_of_fold
    # An unknown label counts as what the stack expects of it.
    truth = np.where(judged.labels < 0, judged.probabilities > 0.5, judged.labels == 1)
    found, labels = _every_label(judged.probabilities), sp.csr_array(truth)
    calibration = Calibration(judged.rows, found, labels, None, judged.weights)
    sets = calibration.fit_sets(seed).replace(is_new=~has_rows)
    decoder = AmongCandidates(sets, calibration.f1_prices(), stacked=fit.decoder)
    return replace(fit, members=fit.members | {"candidates": by_name}, decoder=decoder)


def with_labels(fit: Fit, texts: Sequence[Sequence[str]]) -> Fit:
    """A fit with further labels, which have no rows."""
    assert isinstance(fit.decoder, AmongCandidates)
    member: Any = fit.members["candidates"]
    if isinstance(member, ByName):
        member = replace(member, model=fitting.with_labels(member.model, member.features, texts))
    else:
        assert isinstance(fit.features, TokenFeatures)
        member = fitting.with_labels(member, fit.features, texts)
    decoder = fit.decoder.with_labels(len(texts))
    return replace(fit, members=fit.members | {"candidates": member}, decoder=decoder)


def out_of_fold(calibration: Calibration, sets: Sets) -> OutOfFold:
    """Every label's probability for the calibration rows, or for as many as stay small."""
    n_labels = calibration.labels.shape[1]
    some = np.random.default_rng(0).permutation(len(calibration.rows))
    some = some[: max(_DENSE_CELLS // n_labels, 256)]
    found = Inputs(calibration.found)[some]
    p = rows.apply(Sets.probabilities, sets.replace(n_labels=n_labels), found)
    labels = (calibration.labels[some].astype(np.int8) - calibration.unseen[some]).toarray()
    return OutOfFold(calibration.rows[some], p, {}, labels, calibration.weights[some], {})


def _every_label(p: np.ndarray) -> Candidates:
    indices = np.tile(np.arange(p.shape[1], dtype=np.int32), (len(p), 1))
    return Candidates(indices, logit(_within(p)).astype(np.float32))


def _within(p: np.ndarray) -> np.ndarray:
    return np.clip(p.astype(float), 1e-12, 1 - 1e-12)


def _kept(goal: Goal) -> dict[str, Any]:
    return {name: value for name, value in vars(goal).items() if name != "cost"}


def _documents(X: Views) -> Documents:
    return Documents(X.texts[:, None], np.zeros((len(X.texts), 0)))


def _with_embedding(terms: Inputs, X: Views) -> Inputs:
    lengths = np.maximum(np.linalg.norm(X.embeddings, axis=1, keepdims=True), 1e-12)
    return Inputs(terms.arrays | {"embedding": X.embeddings / lengths})
