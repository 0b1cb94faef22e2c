"""``mlemb evaluate``."""

from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

import mlemb
from mlemb.workflows import evaluation

pytestmark = pytest.mark.filterwarnings("default:.*(count as missed|never true or predicted)")


@pytest.fixture
def shuffled(fitted, pets):
    """Truths that the model often misses, and its predictions."""
    truth = pets["tags"].str.get_dummies().sample(frac=1, random_state=0, ignore_index=True)
    return truth, mlemb.load("m.mlemb").predict(pets)


def test_figures_agree_with_scikit_learn(run, pets, shuffled):
    truth, predicted = shuffled
    pets.drop(columns="tags").join(truth).to_csv("test.csv", index=False)
    found = run("evaluate m.mlemb test.csv --json").json
    f1 = {a: metrics.f1_score(truth, predicted, average=a) for a in ("micro", "macro", "samples")}
    assert list(found["metrics"].values()) == pytest.approx(list(f1.values()))
    assert found["costs"]["f1"] == pytest.approx(1 - f1["samples"])
    assert found["costs"]["hamming"] == pytest.approx(metrics.hamming_loss(truth, predicted))
    assert found["costs"]["subset"] == pytest.approx(1 - metrics.accuracy_score(truth, predicted))
    ours = [
        [row[key] for row in found["labels"]] for key in ("precision", "recall", "f1", "support")
    ]
    theirs = metrics.precision_recall_fscore_support(truth, predicted, average=None)
    np.testing.assert_allclose(ours, theirs)
    assert f"{found['costs']['f1']:.4f}" in run("evaluate m.mlemb test.csv").out


def test_unknown_labels_are_left_out(run, pets, shuffled):
    truth, predicted = shuffled
    hidden = truth.astype(float)
    hidden.loc[:9], hidden.loc[:29, "big"], hidden["purrs"] = np.nan, np.nan, np.nan
    pets.drop(columns="tags").join(hidden).to_csv("test.csv", index=False)
    found = run("evaluate m.mlemb test.csv --json").json
    _, big, purrs = found["labels"]
    assert (found["n_rows"], big["known"], purrs["known"], purrs["f1"]) == (50, 30, 0, None)
    assert big["f1"] == pytest.approx(metrics.f1_score(truth["big"][30:], predicted[30:, 1]))
    known = hidden.notna().to_numpy()
    micro = metrics.f1_score(truth.to_numpy()[known], predicted[known])
    assert found["metrics"]["micro_f1"] == pytest.approx(micro)


def test_the_labels_may_have_another_column(run, fitted, pets):
    pets.rename(columns={"tags": "truth"}).to_csv("test.csv", index=False)
    assert "--labels" in run("evaluate m.mlemb test.csv").error
    assert run("evaluate m.mlemb test.csv --labels truth --json").json["costs"]["subset"] == 0


def test_labels_stay_text_in_latex(run, pets):
    pets.assign(tags=pets["tags"].str.replace("big", "R&D")).to_csv("pets.csv", index=False)
    assert run("fit pets.csv --labels tags --method plst --holdout 0 -o m.mlemb").status == 0
    assert "R\\&D & 60 & " in " ".join(run("evaluate m.mlemb pets.csv --format latex").out.split())


@pytest.fixture
def subjects(run):
    """A model of tags from frequent to rare, and test rows that hold new tags too."""
    rng = np.random.default_rng(0)
    names = np.array([f"t{i:02}" for i in range(64)])
    truth = rng.random((260, 64)) < 0.6 / np.arange(1, 65)
    truth[np.arange(60), np.arange(60)], truth[:200, 60:] = True, False
    truth[200:210, 60:], truth[-3:] = rng.random((10, 4)) < 0.5, False
    table = pd.DataFrame(truth[:, :20] + rng.normal(size=(260, 20))).add_prefix("x")
    table["tags"] = ["|".join(names[row]) for row in truth]
    table[:200].to_csv("train.csv", index=False)
    table[200:].to_csv("test.csv", index=False)
    assert run("fit train.csv --labels tags --method plst --holdout 0 -o m.mlemb").status == 0
    scores = mlemb.load("m.mlemb").decision_function(table[200:])
    return truth[200:], scores, truth[:200].sum(0)


def test_ranking_counts_new_labels_as_missed(run, subjects):
    truth, scores, _ = subjects
    done = run("evaluate m.mlemb test.csv --json")
    assert "count as missed" in done.err
    assert len(done.json["labels"]) == 60
    filled, padded = truth.any(1), np.pad(scores, [(0, 0), (0, 4)], constant_values=-99)
    expected = {}
    for k in (1, 3, 5, 20):
        hits = np.take_along_axis(truth, np.argsort(-scores, 1)[:, :k], 1).sum(1)
        expected[f"precision@{k}"] = hits.mean() / k
        expected[f"recall@{k}"] = np.mean(hits[filled] / truth[filled].sum(1))
        expected[f"ndcg@{k}"] = metrics.ndcg_score(truth[filled], padded[filled], k=k)
    assert done.json["ranking"] == pytest.approx(expected)


