"""The estimator that predicts the label set of least expected cost."""

import copy
import time
import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import expit
from sklearn.utils.validation import check_is_fitted

from mlemb._settings import COUNT, FLAG, MODEL, POSITIVE, Rule, either
from mlemb.blend.calibration import Calibration
from mlemb.estimators import blending, naming, texts
from mlemb.estimators.base import PendingFit
from mlemb.estimators.fit import Fit, Goal
from mlemb.estimators.least_cost import LeastCost, from_probabilities
from mlemb.estimators.mixins import CostSensitive
from mlemb.estimators.validation import check_cost, check_count
from mlemb.features import Features
from mlemb.features.documents import as_documents
from mlemb.features.scaling import Unscaled
from mlemb.features.table_notes import notes_of
from mlemb.features.tokens import TokenFeatures
from mlemb.functional import costs, metrics
from mlemb.functional.costs import Cost, CostLike, pooled_name
from mlemb.functional.decoding.exact import size_limits
from mlemb.methods import label_errors, mincost
from mlemb.methods.mincost.joint import Joint
from mlemb.methods.mincost.stack import PROPOSERS
from mlemb.training.data import as_labels, pad_rows

_FEW_ROWS, _LISTED_CELLS = 20, 2**23
_STAGES = ["best member", "stack", "joint"]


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
        estimator: ``"blend"`` is the members that ``plan_`` shows, and ``"jax"`` the two that are
            also fitted in JAX. A scikit-learn classifier or regressor takes the place of all.
        min_labels: Predict at least this many labels for each row.
        max_labels: Predict at most this many.
        scale: Whether to scale the features.
        verbose: Show a progress bar: always, never, or for ``"auto"`` on long fits.
        random_state: Seeds everything in the fit.
        members: The blend, in place of ``estimator``: a list, or a dict by name, of ``"kernel"``,
            ``"network"``, ``"forest"``, ``"boosting"``, ``"linear"``, those for text,
            registered names, members, and scikit-learn models.
        data_parallel: Spread the JAX members' fits over all devices and hosts.
        rules: ``mlemb.Rules`` that all probabilities and predictions obey.
        text_model: For raw text, a pretrained model whose embeddings join the n-grams: its name on
            Hugging Face, its folder, or a ``TextModel``.
        image_model: For images, a pretrained model whose embeddings are features: its name on
            Hugging Face, its folder, or an ``ImageModel``.
        fine_tune: Train the text model, or without one the image model. A dict in place of True
            sets any of ``epochs``, ``batch_size`` and ``learning_rate``.
        descriptions: For raw text, a dict that says in words what some labels mean, in one text
            or several. The others go by their names.
        time_limit: About the most seconds that a fit may take. It gives up folds, members and
            then rows to keep to that, so the model then depends on the machine's speed.
        keep_rows: Let the model and its file hold training rows. The kernels then compare with
            those, which helps where rows are close, and ``label_issues`` works after loading.

    Attributes:
        plan_: The members, the folds and the calibration rows, and why these.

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
        "time_limit": either(POSITIVE, None),
        "keep_rows": FLAG,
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
    image_model: Any = None
    fine_tune: Any = False
    descriptions: Any = None
    time_limit: float | None = None
    keep_rows: bool = False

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
        if self._decoder.stack.by_name is None:
            raise ValueError(
                "This model's file is too old for add_labels. Fit it again."
                if getattr(fit.features, "n_texts", 0)
                else "add_labels compares names with raw text, but this model's rows have none."
            )
        if new:
            naming.note_new(fresh, new)
            fresh._append(list(new.values()))
        self._become(fresh)
        return self

    def expected_cost(self, X: Any, cost: CostLike | None = None) -> np.ndarray:
        """What each row's prediction is expected to cost, shape ``(n,)``."""
        return self._outputs(X, cost, False, True)["expected_cost"]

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
        check_is_fitted(self, "fit_")
        return _within(self._decode(X, "probabilities", Goal(rules=self._graph)))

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

        Each is scored by models that have not seen its row, given the row's other labels.

        Args:
            k: The most lines. By default one for every known label of every row.

        Returns:
            ``row``, the position in ``X``; the ``label``; its ``given`` value, 0 or 1; and the
            ``probability`` that this is wrong.
        """
        most = k if k is None else check_count(k, "k")
        found, p = self._out_of_fold("label_issues", ValueError)
        if len(found.rows) < self.n_rows_:
            advice = "A fit with another random_state holds out another sample"
            advice = "For all, fit without fine_tune" if self.fine_tune else advice
            warnings.warn(
                f"The fit held out a sample of {len(found.rows):,} of the {self.n_rows_:,} rows, "
                f"and only those are listed. {advice}.",
                stacklevel=2,
            )
        labels = found.labels.toarray()
        known = np.where(labels < 0, np.nan, labels)
        logits = label_errors.conditional_logits(known, p, found.weights)
        rows, columns = np.nonzero(labels >= 0)
        given = labels[rows, columns].astype(int)
        issues = {
            "row": found.rows[rows],
            "label": np.array(self._label_names, object)[columns],
            "given": given,
            "probability": label_errors.chances_of_error(known, logits)[rows, columns],
        }
        order = np.argsort(-issues["probability"], kind="stable")[:most]
        return pd.DataFrame({name: values[order] for name, values in issues.items()})

    @property
    def members_(self) -> pd.DataFrame:
        """By member: where its prediction ``runs``, its ``weight``, and its out-of-fold ``loss``.

        The loss is the mean log loss. A blend whose members propose candidates gives none.
        """
        members, summary = self._fitted.members, self.summary_
        table = pd.Series(summary["weights"], name="weight").rename_axis("member").to_frame()
        on_host = [name in members and members[name].on_host for name in table.index]
        table.insert(0, "runs", np.where(on_host, "host", "jax"))
        return table.assign(loss=pd.Series(summary["losses"], dtype=float))

    @property
    def stages_(self) -> pd.Series:
        """The out-of-fold log loss of the best member, of the stack and of the joint model."""
        return pd.Series(self._fitted and self.summary_["stages"], _STAGES, float)

    @property
    def out_of_fold_(self) -> pd.DataFrame:
        """The stack's probabilities for the calibration rows, by their position in ``X``."""
        found, p = self._out_of_fold("out_of_fold_", AttributeError)
        index = pd.Index(found.rows, name="row")
        return pd.DataFrame(p, index, self._label_names[: p.shape[1]]).sort_index()

    @property
    def model_(self) -> mincost.Model:
        """The pure model, for ``mlemb.methods.mincost``. It takes scaled features."""
        fit = self._fitted
        return mincost.Model(fit.members, self._decoder.stack, self._decoder.joint, self._graph)

    def _begin(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> PendingFit:
        sample = self._check(X, y, sample_weight, self._usable, None, groups)
        if not pooled_name(self.cost):
            some = sample.labels[
                :: -(-len(sample.weights) // 64) if sp.issparse(sample.labels) else 1
            ]
            _check_cost(self.cost, as_labels(some), self._names)
        size_limits(self.n_labels_, self.min_labels, self.max_labels)
        return PendingFit(Unscaled(), sample, {})

    def _assembled(self, pending: PendingFit, models: dict[str, Any]) -> Fit:
        features, fitted = blending.fit(self, pending.sample, time.monotonic())
        self.n_rows_, self.summary_ = len(pending.sample.weights), fitted.summary._asdict()
        self.prices_, self.open_joint_ = fitted.calibration.f1_prices(), fitted.open_joint
        # A file holds the public attributes alone.
        self._calibration = fitted.calibration
        self.calibration_ = fitted.calibration if self.keep_rows else None
        model = fitted.model
        return Fit(features, model.members, LeastCost(model.stack, model.joint))

    def _append(self, descriptions: list[list[str]]) -> None:
        """Give the fit the labels that ``n_labels_`` now counts. Macro-F1 prices them as micro."""
        fit, n, count = self.fit_, self.n_labels_, len(descriptions)
        old, stack = fit.members[PROPOSERS], self._decoder.stack
        names = old.names.with_labels(fit.features, descriptions)
        members = fit.members | {
            PROPOSERS: old.replace(names=names, counts=pad_rows(old.counts, n))
        }
        is_new = np.append(
            [False] * (n - count) if stack.is_new is None else stack.is_new, [True] * count
        )
        stack = stack.replace(n_labels=n, offsets=pad_rows(stack.offsets, n), is_new=is_new)
        assert self.open_joint_ is not None
        joint = self.open_joint_.replace(n_labels=n, is_new=is_new)
        self.fit_ = replace(fit, members=members, decoder=LeastCost(stack, joint))
        micro, macro = (jax.tree.leaves(self.prices_[name]) for name in ("micro_f1", "macro_f1"))
        both = (np.append(own, [all_] * count) for own, all_ in zip(macro, micro, strict=True))
        self.prices_ = self.prices_ | {"macro_f1": costs.Prices(*both)}

    def _outputs(
        self, X: Any, cost: CostLike | None, with_scores: bool, with_risks: bool
    ) -> dict[str, np.ndarray]:
        """Labels and perhaps probabilities and expected costs, from one pass of the members."""
        goal = self._goal(cost)
        if with_risks and (n := self.n_effective_rows_) < _FEW_ROWS:
            warnings.warn(
                f"Expected costs from {n:.0f} effective training rows are guesses, and probably "
                "too low.",
                stacklevel=3,
            )
        method = "decide_with_probabilities" if with_scores else "decide"
        labels, risks, *p = self._decode(X, method, goal)
        found = {"labels": labels} | ({"probability": _within(p[0])} if p else {})
        return found | ({"expected_cost": risks} if with_risks else {})

    def _decode(self, X: Any, method: str, goal: Goal, **options: Any) -> Any:
        # A prediction and its risk share a program.
        asked = "decide" if method == "predict" else method
        found = super()._decode(X, asked, goal, **options)
        if (notes := notes_of(X)).stand_ins:
            decode = super()._decode
            p: Any = sum(decode(each, "probabilities", Goal()) for each in notes.stand_ins)
            p /= len(notes.stand_ins)
            better = from_probabilities(self._decoder.joint, p, asked, goal, **options)
            found = jax.tree.map(partial(_with_rows, notes.blank_rows), found, better)
        decides = method == "predict" or method.startswith("decide")
        if decides and goal.min_labels and np.isposinf(found[1]).any():
            raise ValueError(
                f"No set of min_labels={goal.min_labels} was found that the rules allow."
            )
        return found[0] if method == "predict" else found

    def _check_features(self, X: Any, fitted: Features | None) -> Any:
        X = texts.embed_images(self, X, fitted)
        if isinstance(fitted, TokenFeatures) or bool(getattr(fitted, "n_texts", 0)):
            return texts.as_rows(self, X, fitted)
        if fitted is None and (documents := as_documents(X)) is not None:
            return texts.as_rows(self, documents, None)
        X = super()._check_features(X, fitted)
        if fitted is None:
            texts.refuse_without_text(vars(self))
        return X

    @property
    def _decoder(self) -> Any:
        return self._fitted.decoder

    @property
    def _takes_sparse_labels(self) -> bool:
        members = (blending.given_members(self) or {}).values()
        able = [isinstance(m, str) or getattr(m, "takes_sparse_labels", False) for m in members]
        return all(able) and not self.fine_tune

    def _out_of_fold(self, purpose: str, error: type[Exception]) -> tuple[Calibration, np.ndarray]:
        """As many calibration rows as stay small, shuffled, and all their probabilities."""
        joint = self._decoder.joint
        if (found := vars(self).get("_calibration", self.calibration_)) is None:
            raise error(
                f"This model's file holds no training rows. Use {purpose} before saving, or fit "
                "with keep_rows=True."
            )
        (n, n_labels), rng = found.labels.shape, np.random.default_rng(0)
        found = found.take(rng.permutation(n)[: max(_LISTED_CELLS // n_labels, 256)])
        p = np.full((len(found.rows), n_labels + 1), max(joint.rest / n_labels, 1e-12))
        np.put_along_axis(p, found.indices, expit(found.logits), 1)
        return found, p[:, :-1]

    def _with_stack_probabilities(self) -> Self:
        """A copy whose probabilities are of the kind that ``_held_out_scores`` gives."""
        other, joint = copy.copy(self), self._decoder.joint.replace(has_marginals=False)
        other.fit_ = replace(self.fit_, decoder=self._decoder.replace(joint=joint))
        return other

    def _held_out_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Shuffled calibration rows, and the stack's out-of-fold probabilities for them."""
        found, p = self._out_of_fold("Triage", ValueError)
        goal = Goal(rules=self._graph)
        return found.rows, _within(from_probabilities(self._independent, p, "probabilities", goal))

    def _held_out_predictions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Calibration rows' labels, with NaN for unknown, their predictions, and their weights."""
        found, p = self._out_of_fold("the held-out figures", ValueError)
        labels = found.labels.toarray()
        # With candidates, -1 is a true label that the other folds lack.
        truth = np.where(labels < 0, 1 if self.plan_.proposes else np.nan, labels)
        predicted = from_probabilities(self._independent, p, "predict", self._goal())
        return truth, predicted, found.weights

    @property
    def _independent(self) -> Joint:
        """For calibration rows, since the fitted joint model has counted their own label sets."""
        sizes = np.zeros_like(self._decoder.joint.log_size_weights)
        return Joint(self.n_labels_, np.float32(1), np.float32(0), sizes)

    def _goal(self, cost: CostLike | None = None) -> Goal:
        cost, sets = self.cost if cost is None else cost, self._decoder.joint.sets
        if name := pooled_name(cost):
            if not self.prices_:
                raise ValueError(f"This model's file is too old for {name}. Fit it again.")
            cost = self.prices_[name]
        resolved = _check_cost(
            cost, np.eye(2, self.n_labels_) if sets is None else sets, self._names
        )
        return Goal(resolved, self.min_labels, self.max_labels, self._graph)


def _with_rows(rows: np.ndarray, output: Any, new: Any) -> Any:
    output = output.tolil() if sp.issparse(output) else output
    output[rows] = new
    return output.tocsr() if sp.issparse(output) else output


def _within(p: np.ndarray) -> np.ndarray:
    return np.clip(p.astype(float), 1e-12, 1 - 1e-12)


def _check_cost(cost: CostLike, seen: np.ndarray, names: Any) -> Cost:
    """The distribution gives the empty set some probability, whether it was seen or not."""
    return check_cost(cost, np.vstack([seen == 1, np.zeros(seen.shape[1], bool)]), names)
