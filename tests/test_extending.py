"""The manual's own method and member, and what ``register`` and ``check`` refuse."""

import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import mlemb
from mlemb import cli
from mlemb.estimators import Decoder, registry
from mlemb.experiments import Experiment, run
from mlemb.extending.checks import X, Y

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text("utf-8")
FILES = dict(re.findall(r"`(\w+)\.py`:\n\n```py\n(.*?)```", PAGE, re.S))
COMMANDS = dict(zip(FILES, re.findall(r"```console\nmlemb (.*?)\n", PAGE), strict=True))


@pytest.fixture(autouse=True)
def forget(tmp_path, monkeypatch, forget_registered):
    """Drops the plug-ins and all that they registered: when called, and at the test's end."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def restore():
        forget_registered()
        for name in [name for name in sys.modules if name.partition("_")[0] in FILES]:
            del sys.modules[name]

    yield restore
    restore()


def plugin(name, source=None):
    Path(f"{name}.py").write_text(source or FILES[name], "utf-8")
    return registry.import_plugin(f"{name}.py")


@pytest.mark.parametrize("name", ["centroids", "neighbours", "contrast"])
def test_the_manuals_file_is_short_and_public_and_keeps_the_contract(name):
    assert len(FILES[name].splitlines()) <= 60
    assert not re.search(r"[ .]_\w", FILES[name])
    plugin(name)
    assert "saves and loads" in mlemb.check(name)


@pytest.mark.parametrize("name", FILES)
def test_the_manuals_command_compares_it(name, capsys):
    Path(f"{name}.py").write_text(FILES[name], "utf-8")
    np.savez("toy.npz", X=np.vstack([X, X]), Y=np.vstack([Y, Y]))
    words = shlex.split(COMMANDS[name].replace("digits", "toy.npz"))
    words += ["--costs", "f1"] * ("--costs" not in words)
    assert cli.main([*words, "--splits", "100", "--format", "markdown"]) == 0
    assert 0 < float(re.search(r"0\.\d+", capsys.readouterr().out)[0]) < 0.3


def test_a_file_says_which_name_it_needs(forget):
    mlemb.save(plugin("centroids").CentroidClassifier().fit(X, Y), "m.mlemb")
    forget()
    with pytest.raises(mlemb.ModelFileError, match=r"registered 'centroids'.*--plugin"):
        mlemb.load("m.mlemb")


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("chosen * data.weights[:, None]", "chosen * 1.0", "ignores rows of weight 0"),
        ("x = to_dense(x)", "x = to_dense(x) - to_dense(x).mean(0)[None]", "in any company"),
        ('@mlemb.register("centroids")', "", "saves and loads.*mlemb.register"),
        (
            "= Centroids\n",
            "= Centroids\n    takes_unknown = False\n    _usable = lambda s, r: r\n",
            "unknown",
        ),
    ],
)
def test_the_checks_name_what_is_broken(old, new, broken):
    faulty = plugin("centroids", FILES["centroids"].replace(old, new))
    with pytest.raises(AssertionError, match=broken):
        mlemb.check(faulty.CentroidClassifier())


@dataclass(frozen=True)
class Best(Decoder):
    margin: float

    def scores(self, evidence, goal):
        return evidence["model"] - evidence["model"].max(1, keepdims=True) + self.margin


class OneLabel(mlemb.PLST):
    def assemble(self, sample, models):
        return super().assemble(sample, models)[0], Best(1e-6)


def test_an_experiments_seeds_reach_a_method_without_a_random_state():
    noisy = "(weights.sum(0) + smoothing + 100 * jax.random.uniform(key, (3,)))"
    source = FILES["centroids"].replace("(weights.sum(0) + smoothing)", noisy)
    method = plugin("centroids", f"import jax\n{source}").CentroidClassifier()
    np.savez("toy.npz", X=X, Y=Y)
    experiment = Experiment(["toy.npz"], [method], ["f1"], splits=[0], seeds=[0, 1, 2])
    assert run(experiment, "runs", progress=False).frame["test"].nunique() > 1


def test_a_subclass_with_its_own_decoder_is_saved():
    mlemb.register("one_label", OneLabel, holds=[Best])
    mlemb.save(OneLabel(l2=2.0).fit(X, Y), "m.mlemb")
    back = mlemb.load("m.mlemb")
    assert (type(back), back.l2, set(back.predict(X).sum(1))) == (OneLabel, 2.0, {1})


@pytest.mark.parametrize("by_name", [True, False])
def test_a_registered_cost_loads_without_being_passed(by_name):
    misses = mlemb.register("misses", lambda t, p: jnp.sum(3 * t * (1 - p) + p * (1 - t)))
    model = mlemb.CLEMS("misses" if by_name else misses, n_starts=1, n_steps=20).fit(X, Y)
    mlemb.save(model, "m.mlemb")
    assert mlemb.load("m.mlemb").score(X, Y) == model.score(X, Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("facle", OneLabel), "its own 'facle'"),
        (("f3", abs), "its own 'f3'"),
        (("My Method", OneLabel), "lower-case"),
        (("mine", dict), "must subclass"),
    ],
)
def test_what_cannot_be_registered(arguments, message):
    with pytest.raises(ValueError, match=message):
        mlemb.register(*arguments)
