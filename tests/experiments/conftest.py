import os
import subprocess
import sys
from pathlib import Path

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


@pytest.fixture
def start(tmp_path):
    """Start Python on the CPU, with a cache of its own. Whatever is left running is ended."""
    processes = []

    def start(*arguments, **variables):
        root = str(Path(__file__).parents[2])
        own = {"JAX_PLATFORMS": "cpu", "XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": root}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, *map(str, arguments)]
        processes.append(subprocess.Popen(command, env=os.environ | own | variables, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()
