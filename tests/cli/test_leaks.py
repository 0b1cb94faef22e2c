"""Which columns are said to give a label away."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from mlemb.data import Dataset
from mlemb.workflows.leaks import giveaways

N = 600


def found(X, Y, kinds):
    names = list(X) if hasattr(X, "columns") else [f"x{i}" for i in range(X.shape[1])]
    return giveaways(Dataset(X, Y, names, ["common", "rare"]), kinds)


@pytest.mark.parametrize("seed", range(5))
def test_leaks_of_every_kind_are_found_and_good_features_are_not(seed):
    rng = np.random.default_rng(seed)
    Y = np.column_stack([np.arange(N) < N / 2, rng.random(N) < 0.05])
    common, rare = Y.T
    words = np.array([" ".join(rng.choice(list("abcdefgh"), 5)) for _ in range(N)], object)
    columns = {
        "copy": ("number", common ^ (np.arange(N) % 200 == 7)),
        "amount": ("number", np.where(rare, rng.normal(size=N), np.nan)),
        "team": ("category", (2 * rng.integers(8, size=N) + common).astype(str)),
        "closed": ("date", np.where(rare, [f"{1400 + i}-01-01" for i in range(N)], None)),
        "note": ("text", words + np.where(rare, " #a", "") + np.where(common, " b-c", "")),
        "items": ("list", words + np.where(rare, "|x", "")),
        "topic": ("text", words + np.where(rare, " salmon", "")),
        "strong": ("number", 2.5 * common + 2.5 * rare + rng.normal(size=N)),
        "shop": ("category", rng.integers(200, size=N).astype(str)),
        "flag": ("number", rng.integers(2, size=N)),
        "words": ("text", words),
    }
    X = pd.DataFrame({name: cells for name, (_, cells) in columns.items()})
    hidden = np.where(rng.random(Y.shape) < 0.1, np.nan, Y)
    expected = {"copy": ["common"], "team": ["common"], "note": ["common", "rare"]}
    expected |= {name: ["rare"] for name in ("amount", "closed", "items")}
    assert found(X, hidden, {name: kind for name, (kind, _) in columns.items()}) == expected


def test_a_matrix_may_hold_a_label_but_a_bag_of_words_is_not_suspected():
    X = (np.random.default_rng(0).random((N, 20)) < 0.2) * 1.0
    Y = np.column_stack([X[:, 3], X[:, 4] * X[:, 5]])
    assert found(X, Y, {}) == {"x3": ["common"]}
    assert found(X[:15], Y[:15], {}) == found(sp.csr_matrix(X), Y, {}) == {}
