"""The estimator that predicts the label set of least expected cost."""

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import expit

from mlemb._settings import COUNT, MODEL, Rule, either
from mlemb.estimators import blending, candidates, naming, texts
from mlemb.estimators.base import PendingFit
from mlemb.estimators.blending import LeastCost
from mlemb.estimators.candidates import AmongCandidates, ByName
from mlemb.estimators.fit import Decoder, Evidence, Fit, Goal, Job
from mlemb.estimators.mixins import CostSensitive
from mlemb.estimators.validation import check_cost, check_count
from mlemb.features import Features
from mlemb.features.documents import Documents, as_documents
from mlemb.features.inputs import Inputs
from mlemb.features.text import TextFeatures, Views
from mlemb.features.tokens import TokenFeatures
from mlemb.functional import metrics
from mlemb.functional.costs import Cost, CostLike, pooled_name
from mlemb.functional.decoding import prices_for_f1
from mlemb.functional.decoding.exact import size_limits
from mlemb.members import HostMember, Member, Sample
from mlemb.members.choice import choose, take_sparse_labels
from mlemb.members.rows import in_parts
from mlemb.methods import label_errors, mincost
from mlemb.methods.mincost.combining import OutOfFold
from mlemb.training.data import bucket, pad_rows

# Past this many coefficients, or four times as many labels, logistic regression takes too long.
_LINEAR_SIZE, _LINEAR_LABELS = 2**22, 1024
_FEW_ROWS = 20
_prices_for_f1 = jax.jit(prices_for_f1, static_argnames="average")


