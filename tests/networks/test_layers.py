import itertools

import jax
import numpy as np
import pytest
import scipy.sparse as sp

from mlemb.functional.sparse import SparseRows
from mlemb.networks import MLP, FactorizationLayer

rng = np.random.default_rng(0)
X = rng.normal(size=(6, 4)).astype(np.float32)
KEY = jax.random.key(0)


def random_params(module):
    shapes = jax.eval_shape(module.init, KEY, X)["params"]
    return {name: rng.normal(size=leaf.shape) for name, leaf in shapes.items()}


@pytest.mark.parametrize("rows", [X, SparseRows.from_scipy(sp.csr_array(X))], ids=type)
def test_an_mlp_is_hidden_layers_and_a_linear_output(rows):
    p = random_params(MLP((5, 2)))
    expected = np.maximum(X @ p["kernel_0"] + p["bias_0"], 0) @ p["kernel_1"] + p["bias_1"]
    np.testing.assert_allclose(MLP((5, 2)).apply({"params": p}, rows), expected, atol=1e-5)


@pytest.mark.parametrize(("widths", "changes"), [((2,), False), ((5, 2), True)])
def test_an_mlp_drops_only_hidden_units(widths, changes):
    params = {"params": random_params(MLP(widths))}
    plain, dropped = (MLP(widths).apply(params, X, key, 0.5) for key in (None, KEY))
    assert np.array_equal(plain, dropped) != changes


def test_the_factorization_layer_is_equation_7():
    p = random_params(FactorizationLayer(3))
    v, pairs = p["factors"], itertools.combinations(range(4), 2)
    pooled = sum(np.outer(X[:, j] * X[:, k], v[j] * v[k]) for j, k in pairs)
    found = FactorizationLayer(3).apply({"params": p}, X)
    np.testing.assert_allclose(found, p["bias"] + X @ p["linear"] + pooled, atol=1e-5)


def test_the_factorization_layer_starts_near_unit_scale_on_wide_input():
    wide = rng.normal(size=(32, 2000))
    out, _ = jax.jit(FactorizationLayer(16).init_with_output)(KEY, wide)
    assert 0.5 < np.std(out) < 2