def test_bands_follow_the_training_counts(run, subjects):
    truth, scores, counts = subjects
    bands = run("evaluate m.mlemb test.csv --k 20 --json").json["by_frequency"]
    listed = np.zeros_like(truth)
    np.put_along_axis(listed, np.argsort(-scores, 1)[:, :20], True, 1)
    padded = np.pad(scores, [(0, 0), (0, 4)], constant_values=-99)
    limits = {"0": (0, 0), "1-5": (1, 5), "6-50": (6, 50), "over 50": (51, 200)}
    for band, (name, (low, high)) in zip(bands, limits.items(), strict=True):
        inside = (low <= counts) & (counts <= high)
        own, hits = truth & inside, (truth & inside & listed).sum()
        filled, chosen = own.any(1), (padded > 0) & inside
        assert band == pytest.approx(
            {
                "training_rows": name,
                "labels": inside.sum(),
                "support": own.sum(),
                "precision": truth[chosen].mean() if chosen.any() else None,
                "recall": chosen[own].mean(),
                "f1": metrics.f1_score(own, chosen, average="micro"),
                "precision@20": hits / (listed & inside).sum() if low else None,
                "recall@20": hits / own.sum(),
                "ndcg@20": metrics.ndcg_score(own[filled], padded[filled], k=20),
            }
        )


def test_an_old_model_has_no_bands(run, fitted):
    model = mlemb.load("m.mlemb")
    del model[-1].label_counts_
    mlemb.save(model, "m.mlemb", metadata=mlemb.persistence.read_metadata("m.mlemb"))
    found = mlemb.workflows.evaluate("m.mlemb", "pets.csv")
    assert "by_frequency" not in found
    assert [name for name in found["ranking"] if "ndcg" in name] == ["ndcg@1", "ndcg@3"]


def test_ranking_passes_over_unknown_labels(run, pets, shuffled):
    hidden = shuffled[0].astype(float)
    hidden.loc[:9], hidden.loc[:29, "big"] = np.nan, np.nan
    pets.drop(columns="tags").join(hidden).to_csv("test.csv", index=False)
    scores = mlemb.load("m.mlemb").decision_function(pets)[10:]
    truth = hidden.to_numpy()[10:]
    first = truth[np.arange(50), np.where(np.isnan(truth), -np.inf, scores).argmax(1)]
    found = run("evaluate m.mlemb test.csv --k 1 --json").json["ranking"]
    assert found["precision@1"] == pytest.approx(first.mean())
    found = run("evaluate m.mlemb test.csv --k 9 --json").json["ranking"]
    assert found["precision@9"] == pytest.approx(np.nanmean(truth, 1).mean())


def test_a_screen_holds_the_summary_and_the_labels_that_cost_most(run, subjects):
    truth, predicted = subjects[0][:, :60], subjects[1] > 0
    errors, sizes = truth != predicted, truth.sum(1) + predicted.sum(1)
    parts = (errors / np.maximum(sizes, 1)[:, None]).mean(0)
    found = run("evaluate m.mlemb test.csv --json").json
    assert [each["cost"] for each in found["labels"]] == pytest.approx(parts, abs=1e-6)
    assert parts.sum() == pytest.approx(found["costs"]["f1"])
    lines = run("evaluate m.mlemb test.csv").out.splitlines()
    assert len(lines) <= 36
    assert max(map(len, lines)) <= 100
    assert parts[[int(line[1:3]) for line in lines[-10:]]].tolist() == sorted(parts)[:-11:-1]
    for options in ("--all", "--format markdown"):
        everything = run(f"evaluate m.mlemb test.csv {options}").out
        assert all(f"t{i:02} " in everything for i in range(60))
        assert "over 50" in everything


