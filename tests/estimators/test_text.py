"""MinCostClassifier on raw text."""

import itertools
import pickle
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import mlemb
from mlemb import MinCostClassifier, TableEncoder
from mlemb.members import HostMember

NAMES = ["bird", "cat", "dog", "red"]
QUICK = {"verbose": False, "random_state": 0}


def corpus(n, seed=0):
    """Texts that name their tags among other words."""
    rng = np.random.default_rng(seed)
    tags = [[name for name in NAMES if rng.random() < 0.4] for _ in range(n)]
    others = rng.choice(["the", "a", "and", "of", "is", "very", "blue", "green"], (n, 5))
    return [" ".join(rng.permutation([*t, *o])) for t, o in zip(tags, others, strict=True)], tags


TEXTS, TAGS = corpus(120)
NEW, NEW_TAGS = corpus(40, seed=1)


@pytest.fixture(scope="module")
def model():
    return MinCostClassifier(**QUICK).fit(TEXTS, TAGS)


def test_texts_and_tags_in_and_tags_out(model):
    assert model.predict(NEW, as_names=True) == NEW_TAGS
    assert model.score(NEW, NEW_TAGS) == 1


@pytest.mark.parametrize("form", [tuple, np.array, pd.Series])
def test_any_vector_of_strings_will_do(model, form):
    np.testing.assert_array_equal(model.predict_proba(form(NEW)), model.predict_proba(NEW))


def test_a_missing_text_is_an_empty_one(model):
    with pytest.warns(UserWarning, match="5 text.* blank or missing"):
        blank, *others = model.predict_proba(["", None, np.nan, pd.NA, " "])
    assert (others == blank).all()


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        ("a cat", "single string"),
        (["a cat", b"a dog"], "row 1 is bytes"),
        (["a cat", ["dog"]], "row 1 is list"),
        (np.zeros((2, 1)), "fitted on raw text"),
        ([], "no rows"),
    ],
)
def test_other_rows_are_refused(model, X, cause):
    with pytest.raises(ValueError, match=cause):
        model.predict(X)


def test_it_saves_pickles_and_clones(model, tmp_path):
    mlemb.save(model, tmp_path / "m.mlemb")
    with pytest.raises(mlemb.ModelFileError, match="without a text model"):
        mlemb.load(tmp_path / "m.mlemb", text_model=mlemb.TextModel("any", None, ""))
    refitted = clone(model).fit(TEXTS, TAGS)
    for copy in mlemb.load(tmp_path / "m.mlemb"), pickle.loads(pickle.dumps(model)), refitted:
        np.testing.assert_array_equal(copy.predict_proba(NEW), model.predict_proba(NEW))


def test_emoji_and_scripts_without_spaces_are_learned():
    signs = str.maketrans("", "", " ")
    words = {"bird": "🐦", "cat": "猫咪", "dog": "?!", "red": "แดง", "the": "的", "and": "和"}
    texts = [" ".join(words.get(w, "了") for w in t.split()).translate(signs) for t in TEXTS + NEW]
    fitted = MinCostClassifier(**QUICK).fit(texts[:120], TAGS)
    assert fitted.predict(texts[120:], as_names=True) == NEW_TAGS


def test_a_description_finds_a_label_without_rows():
    Y = pd.DataFrame({name: [name in tags for tags in TAGS] for name in NAMES[:3]}).assign(x=False)
    Y.iloc[::7, :3] = ~Y.iloc[::7, :3]
    fitted = MinCostClassifier(
        members=["mentions"], descriptions={"x": "goldfish"}, random_state=0
    ).fit(TEXTS, Y)
    with_it, without = fitted.predict_proba(["a goldfish", "a green"])[:, 3]
    assert with_it > 5 * without


def test_a_table_keeps_its_text_beside_its_other_columns(tmp_path):
    def table(texts, tags):
        hidden = [text.replace("red", "") for text in texts]
        return pd.DataFrame({"body": hidden, "warmth": [1.5 * ("red" in t) for t in tags]})

    blend = MinCostClassifier(members=["linear", "keywords", "mentions"], random_state=0)
    pipeline = make_pipeline(TableEncoder(keep_text=True), blend).fit(table(TEXTS, TAGS), TAGS)
    mlemb.save(pipeline, tmp_path / "m.mlemb")
    new = table(NEW, NEW_TAGS)
    assert mlemb.load(tmp_path / "m.mlemb").predict(new, as_names=True) == NEW_TAGS
    row = new.iloc[[["cat" in tags for tags in NEW_TAGS].index(True)]]
    assert mlemb.reasons(pipeline, row, "cat", table(TEXTS, TAGS)).features["value"][0] == "cat"
    with pytest.raises(ValueError, match="1 other feature"):
        blend.predict(NEW)
    with pytest.raises(ValueError, match="leave out keep_text"):
        make_pipeline(TableEncoder(keep_text=True), mlemb.PLST()).fit(new, NEW_TAGS)


def test_a_member_of_ones_own_may_read_the_texts():
    class Contains(HostMember):
        view = "texts"

        def fit(self, seed, sample):
            return self

        def evidence(self, X):
            return np.array([[8.0 * (name in text) - 4 for name in NAMES] for text in X])

    fitted = MinCostClassifier(members=[Contains()], random_state=0).fit(TEXTS, TAGS)
    assert fitted.predict(NEW, as_names=True) == NEW_TAGS


