"""What separates tags, where nobody says."""

import numpy as np
import pandas as pd
import pytest

from mlemb.data import load

pytestmark = pytest.mark.filterwarnings("error")
ROWS = [["Action", "Drama"], ["Drama"], ["Action", "sci fi"], ["sci fi"], ["Drama", "sci fi"]]
WIDE = "，、；｜"


def tags(cells, **options):
    data = load(pd.DataFrame({"y": cells}), labels="y", **options)
    return [[name for name, on in zip(data.label_names, y, strict=True) if on] for y in data.Y]


@pytest.mark.parametrize("mark", [*(f" {m} " for m in [*"/&+->•", "and", "::"]), *WIDE, "~"])
def test_a_separator_is_found(mark):
    assert tags([mark.join(row) for row in ROWS]) == ROWS


@pytest.mark.parametrize("mark", ["::", "->", "__", "/", "•", " und ", " AND "])
def test_a_warning_quotes_a_real_cell_and_names_the_whole_mark(mark):
    cells = [mark.join(row) for row in ROWS]
    with pytest.warns(UserWarning, match=f"'Action{mark}Drama'.*tag_separator='{mark}'"):
        assert tags(cells) == [[cell] for cell in cells]
    assert tags(cells, tag_separator=mark) == ROWS


@pytest.mark.parametrize(
    ("cells", "mark"),
    [(["Arts & Crafts", "Toys"], " & "), (["a#b", "c"], "#"), (["a b", "b c"], " ")],
)
def test_cells_in_doubt_stay_whole_with_a_warning(cells, mark):
    with pytest.warns(UserWarning, match=f"tag_separator='{mark}'"):
        assert tags(cells) == tags(cells, label_form="tags") == [[cell] for cell in cells]


def test_phrases_stay_whole_in_silence():
    cells = ["science fiction", "drama", "bill of rights", "c#", "c++", "sci-fi"]
    assert tags(cells) == [[cell] for cell in cells]


def test_a_second_kind_of_comma_is_reported():
    with pytest.warns(UserWarning, match="split at ',' only"):
        tags(["a,b", f"a{WIDE[0]}c"])


def test_a_label_of_punctuation_is_reported():
    with pytest.warns(UserWarning, match="'/' is read as a tag.*tag_separator="):
        tags(["a / b", "a"], tag_separator=" ")


def form(options, separator):
    """Every choice of the options as a form saves it, and the matrix that it stands for."""
    Y = np.indices([2] * len(options)).reshape(len(options), -1).T
    cells = [separator.join(np.compress(row, options)) for row in Y]
    return pd.DataFrame({"x": np.arange(len(Y)), "t": cells}), Y


WITH_COMMAS = [
    ["Books", "Film, TV and radio", "Health, Safety, Environment", "Sport"],
    ["No", "Yes, at home", "Yes, at work, or on the way"],
]


@pytest.mark.parametrize("options", WITH_COMMAS)
def test_options_of_a_form_keep_their_commas(options):
    table, Y = form(options, ", ")
    with pytest.warns(UserWarning, match="is read as one tag, as its parts never stand apart"):
        data = load(table, labels="t")
    assert data.label_names == options
    assert np.array_equal(data.Y, Y)
    assert load(table, labels="t", label_form="tags").label_names == options
    assert np.array_equal(load(table[-1:], like=data).Y, Y[-1:])
    pieces = load(table, labels="t", tag_separator=",")
    assert set(pieces.label_names) == set(", ".join(options).split(", "))
    assert np.array_equal(load(table, like=pieces).Y, pieces.Y)


@pytest.mark.parametrize("options", WITH_COMMAS)
def test_semicolons_separate_options_that_hold_commas(options):
    table, Y = form(options, ";")
    data = load(table, labels="t")
    assert data.label_names == options
    assert np.array_equal(data.Y, Y)


@pytest.mark.parametrize(
    "cells",
    [
        ["Python, pandas", "Python, numpy", "Python", "Go, Python, numpy"],
        ["Android, iOS", "Web", "Android, iOS, Web"],
        ["Billing, late parcel", "Late parcel", "Login"],
        ["3, 4", "1, 3, 4", "3, 4, 5", "1"],
        ["rare one, rare two", "common", "common, other"],
    ],
)
def test_tags_that_only_happen_to_stand_together_stay_apart(cells):
    data = load(pd.DataFrame({"x": range(len(cells)), "t": cells}), labels="t")
    assert set(map(str.lower, data.label_names)) == set(", ".join(cells).lower().split(", "))
