"""Handling a model that need not be ours, through scikit-learn's public interface alone."""

from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import has_fit_parameter

from mlemb.estimators.pipeline import PIPELINES


def last_step(model: Any) -> Any:
    """The classifier at the end of a pipeline."""
    return last_step(model[-1]) if type(model) in PIPELINES and model.steps else model


def as_fit_argument(model: Any, name: str, value: Any) -> dict[str, Any]:
    """What passes a value to the ``fit`` of the last step. Nothing, if that does not take it."""
    if type(model) not in PIPELINES:
        return {name: value} if has_fit_parameter(model, name) else {}
    step, last = model.steps[-1]
    return {f"{step}__{key}": value for key in as_fit_argument(last, name, value)}


def named_like(model: Any, name: str) -> dict[str, Any]:
    """The parameters of this name, those of nested estimators too."""
    return {k: v for k, v in model.get_params().items() if k.rpartition("__")[2] == name}


def seeded(model: Any, seed: int) -> Any:
    """The model, with this seed in every ``random_state`` that was None."""
    for part in (model, *model.get_params().values()):
        # A pure fit gets a key whether or not its estimator has that setting.
        if hasattr(part, "_draw_seed") and "random_state" not in part.get_params():
            part.random_state = int(seed)
    unseeded = [name for name, value in named_like(model, "random_state").items() if value is None]
    return model.set_params(**dict.fromkeys(unseeded, int(seed)))


def reads_text(model: Any) -> bool:
    """Whether it takes the raw text of ``TableEncoder(keep_text=True)``."""
    return bool(getattr(model, "reads_text", False))


def has_scores(model: Any) -> bool:
    """Whether ``label_scores`` gives more than the predicted labels."""
    return hasattr(model, "predict_proba") or hasattr(model, "decision_function")


def label_scores(model: Any, X: Any) -> np.ndarray:
    """The probabilities, or else the scores, or else the predictions, shape ``(n, L)``."""
    methods = ("predict_proba", "decision_function", "predict")
    scores = next(getattr(model, name) for name in methods if hasattr(model, name))(X)
    if isinstance(scores, list) and np.ndim(scores[0]) == 2:
        # One array a label, with a column for each class that its training rows had.
        pairs = zip(scores, model.classes_, strict=True)
        return np.column_stack([part[:, np.equal(classes, 1)].sum(1) for part, classes in pairs])
    return scores.toarray() if sp.issparse(scores) else np.asarray(scores)


def row_count(X: Any) -> int:
    """The number of rows of anything that ``take`` takes."""
    first = jax.tree.leaves(X, _is_list_of_rows)[0]
    return first.shape[0] if hasattr(first, "shape") else len(first)


def take(X: Any, rows: np.ndarray) -> Any:
    """Select rows of an array, a sparse matrix, a table, a list, or dicts and tuples of those."""

    def of_one(part: Any) -> Any:
        if _is_list_of_rows(part):
            return [part[row] for row in rows]
        if hasattr(part, "iloc"):
            return part.iloc[rows]
        return part.tocsr()[rows] if sp.issparse(part) else part[rows]

    return jax.tree.map(of_one, X, is_leaf=_is_list_of_rows)


def _is_list_of_rows(X: Any) -> bool:
    """A tuple of arrays is an encoder's several inputs, but one of texts is rows."""
    return isinstance(X, list) or (isinstance(X, tuple) and all(isinstance(x, str) for x in X))
