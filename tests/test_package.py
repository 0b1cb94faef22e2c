import importlib
import os
import subprocess
import sys

import pytest

import mlemb
from mlemb.estimators import registry


def run(code):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("mlemb", {"jax", "flax", "numpy", "pandas", "sklearn"}),
        ("mlemb.functional", {"flax", "optax", "pandas", "sklearn"}),
        ("mlemb.data", {"jax", "flax"}),
        ("mlemb.cli", {"jax", "flax", "sklearn"}),
    ],
)
def test_an_import_loads_only_what_it_needs(module, heavy):
    loaded = run(f"import sys, {module}; print(*sys.modules)")
    assert module in loaded
    assert heavy.isdisjoint(loaded)


def test_importing_everything_changes_no_jax_setting():
    code = """
import jax
before = dict(jax.config.values)
from mlemb import *
print(*[name for name, value in before.items() if jax.config.values[name] != value])
"""
    assert run(code) == []


@pytest.mark.parametrize("package", ["", ".functional", ".networks", ".training", ".methods"])
def test_every_public_name_resolves_and_is_documented(package):
    module = importlib.import_module(f"mlemb{package}")
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []
    assert set(module.__all__) <= set(dir(module))


def test_every_registered_estimator_is_public():
    for name, entry in registry.METHODS.items():
        assert entry.estimator in mlemb.__all__
        assert type(registry.create(name)) is getattr(mlemb, entry.estimator)


def test_unknown_names_are_refused():
    assert not hasattr(mlemb, "Facle")
    with pytest.raises(ValueError, match=r"Unknown method 'fable'.*facle"):
        registry.create("fable")


FORKED = """
import os, warnings, numpy as np, mlemb
warnings.simplefilter("ignore")
model = mlemb.PLST().fit(np.eye(9), np.eye(9))
model.predict(np.eye(9))
if not os.fork():
    try:
        model.predict(np.eye(9))
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_an_error_and_does_not_hang(start):
    assert "after the fork" in start("-c", FORKED).communicate(timeout=120)[0]
