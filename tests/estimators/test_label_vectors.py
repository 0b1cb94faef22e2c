"""Many named labels from raw text, and labels that come without rows."""

import copy
import re
import zipfile

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score

import mlemb
from mlemb import DualEncoder, MinCostClassifier, Rules
from mlemb.functional import costs
from mlemb.members import label_vectors
from mlemb.methods import dual_encoder

rng = np.random.default_rng(0)
WORDS = ["".join(each) for each in rng.choice(list("abcdefghijklmnopqrst"), (400, 7))]
NEW = WORDS[180:200]
SMALL = {"n_steps": 150, "pool_size": 128, "random_state": 0, "verbose": False}


def records(n, labels, seed):
    """A text has two tags by Zipf's law. It mentions most by name, and one tag that it lacks."""
    rng, chances = np.random.default_rng(seed), 1 / (30 + np.arange(len(labels)))
    drawn = [rng.choice(labels, 3, False, chances / chances.sum()) for _ in range(n)]
    texts = [
        " ".join(
            [WORDS[i] for i, p in zip(row, (0.9, 0.9, 0.2), strict=True) if rng.random() < p]
            + [WORDS[200 + i] for i in row[:2] if rng.random() < 0.5]
            + [f"note{rng.integers(1000)}"]
        )
        for row in drawn
    ]
    return texts, [sorted(WORDS[i] for i in row[:2]) for row in drawn]


def matrix(tags, model):
    return np.array([np.isin(model.label_names_, row) for row in tags])


TEXTS, TAGS = records(600, range(180), 0)
LATER, LATER_TAGS = records(1000, range(200), 1)