def test_a_frozen_model_is_stored_by_its_name(tiny_bert, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("mlemb.pretrained.packing._PROGRESS_AFTER_SECONDS", 0)
    folder = shutil.copytree(tiny_bert, tmp_path / "bert")
    members = ["linear", "meanings", "mentions"]
    fitted = MinCostClassifier(members=members, text_model=folder, **QUICK).fit(TEXTS, TAGS)
    # The matrix holds the embeddings in place of the words.
    assert fitted.members_["loss"]["linear"] < 0.6
    mlemb.save(fitted, tmp_path / "m.mlemb")
    loaded = mlemb.load(tmp_path / "m.mlemb")
    np.testing.assert_array_equal(loaded.predict_proba(NEW), fitted.predict_proba(NEW))
    assert capsys.readouterr().err == ""
    loaded.set_params(verbose="auto").predict(NEW)
    assert "Embedding" in capsys.readouterr().err
    shutil.rmtree(folder)
    moved = mlemb.load(tmp_path / "m.mlemb", text_model=tiny_bert)
    assert clone(moved).text_model.name == str(tiny_bert)
    with pytest.raises(OSError, match="bert"):
        mlemb.load(tmp_path / "m.mlemb").predict(NEW)


def test_a_frozen_model_that_no_member_reads_is_not_run(tiny_bert, monkeypatch):
    monkeypatch.delattr(mlemb.TextModel, "embed")
    fitted = MinCostClassifier(members=["keywords"], text_model=tiny_bert, **QUICK).fit(TEXTS, TAGS)
    assert fitted.predict(NEW, as_names=True) == NEW_TAGS


def test_a_fine_tuned_model_is_stored_whole(tiny_bert, tmp_path):
    folder, groups = shutil.copytree(tiny_bert, tmp_path / "bert"), np.arange(120) // 4
    settings = {"text_model": folder, "fine_tune": True, "verbose": False, "random_state": 0}
    fitted = MinCostClassifier(members=["transformer"], **settings).fit(TEXTS, TAGS, groups=groups)
    held_out = fitted.out_of_fold_.index
    assert len(held_out) == 24 == np.isin(groups, groups[held_out]).sum()
    assert fitted.members_["loss"]["transformer"] < 0.6
    mlemb.save(fitted, tmp_path / "m.mlemb")
    shutil.rmtree(folder)
    loaded = mlemb.load(tmp_path / "m.mlemb")
    np.testing.assert_array_equal(loaded.predict_proba(NEW), fitted.predict_proba(NEW))


@pytest.mark.parametrize(
    ("settings", "X", "cause"),
    [
        ({"fine_tune": True}, TEXTS, "needs a model to start from"),
        ({"fine_tune": True, "text_model": "x"}, TEXTS[:9], "too few"),
        ({"fine_tune": {"epoch": 2}}, TEXTS, "a dict with a positive epochs"),
        ({"descriptions": ["a pet"]}, TEXTS, "a dict from label to a text"),
        ({"members": ["meanings"]}, TEXTS, "needs raw text, a frozen text_model"),
        ({"text_model": "x"}, np.eye(120), "needs raw text"),
        ({}, pd.DataFrame({"body": TEXTS}), "keep_text=True"),
    ],
)
def test_mistakes_are_named(settings, X, cause):
    with pytest.raises(ValueError, match=cause):
        MinCostClassifier(**settings).fit(X, TAGS[: len(X)])


def test_the_order_of_words_is_learned():
    pairs = list(itertools.permutations(["paris", "rome", "oslo", "lima", "cairo"], 2)) * 6
    rows = [(f"w{i % 9} v{i % 7} from {a} to {b}", [a]) for i, (a, b) in enumerate(pairs)]
    fitted = MinCostClassifier(**QUICK).fit(*zip(*rows, strict=True))
    found = fitted.predict(["From Oslo to Rome", "from rome to oslo"], as_names=True)
    assert found == [["oslo"], ["rome"]]


def test_texts_pass_through_one_host_step_into_the_pure_function(model):
    found = jax.jit(model.as_function())(model.to_arrays(NEW))
    np.testing.assert_array_equal(found, model.predict(NEW))


@pytest.mark.parametrize("seed", range(4))
def test_keywords_get_past_the_penalties_that_learn_nothing(seed):
    fitted = MinCostClassifier(members=["keywords"], random_state=seed).fit(*corpus(120, seed))
    assert fitted.members_["loss"]["keywords"] < 0.3


def test_groups_that_leave_too_little_to_tune_on_are_refused(tiny_bert):
    unfitted = MinCostClassifier(members=["transformer"], text_model=tiny_bert, fine_tune=True)
    with pytest.raises(ValueError, match="117 of 120 rows"):
        unfitted.fit(TEXTS, TAGS, groups=[0] * 117 + [1, 2, 3])


def test_tags_in_one_string_and_numbers_for_texts_are_refused(model):
    with pytest.raises(ValueError, match=r"cell\.split"):
        clone(model).fit(TEXTS, [",".join(tags) for tags in TAGS])
    with pytest.raises(ValueError, match="holds no string"):
        model.predict(np.array([0.1, 0.2]))


def test_reasons_split_a_text_as_the_ngrams_do(model):
    found = mlemb.reasons(model, "cat 今天😀", "cat", TEXTS)
    assert sorted(found.features["value"]) == sorted(["cat", "今", "天", "😀"])
    with pytest.warns(UserWarning, match="blank or missing"):
        assert mlemb.reasons(model, np.nan, "cat", TEXTS).features.empty
