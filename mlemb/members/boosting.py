"""Gradient-boosted trees as a member. They find the few features that matter among many."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax import Array
from joblib import Parallel, delayed
from scipy.special import logit

from mlemb.functional.sparse import Features, SparseRows
from mlemb.members.base import HostMember
from mlemb.members.rows import Sample
from mlemb.members.trees import Trees, padded

_ROUNDS, _PATIENCE, _FEWEST_TREES = 200, 8, 256
_FEATURES, _MAX_ROWS, _SCREENED_ROWS = 24, 32_768, 4096
# A label needs this many rows with it and without. Of many, the frequent ones get trees.
_FEWEST, _MOST_LABELS = 6, 128
_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.2,
    "num_leaves": 6,
    "min_data_in_leaf": 5,
    "lambda_l2": 2.0,
    "use_missing": False,
    "boost_from_average": False,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}


class Boosting(HostMember):
    """For each label, LightGBM's trees on the features whose best single split tells most.

    A row's total is a feature too, since sparse amounts spread it over many columns.

    Attributes:
        trees: The trees of all labels, or None.
        values: What each leaf adds to its label's log odds.
        labels: Each leaf's label.
        base: The log odds of each label's frequency.
    """

    on_host: ClassVar[bool] = False
    trees: Any = None
    values: Any = None
    labels: Any = None
    base: Any = None

    def fit(self, seed: int, sample: Sample) -> Self:
        """The member of ``cross_fit``, whose folds choose the number of trees."""
        groups = np.arange(len(sample.weights)) if sample.groups is None else sample.groups
        return self.cross_fit(seed, sample.replace(fold=groups % 4))[0]

    def cross_fit(self, seed: int, sample: Sample) -> tuple[Self, np.ndarray]:
        """Boost all folds in step until that stops helping them, then all rows as far."""
        member = self.replace(base=logit(sample.prior).astype(np.float32))
        folds, evidence = sample.fold, np.tile(member.base, (np.sum(sample.fold >= 0), 1))
        rarer = np.minimum(*((sample.labels == value).sum(0) for value in (0, 1)))
        chosen = np.argsort(-rarer, kind="stable")[: min(np.sum(rarer >= _FEWEST), _MOST_LABELS)]
        if not len(chosen):
            return member, evidence
        # The last part leaves out no fold.
        order = np.random.default_rng(seed).permutation(len(folds))
        parts = [order[folds[order] != fold][:_MAX_ROWS] for fold in range(folds.max() + 2)]
        some = sample.replace(
            X=_with_total(sample.X),
            labels=sample.labels[:, chosen],
            weights=sample.effective_weights,
        )
        features = np.stack([_screened(some.take(part[:_SCREENED_ROWS])) for part in parts], 1)
        some = some.replace(X=sp.csc_array(some.X) if sp.issparse(some.X) else some.X)
        found = Parallel(-1, prefer="threads")(
            delayed(_boost)(some, i, member.base[label], folds, parts, features[i])
            for i, label in enumerate(chosen)
        )
        evidence[:, chosen] = np.column_stack([out_of_fold for out_of_fold, _ in found])
        grown = [
            (label, tree) for label, (_, trees) in zip(chosen, found, strict=True) for tree in trees
        ]
        # Trees of one empty leaf round their number up, so that fits share a program.
        room = max(2 ** (len(grown) - 1).bit_length(), _FEWEST_TREES)
        grown += [(0, [(0, 0.0, -1, -1, 0.0)])] * (room - len(grown))
        leaves = [(node[4], label) for label, tree in grown for node in tree if node[2] < 0]
        values, labels = np.array(leaves).T
        trees = Trees.from_nodes([np.array(tree)[:, :4].T for _, tree in grown])
        values, labels = padded(values.astype("f")), padded(labels.astype("i"))
        return member.replace(trees=trees, values=values, labels=labels), evidence

    def evidence(self, x: Features) -> Array:
        """Log odds, shape ``[n, L]``."""
        sums = jnp.tile(self.base, (x.shape[0], 1))
        if self.trees is None:
            return sums
        if isinstance(x, SparseRows):
            last = jnp.full((x.shape[0], 1), x.n_features)
            values = jnp.hstack([x.values, x.values.sum(1, keepdims=True)])
            x = SparseRows(jnp.hstack([x.indices, last]), values, x.n_features + 1)
        else:
            x = jnp.hstack([x, x.sum(1, keepdims=True)])
        leaves, row = self.trees.leaves(x), jnp.arange(len(sums))[:, None]
        return sums.at[row, jnp.take(self.labels, leaves)].add(jnp.take(self.values, leaves))


def _with_total(X: Any) -> Any:
    total = np.asarray(X.sum(1, dtype=float), np.float32).reshape(-1, 1)
    return sp.hstack([X, sp.csr_array(total)], "csr") if sp.issparse(X) else np.hstack([X, total])


def _screened(sample: Sample) -> np.ndarray:
    """For each label, the features on which one split explains most of its variance."""
    X, shares = sample.X, sample.weights / sample.weights.sum()
    residuals = (shares[:, None] * (sample.targets - shares @ sample.targets)).astype(np.float32)
    if sp.issparse(X):
        cuts = np.unique([0, *np.quantile(X.data, [0.25, 0.75])]) if X.nnz else [0]
        sides = (cut < X if cut >= 0 else cut > X for cut in cuts)
    else:
        sides = (cut < X for cut in np.quantile(X, [0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95], 0))
    gains = np.zeros((X.shape[1], residuals.shape[1]), np.float32)
    for side in (side.astype(np.float32).T for side in sides):
        above = side @ shares
        gains = np.maximum(gains, (side @ residuals) ** 2 / (above * (1 - above) + 1e-6)[:, None])
    return np.argsort(-gains, 0)[:_FEATURES].T


def _boost(
    sample: Sample,
    label: int,
    base: float,
    folds: np.ndarray,
    parts: list[np.ndarray],
    features: Any,
) -> tuple[np.ndarray, list[list[tuple[Any, ...]]]]:
    """One label's out-of-fold log odds for the folds' rows, and the nodes of its trees on all."""
    import lightgbm  # It loads a native library, which prediction does not need.

    y, known = sample.labels[:, label] == 1, ~np.isnan(sample.labels[:, label])
    boosters = []
    for fold, (rows, columns) in enumerate(zip(parts, features, strict=True)):
        # A row whose label is unknown has no weight.
        train, check = (
            {
                "data": _cells(sample.X, at, columns),
                "label": y[at],
                "weight": (sample.weights * known)[at],
                "init_score": np.full(len(at), base),
            }
            for at in (rows, np.flatnonzero(folds == fold)[:_MAX_ROWS])
        )
        data = lightgbm.Dataset(**train, params=_SETTINGS)
        boosters.append(lightgbm.Booster(_SETTINGS, data))
        if check["weight"].any():
            boosters[-1].add_valid(data.create_valid(**check, params=_SETTINGS), "held out")
    *without, whole = boosters
    least, best = np.inf, 1
    for done in range(1, _ROUNDS + 1):
        for booster in without:
            booster.update()
        if (loss := sum(each[2] for booster in without for each in booster.eval_valid())) < least:
            least, best = loss, done
        if done - best >= _PATIENCE:
            break
    evidence = np.full(len(y), base)
    for fold, booster in enumerate(without):
        if len(at := np.flatnonzero(folds == fold)):
            X = _cells(sample.X, at, features[fold])
            evidence[at] += booster.predict(X, num_iteration=best, raw_score=True, num_threads=1)
    for _ in range(best):
        whole.update()
    trees = whole.dump_model()["tree_info"]
    return evidence[folds >= 0], [
        list(_nodes(tree["tree_structure"], features[-1])) for tree in trees
    ]


def _cells(X: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return X[:, columns].toarray()[rows] if sp.issparse(X) else X[np.ix_(rows, columns)]


def _nodes(root: dict[str, Any], columns: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """The feature, threshold, left child, right child and value of each node of a LightGBM tree."""
    queue = [root]
    for node in queue:
        if "leaf_value" in node:
            yield 0, 0.0, -1, -1, node["leaf_value"]
        else:
            yield columns[node["split_feature"]], node["threshold"], len(queue), len(queue) + 1, 0.0
            queue += [node["left_child"], node["right_child"]]
