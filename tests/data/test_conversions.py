"""Lists of tags, polars frames and lists of dicts, straight into an estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.pipeline import make_pipeline

import mlemb
from mlemb.data.conversions import from_tags

X = np.repeat(np.eye(3), 4, 0)
TAGS = [["a, b"]] * 4 + [["a, b", "c"]] * 4 + [[]] * 4
ROWS = [dict(zip("pqr", row, strict=True)) for row in X.tolist()]


@pytest.mark.parametrize("form", [list, pd.Series, pl.Series, lambda y: list(map(set, y))])
def test_tags_go_in_and_names_come_back(form):
    model = make_pipeline(mlemb.TableEncoder(), mlemb.PLST()).fit(X, form(TAGS))
    assert model.predict(X[::4]).tolist() == [[1, 0], [1, 1], [0, 0]]
    assert model.predict(X, as_names=True) == TAGS
    assert model.score(X[4:8], [["c"]] * 4) == pytest.approx(2 / 3)


def test_a_column_of_vectors_is_a_matrix():
    y = pd.Series([[1, 0]] * 4 + [[1, 1]] * 4 + [[0, 0]] * 4)
    assert mlemb.PLST().fit(X, y).predict(X[::4], as_names=True) == [["0"], ["0", "1"], []]


@pytest.mark.parametrize("form", [list, pl.DataFrame])
def test_rows_may_be_dicts_or_polars(form):
    model = mlemb.PLST().fit(form(ROWS), TAGS)
    assert model.predict(form(ROWS), as_names=True) == TAGS
    with pytest.raises(ValueError, match=r"columns 'city'.*TableEncoder"):
        model.fit(form([row | {"city": "Oslo"} for row in ROWS]), TAGS)


@pytest.mark.parametrize(
    ("y", "names", "expected"),
    [
        ([[3, 7], [7, 9], [3, 9]], None, [[1, 1, 0], [0, 1, 1], [1, 0, 1]]),
        ([[3], [7]], ["3", "7", "9"], [[1, 0, 0], [0, 1, 0]]),
        ([[0, 1], [1, 0]], ["0", "1", "2"], [[1, 1, 0], [1, 1, 0]]),
    ],
)
def test_lists_of_one_length_are_ids_if_they_are_no_matrix(y, names, expected):
    assert from_tags(y, names).to_numpy().tolist() == expected


@pytest.mark.parametrize("names", [None, ["0", "1"], ["a", "b", "c"]])
def test_what_may_be_a_matrix_stays_one(names):
    assert from_tags([[0, 1], [1, 0]], names) == [[0, 1], [1, 0]]
