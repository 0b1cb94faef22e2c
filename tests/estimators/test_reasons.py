"""Reasons name what a label was made from."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

import mlemb

random = np.random.default_rng(0)


def test_words_and_columns_of_a_table():
    words = "the my is again today please help refund broken very".split()  # noqa: SIM905
    texts = [" ".join(random.choice(words, 6, replace=False)) for _ in range(200)]
    X = pd.DataFrame({"text": texts, "amount": random.normal(size=200), "age": random.random(200)})
    y = pd.DataFrame({"billing": X["text"].str.contains("refund"), "large": X["amount"] > 0})
    model = make_pipeline(mlemb.TableEncoder({"text": "text"}), mlemb.PLST(n_components=2))
    model.fit(X, y)
    row = {"text": "Please REFUND my order", "amount": -2.0, "age": 0.5}
    found = mlemb.reasons(model, row, "billing", X, y, k=3)
    assert found.features.iloc[0].tolist()[:2] == ["text", "refund"]
    scores = model.decision_function(pd.DataFrame([row, row | {"text": "Please my order"}]))[:, 0]
    assert found.score == pytest.approx(scores[0])
    assert found.features["effect"][0] == pytest.approx(scores[0] - scores[1])
    other = mlemb.reasons(model, X.iloc[[7]], 1, X, y)
    assert other.features["column"][0] == "amount"
    assert other.similar.iloc[0].tolist() == pytest.approx([7, 0, y["large"][7]], abs=1e-2)
    with pytest.raises(ValueError, match="'small' is no label"):
        mlemb.reasons(model, row, "small", X)


def test_the_only_word_of_a_row_is_left_out_without_a_warning():
    X = pd.DataFrame({"text": ["refund please", "broken again", "refund again", "broken"] * 5})
    model = make_pipeline(mlemb.TableEncoder({"text": "text"}), mlemb.PLST(n_components=2))
    model.fit(X, [[1, 0], [0, 1]] * 10)
    assert mlemb.reasons(model, {"text": "refund"}, 0, X).features["effect"].item() > 0


def test_words_of_texts_behind_a_vectorizer():
    texts = ["refund please", "broken again", "refund again", "broken please"] * 5
    model = make_pipeline(CountVectorizer(), mlemb.PLST(n_components=2))
    model.fit(texts, [[1, 0], [0, 1]] * 10)
    found = mlemb.reasons(model, "Again: a refund", 0, texts)
    assert found.features["value"][0] == "refund"
    assert texts[found.similar["row"][0]] == "refund again"


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_columns_of_a_matrix(form):
    X = (random.random((200, 70)) < 0.2).astype(float)
    X[0, 68] = 1
    model = mlemb.PLST(n_components=2).fit(form(X), X[:, [3, 68]])
    found = mlemb.reasons(model, form(X)[0], 1, form(X))
    assert found.features["column"][0] == 68
    assert found.features["effect"][0] > 3 * found.features["effect"][1:].abs().max()
    assert found.similar["row"][0] == 0