def test_the_baseline_the_confusions_and_the_worst_rows(run, subjects):
    truth, predicted = subjects[0][:, :60], subjects[1] > 0
    found = run("evaluate m.mlemb test.csv --json").json
    places = np.argsort(np.argsort(-subjects[2][:60], kind="stable"))
    guesses = (np.tile(places < k, (60, 1)) for k in range(10))
    best = max(metrics.f1_score(truth, g, average="samples", zero_division=1) for g in guesses)
    assert found["baseline"]["metrics"]["example_f1"] == pytest.approx(best)
    pairs = Counter(
        (f"t{a:02}", f"t{b:02}")
        for true, chosen in zip(truth, predicted, strict=True)
        for a in np.flatnonzero(true & ~chosen)
        for b in np.flatnonzero(chosen & ~true)
    )
    listed = {(each["missed"], each["predicted"]): each["rows"] for each in found["confusions"]}
    assert listed.items() <= pairs.items()
    assert list(listed.values()) == [n for _, n in pairs.most_common(10)]
    errors = (truth != predicted).sum(1)
    losses = errors / np.maximum(truth.sum(1) + predicted.sum(1), 1)
    assert [each["cost"] for each in found["worst_rows"]] == pytest.approx(sorted(losses)[:-11:-1])
    for each in found["worst_rows"]:
        assert each["true"] == [f"t{i:02}" for i in np.flatnonzero(subjects[0][each["row"] - 1])]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = Counter(), set(), []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes |= dict(attributes).keys()

    def handle_data(self, text):
        self.texts.append(text.strip())


def test_the_report_needs_no_other_file_and_users_text_stays_text(run, pets):
    label, cell, column = "<img src=x>$title", "</td><script>1</script> &amp;", "<b>animal"
    pets = pets.assign(tags=pets["tags"].str.replace("big", label)).replace({"cat": cell})
    pets = pets.rename(columns={"animal": column})
    pets.to_csv("pets.csv", index=False)
    fit = "fit pets.csv --labels tags --tag-separator | --method mlknn --holdout 0 -o m.mlemb"
    assert run(fit).status == 0
    pets.loc[:19, "tags"] = pets["tags"][20:40].to_numpy()
    pets.loc[0, "tags"] = None
    pets.to_csv("a&b.csv", index=False)
    Path("a&b.csv").chmod(0o600)
    found = run("evaluate m.mlemb a&b.csv --report r.html --json").json
    page = Page("r.html")
    assert not page.tags.keys() & {"script", "img", "b", "link", "a"}
    assert not page.attributes & {"src", "href"}
    assert {label, "m.mlemb on a&b"} <= set(page.texts)
    assert any(f"{column}: {cell}" in text for text in page.texts)
    assert Path("r.html").stat().st_mode == Path("a&b.csv").stat().st_mode

    truth = pets["tags"].str.get_dummies()[[each["label"] for each in found["labels"]]].to_numpy()
    p = mlemb.load("m.mlemb").predict_proba(pets)
    shares, means = calibration_curve(truth.ravel(), p.ravel(), n_bins=10)
    assert [each["true"] for each in found["calibration"]] == pytest.approx(shares)
    assert [each["probability"] for each in found["calibration"]] == pytest.approx(means, abs=1e-5)
    assert page.tags["circle"] == len(shares)
    assert "overwrite the input" in run("evaluate m.mlemb pets.csv --report pets.csv").error
    assert "end in .html" in run("evaluate m.mlemb pets.csv --report a&b.csv").error


def test_a_model_without_errors_or_probabilities_has_a_report(run, fitted):
    assert run("evaluate m.mlemb pets.csv --report r.html").status == 0
    assert not Page("r.html").tags["svg"]


@pytest.mark.parametrize("options", ["", "--scores"])
def test_top_k_lists_tags_best_first(run, subjects, options):
    expected = [[f"t{i:02}" for i in row] for row in np.argsort(-subjects[1], 1)[:, :4]]
    rows = run(f"predict m.mlemb test.csv --top-k 4 --json {options}").json["rows"]
    assert [row["labels"] for row in rows] == expected
    lines = run(f"predict m.mlemb test.csv --top-k 4 {options}").out.splitlines()[1:]
    assert [line.split(",")[0].split("|") for line in lines] == expected


def test_a_long_run_shows_a_bar_unless_quiet(run, fitted, monkeypatch):
    monkeypatch.setattr(evaluation, "_PROGRESS_AFTER_SECONDS", 0)
    assert "/60" in run("evaluate m.mlemb pets.csv").err
    assert not run("evaluate m.mlemb pets.csv --quiet").err


@pytest.mark.parametrize("k", ["0", "1,x", "1,"])
def test_a_wrong_k_is_one_line(run, k):
    assert "whole number" in run("evaluate m.mlemb pets.csv --k", k).error


def test_new_tags_are_counted_in_a_long_table(run, pets):
    long = pets.assign(tags=pets["tags"].str.split("|")).explode("tags")
    long.to_csv("long.csv", index=False)
    assert (
        run("fit long.csv --labels tags --key id --method plst --holdout 0 -o m.mlemb").status == 0
    )
    pd.concat([long, pets.assign(tags="new")]).to_csv("test.csv", index=False)
    found = run("evaluate m.mlemb test.csv --json").json
    sizes = long.groupby("id").size()
    assert found["ranking"]["recall@3"] == pytest.approx((sizes / (sizes + 1)).mean())
