"""The files that releases wrote open, and give the outputs that were recorded with them."""

import json
import re
import runpy
import shutil
import zipfile
from ast import literal_eval
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn

import mlemb
from mlemb import cli

RELEASED = Path(__file__).parent / "released"

pytestmark = pytest.mark.filterwarnings(
    "ignore:Column .* is taken for a date", "ignore:Expected costs from 12 effective"
)


def each(pattern):
    paths = sorted(RELEASED.glob(f"*/{pattern}"))
    ids = [f"{path.relative_to(RELEASED).parts[0]}-{path.stem}" for path in paths]
    return pytest.mark.parametrize("path", paths, ids=ids)


@cache
def writer_of(release):
    return SimpleNamespace(**runpy.run_path(str(release / "write.py")))


def types_in(path):
    with zipfile.ZipFile(path) as archive:
        return set(re.findall(r'"(?:type|tag)":"([\w.]+)"', archive.read("model.json").decode()))


def load(path, notes):
    """The model, and what ``load`` had to be given for it."""
    release, types = path.parents[1], types_in(path)
    given = {name: writer_of(release).FUNCTIONS[name] for name in notes["functions"]}
    if "text_model" in types:
        given["text_model"] = release / "tiny-bert"
    if any(tag.startswith("own.") for tag in types):
        writer_of(release).register()
    if "own_estimator" in types:
        pytest.importorskip("skops")
        if sklearn.__version__ != notes["scikit-learn"]:
            pytest.skip(f"skops rebuilds its objects under scikit-learn {notes['scikit-learn']}")
        with pytest.raises(mlemb.ModelFileError, match="only if you trust") as error:
            mlemb.load(path, **given)
        given["trusted"] = literal_eval(re.search(r"trusted=(\[.*\])", str(error.value))[1])
    return mlemb.load(path, **given), given


def assert_same(now, before):
    assert now.keys() >= before.keys()
    for name, value in before.items():
        if np.asarray(value).dtype.kind in "fO":
            found, wanted = np.array(now[name], float), np.array(value, float)
            np.testing.assert_allclose(found, wanted, 1e-4, 1e-4, err_msg=name, strict=True)
        else:
            assert now[name] == value, name


@each("models/*.mlemb")
@pytest.mark.usefixtures("forget_registered")
def test_a_model_gives_its_recorded_outputs_and_does_so_when_saved_again(path, tmp_path):
    notes, outputs = mlemb.persistence.read_metadata(path), writer_of(path.parents[1]).outputs
    model, given = load(path, notes)
    assert_same(outputs(model, **notes["call"]), notes["expected"])
    mlemb.save(model, tmp_path / "again.mlemb")
    again = mlemb.load(tmp_path / "again.mlemb", **given)
    assert_same(outputs(again, **notes["call"]), notes["expected"])


def test_no_model_is_missing():
    counts = {release.name: len(list(release.rglob("*.mlemb"))) for release in RELEASED.iterdir()}
    assert counts == {"12e6c92": 38, "19c3088": 47}


def test_every_type_that_format_2_could_store_is_in_some_file():
    release = RELEASED / "19c3088"
    stored = set().union(*map(types_in, release.rglob("*.mlemb")))
    assert set((release / "types.txt").read_text("utf-8").split()) - stored == set()


@each("tickets-*.mlemb")
def test_the_command_predicts_as_it_did(path, tmp_path):
    output = tmp_path / "out.csv"
    words = [path, path.with_name("tickets.csv"), "--as", "indicators", "--scores", "-o", output]
    assert cli.main(["predict", *map(str, words)]) == 0
    expected = pd.read_csv(path.with_suffix(".expected.csv"))
    pd.testing.assert_frame_equal(pd.read_csv(output), expected, rtol=0, atol=0.002)


@each("sparse-*.mlemb")
def test_sparse_rows_score_as_they_did(path):
    scores = mlemb.load(path).decision_function(sp.load_npz(path.with_name("sparse-rows.npz")))
    np.testing.assert_allclose(scores, np.load(path.with_suffix(".expected.npy")), 0, 0.002)


@each("runs")
def test_the_store_opens_and_loses_nothing(path, tmp_path):
    store, output = shutil.copytree(path, tmp_path / "runs"), tmp_path / "out.csv"
    (released,) = path.glob("*.json")
    words = ["digits", "--methods", "plst", "--splits", "0", "--store", store, "--output", output]
    assert cli.main(["compare", *map(str, words)]) == 0
    assert (store / released.name).read_bytes() == released.read_bytes()
    # The source has changed since, and with it the model, so the run is made again.
    (new,) = set(store.glob("*.json")) - {store / released.name}
    scores = json.loads(new.read_text("utf-8"))["scores"]
    found = pd.read_csv(output).set_index("metric")["test"].to_dict()
    assert found == pytest.approx({name: s["test"] for name, s in scores.items()}, abs=1e-5)
