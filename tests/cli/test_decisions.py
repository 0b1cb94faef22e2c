"""Prices, rules, promises and label errors on the command line."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

# This member needs no compiled fit of its own.
LINEAR = "--set", 'members=["linear"]'


@pytest.fixture
def tickets(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 2))
    tags = np.c_[x[:, 0] > 0.7, x[:, 0] > 0, x[:, 0] < -0.5, x[:, 1] + random.normal(size=2000) > 0]
    names = np.array(["oven", "kitchen", "garden", "007"])
    table = pd.DataFrame(x.round(3), columns=["a", "b"]).assign(id=[f"{i:04}" for i in range(2000)])
    table["tags"] = ["|".join(names[row]) for row in tags]
    table.to_csv(tmp_path / "many.csv", index=False)
    table.loc[np.argmax(x[:384, 0]), "tags"] += "|garden"
    table[:384].to_csv(tmp_path / "few.csv", index=False)
    return table


def sets(done):
    return [set(row["labels"]) for row in done.json["rows"]]


@pytest.mark.filterwarnings("default:.*break a rule")
def test_prices_rules_and_top_k(run, tickets):
    Path("rules.toml").write_text('excludes = [["kitchen", "garden"]]')
    done = run("fit few.csv --labels tags --rules rules.toml --cost micro_f1 -o m --json", *LINEAR)
    assert "1 of 384 training rows break a rule" in done.err
    assert done.json["held_out"]["f1"] > done.json["held_out"]["baseline_f1"] + 0.2
    assert run("evaluate m few.csv --json").json["predicted_for"] == "micro_f1"
    prices = "label,false_positive,false_negative\n007,0,1\noven,1,0\ngarden,0,1\nkitchen,0,1\n"
    Path("prices.csv").write_text(prices)
    found = sets(run("predict m few.csv --cost prices.csv --json"))
    assert set(map(frozenset, found)) == {frozenset({"007", x}) for x in ("kitchen", "garden")}
    as_typed = prices.replace("label", "Label").replace("false_", "False ").replace(",", ";")
    Path("prices.csv").write_text(as_typed)
    assert sets(run("predict m few.csv --cost prices.csv --json")) == found
    table = '{name="prices", false_positive=1, false_negative=0}'
    assert not any(sets(run("predict m few.csv --json --cost", table)))
    best = sets(run("predict m few.csv --top-k 3 --json"))
    assert all(len(row) == 3 and not row >= {"kitchen", "garden"} for row in best)
    for old, new, message in [
        ("oven", "stove", "'stove', which is no label"),
        ("oven", "garden", "more than one row for 'garden'"),
        ("oven,1", "oven,", "must be a number"),
        ("label", "tag", "one column 'label' among 'tag'"),
    ]:
        Path("prices.csv").write_text(prices.replace(old, new))
        assert message in run("predict m few.csv --cost prices.csv").error
    assert "overwrite" in run("predict m few.csv --cost prices.csv -o prices.csv").error
    assert (
        "not plst" in run("fit few.csv --labels tags --method plst --rules rules.toml -o m").error
    )


def test_promises_give_a_column_to_review(run, tickets):
    summary = run("fit many.csv --labels tags --method plst --precision 0.9 -o m --json").json
    found = pd.read_csv(io.StringIO(run("predict m many.csv").out), dtype=str).fillna("")
    true, accepted, review = (
        cells.str.get_dummies("|").reindex(columns=summary["labels"], fill_value=0).to_numpy() == 1
        for cells in (tickets["tags"], found["tags"], found["review"])
    )
    assert true[accepted].mean() >= 0.9
    in_review = (found["status"] == "review").to_numpy()
    assert (accepted | in_review[:, None])[true].mean() >= 0.9
    assert not (accepted & review).any()
    np.testing.assert_array_equal(review.any(1), in_review)
    measured = run("evaluate m many.csv --json").json["triage"]
    assert measured["precision"] == pytest.approx(true[accepted].mean(), abs=1e-3)
    assert measured["referred"] == pytest.approx(summary["triage"]["referred"], abs=0.03)
    assert measured["recall"] >= 0.9
    row = review.any(1).argmax()
    explained = run(f"reasons m many.csv --row {row + 1} --json").json
    doubtful = [each["label"] for each in explained if each["decision"] == "review"]
    assert "|".join(doubtful) == found["review"][row]
    first = run("predict m many.csv --json").json["rows"][0]
    assert "|".join(first["review"]) == found["review"][0]
    assert "share referred" in run("evaluate m many.csv --report r.html").out
    assert "--top-k" in run("predict m many.csv --top-k 1").error
    assert "--cost" in run("fit many.csv --labels tags --recall 0.9 --cost f2 -o m").error


def test_issues_names_the_wrong_tag(run, tickets):
    (first,) = run("issues few.csv --labels tags --id id --top 1 --json", *LINEAR).json
    row = tickets["a"][:384].argmax()
    assert list(first.values())[:4] == [row + 1, f"{row:04}", "garden", 1]


def test_reasons_name_the_column_and_the_similar_rows(run, pets, fitted):
    row = pets.iloc[4]
    found = run("reasons m.mlemb pets.csv --row 5 --json").json
    assert {each["label"] for each in found} == set(row["tags"].split("|"))
    (big,) = run("reasons m.mlemb pets.csv --row 5 --label big --top 1 --json").json
    assert list(big["features"][0].values())[:2] == ["weight", str(row["weight"])]
    alike = pets[pets["animal"] == row["animal"]].drop(4)
    assert big["similar"][0]["row"] == (alike["weight"] - row["weight"]).abs().idxmin() + 1
    assert big["similar"][0]["given"] == ("big" in row["tags"])

    pets[4:5].drop(columns="tags").to_csv("new.csv", index=False)
    lines = run("reasons m.mlemb new.csv --row 1 --label big --top 1 --training pets.csv").out
    assert lines.startswith(f"big: {big['decision']}, with a score of {big['score']:.3f}")
    assert lines.splitlines()[-1].split()[0] == "5"
    assert "--training" in run("reasons m.mlemb new.csv --row 1").error
    assert "--row must be from 1 to 60" in run("reasons m.mlemb pets.csv --row 61").error
    assert "'tiny' is no label" in run("reasons m.mlemb pets.csv --row 1 --label tiny").error
