"""Raw text on the command line."""

import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

import mlemb
from mlemb.data import dataset
from mlemb.workflows.fitting import fit_dataset

FIT = 'fit notes.csv --labels tags -o m.mlemb --set members=["ngrams","keywords","mentions"]'


def test_the_text_options_reach_the_model_and_a_copy_serves(run, notes, tiny_bert, monkeypatch):
    shutil.copytree(tiny_bert, "bert")
    Path("labels.csv").write_text('Label,Description\ncat,"a cat, or a kitten"\ndog,\n')
    members = '--set members=["ngrams","meanings"]'
    done = run(f"{FIT} {members} --descriptions labels.csv --json --text-model bert").json
    assert done["columns"][0]["note"] == "kept as text"
    model = mlemb.load("m.mlemb")
    assert model.descriptions == {"cat": ["a cat, or a kitten"], "dog": []}
    assert model.text_model_ == mlemb.TextModel.load("bert")
    Path("half-an-emoji.jsonl").write_text('{"note": "the cat \\ud83d", "size": 0.5}\n')
    assert "cat" in run("predict m.mlemb half-an-emoji.jsonl --json").json["rows"][0]["labels"]
    before = run("predict m.mlemb notes.csv --scores --expected-cost --json").json
    assert ["|".join(row["labels"]) for row in before["rows"]] == notes["tags"].tolist()
    Path("bert").rename("copy")
    assert "bert" in run("predict m.mlemb notes.csv").error
    embed, calls = mlemb.TextModel.embed, []
    monkeypatch.setattr(mlemb.TextModel, "embed", lambda *a, **k: calls.append(1) or embed(*a, **k))
    after = run("predict m.mlemb notes.csv --scores --expected-cost --json --text-model copy")
    assert (after.json, len(calls)) == (before, 1)


def test_issues_takes_the_text_options(run, notes):
    Path("labels.csv").write_text("label,description\nCAT,a kitten\n")
    assert "'CAT'" in run("issues notes.csv --labels tags --descriptions labels.csv").error


@pytest.mark.parametrize("most_cells", [0, 10**6])
def test_described_tags_with_no_rows_are_appended(run, notes, monkeypatch, most_cells):
    class Described(DummyClassifier):
        def __init__(self, descriptions=None):
            self.descriptions = descriptions

        def fit(self, X, y):
            self.y_ = y
            return self

    monkeypatch.setattr(dataset, "MAX_LABEL_CELLS", most_cells)
    data = mlemb.data.load("notes.csv", labels="tags")
    model = fit_dataset(Described({"cow": ["a calf"], "cat": [], "ant": []}), data, {})
    y = model.classifier.y_
    assert list(y) == model.labels == ["bird", "cat", "dog", "red", "cow", "ant"]
    assert y.to_numpy().sum(0).tolist() == [*notes["tags"].str.get_dummies().sum(), 0, 0]
    assert all(isinstance(kind, pd.SparseDtype) == (most_cells == 0) for kind in y.dtypes)
    assert len(data.layout["label_names"]) == 4


def test_fit_reports_appended_tags_but_refuses_an_unknown_column(run, notes):
    Path("labels.csv").write_text("label,description\ncats,kittens\n")
    dual = "--method dual --set n_steps=20 --holdout 0"
    done = run(f"fit notes.csv --labels tags -o m.mlemb {dual} --descriptions labels.csv")
    assert "Appended 1 described label(s) with no rows: 'cats'." in done.out, done.err
    assert run("predict m.mlemb notes.csv --json").json["labels"][-1] == "cats"
    notes[["note"]].join(notes["tags"].str.get_dummies()).to_csv("wide.csv", index=False)
    error = run("fit wide.csv --labels last:4 --descriptions labels.csv -o wide.mlemb").error
    assert "did you mean 'cat'" in error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--fine-tune", "--text-model sentence-transformers/"),
        ("--method plst --text-model x", "--text-model is for mincost"),
        ("--kind note=skip --text-model x", "--kind NAME=text"),
        ("--text-model /no/such/folder", "folder"),
        ("--descriptions notes.csv", "the columns are 'note', 'size', 'tags'"),
        ("--method dual --fine-tune", "--fine-tune is for mincost, not dual"),
    ],
)
def test_a_mistake_is_one_line(run, notes, options, cause):
    assert cause in run(f"{FIT} {options}").error
    assert not Path("m.mlemb").exists()


def test_a_missing_extra_is_one_line(run, notes, tiny_bert, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    monkeypatch.setitem(sys.modules, "safetensors", None)
    assert "mlemb[text]" in run(f"{FIT} --text-model", tiny_bert).error
