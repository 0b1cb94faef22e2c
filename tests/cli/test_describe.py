"""``mlemb describe``, and what all commands that read a file share."""

import subprocess
import sys
from pathlib import Path

import pytest


def test_help_imports_no_jax():
    words = [sys.executable, "-X", "importtime", "-m", "mlemb", "fit", "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "mlemb.cli.compare" in imported
    assert not imported & {"jax", "sklearn", "pandas", "numpy"}


@pytest.mark.parametrize(
    "command", ["describe", "fit", "predict", "evaluate", "issues", "reasons", "compare"]
)
def test_help_has_examples_and_the_choice_of_columns(run, command):
    out = run(command, "--help").out
    assert all(words in out for words in (f"  mlemb {command} ", "--columns", "--drop"))


def test_figures_and_columns(run, pets):
    found = run("describe pets.csv --labels tags --json").json
    truth = pets["tags"].str.get_dummies()
    assert (found["n_rows"], found["n_features"], found["distinct_sets"]) == (60, 3, 4)
    assert found["cardinality"] == pytest.approx(truth.sum(axis=1).mean())
    assert {each["label"]: each["support"] for each in found["labels"]} == truth.sum().to_dict()
    assert [each["kind"] for each in found["columns"]] == ["identifier", "number", "category"]
    skipping = run("describe pets.csv --labels tags --kind animal=skip --json").json
    assert skipping["columns"][2]["features"] == 0


def test_without_labels_it_suggests_options_that_work(run, pets):
    assert "--labels tags " in run("describe pets.csv").out
    truth = pets["tags"].str.get_dummies().rename(columns={"big": "big, heavy"})
    truth.insert(1, "weight", pets["weight"])
    truth.to_csv("mixed.csv", index=False)
    (first,) = run("describe mixed.csv --json").json["label_candidates"]
    assert run("describe mixed.csv --json --labels", first["labels"]).json["n_labels"] == 3


def test_control_characters_do_not_reach_the_terminal(run):
    Path("t.csv").write_text("x\x1b[2J,tags\n1.5,[bold]\x1b[0m\n2.5,b\n")
    for options in ("", "--labels tags"):
        done = run(f"describe t.csv {options}")
        assert r"x\x1b[2J" in done.out
        assert "\x1b" not in done.out + done.err


def test_messages_name_flags_that_settle_them(run):
    Path("t.csv").write_text('x,tags\n1.5,"a,b|c"\n2.5,c\n')
    assert run("describe t.csv --labels tags").error.endswith("choose with --tag-separator")
    assert run("describe t.csv --labels tags --tag-separator | --json").json["n_labels"] == 2
    assert "--decimal must be" in run("describe t.csv --decimal x").error
    assert "--part applies" in run("describe t.csv --part test").error
    assert "--kind names the column 'y'" in run("describe t.csv --kind y=text").error
    assert "--kind applies to tables" in run("describe digits --kind y=text").error


@pytest.mark.filterwarnings("default:In column")
def test_only_the_options_of_a_message_become_flags(run):
    Path("header=1.csv").write_text("1.5,a\n2.5,b\n")
    assert (
        "header=1.csv: line 1 looks like data; pass --header 0 if"
        in run("describe header=1.csv").error
    )
    Path("t.csv").write_text("due date,tags\n01/02/2020,a\n01/03/2020,b\n")
    assert "--kind 'due date=date:dmy' or" in run("describe t.csv --labels tags").err


def test_a_constant_column_is_not_suggested(run):
    found = run("describe --json", Path(__file__).parents[1] / "data/cases/constant-suggested.csv")
    assert [each["labels"] for each in found.json["label_candidates"]] == ["tags"]
