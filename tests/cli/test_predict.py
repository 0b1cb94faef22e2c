"""``mlemb predict``."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mlemb


def as_text(source):
    return pd.read_csv(source, dtype=str, keep_default_na=False)


def test_tags_come_back_as_they_were_written(run, fitted, pets):
    pets[["animal", "id", "weight"]][::-1].to_csv("new.csv", index=False)
    done = run("predict m.mlemb new.csv --id id -o out.csv")
    assert (done.status, done.out) == (0, "")
    out = as_text("out.csv")
    assert list(out) == ["id", "tags"]
    assert list(out["id"]) == list(pets["id"][::-1])
    assert [set(c.split("|")) for c in out["tags"]] == [
        set(c.split("|")) for c in pets["tags"][::-1]
    ]


def test_indicators_and_scores_are_the_models(run, fitted, pets):
    out = pd.read_csv(io.StringIO(run("predict m.mlemb pets.csv --as indicators --scores").out))
    model, labels = mlemb.load("m.mlemb"), fitted["labels"]
    assert list(out) == labels + [f"score:{label}" for label in labels]
    np.testing.assert_array_equal(out[labels], model.predict(pets))
    np.testing.assert_allclose(out.iloc[:, 3:], model.decision_function(pets), rtol=1e-5)


def test_a_copied_column_keeps_its_text_and_is_still_a_feature(run, fitted):
    Path("new.csv").write_text("id;weight;animal\n1e3;12,50;cat\nNA;2,00;dog\n;;dog\n")
    rows = run("predict m.mlemb new.csv --id ID --id weight --json").json["rows"]
    assert [list(row["id"].values()) for row in rows] == [
        ["1e3", "12,50"],
        ["NA", "2,00"],
        ["", ""],
    ]
    assert [row["labels"] for row in rows[:2]] == [["big", "purrs"], ["barks"]]


def test_an_unused_column_may_change_its_type(run, pets):
    pets.assign(id=range(60)).to_csv("numbered.csv", index=False)
    assert run("fit numbered.csv --labels tags --method plst --holdout 0 -o m.mlemb").status == 0
    pets.assign(id="A" + pets["id"]).to_csv("new.csv", index=False)
    rows = run("predict m.mlemb new.csv --json").json["rows"]
    assert [set(row["labels"]) for row in rows] == [set(c.split("|")) for c in pets["tags"]]


def test_formulas_stay_text(run, pets):
    pets["tags"] = pets["tags"].str.replace("big", "=1+1")
    pets.to_csv("pets.csv", index=False)
    assert run("fit pets.csv --labels tags --method plst --holdout 0 -o m.mlemb").status == 0
    out = as_text(io.StringIO(run("predict m.mlemb pets.csv").out))
    assert set(out["tags"]) == {"'=1+1|barks", "'=1+1|purrs", "barks", "purrs"}
    assert run("predict m.mlemb pets.csv --as indicators").out.startswith("'=1+1,barks,purrs\n")


@pytest.mark.parametrize("odd", ["=1+1", "+a", "-x7Qk", "@ann", "a\x1bb"])
def test_an_id_stays_itself_or_the_command_names_a_format_for_it(run, fitted, pets, odd):
    ids = ["-12", "+4912", "-0.50", "007", odd]
    pets[:4].assign(id=ids[:4]).to_csv("new.csv", index=False)
    assert list(as_text(io.StringIO(run("predict m.mlemb new.csv --id id").out))["id"]) == ids[:4]
    pets[:5].assign(id=ids).to_csv("new.csv", index=False)
    assert "--jsonl" in run("predict m.mlemb new.csv --id id -o out.csv").error
    assert not Path("out.csv").exists()
    assert "--json" in run("issues new.csv --labels tags --id id").error
    lines = run("predict m.mlemb new.csv --id id --jsonl").out.splitlines()
    assert [json.loads(line)["id"] for line in lines] == ids


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("commas.csv", "weight,animal\n12.5,cat\n,\n , \n2.5,dog\n,\n"),
        ("empty.csv", "My pets\n\nweight,animal\n12.5,cat\n\n\n2.5,dog\n\n"),
        ("joined.tsv", "weight\tanimal\n12.5\tcat\n\t\nweight\tanimal\n2.5\tdog\n"),
        ("a.jsonl", '{"weight": 12.5, "animal": "cat"}\n\n \n{"weight": 2.5, "animal": "dog"}\n\n'),
        ("a.xlsx", ""),
    ],
)
def test_a_blank_row_keeps_its_place_and_changes_no_other(run, fitted, name, text):
    table = pd.DataFrame({"weight": [12.5, None, None, 2.5], "animal": ["cat", None, None, "dog"]})
    Path(name).write_text(text) if text else table.to_excel(name, index=False)
    table.dropna().to_csv("full.csv", index=False)
    predict = "predict m.mlemb --id animal --scores"
    header, first, last = run(predict, "full.csv").out.splitlines()
    assert run(predict, name).out.splitlines() == [header, first, ",,,,", ",,,,", last]
    rows = run(predict, name, "--json").json["rows"]
    assert [row["labels"] for row in rows] == [["big", "purrs"], None, None, ["barks"]]


def test_a_blank_line_of_text_keeps_its_place(run):
    lines = "__label__cat it purrs all day {}\n__label__dog it barks all night {}\n"
    Path("train.txt").write_text("".join(lines.format(i, i) for i in range(20)))
    assert run("fit train.txt --method plst --holdout 0 -o m.mlemb").status == 0
    Path("new.txt").write_text("it purrs all day\n\nit barks all night\n")
    rows = mlemb.workflows.predict("m.mlemb", "new.txt")["rows"]
    assert [row["labels"] for row in rows] == [["cat"], None, ["dog"]]


def test_the_file_behind_standard_input_is_not_overwritten(run, fitted, monkeypatch):
    before = Path("pets.csv").read_bytes()
    with Path("pets.csv").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "overwrite the input" in run("predict m.mlemb - -o pets.csv").error
        assert run("predict m.mlemb - -o out.csv").status == 0
    assert (Path("pets.csv").read_bytes(), len(as_text("out.csv"))) == (before, 60)


def test_a_tag_that_holds_the_separator_is_written_in_a_list(run, pets):
    tags = [cell.replace("big", "big, heavy").split("|") for cell in pets["tags"]]
    pets.assign(tags=tags).to_csv("pets.csv", index=False)
    assert run("fit pets.csv --labels tags --method plst --holdout 0 -o m.mlemb").status == 0
    assert run("predict m.mlemb pets.csv --id id -o out.csv").status == 0
    written, truth = (mlemb.data.load(name, labels="tags") for name in ("out.csv", "pets.csv"))
    assert written.label_names == truth.label_names == ["barks", "big, heavy", "purrs"]
    np.testing.assert_array_equal(written.Y, truth.Y)


def test_a_row_without_labels_keeps_its_place(run):
    Path("train.txt").write_text("0 1:1\n1 2:1\n 3:1\n" * 10)
    assert run("fit train.txt --method plst --holdout 0 -o m.mlemb").status == 0
    out = as_text(io.StringIO(run("predict m.mlemb train.txt").out))
    assert list(out["labels"]) == ["0", "1", ""] * 10


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("m.mlemb pets.csv -o pets.csv", "overwrite the input"),
        ("m.mlemb pets.csv -o ./m.mlemb", "overwrite the input"),
        ("m.mlemb pets.csv -o out.xlsx", "written as CSV"),
        ("m.mlemb pets.csv --cost hamming", "--method mincost"),
        ("m.mlemb pets.csv --expected-cost", "--method mincost"),
        ("m.mlemb pets.csv --id name", "no column 'name'"),
        ("m.mlemb pets.csv --id tags", "cannot copy a label column"),
        ("m.mlemb unnamed.txt", "by name"),
        ("m.mlemb narrow.csv", "lacks columns that were used in training: 'weight'"),
        ("pets.csv m.mlemb", "pets.csv"),
        ("none.mlemb pets.csv", "none.mlemb"),
        ("bare.mlemb pets.csv", "does not say how its training file was read"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(run, fitted, pets, words, cause):
    pets.drop(columns="weight").to_csv("narrow.csv", index=False)
    Path("unnamed.txt").write_text("0 1:1 2:5\n1 3:1\n")
    bare = mlemb.load("m.mlemb")[-1]
    del bare.layout_
    mlemb.save(bare, "bare.mlemb")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in run(f"predict {words}").error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_mincost_decides_for_another_cost(run, pets):
    pets["tags"] = np.random.default_rng(0).permutation(pets["tags"])
    pets.to_csv("pets.csv", index=False)
    fitted = run('fit pets.csv --labels tags --set members=["linear"] -o m.mlemb --json').json
    assert (fitted["method"], fitted["cost"]) == ("mincost", "f1")
    options = "m.mlemb pets.csv --cost hamming"
    out = run(f"predict {options} --as indicators --scores --expected-cost").out
    predicted, p, risk = np.hsplit(pd.read_csv(io.StringIO(out)).to_numpy(), [3, 6])
    np.testing.assert_array_equal(predicted, p > 0.5)
    np.testing.assert_allclose(risk[:, 0], np.minimum(p, 1 - p).mean(1), atol=1e-4)
    model = mlemb.load("m.mlemb")
    assert (predicted != model.predict(pets)).any()
    np.testing.assert_array_equal(model.predict(pets, "hamming"), predicted)
    np.testing.assert_allclose(
        model.set_params(cost="hamming").expected_cost(pets), risk[:, 0], 1e-4
    )
    assert model.explain(pets.set_index("id")[5:6], k=1).index.tolist() == [("005", 1)]
    # The labels are random, and the figures of the fit's own folds say so.
    assert fitted["held_out"]["f1"] < fitted["held_out"]["baseline_f1"] + 0.1
    found = run(f"evaluate {options} --json").json
    wrong = predicted != pets["tags"].str.get_dummies().to_numpy()
    assert found["predicted_for"] == "hamming"
    assert found["costs"]["hamming"] == pytest.approx(wrong.mean())


def test_a_pipe_is_read_and_gets_utf_8(run, pets):
    pets.assign(tags=pets["tags"].str.replace("big", "大")).to_csv("pets.csv", index=False)
    assert run("fit pets.csv --labels tags --method plst --holdout 0 -o m.mlemb").status == 0
    done = subprocess.run(
        [sys.executable, "-m", "mlemb", "predict", "m.mlemb", "-", "--jsonl", "--id", "id"],
        input=b'{"id": "007", "weight": 12.5, "animal": "cat"}\n{"id": "008"}\n',
        env=os.environ | {"PYTHONIOENCODING": "cp1252", "XDG_CACHE_HOME": str(Path.cwd())},
        capture_output=True,
        check=True,
    )
    assert done.stdout.decode().splitlines()[0] == '{"id": "007", "tags": ["purrs", "大"]}'
    assert b"blank in every column that is used, the first of them row 2" in done.stderr


@pytest.mark.filterwarnings("default:.*are blank")
def test_every_command_gives_a_blank_row_the_same_number(run, pets):
    pets.loc[2, ["weight", "animal"]] = None
    pets[["weight", "animal", "tags"]].to_csv("pets.csv", index=False)
    for command in (
        "fit pets.csv --labels tags --method plst -o m.mlemb",
        "predict m.mlemb pets.csv",
        "evaluate m.mlemb pets.csv",
        "reasons m.mlemb pets.csv --row 3",
    ):
        assert "the first of them row 3." in run(command).err, command


@pytest.mark.parametrize("name", ["big.csv", "big.jsonl"])
def test_blocks_give_what_the_whole_file_gives(run, fitted, pets, name):
    big = pd.concat([pets] * 600).assign(id=range(36_000), note='two "quoted"\nlines, ' * 2)
    big.to_csv("big.csv", index=False)
    big.to_json("big.jsonl", orient="records", lines=True)
    assert run(f"predict m.mlemb {name} --id id --as indicators -o out.csv").status == 0
    expected = np.c_[big["id"], big["tags"].str.get_dummies()]
    np.testing.assert_array_equal(pd.read_csv("out.csv"), expected)


@pytest.mark.parametrize("name", ["big.csv", "big.jsonl"])
def test_blank_rows_keep_their_places_between_blocks(run, fitted, pets, name):
    big = pd.concat([pets] * 600).assign(id=range(0, 72_000, 2))
    text = big.to_csv(index=False) if "csv" in name else big.to_json(orient="records", lines=True)
    Path(name).write_text(text.replace("\n", "\n\n").replace("tags\n\n", "tags\n"))
    assert run(f"predict m.mlemb {name} --id id -o out.csv").status == 0
    expected = [str(i) if i % 2 == 0 else "" for i in range(71_999)]
    assert as_text("out.csv")["id"].tolist() == expected
