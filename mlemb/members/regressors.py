"""Members that hold one fitted model: a pure one, a forest, or the user's regressor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from mlemb.members import duplicates, kernel_fitting, rows
from mlemb.members.landmarks import basis_of
from mlemb.members.rows import Sample
from mlemb.members.trees import Trees, padded
from mlemb.methods import kernel_ridge


class PureModel(struct.PyTreeNode):
    """A model from a pure ``fit``, with the function of it and of rows that gives its evidence."""

    function: Callable[..., Any] = struct.field(pytree_node=False)
    model: Any
    on_host = False

    def evidence(self, x: Any) -> Any:
        """The function's values for rows in JAX."""
        return self.function(self.model, x)

    def predict(self, X: Any) -> np.ndarray:
        """The same for rows on the host."""
        return rows.evidence(self, X)


class ForestRegressor(struct.PyTreeNode):
    """A fitted forest: its trees, and each leaf's prediction."""

    trees: Trees
    values: Any
    on_host = False

    @classmethod
    def from_sklearn(cls, forest: Any) -> Self:
        """Copy a fitted scikit-learn forest."""
        trees = [tree.tree_ for tree in forest.estimators_]
        values = [tree.value[tree.children_left < 0, :, 0].astype(np.float32) for tree in trees]
        return cls(Trees.from_sklearn(forest.estimators_), padded(np.concatenate(values)))

    def evidence(self, x: Any) -> Any:
        """The trees' mean point for rows in JAX, shape ``[n, m]``."""
        return jnp.asarray(self.values)[self.trees.leaves(x)].mean(1)

    def predict(self, X: Any) -> np.ndarray:
        """The same for rows on the host."""
        return rows.evidence(self, X)


@dataclass(frozen=True)
class OwnRegressor:
    """The user's fitted scikit-learn regressor."""

    model: Any
    on_host = True

    def predict(self, X: Any) -> np.ndarray:
        """Predict points, shape ``(n, m)``."""
        points = self.model.predict(rows.for_sklearn(self.model, X))
        return np.asarray(points, np.float32).reshape(X.shape[0], -1)

    evidence = predict


def fit_regressor(regressor: Any, sample: Sample, targets: np.ndarray, seed: int) -> Any:
    """Fit ``"kernel_ridge"``, ``"kernel_ridge_on_rows"``, ``"forest"`` or a copy of the user's."""
    if regressor in ("kernel_ridge", "kernel_ridge_on_rows"):
        groups = duplicates.held_together(sample, seed)
        groups = None if groups is None or not groups.any() else groups
        sample = sample.replace(X=rows.as_matrix(sample.X), labels=targets, groups=groups)
        basis = basis_of(sample, keep_rows=regressor == "kernel_ridge_on_rows")
        return PureModel(kernel_ridge.predict, kernel_fitting.fit(sample, basis, np.arange(0))[0])
    if regressor == "forest":
        regressor = RandomForestRegressor(max_features=0.3, min_samples_leaf=2, n_jobs=-1)
    single = targets.shape[1] == 1
    if not single and not get_tags(regressor).target_tags.multi_output:
        regressor = MultiOutputRegressor(regressor)
    fitted = fit_copy(regressor, sample, targets[:, 0] if single else targets, seed)
    is_forest = type(fitted) in (RandomForestRegressor, ExtraTreesRegressor)
    return ForestRegressor.from_sklearn(fitted) if is_forest else OwnRegressor(fitted)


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
