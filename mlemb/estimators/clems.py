"""The CLEMS estimator."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from mlemb._settings import COUNT, MODEL, NON_NEGATIVE, NOTHING, Rule, either
from mlemb.estimators.cost_embedding import CostEmbedding
from mlemb.estimators.settings import embedding_size
from mlemb.estimators.validation import check_cost
from mlemb.functional.costs import CostLike
from mlemb.members import Sample
from mlemb.methods import clems
from mlemb.training import TrainingData
from mlemb.training.data import bucket


@dataclass(eq=False, repr=False)
class CLEMS(CostEmbedding):
    """Cost-sensitive label embedding with multidimensional scaling (Huang and Lin, 2017).

    SMACOF places the distinct label sets so that their distances follow the cost. A regressor maps
    features into the embedding, and the nearest candidate set is the prediction. It takes at most
    4,096 distinct sets; ``FaCLE`` has no such limit.

    Args:
        cost: A cost, its name, or a JAX function of one true and one predicted label vector.
        n_components: The embedding size, or as a float its share of the labels. None is the number
            of labels, but from 2 to 64.
        regressor: ``"kernel_ridge"``, ``"forest"``, or a scikit-learn regressor.
            ``"kernel_ridge_on_rows"`` keeps the training rows, and is a little more accurate.
        decoder: ``"nearest"`` predicts the nearest candidate. ``"search"`` looks for the set of
            least expected cost among all sets, which pays where most rows have a set of their own.
        candidates: The label sets that may be predicted, shape ``(U, L)``. None is the seen ones.
        delta: The monotonic function from a cost to a distance: ``"sqrt"``, ``"identity"``, or a
            JAX function.
        n_starts: How many random starts run side by side. The one of least stress is kept.
        n_steps: The most steps of a start.
        tolerance: A start stops when a step lowers its stress by less than this share.
        scale: Whether to scale the features.
        random_state: Seeds everything in the fit.
        rules: ``mlemb.Rules`` that every prediction obeys.

    Attributes:
        candidates_: The label sets that may be predicted, shape ``(U, L)``.
        embedding_: Their points as predictions, shape ``(U, n_components)``.
        history_: The stress, as ``"loss"``, by ``"step"``.
    """

    implementation = clems
    _advice = "Check that the cost and delta are finite for all label sets"
    _rules: ClassVar[dict[str, Rule]] = {
        "decoder": either(NOTHING, "nearest", "search"),
        "regressor": either(MODEL, "kernel_ridge", "kernel_ridge_on_rows", "forest"),
        "n_starts": COUNT,
        "n_steps": COUNT,
        "tolerance": NON_NEGATIVE,
    }

    cost: CostLike = "f1"
    _: KW_ONLY
    n_components: float | None = None
    regressor: Any = "kernel_ridge"
    decoder: str = "nearest"
    candidates: Any = None
    delta: Any = "sqrt"
    n_starts: int = 8
    n_steps: int = 300
    tolerance: float = 1e-3
    scale: bool = True
    random_state: Any = None
    rules: Any = None

    def configure(self, sample: Sample) -> clems.Config:
        """The settings as the pure method's config."""
        return clems.Config(
            cost=check_cost(self.cost, sample.labels, self._names),
            tolerance=float(self.tolerance),
            n_components=embedding_size(self.n_components, self.n_labels_),
            n_starts=int(self.n_starts),
            n_steps=int(self.n_steps),
            delta=self._delta(),
        )

    def _prepare(self, config: clems.Config, training: Sample) -> TrainingData:
        sets = clems.prepare(config, training.to_data(), self.candidates_)
        return sets.padded(bucket(sets.n_rows))

    def _embed(self, model: Any, sets: np.ndarray, role: str) -> np.ndarray:
        return clems.embed_labels(model, sets, role=role)
