"""``mlemb add-labels``."""

from pathlib import Path

import pandas as pd
import pytest

import mlemb

pytestmark = pytest.mark.filterwarnings("default::UserWarning")

DUAL = "fit notes.csv --labels tags --method dual --set n_steps=20 --holdout 0"
OLD = ["bird", "cat", "dog", "red"]


@pytest.fixture(autouse=True)
def _descriptions(run):
    Path("new.csv").write_text("label,english,german\n007,a spy,ein Spion\n007,an agent,\n")


@pytest.mark.parametrize(
    "options",
    [
        '--set members=["ngrams","keywords","mentions"]',
        "--method dual --set n_steps=20 --precision 0.5",
    ],
)
def test_new_labels_follow_the_old(run, notes, options):
    assert run(f"fit notes.csv --labels tags -o m.mlemb {options}").status == 0
    before = Path("m.mlemb").read_bytes()
    Path("m.mlemb").chmod(0o600)
    added = run("add-labels m.mlemb --descriptions new.csv --label cow -o n.mlemb --json").json
    assert added["appended_labels"] == ["007", "cow"]
    assert Path("m.mlemb").read_bytes() == before
    assert Path("n.mlemb").stat().st_mode == Path("m.mlemb").stat().st_mode
    found = run("predict n.mlemb notes.csv --scores --json").json
    assert found["labels"] == added["labels"] == [*OLD, "007", "cow"]
    assert mlemb.load("n.mlemb").predict(pd.read_csv("notes.csv")).shape == (60, 6)
    Path("test.csv").write_text("note,size,tags\nthe cow and a cat,0.5,cow|cat\n")
    band = run("evaluate n.mlemb test.csv --json").json["by_frequency"][0]
    assert (band["training_rows"], band["labels"], band["support"]) == ("0", 2, 1)


def test_a_model_is_replaced_only_on_success(run, notes):
    run(f"{DUAL} -o m.mlemb")
    before = Path("m.mlemb").read_bytes()
    assert "'cat'" in run("add-labels m.mlemb --label cow --label Cat -o m.mlemb").error
    assert Path("m.mlemb").read_bytes() == before
    assert "5 labels, 1 of them new" in run("add-labels m.mlemb --label cow -o m.mlemb").out
    model = mlemb.load("m.mlemb")
    assert model.add_labels(["ant"]) is model
    mlemb.save(model, "m.mlemb")
    assert run("predict m.mlemb notes.csv --json").json["labels"] == [*OLD, "cow", "ant"]


def test_the_rules_of_new_labels_join_the_old(run, notes):
    Path("old.toml").write_text('excludes = [["cat", "dog"]]')
    Path("new.toml").write_text('implies = [["cow", "red"]]')
    run(f"{DUAL} --rules old.toml -o m")
    assert "'cow'" in run("add-labels m --label ant --rules new.toml -o m").error
    assert run("add-labels m --label cow --rules new.toml -o m").status == 0
    assert mlemb.load("m").rules == mlemb.Rules([("cow", "red")], [("cat", "dog")])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--label cow -o n.mlemb", "A PLST model cannot take new labels"),
        ("-o n.mlemb", "--descriptions or --label"),
        ("--label= -o n.mlemb", "not blank"),
        ("--label cow --label Cow -o n.mlemb", "more than once"),
        ("--label 007 --descriptions new.csv -o n.mlemb", "more than once"),
        ("--descriptions new.csv -o new.csv", "overwrite"),
        ("--label cow -o pets.csv", "is not a model"),
    ],
)
def test_a_mistake_is_one_line(run, notes, fitted, options, cause):
    assert cause in run(f"add-labels m.mlemb {options}").error
    assert not Path("n.mlemb").exists()
