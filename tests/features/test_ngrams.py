"""N-grams against scikit-learn's, and on scripts that it does not split."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from mlemb.features import ngrams
from mlemb.features.ngrams import NGrams

TEXTS = ["The oven is hot!", "hot  hot OVEN :)", "a cold oven, a cold day!", "", "is it cold :)"]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("words", {"ngram_range": (1, 2), "token_pattern": r"\w+|\S"}),
        ("characters", {"analyzer": ngrams.characters}),
    ],
)
def test_tf_idf_is_that_of_scikit_learn(kind, settings):
    theirs = TfidfVectorizer(min_df=2, sublinear_tf=True, **settings).fit(TEXTS)
    ours, new = NGrams.fit(kind, TEXTS), [*TEXTS, "an unseen oven", "???"]
    assert sorted(ours.terms) == theirs.get_feature_names_out().tolist()
    found = ours.tf_idf(ours.count(new)).toarray()[:, np.argsort(ours.terms)]
    np.testing.assert_allclose(found, theirs.transform(new).toarray(), rtol=1e-5)


def test_character_runs_stay_within_words():
    assert ngrams.characters("Ab c") == [" a", "ab", "b ", " ab", "ab ", " ab ", " c", "c ", " c "]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Ok?! 😂😂", ["ok", "?", "!", "😂", "😂"]),
        ("退款ABC問題", ["退", "款", "abc", "問", "題"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("Cafe\u0301 ＣＡＦÉ", ["café", "café"]),
    ],
)
def test_tokens(text, tokens):
    assert ngrams.words(text)[: len(tokens)] == tokens
    assert len(ngrams.words(text)) == 2 * len(tokens) - 1


def test_a_word_is_as_present_in_a_long_text_as_in_a_short_one():
    fitted = NGrams.fit("words", TEXTS)
    short, long = fitted.presence(fitted.count(["oven", "oven oven is hot"])).toarray()
    assert short.max() == long[short.argmax()] > 0
    lengths = fitted.presence(fitted.count(TEXTS)).power(2).sum(1)
    assert lengths.mean() == pytest.approx(1)


def test_the_order_of_the_rows_does_not_matter():
    assert NGrams.fit("characters", TEXTS).terms == NGrams.fit("characters", TEXTS[::-1]).terms