@dataclass(eq=False, repr=False)
class MinCostClassifier(CostSensitive):
    """Predicts the label set of least expected cost, for any cost, from one fit.

    A blend of models, weighed and calibrated out of fold, estimates the distribution of label sets
    for each row. The decision is exact under that distribution for Hamming loss, prices, rank loss
    and F-beta, and searched for any other cost. It needs no tuning, and takes sparse features,
    raw text, unknown labels and row weights. With many labels, the members propose candidates for
    each row, and one stack for all labels scores those.

    Args:
        cost: A cost, its name, or a JAX function of one true and one predicted label vector. The
            fit does not depend on it. ``"macro_f1"`` and ``"micro_f1"`` serve too.
        estimator: ``"blend"`` is all the built-in members. ``"jax"`` is those that run in JAX, so
            that ``mlemb.methods.mincost.predict`` can be jitted on ``model_``. A scikit-learn
            classifier or regressor takes the place of the whole blend.
        min_labels: Predict at least this many labels for each row.
        max_labels: Predict at most this many.
        scale: Whether to scale the features.
        verbose: Show a progress bar: always, never, or for ``"auto"`` on long fits.
        random_state: Seeds everything in the fit.
        members: The blend, in place of ``estimator``: a list, or a dict by name, of ``"kernel"``,
            ``"network"``, ``"forest"``, ``"boosting"``, ``"linear"``, ``"shortlist"``,
            ``"low_rank"``, registered names, members, and scikit-learn models. One that adds
            nothing is dropped from the fitted model.
        data_parallel: Spread the JAX members' fits over all devices and hosts.
        rules: ``mlemb.Rules`` that all probabilities and predictions obey.
        text_model: For raw text, a pretrained model whose embeddings join the n-grams: its name on
            Hugging Face, its folder, or a ``TextModel``.
        fine_tune: Train that model on the texts, in place of keeping it frozen.
        descriptions: For raw text, a dict that says in words what some labels mean, in one text
            or several. The others go by their names.

    Example:
        >>> X, y = np.repeat(np.eye(3), 9, 0), np.repeat([[1, 0], [0, 1], [1, 1]], 9, 0)
        >>> model = MinCostClassifier(cost="f1", random_state=0).fit(X, y)
        >>> model.predict(np.eye(3), cost="hamming").tolist()
        [[1, 0], [0, 1], [1, 1]]
    """

    takes_unknown = True
    reads_text: ClassVar[bool] = True
    _rules: ClassVar[dict[str, Rule]] = {
        **texts.RULES,
        "estimator": either(MODEL, "blend", "jax"),
        "min_labels": (
            lambda v: isinstance(v, Integral) and int(v) >= 0,
            "a whole number of at least 0",
        ),
        "max_labels": either(COUNT, None),
        "members": either(
            (lambda v: isinstance(v, list | tuple | dict) and len(v) > 0, "a list or a dict"), None
        ),
    }

    cost: CostLike = "f1"
    _: KW_ONLY
    estimator: Any = "blend"
    min_labels: int = 0
    max_labels: int | None = None
    scale: bool = True
    verbose: bool | str = "auto"
    random_state: Any = None
    members: Any = None
    data_parallel: bool = False
    rules: Any = None
    text_model: Any = None
    fine_tune: bool = False
    descriptions: Any = None

    def predict(
        self,
        X: Any,
        cost: CostLike | None = None,
        *,
        as_names: bool = False,
        as_sparse: bool = False,
    ) -> Any:
        """Predict for the estimator's cost or another: an array ``(n, L)``, names, or CSR."""
        return self._predict(X, self._goal(cost), as_names, as_sparse)

    def add_labels(self, labels: Any) -> Self:
        """Append labels that have no rows. If that fails, the model stays as it was.

        They are scored by how a text matches their names, calibrated on the labels that have rows.
        A later ``fit`` starts afresh.

        Args:
            labels: Names, or a dict from each name to a description or a list of them.
        """
        fit, fresh = self._fitted, copy.copy(self)
        new = naming.check_new(labels, self._label_names, self.descriptions)
        is_ready = isinstance(fit.features, TokenFeatures) and fit.features.n_texts
        if not is_ready and not hasattr(self, "by_name_"):
            raise ValueError(
                "This model's file is too old for add_labels. Fit it again."
                if isinstance(fit.features, TextFeatures)
                else "add_labels compares names with raw text, but this model's rows have none."
            )
        if new:
            if not isinstance(fit.decoder, AmongCandidates):
                fit = candidates.beside_names(
                    fit, self.by_name_, self.label_counts_ > 0, self.seed_
                )
            naming.note_new(fresh, new)
            fresh.fit_ = candidates.with_labels(fit, list(new.values()))
        self._become(fresh)
        return self

    def expected_cost(self, X: Any, cost: CostLike | None = None) -> np.ndarray:
        """What each row's prediction is expected to cost, shape ``(n,)``."""
        self._warn_of_few_rows()
        return self._decode(X, "decide", self._goal(cost))[1]

    def explain(
        self,
        X: Any,
        *,
        cost: CostLike | None = None,
        k: int = 3,
        label_names: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Each row's prediction and its runners-up, by name.

        The runners-up are the cheapest of the likeliest seen sets and of the sets one label away.

        Args:
            X: Features, shape ``(n, p)``.
            cost: Another cost than the estimator's.
            k: The most sets a row.
            label_names: One name a label. By default the columns of ``y`` in ``fit``, or numbers.

        Returns:
            ``labels``, a tuple of names, and ``expected_cost``, by ``row`` and ``rank``.
        """
        return self._explain(X, self._goal(cost), k, label_names)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each label's calibrated probability, shape ``(n, L)``, strictly between 0 and 1."""
        return self._on_host(X, lambda evidence: self._decoder.probabilities(evidence, self._graph))

    def decision_function(self, X: Any) -> np.ndarray:
        """Each label's probability, less 1 where the label is not predicted, shape ``(n, L)``.

        It is positive exactly where the label is predicted. Labels are decided together, so no
        threshold on the probabilities alone would say that.
        """
        return super().decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """One minus the mean cost, or macro- or micro-F1 if that is the ``cost``."""
        if not (name := pooled_name(self.cost)):
            return super().score(X, y, sample_weight)
        y, predicted, weights = self._compared(X, y, sample_weight)
        return float(getattr(metrics, name)(y, predicted, sample_weight=weights))

    def label_issues(self, k: int | None = None) -> pd.DataFrame:
        """The training labels, those that are likeliest wrong first.

        Each is judged by models that have not seen its row, given the row's other labels.

        Args:
            k: The most lines. By default one for every known label of every row.

        Returns:
            ``row``, the position in ``X``; the ``label``; its ``given`` value, 0 or 1; and the
            ``probability`` of the opposite value.
        """
        judged, most = self._judged("label_issues"), k if k is None else check_count(k, "k")
        if len(judged.rows) < self.n_rows_:
            advice = "A fit with another random_state judges another sample"
            advice = "For all, fit without fine_tune" if self.fine_tune else advice
            warnings.warn(
                f"The fit judged a sample of {len(judged.rows):,} of the {self.n_rows_:,} rows, "
                f"and only those are listed. {advice}.",
                stacklevel=2,
            )
        labels = np.where(judged.labels < 0, np.nan, judged.labels)
        logits = label_errors.conditional_logits(labels, judged.probabilities, judged.weights)
        rows, columns = np.nonzero(judged.labels >= 0)
        given = judged.labels[rows, columns].astype(int)
        issues = {
            "row": judged.rows[rows],
            "label": np.array(self._label_names, object)[columns],
            "given": given,
            "probability": expit((1 - 2 * given) * logits[rows, columns]),
        }
        order = np.argsort(-issues["probability"], kind="stable")[:most]
        return pd.DataFrame({name: values[order] for name, values in issues.items()})

    @property
    def members_(self) -> pd.DataFrame:
        """By member: where it ``runs``, its ``weight``, and its out-of-fold log ``loss``.

        A member that added nothing is ``"dropped"``. One that proposes candidates has no loss.
        """
        if (decoder := self._stacked) is None:
            shares = pd.Series(self._decoder.weights).rename_axis("member")
            return pd.DataFrame({"runs": "jax", "weight": shares, "loss": np.nan})
        stack = decoder.model.stack
        columns = decoder.columns[: len(stack.used)]
        weights = pd.Series(stack.shared[: len(columns)] * stack.used, columns)
        table = weights.groupby(level=0, sort=False).sum().to_frame("weight").rename_axis("member")
        runs = {name: "host" if each.on_host else "jax" for name, each in self.fit_.members.items()}
        table.insert(0, "runs", [runs.get(name, "dropped") for name in table.index])
        judged = decoder.out_of_fold
        return table.assign(loss=pd.Series(judged.losses if judged else {}, dtype=float))

    @property
    def stages_(self) -> pd.Series:
        """The out-of-fold log loss of the best member, of the stack and of the joint model."""
        return pd.Series(self._out_of_fold.stages, ["best member", "stack", "joint"], float)

    @property
    def out_of_fold_(self) -> pd.DataFrame:
        """The stack's probabilities for training rows, from members that had not seen them.

        The index is the position in ``X``. Of very many rows, only a sample is judged.
        """
        judged = self._out_of_fold
        index = pd.Index(judged.rows, name="row")
        names = self._label_names[: judged.probabilities.shape[1]]
        return pd.DataFrame(judged.probabilities, index, names).sort_index()

    @property
    def model_(self) -> Any:
        """The pure model, for ``mlemb.methods.mincost``. It takes scaled features.

        With many labels it is a pytree whose ``evidence`` gives each row's candidates.
        """
        if (decoder := self._stacked) is None:
            return self.fit_.members["candidates"]
        in_jax = [member for member in self.fit_.members.values() if isinstance(member, Member)]
        dropped = [i for i, name in enumerate(decoder.columns) if name not in self.fit_.members]
        return mincost.with_members(
            decoder.model.replace(dropped=tuple(dropped), rules=self._graph), in_jax
        )

    @property
    def member_(self) -> Any:
        """The forest or the user's model, or None."""
        members = self._fitted.members.values()
        return next((each for each in members if isinstance(each, HostMember)), None)

    def jobs(self, sample: Sample) -> dict[str, Job]:
        """One for each JAX member."""
        if not pooled_name(self.cost):
            _check_cost(self.cost, _some_sets(sample.labels), self._names)
        size_limits(self.n_labels_, self.min_labels, self.max_labels)
        if isinstance(sample.X, Inputs):
            return {}
        return blending.jobs(self._members(sample), sample, self.seed_, bool(self.data_parallel))

    def assemble(self, sample: Sample, models: dict[str, Any]) -> tuple[dict[str, Any], Decoder]:
        """Fit the host's members, and then the stack and the joint model to all evidence."""
        return blending.assemble(self._members(sample), sample, self.seed_, models)

    def _assembled(self, plan: PendingFit, models: dict[str, Any]) -> Fit:
        features, sample, _ = plan
        self.n_rows_, self._calibration = len(sample.weights), None
        if isinstance(features, TokenFeatures):
            with self._progress() as progress:
                fit, self._calibration = candidates.fit(self, sample, features, progress)
            return fit
        fit = super()._assembled(plan, models)
        if not isinstance(features, TextFeatures):
            return fit
        self.by_name_ = ByName.fit(sample, self.descriptions_, features.model, self.seed_)
        has_rows = self.label_counts_ > 0
        if all(has_rows | [not texts for texts in self.descriptions_]):
            return fit
        return candidates.beside_names(fit, self.by_name_, has_rows, self.seed_)

    def _results(self, plan: PendingFit) -> dict[str, Any]:
        if not plan.jobs:
            return {}
        work = partial(self._run, plan.jobs)
        return blending.with_trees(work, self._members(plan.sample), plan.sample, self.seed_)

    def _outputs(
        self, X: Any, cost: CostLike | None, with_scores: bool, with_risks: bool
    ) -> dict[str, np.ndarray]:
        """Labels and perhaps probabilities and expected costs, from one pass of the members."""
        decoder, goal = self._decoder, self._goal(cost)

        def decode(evidence: Evidence) -> dict[str, np.ndarray]:
            labels, risks = decoder.decide(evidence, goal)
            found = {"labels": labels}
            if with_scores:
                found["probability"] = decoder.probabilities(evidence, goal.rules)
            return found | ({"expected_cost": risks} if with_risks else {})

        if with_risks:
            self._warn_of_few_rows()
        return self._on_host(X, decode)

    def _on_host(self, X: Any, decode: Callable[[Evidence], Any]) -> Any:
        X, width = self._features(X), len(self.fit_.members) * 2 * self.n_labels_
        return in_parts(lambda part: decode(self.fit_.evidence(part)), X, width)

    def _warn_of_few_rows(self) -> None:
        if (
            judged := self._stacked and self._stacked.out_of_fold
        ) and judged.weights.sum() < _FEW_ROWS:
            warnings.warn(
                f"Expected costs from {judged.weights.sum():.0f} effective training rows are "
                "guesses, and probably too low.",
                stacklevel=3,
            )

    def _check_features(self, X: Any, fitted: Features | None) -> Any:
        if isinstance(fitted, TokenFeatures):
            return texts.as_rows(self, X, fitted)
        if fitted is None and (documents := as_documents(X)) is not None:
            self.n_features_in_ = documents.shape[1]
            return documents
        if isinstance(fitted, TextFeatures):
            return texts.check_documents(X)
        if fitted is None:
            X = super()._check_features(X, fitted)
            texts.refuse_without_text(vars(self))
            return X
        return super()._check_features(X, fitted)

    def _fit_transform(self, sample: Sample) -> tuple[Features, Any]:
        X, is_usual = sample.X, self.members is None and self._takes_sparse_labels
        has_candidates = is_usual and candidates.is_worthwhile(X, sample.labels)
        if not isinstance(X, Documents) and not has_candidates:
            return super()._fit_transform(sample)
        self.descriptions_ = naming.describe(self._label_names, self.descriptions)
        self.text_model_ = texts.load(self.text_model, self.fine_tune, len(sample.weights))
        frozen = None if self.fine_tune else self.text_model_
        if has_candidates:
            X = X if isinstance(X, Documents) else Documents.of_numbers(X)
            options: dict[str, Any] = {"scale": self.scale, "model": frozen, "keep_terms": True}
            with self._progress("reading") as progress:
                return TokenFeatures.fit_transform(
                    X, sample.weights, self.descriptions_, progress=progress, **options
                )
        return TextFeatures.fit_transform(
            sample.X, sample.weights, frozen, self.scale, self.verbose
        )

    def _members(self, sample: Sample) -> dict[str, Any]:
        if self.members is not None and self.estimator != "blend":
            raise ValueError("Give members or estimator, not both: list the estimator in members.")
        usual, for_text = self._usual_members(sample), {}
        if isinstance(sample.X, Views):
            settings = (
                self.descriptions_,
                self.text_model_,
                self.fine_tune,
                self.verbose,
            )
            for_text = texts.members(sample.X, *settings)
            if self.estimator == "blend":
                usual = [*texts.worth_their_time(usual, sample.X), *for_text]
        chosen = choose(self.members or usual, for_text)
        if self.fine_tune and not any(each is for_text["transformer"] for each in chosen.values()):
            raise ValueError("fine_tune=True needs 'transformer' among the members.")
        return chosen

    @property
    def _takes_sparse_labels(self) -> bool:
        if self.members is None:
            return bool(self.estimator == "blend" and not self.fine_tune)
        return take_sparse_labels(self.members)

    def _usual_members(self, sample: Sample) -> list[Any]:
        if sample.has_sparse_labels:
            return ["shortlist", "low_rank", "forest"]
        if self.estimator != "blend":
            return ["kernel", "network"] if self.estimator == "jax" else [self.estimator]
        size = max(sample.labels.size / 4, sample.X.shape[1] * self.n_labels_)
        is_small = size <= _LINEAR_SIZE and self.n_labels_ <= _LINEAR_LABELS
        return ["kernel", "network", "forest", "boosting"] + ["linear"] * is_small

    @property
    def _decoder(self) -> Any:
        return self._fitted.decoder

    @property
    def _stacked(self) -> LeastCost | None:
        """The decoder of a blend whose members score every label."""
        decoder = self._decoder
        return decoder.stacked if isinstance(decoder, AmongCandidates) else decoder

    @property
    def _out_of_fold(self) -> OutOfFold:
        if self._stacked is None and (kept := vars(self).get("_calibration")):
            return candidates.out_of_fold(kept, self._decoder.sets)
        if self._stacked is None or (judged := self._stacked.out_of_fold) is None:
            raise AttributeError("This model's file holds no out-of-fold results. Fit it again.")
        return judged

    def _judged(self, purpose: str) -> OutOfFold:
        if (judged := getattr(self, "_out_of_fold", None)) is None or judged.labels is None:
            problem = "is too old" if self._stacked else "holds no training rows"
            raise ValueError(f"This model's file {problem} for {purpose}. Fit it again.")
        return judged

    def _goal(self, cost: CostLike | None = None) -> Goal:
        cost = self.cost if cost is None else cost
        decoder, name = self._decoder, pooled_name(cost)
        if isinstance(decoder, AmongCandidates):
            cost, sets = decoder.prices[name] if name else cost, np.eye(2, self.n_labels_)
        else:
            cost = _prices_for(name, self._judged(name)) if name else cost
            seen = decoder.model.joint.seen
            sets = seen.sets[: max(np.count_nonzero(seen.counts), 1)]
        resolved = _check_cost(cost, sets, self._names)
        return Goal(resolved, self.min_labels, self.max_labels, self._graph)


def _prices_for(measure: str, judged: OutOfFold) -> Cost:
    parts = judged.labels == 1, judged.probabilities, judged.labels >= 0, judged.weights
    y, p, known, weights = pad_rows(parts, bucket(len(judged.rows)))
    average = measure.removesuffix("_f1")
    return jax.device_get(_prices_for_f1(y, p, average=average, where=known, sample_weight=weights))


def _some_sets(labels: Any) -> np.ndarray:
    return labels[:: labels.shape[0] // 64 + 1].toarray() if sp.issparse(labels) else labels


def _check_cost(cost: CostLike, seen: np.ndarray, names: Any) -> Cost:
    """The distribution gives the empty set some probability, whether it was seen or not."""
    return check_cost(cost, np.vstack([seen == 1, np.zeros(seen.shape[1], bool)]), names)
