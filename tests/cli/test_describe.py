"""``mlemb describe``, and what all commands that read a file share."""

import subprocess
import sys
from pathlib import Path

import pytest

from mlemb.cli.reading import with_flags


@pytest.mark.parametrize("command", ["describe", "fit", "predict", "evaluate"])
def test_help_has_examples_and_imports_no_jax(command):
    words = [sys.executable, "-X", "importtime", "-m", "mlemb", command, "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "mlemb.cli" in imported
    assert not imported & {"jax", "sklearn", "pandas", "numpy"}
    assert f"  mlemb {command} " in done.stdout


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


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("pass header=0 if so, or header=12 if", "pass --header 0 if so, or --header 12 if"),
        ("with labels=; labels='last:2' would", "with --labels; --labels 'last:2' would"),
        ("the file's 'a header= b' needs header=", "the file's 'a header= b' needs --header"),
        ("header=1.csv: choose with sheet=", "header=1.csv: choose with sheet="),
    ],
)
def test_only_keywords_that_the_command_offers_become_flags(message, expected):
    assert with_flags(message, ["header", "labels"]) == expected
