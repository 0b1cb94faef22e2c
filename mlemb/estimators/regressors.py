"""Regressors from features to the points of an embedding."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from mlemb.estimators import rows
from mlemb.estimators.base import Sample
from mlemb.estimators.forest import Trees
from mlemb.methods import kernel_ridge
from mlemb.training.data import pad_rows


@dataclass(frozen=True)
class KernelRegressor:
    """A fitted kernel ridge regression."""

    model: kernel_ridge.Model

    def predict(self, X: Any) -> np.ndarray:
        """Predict points, shape ``(n, m)``."""
        return rows.apply(kernel_ridge.predict, self.model, X)


@dataclass(frozen=True)
class ForestRegressor:
    """A fitted forest: its trees, and each leaf's prediction."""

    trees: Trees
    values: np.ndarray

    @classmethod
    def from_sklearn(cls, forest: Any) -> Self:
        """Copy a fitted scikit-learn forest."""
        trees = [tree.tree_ for tree in forest.estimators_]
        values = [tree.value[tree.children_left < 0, :, 0].astype(np.float32) for tree in trees]
        return cls(Trees.from_sklearn(forest), np.concatenate(values))

    def predict(self, X: Any) -> np.ndarray:
        """Predict points, shape ``(n, m)``."""
        return self.trees.membership(X).astype(np.float32) @ self.values


def fit_regressor(regressor: Any, sample: Sample, targets: np.ndarray, seed: int) -> Any:
    """Fit ``"kernel_ridge"``, ``"forest"`` or a copy of a scikit-learn regressor."""
    if regressor == "kernel_ridge":
        data = sample.to_data()
        model = _fit_kernel(seed, data.features, pad_rows(targets, data.n_rows), data.weights)
        return KernelRegressor(jax.device_get(model))
    if regressor == "forest":
        regressor = RandomForestRegressor(max_features=0.3, min_samples_leaf=2, n_jobs=-1)
    single = targets.shape[1] == 1
    if not single and not get_tags(regressor).target_tags.multi_output:
        regressor = MultiOutputRegressor(regressor)
    fitted = fit_copy(regressor, sample, targets[:, 0] if single else targets, seed)
    is_forest = type(fitted) in (RandomForestRegressor, ExtraTreesRegressor)
    return ForestRegressor.from_sklearn(fitted) if is_forest else fitted


@jax.jit
def _fit_kernel(seed: int, x: Any, targets: Any, weights: Any) -> kernel_ridge.Model:
    # Dropping the leave-one-out predictions inside the program saves computing them.
    return kernel_ridge.fit(jax.random.key(seed), kernel_ridge.Config(), x, targets, weights)[0]


def fit_copy(estimator: Any, sample: Sample, targets: np.ndarray, seed: int) -> Any:
    """Fit a copy of a user's scikit-learn estimator, seeding whatever in it is unseeded."""
    estimator = clone(estimator)
    for name, value in estimator.get_params().items():
        if name.rpartition("__")[2] == "random_state" and value is None:
            estimator.set_params(**{name: seed})
    X = rows.for_sklearn(estimator, sample.X)
    weights = {} if np.all(sample.weights == 1) else {_weight_argument(estimator): sample.weights}
    try:
        with config_context(enable_metadata_routing=False):
            return estimator.fit(X, targets, **weights)
    except ValueError as error:
        if get_tags(estimator).input_tags.positive_only and X.min() < 0:
            raise ValueError(f"{error} Scaling centres the features: try scale=False.") from error
        raise


def _weight_argument(estimator: Any) -> str:
    """The name under which an estimator, or the last step of a pipeline, takes row weights."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    if not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(f"{type(estimator).__name__} does not take sample_weight.")
    return "sample_weight"
