import numpy as np
import pytest

from mlemb.data import Dataset


@pytest.fixture
def toy():
    """A small set that a linear model can learn."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 5))
    Y = (X[:, :4] + 0.7 * rng.normal(size=(120, 4)) > 0.3).astype(np.int32)
    return Dataset(X, Y, list("abcde"), list("wxyz"), "toy")


@pytest.fixture
def toy_file(toy, tmp_path):
    np.savez(tmp_path / "toy.npz", X=toy.X, Y=toy.Y)
    return tmp_path / "toy.npz"
