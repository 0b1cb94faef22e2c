"""What every estimator shares: the stages of a fit, and prediction."""

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from mlemb._settings import Rule, check_settings
from mlemb.data import conversions
from mlemb.estimators import label_checks, naming, validation
from mlemb.estimators.decoders import Threshold
from mlemb.estimators.fit import Decoder, Fit, Goal, Job, pure_fit
from mlemb.estimators.inputs import AsGiven
from mlemb.estimators.predictor import Predictor, predictor, run
from mlemb.estimators.progress import bar
from mlemb.features.inputs import Inputs
from mlemb.features.scaling import Features, Scaler, Unscaled
from mlemb.features.table_notes import notes_of
from mlemb.functional import costs
from mlemb.functional.sparse import SparseRows
from mlemb.members import Sample, duplicates, rows
from mlemb.members.regressors import PureModel
from mlemb.methods._shared import unknown_labels_error
from mlemb.rules import Graph, Rules
from mlemb.training import Report, TrainingData
from mlemb.training.data import as_inputs
from mlemb.training.forking import refuse_if_forked
from mlemb.training.loop import Logged, Progress

_MIN_HELD_OUT = 8
_MAX_HELD_OUT = 4096


class DivergenceError(ValueError):
    """Training blew up. The message says which settings to change."""


class PendingFit(NamedTuple):
    """A fit whose compiled jobs are still to run. The sample's rows are transformed."""

    features: Features
    sample: Sample
    jobs: dict[str, Job]