@pytest.fixture(scope="module")
def models():
    """Those that take new labels: the dual encoder, and the blends of many labels and of few."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(label_vectors, "_LEAST_STEPS", 100)
        many = MinCostClassifier(random_state=0, verbose=False).fit(TEXTS, TAGS)
    few = MinCostClassifier(members=["ngrams", "mentions"], random_state=0)
    dual = DualEncoder(**SMALL).fit(TEXTS, TAGS)
    return {"dual": dual, "many": many, "few": few.fit(*records(200, range(12), 0))}


@pytest.fixture(params=["dual", "many", "few"])
def model(request, models):
    return copy.copy(models[request.param])


def test_the_top_k_are_the_best_scores(model):
    scores = getattr(model, "predict_proba", model.decision_function)(LATER[:30])
    for k in (3, 1000):
        indices, found = model.top_k(LATER[:30], k)
        np.testing.assert_allclose(found, -np.sort(-scores)[:, :k], atol=1e-5)
        np.testing.assert_allclose(np.take_along_axis(scores, indices, 1), found, atol=1e-5)
        assert {len(set(row)) for row in indices} == {min(k, model.n_labels_)}


def test_added_labels_are_predicted_and_the_others_stay(model, tmp_path):
    n_old = model.n_labels_
    texts, tags = records(300, [*range(min(n_old, 30)), *range(180, 200)], 1)
    before = model.predict(texts)
    assert model.add_labels(NEW[1:]).add_labels({"P9": NEW[0]}) is model
    assert list(model.label_names_[n_old:]) == [*NEW[1:], "P9"]
    truth = np.array([np.isin([*NEW[1:], NEW[0]], row) for row in tags])
    after = model.predict(texts)
    assert f1_score(truth, after[:, n_old:], average="micro") > 0.5
    assert np.mean((after[:, :n_old] == before).all(1)[~truth.any(1)]) > 0.9
    mlemb.save(model, tmp_path / "model")
    loaded = mlemb.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(texts), after)
    assert "oven" in loaded.add_labels(["oven"]).predict(["an oven"], as_names=True)[0]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["oven", "sink", "oven"], "more than once: 'oven'"),
        (["oven", WORDS[0]], f"already has the label.*{WORDS[0]}"),
        (["oven", "007"], "needs words.*'007'"),
        ({"oven": "hot", "--": " "}, "needs words.*'--'"),
        ([" "], "blank"),
        (["!!!"], "needs words"),
        ([f" {WORDS[0].upper()}"], "already has"),
        ("oven", "a list of names"),
        ({"oven": 3}, "a list of names"),
    ],
)
def test_a_failed_addition_changes_nothing(model, labels, cause):
    state = dict(vars(model))
    with pytest.raises(ValueError, match=cause):
        model.add_labels(labels)
    assert all(vars(model)[name] is value for name, value in state.items())


def test_new_labels_that_no_text_mentions_are_not_predicted(models):
    model, (texts, _) = copy.copy(models["few"]), records(200, range(12), 1)
    before = model.predict(texts)
    after = model.add_labels([f"zy{'uvwxz'[i % 5] * (i + 2)}" for i in range(20)]).predict(texts)
    assert after[:, 12:].sum() == 0
    assert np.mean((after[:, :12] == before).all(1)) > 0.9


def test_a_parent_does_not_hold_a_new_child_down(models):
    model = copy.copy(models["many"]).set_params(descriptions={"P9": NEW[0]}).add_labels(["P9"])
    alone = model.predict_proba(NEW[:1])[0, -1]
    model.set_params(rules=Rules({"P9": WORDS[100]}))
    assert model.predict_proba(NEW[:1])[0, -1] == pytest.approx(alone, abs=1e-5)
    assert {"P9", WORDS[100]} <= set(model.predict(NEW[:1], as_names=True)[0])


def test_with_no_fit_only_a_good_match_or_the_best_is_predicted():
    model = DualEncoder(random_state=0).add_labels(["oven", "kitchen sink", "bread", "knife"])
    hello, sink = model.predict(["hello", "The sink is blocked"], as_names=True)
    assert (len(hello), sink) == (1, ["kitchen sink"])
    assert model.partial_fit(["a knife"], [["knife"]], classes=model.classes_).n_labels_ == 4


def test_rules_hold_for_added_labels(model):
    model.add_labels(NEW).set_params(rules=Rules([(NEW[0], WORDS[3])], [(NEW[1], NEW[2])]))
    predicted = model.predict([NEW[0], f"{NEW[1]} {NEW[2]}"], as_names=True)
    assert model.rules.allows(predicted).all()
    assert {NEW[1], NEW[2]} & set(predicted[1])


@pytest.mark.parametrize("name", ["many", "few"])
def test_a_new_label_needs_a_price(models, name):
    model = copy.copy(models[name])
    prices = dict.fromkeys(model.label_names_, 1.0)
    model.add_labels(["oven"])
    with pytest.raises(ValueError, match="oven"):
        model.predict(["an oven"], costs.Prices(prices, 1.0))
    for price, expected in ((0.01, 1), (1e4, 0)):
        cost = costs.Prices(prices | {"oven": price}, 1.0)
        assert model.predict(["an oven"], cost)[0, -1] == expected
    assert "oven" in model.predict(["an oven"], "macro_f1", as_names=True)[0]


def test_a_triage_refers_a_new_label_and_leaves_a_frozen_model_alone(models):
    texts, tags = records(500, range(12), 2)
    triage = mlemb.Triage(FrozenEstimator(models["few"]), precision=0.7, recall=None, row_limit=2)
    before, shares = triage.fit(texts, tags).predict(texts[:50]), triage.referrals([0.7])
    after = triage.add_labels(["oven"]).predict(["an oven", *texts[1:50]])
    assert (np.isnan(after[:, -1]).all(), (after == 1).any()) == (True, True)
    np.testing.assert_array_equal(after[1:, :-1], before[1:])
    pd.testing.assert_frame_equal(triage.referrals([0.7]), shares)
    assert models["few"].n_labels_ == 12


def test_probabilities_add_up_for_rare_frequent_and_new_labels(models):
    model = copy.copy(models["many"]).add_labels(NEW)
    p, truth, counts = model.predict_proba(LATER), matrix(LATER_TAGS, model), model.label_counts_
    for band in (counts == 0, (counts > 0) & (counts <= 5), counts > 5):
        assert p[:, band].sum() == pytest.approx(truth[:, band].sum(), rel=0.2)
    assert truth[p > 0.8].mean() == pytest.approx(p[p > 0.8].mean(), abs=0.05)
    assert model.expected_cost(LATER).mean() == pytest.approx(
        1 - model.score(LATER, truth), abs=0.04
    )


def test_the_blend_is_one_pure_function(models):
    model = models["many"]
    found = jax.jit(model.as_function())(model.to_arrays(LATER[:4]))
    np.testing.assert_array_equal(found, model.predict(LATER[:4]))


def test_the_blend_s_file_holds_no_text_and_no_row(models, tmp_path):
    model = models["many"]
    mlemb.save(model, tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as file:
        content = b"".join(map(file.read, file.namelist()))
    assert not re.search("|".join([r"note\d", *WORDS[200:]]).encode(), content)
    loaded = mlemb.load(tmp_path / "model")
    assert len(TEXTS) not in {np.shape(leaf)[:1] for leaf in jax.tree.leaves(loaded.model_)}
    assert len(model.out_of_fold_) == len(TEXTS)
    assert model.label_issues(5)["probability"].is_monotonic_decreasing
    with pytest.raises(ValueError, match="holds no training rows"):
        loaded.label_issues()


def test_the_blend_explains_itself(models):
    model, text = models["many"], f"{WORDS[0]} {WORDS[200]} note1"
    assert model.members_["weight"].sum() == pytest.approx(1)
    assert model.explain([text])["labels"].iloc[0] == (WORDS[0],)
    assert model.predict([text], as_names=True) == [[WORDS[0]]]
    assert len(model.set_params(min_labels=3).predict([text], as_names=True)[0]) == 3
    model.set_params(min_labels=0)
    assert mlemb.reasons(model, text, WORDS[0], TEXTS).features["value"][0] in WORDS


@pytest.mark.parametrize("make", [lambda: DualEncoder(**SMALL), lambda: MinCostClassifier()])
def test_a_described_label_is_appended_to_tags_but_not_to_a_matrix(make):
    texts, tags = records(200, range(12), 0)
    model = make().set_params(descriptions={"P9": ["a lost parcel", "Paket"]}, random_state=0)
    if isinstance(model, MinCostClassifier):
        model.set_params(members=["ngrams", "mentions"])
    with pytest.warns(UserWarning, match="1 described label.*'P9'"):
        model.fit(texts, tags)
    assert model.label_names_[model.top_k(["Paket"], 1)[0][0, 0]] == "P9" == model.label_names_[-1]
    Y = pd.DataFrame(matrix(tags, model), columns=[*model.label_names_[:-1], "P99"])
    with pytest.raises(ValueError, match="did you mean 'P99'"):
        model.fit(texts, Y)


def test_rows_without_text_take_no_new_labels(train):
    with pytest.raises(ValueError, match="raw text"):
        MinCostClassifier(members=["linear"]).fit(*train).add_labels(["oven"])


def test_corrections_move_a_row_and_teach_a_new_label(models):
    model, text = copy.copy(models["dual"]), f"{WORDS[170]} stove"
    before = model.score(TEXTS, TAGS)
    assert model.label_names_[model.top_k([text], 1)[0].item()] == WORDS[170]
    for _ in range(3):
        model.partial_fit([text], [["42"]])
    (best,), (score,) = (part[0] for part in model.top_k([text], 1))
    assert (model.label_names_[best], score > 1) == ("42", True)
    assert (model.label_counts_[-1], models["dual"].n_labels_) == (3, model.n_labels_ - 1)
    assert model.score(TEXTS, TAGS) > before - 0.02
    with pytest.raises(ValueError, match="1 rows, but y has 2"):
        model.partial_fit([text], [["43"], ["42"]])
    assert "43" not in model.label_names_


def test_a_stream_from_nothing():
    model, (texts, tags) = DualEncoder(**SMALL), records(640, range(12), 0)
    for start in range(0, 640, 32):
        model.partial_fit(texts[start : start + 32], tags[start : start + 32], WORDS[:12])
    assert model.score(*records(100, range(12), 1)) > 0.8


def test_a_label_borrows_from_its_parent(models):
    model = copy.copy(models["dual"]).set_params(rules=Rules({"child": WORDS[0]}))
    *others, child = model.add_labels(["child"]).label_vectors_
    assert model.label_names_[np.argmax(others @ child)] == WORDS[0]


def test_with_no_fit_a_text_model_ranks_by_meaning(minilm):
    model = DualEncoder(text_model=minilm).add_labels(["oven", "sink"])
    assert model.top_k(["I bake bread", "The drain is blocked"], k=1)[0].tolist() == [[0], [1]]


def test_a_text_model_beside_the_tokens(tiny_bert):
    model = DualEncoder(text_model=tiny_bert, n_steps=100, random_state=0).fit(
        *records(200, range(12), 0)
    )
    assert model.score(*records(100, range(12), 1)) > 0.75
    with pytest.raises(ValueError, match="n_components must be None or"):
        model.set_params(n_components=3).fit(TEXTS, TAGS)


def test_an_encoder_of_one_s_own(train, unseen, assert_learned, tmp_path):
    X, X_new = ((part[0] - train[0].mean(0)) / train[0].std(0) for part in (train, unseen))
    model = DualEncoder(encoder=nn.Dense(8), **SMALL).fit(X, train[1]).partial_fit(X, train[1])
    mlemb.save(model, tmp_path / "model")
    assert_learned(mlemb.load(tmp_path / "model", encoder=nn.Dense(8)), X_new)
    pure = dual_encoder.predict(model.model_, np.float32(X_new))
    np.testing.assert_array_equal(pure, model.predict(X_new))
