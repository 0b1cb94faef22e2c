"""Hashed terms and tokens, against a count in plain Python."""

import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from mlemb.features import tokens
from mlemb.features.documents import Documents
from mlemb.features.table_cells import fold
from mlemb.features.terms import TOKEN, count_terms

ROWS = [
    ["Straße, STRASSE und ﬁsch", "a fish is a fish"],
    ["", "猫咪 🐦\u2028x\ty \ud800"],
    ["", ""],
    ["strasse", "Fish ´ is"],
]


def plain_terms(row):
    found = Counter()
    for text in row:
        words = TOKEN.findall(fold(text.encode(errors="replace").decode()))
        pairs = [pair for pair in pairwise(words) if all(word[0].isalnum() for word in pair)]
        for unit, count in Counter([*words, *pairs]).items():
            weight = (1 + math.log(count)) / len(words) ** 0.5
            found[unit] += weight / 2 if isinstance(unit, tuple) else weight
            runs = [f" {unit} "[i : i + 4] for i in range(len(unit) - 1)] * isinstance(unit, str)
            for run in runs:
                found["run", run, None] += weight / len(runs) ** 0.5
    return found


def test_hashed_rows_have_the_products_of_their_plain_counts():
    X, plain = count_terms(np.array(ROWS, object), 2**22), [plain_terms(row) for row in ROWS]
    expected = [[sum(a[term] * b[term] for term in a) for b in plain] for a in plain]
    np.testing.assert_allclose((X @ X.T).toarray(), expected, rtol=1e-5)


def test_the_buckets_of_saved_models_stay():
    found = count_terms(np.array([["cat sat"]], object), 2**16)
    assert sorted(found.indices.tolist()) == [1964, 7422, 13074, 25306, 32789, 39308, 45570]


@pytest.mark.parametrize("block", [1, 3, 4096])
def test_a_row_s_arrays_do_not_depend_on_its_company(monkeypatch, block):
    X = Documents(np.array(ROWS, object), np.zeros((4, 0)))
    options = {"scale": True, "model": None, "keep_terms": True}
    features, whole = tokens.TokenFeatures.fit_transform(X, np.ones(4), [["fish"]], **options)
    monkeypatch.setattr(tokens, "_BLOCK_ROWS", block)
    apart = features.transform(X)
    for name, rows in whole.arrays.items():
        difference = tokens.to_scipy(rows) - tokens.to_scipy(apart.arrays[name])
        assert abs(difference).max() < 1e-6