class MultiLabelClassifier(ClassifierMixin, BaseEstimator):
    """The base of every method: checks, scaling, batching and scikit-learn's contract.

    A subclass names its ``implementation`` and writes ``configure``. A fit calls ``fit_features``,
    runs the ``jobs``, and lets ``assemble`` make members and a decoder of their results. Override
    those where a method needs more.

    Attributes:
        implementation: A module or class with the pure ``fit(key, config, data, validation, *,
            progress)`` and ``scores(model, x)``, and if need be ``prepare(config, data)``.
        takes_unknown: Whether it trains on unknown labels. If not, they are refused by name.
        reads_text: Whether it takes raw text. If not, the commands give it the tf-idf of words.
        fit_: The fitted features, members and decoder.
        label_counts_: How many training rows have each label.
        seed_: The seed that ``random_state`` gave.
    """

    implementation: Any = None
    takes_unknown: bool = False
    reads_text: ClassVar[bool] = False
    _rules: ClassVar[Mapping[str, Rule]] = {}
    _advice: str = "Lower learning_rate"
    # Where rounding decides between equals, a row must be rounded as in the fit, in any company.
    _has_ties: ClassVar[bool] = False
    _takes_encoder: ClassVar[bool] = False

    scale: bool = True
    # A method that draws nothing has no such setting, and must not use up global random numbers.
    random_state: Any = 0
    verbose: Any = False
    callback: Any = None
    validation_fraction: float = 0.0
    rules: Rules | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the model. If that fails, an earlier fit stays as it was.

        Args:
            X: Features, shape ``(n, p)``: an array, a DataFrame or a SciPy sparse matrix. With
                an ``encoder``, what that takes: an array of any rank, or a pytree of them. For
                ``MinCostClassifier`` also a list of texts.
            y: Labels, shape ``(n, L)``: 0, 1, or NaN for unknown. Or a list of tags a row.
            sample_weight: How much each row counts, shape ``(n,)``.
            groups: For each row its customer, document or the like, if new rows will be of other
                ones. A group is then held out as a whole. Duplicates are found without this.
        """
        fresh = copy.copy(self)
        fresh._forget()
        pending = fresh._begin(X, y, sample_weight, groups)
        fresh._finish(pending, fresh._results(pending))
        self._become(fresh)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """One score a label, shape ``(n, L)``, positive exactly where the label is predicted."""
        return self._decode(X, "scores", self._goal())

    def predict(self, X: Any, *, as_names: bool = False, as_sparse: bool = False) -> Any:
        """Predict labels: shape ``(n, L)`` in the training dtype, or a list of names a row.

        ``as_sparse`` gives a CSR array, for which no dense one of that shape is ever made.
        """
        return self._predict(X, self._goal(), as_names, as_sparse)

    def top_k(self, X: Any, k: int = 5) -> tuple[np.ndarray, np.ndarray]:
        """Each row's ``k`` best labels, best first. A ``k`` above the number of labels gives all.

        Returns:
            The labels' indices, and their probabilities if the model has ``predict_proba`` and
            otherwise their ``decision_function``. Each has shape ``(n, k)``.
        """
        check_is_fitted(self, "fit_")
        indices, scores = self._decode(X, "top_k", Goal(rules=self._graph), k=self._depth(k))
        return indices.astype(int), scores

    def as_function(self, output: str = "labels") -> Predictor:
        """The fitted model as a pure function, which is also a pytree of its arrays.

        It maps unscaled numeric rows ``[..., p]``, dense or ``SparseRows``, or what ``to_arrays``
        gives, to an array ``[..., L]``. It runs under ``jit`` and ``vmap``, and checks no value.

        Args:
            output: ``"labels"`` for ``predict`` as bools, ``"scores"`` for ``decision_function``,
                or ``"probabilities"`` for ``predict_proba``.

        Raises:
            ValueError: If a part of the model runs on the host, as a scikit-learn model does.
        """
        methods = {"labels": "predict", "scores": "scores"}
        methods |= {"probabilities": "probabilities"} if hasattr(self, "predict_proba") else {}
        if output not in methods:
            raise ValueError(
                f"This {type(self).__name__}'s output is one of {', '.join(map(repr, methods))}, "
                f"not {output!r}."
            )
        self._require_pure()
        return predictor(self.fit_, methods[output], self._goal())

    def to_arrays(self, X: Any) -> Any:
        """Check rows in any form that ``predict`` takes, and make them ``as_function``'s input.

        What JAX cannot do is done here: texts become tokens, and if float32 cannot resolve a
        column, such as epoch seconds, the rows are scaled in double precision.
        """
        self._require_pure()
        if notes_of(X).stand_ins and hasattr(self, "expected_cost"):
            warnings.warn(
                "Some cells are blank. The function takes a middle value for each, where predict "
                "averages over likely values.",
                stacklevel=2,
            )
        return jax.tree.map(_as_array, self._host_rows(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Example-based F1, over the known labels."""
        return 1 - self._mean_cost(X, y, sample_weight, "f1")

    @property
    def model_(self) -> Any:
        """The pure model, for the method's module in ``mlemb.methods``."""
        return self._fitted.model

    @property
    def scaler_(self) -> Any:
        """The fitted scaling, or None without it."""
        return None if isinstance(self._fitted.features, Unscaled | AsGiven) else self.fit_.features

    def fit_features(self, sample: Sample) -> Features:
        """The first part of the fit. By default, scaling; an encoder's inputs stay as they are."""
        if isinstance(sample.X, Inputs):
            return AsGiven.fit(sample.X)
        return Scaler.fit(sample.X, sample.weights) if self.scale else Unscaled()

    def configure(self, sample: Sample) -> Any:
        """The config of the pure ``fit``: a pytree, whose numbers are traced."""
        return None

    def jobs(self, sample: Sample) -> dict[str, Job]:
        """The compiled parts of the fit, by name. By default the pure ``fit``, as ``"model"``."""
        training, held_out = self._hold_out(sample)
        config = self.configure(sample)
        data = self._prepare(config, training)
        checked_on = None if held_out is None else self._to_data(held_out)
        return {"model": Job(pure_fit(self.implementation), self.seed_, config, data, checked_on)}

    def assemble(self, sample: Sample, models: dict[str, Any]) -> tuple[dict[str, Any], Decoder]:
        """The members by name and the decoder, from what the jobs returned. Runs on the host."""
        return {"model": PureModel(self.implementation.scores, models["model"])}, Threshold()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.single_output, tags.target_tags.multi_output = False, True
        tags.target_tags.two_d_labels = True
        tags.classifier_tags.multi_class, tags.classifier_tags.multi_label = False, True
        return tags

    def _begin(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> PendingFit:
        """All that comes before the jobs. An experiment then runs those of many fits together."""
        features, sample = self._read(X, y, sample_weight, self._usable, groups=groups)
        return PendingFit(features, sample, self.jobs(sample))

    def _read(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        usable: Callable[[Sample], Sample],
        features: Features | None = None,
        groups: Any = None,
    ) -> tuple[Features, Sample]:
        """Check and transform rows. Without fitted ``features``, they are those of a new fit."""
        sample = self._check(X, y, sample_weight, usable, features, groups)
        if features is None:
            features, X = self._fit_transform(sample)
            return features, sample.replace(X=X)
        return features, sample.replace(X=features.transform(sample.X))

    def _check(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        usable: Callable[[Sample], Sample],
        features: Features | None = None,
        groups: Any = None,
    ) -> Sample:
        refuse_if_forked()
        check_settings(self, self._rules)
        groups = notes_of(X).groups if groups is None else groups
        X = self._check_features(X, features)
        forms: Any = {"sparse": self._takes_sparse_labels, "soft": self._takes_soft_labels}
        if features is None:
            given, y = y, conversions.from_tags(y)
            if hasattr(y, "columns") and not hasattr(given, "columns"):
                y = naming.with_described(y, getattr(self, "descriptions", None))
            labels = label_checks.check_labels(y, **forms)
            self._describe_labels(y, labels)
            if (graph := self._graph) is not None:
                label_checks.warn_of_broken_rules(labels, graph)
            self._draw_seed()
        else:
            y = self._same_labels(y)
            labels = label_checks.check_labels(y, n_labels=self.n_labels_, **forms)
        if X.shape[0] != (n := labels.shape[0]):
            raise ValueError(f"X has {X.shape[0]} rows, but y has {n}.")
        weights = validation.check_weights(sample_weight, n)
        return usable(Sample(X, labels, weights, np.arange(n), validation.check_groups(groups, n)))

    def _draw_seed(self) -> None:
        self.seed_ = int(check_random_state(self.random_state).randint(2**31 - 1))

    @property
    def _takes_sparse_labels(self) -> bool:
        return False

    @property
    def _takes_soft_labels(self) -> bool:
        return False

    def _fit_transform(self, sample: Sample) -> tuple[Features, Any]:
        features = self.fit_features(sample)
        return features, features.transform(sample.X)

    def _check_features(self, X: Any, fitted: Features | None) -> Any:
        if not self._is_encoded(fitted):
            return validation.check_features(self, X, reset=fitted is None)
        if hasattr(X, "columns"):
            validate_data(self, X, reset=fitted is None, skip_check_array=True)
        return Inputs(as_inputs(X))

    def _is_encoded(self, fitted: Features | None) -> bool:
        """Whether rows go to the user's encoder, in a new fit or in the fitted model."""
        if fitted is None:
            return self._takes_encoder and self.encoder is not None
        return isinstance(fitted, AsGiven)

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)

    def _become(self, other: Self) -> None:
        """Take over the state of a copy that was fitted without error."""
        self.__dict__ = other.__dict__

    def _results(self, pending: PendingFit) -> dict[str, Any]:
        """What ``assemble`` is given, in a fit that is not part of a batch."""
        return self._run(pending.jobs)

    def _run(self, jobs: dict[str, Job]) -> dict[str, Any]:
        """Run the jobs in turn. Each is dropped when done, since it holds a copy of the rows."""
        models, total = {}, len(jobs)
        with self._progress() as progress:
            for name in list(jobs):
                job = jobs.pop(name)
                steps: Any = progress if total == 1 else None
                steps = steps if self.callback is None else Logged(self.callback, steps)
                models[name] = jax.device_get(self._carry_out(job, steps))
                if progress is not None and total > 1:
                    progress(len(models), total)
        return models

    def _carry_out(self, job: Job, progress: Progress | None) -> Any:
        return job.fit(*job.arguments, progress=progress)

    def _finish(self, pending: PendingFit, models: dict[str, Any]) -> None:
        """All that comes after the jobs. Raises if one diverged."""
        models = jax.device_get(models)
        for report in filter(_is_report, jax.tree.leaves(models, is_leaf=_is_report)):
            done = report.history["step"] >= 0
            if report.diverged:
                raise self._divergence(report.history["step"][done][-1])
            self.history_ = {name: values[done] for name, values in report.history.items()}
            self.best_step_ = int(report.best_step)
        self.fit_ = self._assembled(pending, models)

    def _assembled(self, pending: PendingFit, models: dict[str, Any]) -> Fit:
        return Fit(pending.features, *self.assemble(pending.sample, models), models.get("model"))

    def _divergence(self, step: float) -> DivergenceError:
        return DivergenceError(
            f"{type(self).__name__} diverged by step {step:.0f}. "
            f"{self._advice}{'' if self.scale else ', or set scale=True'}."
        )

    def _describe_labels(self, y: Any, labels: np.ndarray) -> None:
        self._set_label_count(labels.shape[1])
        self.label_dtype_ = labels.dtype.name
        self.label_counts_ = np.asarray((labels > 0.5).sum(0), int)
        if hasattr(y, "columns"):
            self.label_names_ = np.array([str(name) for name in y.columns], object)

    def _set_label_count(self, n: int) -> None:
        # scikit-learn would read arange(1) and arange(2) as the classes of one binary target.
        self.n_labels_, self.classes_ = n, np.tile([0, 1], (n, 1)) if n <= 2 else np.arange(n)

    @property
    def _graph(self) -> Graph | None:
        """The rules as they stand now, by column."""
        if self.rules is None:
            return None
        if not isinstance(self.rules, Rules):
            raise ValueError(f"rules must be None or mlemb.Rules(...), but it is {self.rules!r}.")
        return self.rules.for_labels(self.n_labels_, self._names)

    def _usable(self, sample: Sample) -> Sample:
        """Leave out the rows that can teach nothing."""
        if sample.has_sparse_labels:
            return sample if sample.weights.all() else sample.take(sample.weights > 0)
        known = label_checks.known_labels(sample.labels, sample.weights)
        if not known.any(0).all():
            column = int(known.any(0).argmin())
            name = self.label_names_[column] if hasattr(self, "label_names_") else column
            raise ValueError(f"Label {name!r} is unknown (NaN) in every row. Drop that column.")
        if not self.takes_unknown and not known[sample.weights > 0].all():
            raise unknown_labels_error(type(self).__name__)
        label_checks.check_some_absent(sample.labels[sample.weights > 0], self._label_names)
        teaches = np.asarray(known.any(1))
        return sample if teaches.all() else sample.take(teaches)

    def _usable_batch(self, sample: Sample) -> Sample:
        """Keep every row, so that batches of one size share a program."""
        if not sample.has_sparse_labels:
            label_checks.known_labels(sample.labels, sample.weights)
            if not self.takes_unknown and np.isnan(sample.labels).any():
                raise unknown_labels_error(type(self).__name__)
        return sample

    def _prepare(self, config: Any, training: Sample) -> TrainingData:
        if not hasattr(self.implementation, "prepare"):
            return self._to_data(training)
        with self._progress("preparing"):
            return self.implementation.prepare(config, self._to_data(training))

    def _to_data(self, sample: Sample) -> TrainingData:
        return sample.to_data()

    def _hold_out(self, sample: Sample, most: int = _MAX_HELD_OUT) -> tuple[Sample, Sample | None]:
        n = len(sample.weights)
        size = min(int(self.validation_fraction * n), most)
        if size < _MIN_HELD_OUT:
            return sample, None
        order = np.random.default_rng(self.seed_).permutation(n)
        if (groups := duplicates.held_together(sample, self.seed_)) is not None:
            # Whole groups, unless that takes half the rows.
            order, ends = np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))
            if (size := ends[np.searchsorted(ends, size)]) > n / 2:
                return sample, None
        # With weight 0 in place of being removed, so that runs with other seeds share the rows.
        is_kept = np.isin(np.arange(n), order[size:])
        return sample.replace(weights=sample.weights * is_kept), sample.take(order[:size])

    @property
    def _fitted(self) -> Fit:
        check_is_fitted(self, "fit_")
        return self.fit_

    def _goal(self, cost: Any = None) -> Goal:
        check_is_fitted(self, "fit_")
        return Goal(cost, rules=self._graph)

    def _features(self, X: Any) -> Any:
        features = self._fitted.features
        return features.transform(self._check_features(X, features))

    def _require_pure(self) -> None:
        if parts := self._fitted.host_parts:
            raise ValueError(
                f"This {type(self).__name__} is no pure function, since JAX cannot run "
                f"{' and '.join(parts)}. Use predict, or fit with the built-in parts."
            )

    def _host_rows(self, X: Any) -> Any:
        """Checked rows for the program to scale, or else transformed ones, as ``Inputs``."""
        refuse_if_forked()
        fit = self._fitted
        features, X = fit.features, self._check_features(X, fit.features)
        if fit.host_parts:
            return features.transform(X)
        if (
            type(features) is Scaler
            and not self._has_ties
            and rows.on_device(features).suits_float32
        ):
            features.warn_of_blank_rows(X)
            return sp.csr_array(X) if features.in_bag.any() else X.astype(np.float32, copy=False)
        X = features.transform(X)
        return X if isinstance(X, Inputs) else Inputs(X.astype(np.float32, copy=False))

    def _decode(
        self, X: Any, method: str, goal: Goal, *, as_sparse: bool = False, **static: Any
    ) -> Any:
        """Pass rows through the features and the members to a method of the decoder."""
        X, fit = self._host_rows(X), self.fit_
        function = predictor(fit, method, goal, **static)
        chunks = {"few": 0} if self._has_ties else {}
        return run(fit, function, X, len(fit.members) * 2 * self.n_labels_, as_sparse, **chunks)

    def _depth(self, k: int) -> int:
        return min(validation.check_count(k, "k"), self.n_labels_)

    def _ranked_and_predicted(self, X: Any, k: int, cost: Any = None) -> tuple[Any, ...]:
        """The decoder's ``top_k``, and the predicted labels as a CSR array, from one pass."""
        goal = self._goal(cost)
        return self._decode(X, "_ranked_and_predicted", goal, as_sparse=True, k=self._depth(k))

    def _mean_cost(self, X: Any, y: Any, sample_weight: Any, cost: costs.CostLike) -> float:
        y, predicted, weights = self._compared(X, y, sample_weight)
        known = None if sp.issparse(y) else ~np.isnan(y)
        cost = costs.get(cost).for_labels(self.n_labels_, self._names)
        each = rows.apply(_costs, cost, Inputs((y == 1, predicted == 1, known)), few=0)
        return float(np.average(each, weights=weights * (known is None or known.any(1))))

    def _compared(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, ...]:
        check_is_fitted(self, "fit_")
        y = label_checks.check_labels(self._same_labels(y), n_labels=self.n_labels_, sparse=True)
        predicted = self.predict(X, as_sparse=True) if sp.issparse(y) else self.predict(X)
        if y.shape[0] != (n := predicted.shape[0]):
            raise ValueError(f"X has {n} rows, but y has {y.shape[0]}.")
        weights = validation.check_weights(sample_weight, n)
        if not sp.issparse(y):
            label_checks.known_labels(y, weights)
        return y, predicted, weights

    def _predict(self, X: Any, goal: Goal, as_names: bool, as_sparse: bool) -> Any:
        if as_names and as_sparse:
            raise ValueError("Give as_names or as_sparse, not both.")
        if not (as_names or as_sparse):
            return self._decode(X, "predict", goal).astype(self.label_dtype_)
        found = self._decode(X, "predict", goal, as_sparse=True)
        if as_names:
            return conversions.to_tags(found, self._label_names)
        # SciPy has no float16.
        return found.astype(self.label_dtype_.replace("float16", "float32"))

    @property
    def _names(self) -> Any:
        """The labels' names for a cost or a rule by name, or None."""
        return getattr(self, "label_names_", None)

    @property
    def _label_names(self) -> list[str]:
        return list(map(str, getattr(self, "label_names_", range(self.n_labels_))))

    def _same_labels(self, y: Any) -> Any:
        """Line tags up with the training labels, and refuse a table that has other columns."""
        y = conversions.from_tags(y, self._label_names)
        if hasattr(y, "columns") and hasattr(self, "label_names_"):
            label_checks.check_order(y.columns, self._label_names)
        return y

    def _progress(self, stage: str = "") -> Any:
        return bar(f"{type(self).__name__} {stage}".strip(), self.verbose)


def _as_array(part: Any) -> Any:
    return SparseRows.from_scipy(part) if sp.issparse(part) else part


def _costs(cost: costs.Cost, labels: tuple[Any, Any, Any]) -> jax.Array:
    truth, predicted, known = labels
    return cost(truth, predicted, where=known)


def _is_report(node: Any) -> bool:
    return isinstance(node, Report)
