"""Raw text on the command line."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mlemb

FIT = 'fit notes.csv --labels tags -o m.mlemb --set members=["ngrams","keywords","mentions"]'


@pytest.fixture
def notes(run):
    rng, names = np.random.default_rng(0), np.array(["bird", "cat", "dog", "red"])
    tags = [names[np.sort(rng.choice(4, 2, replace=False))] for _ in range(60)]
    others = rng.choice(["the", "a", "and", "of", "is", "very"], (60, 4))
    texts = [" ".join([*o, *t]) for o, t in zip(others, tags, strict=True)]
    table = pd.DataFrame({"note": texts, "size": rng.random(60), "tags": list(map("|".join, tags))})
    table.to_csv("notes.csv", index=False)
    return table


def test_the_text_options_reach_the_model(run, notes, tiny_bert):
    Path("labels.csv").write_text('Label,Description\ncat,"a cat, or a kitten"\ndog,\n')
    done = run(f"{FIT} --descriptions labels.csv --json --text-model", tiny_bert).json
    assert done["columns"][0]["note"] == "kept as text"
    model = mlemb.load("m.mlemb")[-1]
    assert model.descriptions_ == ["bird", "a cat, or a kitten", "dog", "red"]
    assert model.text_model_ == mlemb.TextModel.load(tiny_bert)
    rows = run("predict m.mlemb notes.csv --json").json["rows"]
    assert ["|".join(row["labels"]) for row in rows] == notes["tags"].tolist()


def test_a_model_predicts_with_a_copy_of_its_text_model(run, notes, tiny_bert, monkeypatch):
    shutil.copytree(tiny_bert, "bert")
    run('fit notes.csv --labels tags -o m.mlemb --set members=["meanings"] --text-model bert')
    before = run("predict m.mlemb notes.csv --scores --expected-cost --json").json
    Path("bert").rename("copy")
    assert "bert" in run("predict m.mlemb notes.csv").error
    embed, calls = mlemb.TextModel.embed, []
    monkeypatch.setattr(mlemb.TextModel, "embed", lambda *a, **k: calls.append(1) or embed(*a, **k))
    after = run("predict m.mlemb notes.csv --scores --expected-cost --json --text-model copy")
    assert (after.json, len(calls)) == (before, 1)


def test_issues_takes_the_text_options(run, notes):
    Path("labels.csv").write_text("label,description\ncow,a calf\n")
    assert "'cow'" in run("issues notes.csv --labels tags --descriptions labels.csv").error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--fine-tune", "--text-model sentence-transformers/"),
        ("--method plst --text-model x", "--text-model is for mincost"),
        ("--kind note=skip --text-model x", "--kind NAME=text"),
        ("--text-model /no/such/folder", "folder"),
        ("--descriptions notes.csv", "lacks the columns 'label', 'description'"),
    ],
)
def test_a_mistake_is_one_line(run, notes, options, cause):
    assert cause in run(f"{FIT} {options}").error
    assert not Path("m.mlemb").exists()


def test_a_missing_extra_is_one_line(run, notes, tiny_bert, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    monkeypatch.setitem(sys.modules, "safetensors", None)
    assert "mlemb[text]" in run(f"{FIT} --text-model", tiny_bert).error


def test_half_an_emoji_in_a_file_is_read(run, notes, tiny_bert):
    run(f"{FIT} --text-model", tiny_bert)
    Path("new.jsonl").write_text('{"note": "the cat \\ud83d", "size": 0.5}\n')
    assert "cat" in run("predict m.mlemb new.jsonl --json").json["rows"][0]["labels"]
