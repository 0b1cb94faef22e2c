"""What FaCLE and CLEMS share: a regressor onto the embedding, and decoding from it."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from sklearn.utils.validation import check_is_fitted

from mlemb.estimators import explanation, rows, validation
from mlemb.estimators.base import Job, Sample, finite
from mlemb.estimators.mixins import CostSensitive, Embedding
from mlemb.estimators.regressors import fit_regressor
from mlemb.functional import costs
from mlemb.functional.decoding import candidate_margins, nearest_candidate
from mlemb.functional.neighbors import nearest_neighbors
from mlemb.methods import open_decoding
from mlemb.methods._shared import distinct_sets, identity, square_root
from mlemb.training.data import bucket, pad_rows

DELTAS: dict[str, Callable[[Array], Array]] = {"sqrt": square_root, "identity": identity}


class CostEmbedding(CostSensitive, Embedding):
    """An embedding in which the distance from a truth to a prediction follows their cost."""

    regressor: Any
    candidates: Any
    decoder: str
    delta: Any

    def embed_features(self, X: Any) -> np.ndarray:
        """Where the regressor places each row's features, shape ``(n, n_components)``."""
        return self._regress(self._features(X))

    def embed_labels(self, y: Any, *, role: str = "truth") -> np.ndarray:
        """Where each label set lies as a ``"truth"`` or as a ``"prediction"``."""
        check_is_fitted(self, "model_")
        if role not in ("truth", "prediction"):
            raise ValueError(f"role must be 'truth' or 'prediction', but it is {role!r}.")
        return self._embed(validation.check_label_sets(y, name="y", n_labels=self.n_labels_), role)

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
        z, k = self.embed_features(X), validation.check_count(k, "k")
        names = explanation.label_names(self, label_names)
        if self.weigher_ is not None:
            cost = self.model_.config.cost
            sets, risks = rows.apply(open_decoding.best_sets, self.weigher_, z, cost, k=k)
            return explanation.best_sets(sets, risks, names, "expected_cost", X)
        sets, distances = rows.apply(_nearest_sets, self._padded_candidates(), z, k=k)
        return explanation.best_sets(sets, distances, names, "distance", X)

    @abc.abstractmethod
    def _embed(self, sets: np.ndarray, role: str) -> np.ndarray:
        """The points of checked label sets."""

    def _delta(self) -> Callable[[Array], Array]:
        return DELTAS[self.delta] if isinstance(self.delta, str) else self.delta

    def _choose_candidates(self, sample: Sample) -> None:
        if self.candidates is None:
            sets = sample.labels == 1
        elif self.decoder == "search":
            raise ValueError("candidates limit decoder='nearest', but 'search' may reach any set.")
        else:
            sets = validation.check_label_sets(
                self.candidates, name="candidates", n_labels=self.n_labels_
            )
        self.candidates_ = distinct_sets(sets)[0]

    def _job(self, sample: Sample) -> Job | None:
        self._choose_candidates(sample)
        return super()._job(self._deciding(sample))

    def _deciding(self, sample: Sample) -> Sample:
        """Leave out rows for which every prediction costs the same, as rank loss's empty ones.

        They cannot change the best decision, and no point is equally far from all predictions.
        """
        cost = validation.check_cost(self.cost, sample.labels)
        sets, which = distinct_sets(sample.labels)
        others = self.candidates_[np.linspace(0, len(self.candidates_) - 1, 32).astype(int)]
        matters = rows.apply(_prediction_matters, (cost, others), sets)[which]
        return sample.take(matters) if matters.any() and not matters.all() else sample

    def _finish(self, sample: Sample, model: Any) -> None:
        sample = self._deciding(sample)
        super()._finish(sample, model)
        self.embedding_ = self._embed(self.candidates_, "prediction")
        sets, which = distinct_sets(sample.labels)
        truths = self._embed(sets, "truth")
        self.regressor_, self.weigher_ = None, None
        if self.regressor != "network":
            self.regressor_ = fit_regressor(self.regressor, sample, truths[which], self.seed_)
        if self.decoder == "search":
            counts = np.bincount(which, sample.weights).astype(np.float32)
            # Shuffling first keeps a fair sample of the sets that are equally rare.
            order = np.random.default_rng(self.seed_).permutation(len(sets))
            kept = order[np.argsort(-counts[order], kind="stable")][: open_decoding.MAX_SETS]
            seen = pad_rows((sets[kept], counts[kept], truths[kept]), bucket(len(kept)))
            self.weigher_ = jax.device_get(open_decoding.fit(*seen))

    def _regress(self, X: Any) -> np.ndarray:
        if self.regressor_ is None:
            return finite(rows.apply(self._method.embed_features, self.model_, X))
        points = self.regressor_.predict(rows.for_sklearn(self.regressor_, X))
        return finite(np.asarray(points, np.float32).reshape(X.shape[0], -1))

    def _scores(self, X: Any) -> np.ndarray:
        if self.weigher_ is not None:
            cost = self.model_.config.cost
            return rows.apply(open_decoding.scores, self.weigher_, self._regress(X), cost)
        return rows.apply(_margins, self._padded_candidates(), self._regress(X))

    def _predict(self, X: Any) -> np.ndarray:
        if self.weigher_ is not None:
            return super()._predict(X)
        return rows.apply(_nearest, self._padded_candidates(), self._regress(X))

    def _padded_candidates(self) -> tuple[np.ndarray, ...]:
        n = len(self.candidates_)
        return pad_rows((self.embedding_, self.candidates_, np.ones(n, bool)), bucket(n))


def _prediction_matters(probe: tuple[costs.Cost, Array], y: Array) -> Array:
    cost, others = probe
    if_right = cost(y, y)
    differs = costs.cost_matrix(cost, y, others) != if_right[:, None]
    return differs.any(1) | (cost(y, 1 - y) != if_right)


def _margins(candidates: tuple[Array, Array, Array], z: Array) -> Array:
    return candidate_margins(z, *candidates[:2], where=candidates[2])


def _nearest_sets(candidates: tuple[Array, Array, Array], z: Array, k: int) -> tuple[Array, Array]:
    codes, sets, is_real = candidates
    distances, nearest = nearest_neighbors(z, codes, k=min(k, len(sets)), where=is_real)
    return sets[nearest], distances


def _nearest(candidates: tuple[Array, Array, Array], z: Array) -> Array:
    return nearest_candidate(z, *candidates[:2], where=candidates[2])
