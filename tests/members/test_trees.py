import jax
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from mlemb.functional.sparse import SparseRows
from mlemb.members import Forest, Sample, trees
from mlemb.members.regressors import ForestRegressor

rng = np.random.default_rng(0)
X = rng.integers(-2, 3, (60, 4)) / 10
# Halfway between the training values, so that many rows sit on a threshold.
QUERIES = rng.integers(-5, 6, (45, 4)) / 20


@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "targets", [X[:, :2] ** 2, X[:, 0], np.ones(60)], ids=["two", "one", "constant"]
)
def test_copied_trees_predict_as_the_forest_does(kind, container, targets):
    original = kind(5, random_state=0).fit(X, targets)
    found = ForestRegressor.from_sklearn(original).predict(container(QUERIES))
    np.testing.assert_allclose(found, original.predict(QUERIES).reshape(45, -1), atol=1e-6)


@pytest.mark.parametrize("width", [4, 200_000], ids=["dense", "sparse"])
def test_rows_reach_the_leaves_that_they_do_in_the_forest(width):
    original = RandomForestRegressor(5, min_samples_leaf=3, random_state=0).fit(X, X.sum(1))
    wide = sp.hstack([sp.csr_array(QUERIES), sp.csr_array((45, width - 4))])
    x = QUERIES if width == 4 else SparseRows.from_scipy(wide)
    found = jax.jit(trees.Trees.leaves)(trees.Trees.from_sklearn(original), x)
    is_leaf = [tree.tree_.children_left < 0 for tree in original]
    nodes = original.apply(QUERIES) + np.cumsum([0, *map(len, is_leaf)])[:-1]
    np.testing.assert_array_equal(np.flatnonzero(np.concatenate(is_leaf))[found], nodes)


def test_a_forests_evidence_is_that_of_the_labels_in_its_leaves():
    # Rows come in three kinds that every tree tells apart, so each leaf holds one kind.
    kinds = np.array([[1, 0, np.nan], [1, 1, 0], [0, 0, 0]])
    x, labels = np.repeat(np.eye(3), 40, 0), np.repeat(kinds, 40, 0)
    sample = Sample(x, labels, np.ones(120), np.arange(120), fold=np.arange(120) % 4)
    forest, out_of_bag = Forest().cross_fit(0, sample)
    p = (np.nan_to_num(kinds) + 1e-3 * forest.prior) / (~np.isnan(kinds) + 1e-3)
    expected = np.arcsinh(p / forest.floor) - np.arcsinh((1 - p) / forest.floor)
    one_by_one = jax.jit(jax.vmap(Forest.evidence, (None, 0)))(forest, np.eye(3)[:, None])
    np.testing.assert_allclose(one_by_one[:, 0], expected, atol=0.01)
    np.testing.assert_allclose(out_of_bag[::40], expected, atol=0.01)


def test_similar_forests_share_a_program(compilations):
    first, second = (
        ForestRegressor.from_sklearn(RandomForestRegressor(5).fit(X[:n], X[:n])) for n in (50, 60)
    )
    first.predict(QUERIES)
    with compilations() as compiled:
        second.predict(QUERIES)
    assert compiled == []
