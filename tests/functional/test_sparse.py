import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from mlemb.functional.neighbors import nearest_neighbors
from mlemb.functional.pooling import factorization_layer, factorization_pool
from mlemb.functional.sparse import SparseRows, matmul, to_dense

rng = np.random.default_rng(0)
P = 200
V, A = rng.normal(size=(2, P, 3)).astype(np.float32)
DENSE = np.zeros((9, P), np.float32)
for row in DENSE[1:]:
    row[rng.choice(12, 4, replace=False) * 18] = rng.normal(size=4)


@pytest.fixture(params=["gather", "densify"])
def rows(request):
    thin = request.param == "gather"
    rows = SparseRows.from_scipy(sp.csr_array(DENSE), multiple=5 if thin else 64)
    assert rows.is_thin == thin
    return rows


@pytest.mark.parametrize(
    "function",
    [
        lambda x, v: to_dense(x),
        matmul,
        factorization_pool,
        lambda x, v: factorization_layer(x, v, A),
    ],
    ids=["to_dense", "matmul", "pool", "layer"],
)
def test_sparse_rows_give_the_values_and_gradients_of_dense_ones(rows, function):
    @jax.jit
    def run(x):
        gradient = jax.grad(lambda v: jnp.sum(function(x, v) ** 2))(V)
        return function(x, V), jax.vmap(function, (0, None))(x, V), gradient

    chex.assert_trees_all_close(*jax.device_get((run(rows), run(DENSE))), rtol=1e-4, atol=1e-4)


def test_neighbours_of_sparse_rows(rows):
    distances, indices = nearest_neighbors(rows, rows, k=2, exclude_self=True, block_size=4)
    expected = cdist(DENSE, DENSE) + np.diag([np.inf] * 9)
    np.testing.assert_array_equal(indices, np.argsort(expected)[:, :2])
    np.testing.assert_allclose(distances, np.sort(expected)[:, :2], rtol=1e-4)


@pytest.mark.parametrize("function", [matmul, factorization_pool])
def test_weights_of_another_width_are_refused(rows, function):
    with pytest.raises(AssertionError, match="Chex"):
        function(rows, V[:-1])


@pytest.mark.parametrize("p", [2**16 - 1, 2**16, 2**16 + 1])
def test_the_last_column_is_reached_at_any_width(p):
    rows = SparseRows.from_scipy(sp.coo_array(([2.0], ([0], [p - 1])), shape=(1, p)))
    assert matmul(rows, np.arange(p)[:, None]).item() == 2 * (p - 1)


def test_repeated_entries_add_up_and_the_input_is_left_alone():
    matrix = sp.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    rows = SparseRows.from_scipy(matrix)
    assert to_dense(rows).tolist() == [[2, 0, 5], [0, 0, 0]]
    assert matrix.indices.tolist() == [2, 0, 2]
    assert (rows.shape, rows[:1].shape) == ((2, 3), (1, 3))
