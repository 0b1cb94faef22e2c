"""What FaCLE and CLEMS share: a regressor onto the embedding, and decoding from it."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from mlemb.estimators import explanation, label_checks, validation
from mlemb.estimators.base import MultiLabelClassifier
from mlemb.estimators.decoders import Nearest, Search
from mlemb.estimators.fit import Decoder, Job
from mlemb.functional import costs
from mlemb.members import Sample, rows
from mlemb.members.regressors import OwnRegressor, PureModel, fit_regressor
from mlemb.methods import facle, open_decoding
from mlemb.methods._functions import current_delta
from mlemb.methods._shared import distinct_sets, identity, square_root
from mlemb.training.data import bucket, pad_rows

DELTAS: dict[str, Callable[[Array], Array]] = {"sqrt": square_root, "identity": identity}


class CostEmbedding(MultiLabelClassifier):
    """An embedding in which the distance from a truth to a prediction follows their cost."""

    cost: costs.CostLike
    regressor: Any
    candidates: Any
    decoder: str
    delta: Any

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """One minus the mean cost, so that higher is better: example-based F1 for ``"f1"``."""
        return 1 - self._mean_cost(X, y, sample_weight, self.cost)

    def embed_features(self, X: Any) -> np.ndarray:
        """Where the regressor places each row's features, shape ``(n, n_components)``."""
        return self._fitted.evidence(self._features(X))["regressor"]

    def embed_labels(self, y: Any, *, role: str = "truth") -> np.ndarray:
        """Where each label set lies as a ``"truth"`` or as a ``"prediction"``."""
        model = self._fitted.model
        if role not in ("truth", "prediction"):
            raise ValueError(f"role must be 'truth' or 'prediction', but it is {role!r}.")
        sets = label_checks.check_label_sets(y, name="y", n_labels=self.n_labels_)
        return self._embed(model, sets, role)

    def explain(
        self, X: Any, *, k: int = 3, label_names: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Each row's prediction and its runners-up, by name.

        Args:
            X: Features, shape ``(n, p)``.
            k: The most sets a row.
            label_names: One name a label. By default the columns of ``y`` in ``fit``, or numbers.

        Returns:
            ``labels``, a tuple of names, and ``distance`` in the embedding, by ``row`` and
            ``rank``. With ``decoder="search"``, ``expected_cost`` takes the place of the distance.
        """
        return explanation.explain(self, X, self._goal(), k, label_names)

    @property
    def regressor_(self) -> Any:
        """The fitted regressor, or None for the feature network."""
        member = self._fitted.members["regressor"]
        if isinstance(member, PureModel) and isinstance(member.model, facle.Model):
            return None
        return member.model if isinstance(member, OwnRegressor) else member

    def jobs(self, sample: Sample) -> dict[str, Job]:
        """The embedding of the label sets."""
        self._choose_candidates(sample)
        return super().jobs(self._deciding(sample))

    def assemble(self, sample: Sample, models: dict[str, Any]) -> tuple[dict[str, Any], Decoder]:
        """A regressor onto the truths' points, and the way back from its points to label sets."""
        sample, model = self._deciding(sample), models["model"]
        # A compiled program hands back the functions of the fit that it was compiled for.
        cost = validation.check_cost(self.cost, sample.labels, self._names)
        config = model.config.replace(cost=cost, delta=self._delta())
        model = models["model"] = model.replace(config=config)
        self.embedding_ = self._embed(model, self.candidates_, "prediction")
        sets, which = distinct_sets(sample.labels)
        truths = self._embed(model, sets, "truth")
        if self._uses_network():
            regressor = PureModel(self.implementation.embed_features, model)
        else:
            with self._progress("regressor"):
                regressor = fit_regressor(self.regressor, sample, truths[which], self.seed_)
        if self.decoder == "nearest":
            return {"regressor": regressor}, Nearest(self.embedding_, self.candidates_)
        counts = np.bincount(which, sample.weights).astype(np.float32)
        # Shuffling first keeps a fair sample of the sets that are equally rare.
        order = np.random.default_rng(self.seed_).permutation(len(sets))
        kept = order[np.argsort(-counts[order], kind="stable")][: open_decoding.MAX_SETS]
        seen = pad_rows((sets[kept], counts[kept], truths[kept]), bucket(len(kept)))
        weigher = jax.device_get(open_decoding.fit(*seen))
        return {"regressor": regressor}, Search(weigher, model.config.cost)

    @abc.abstractmethod
    def _embed(self, model: Any, sets: np.ndarray, role: str) -> np.ndarray:
        """The points of checked label sets."""

    def _uses_network(self) -> bool:
        return bool(self.regressor == "network")

    def _delta(self) -> Callable[[Array], Array]:
        return DELTAS[self.delta] if isinstance(self.delta, str) else current_delta(self.delta)

    def _choose_candidates(self, sample: Sample) -> None:
        if self.candidates is None:
            sets = sample.labels == 1
        elif self.decoder == "search":
            raise ValueError("candidates limit decoder='nearest', but 'search' may reach any set.")
        else:
            sets = label_checks.check_label_sets(
                self.candidates, name="candidates", n_labels=self.n_labels_
            )
        self.candidates_ = distinct_sets(sets)[0]

    def _deciding(self, sample: Sample) -> Sample:
        """Leave out rows for which every prediction costs the same, as rank loss's empty ones.

        They cannot change the best decision, and no point is equally far from all predictions.
        """
        cost = validation.check_cost(self.cost, sample.labels, self._names)
        sets, which = distinct_sets(sample.labels)
        others = self.candidates_[np.linspace(0, len(self.candidates_) - 1, 32).astype(int)]
        matters = rows.apply(prediction_matters, (cost, others), sets)[which]
        return sample.take(matters) if matters.any() and not matters.all() else sample


@jax.jit
def prediction_matters(probe: tuple[costs.Cost, Array], y: Array) -> Array:
    """Whether any of some other sets, or its complement, costs a truth more than itself does."""
    cost, others = probe
    if_right = cost(y, y)
    differs = costs.cost_matrix(cost, y, others) != if_right[:, None]
    return differs.any(1) | (cost(y, 1 - y) != if_right)
