"""Ordinary files that resemble a special form, and must not be read as one."""

import json

import pytest

from mlemb.data import DataError


def test_a_stray_cell_does_not_turn_indicators_into_questions(read):
    with pytest.raises(DataError, match="line 42, column 'a': 'tbd'"):
        read("x,a,b\n" + "5,1,0\n6,1,1\n" * 20 + "7,tbd,tbd\n", labels="a,b")


@pytest.mark.parametrize(("yes", "no"), [("Checked", "Unchecked"), ("Yes", "Not selected")])
def test_boxes_in_words_are_indicators(read, rows, yes, no):
    assert rows(read(f"x,a,b\n5,{yes},{no}\n6,{yes},{yes}\n", labels="a,b")) == "10 11"


@pytest.mark.parametrize(
    ("header", "features"),
    [("id,n,label,Comments", ["id", "n", "Comments"]), ("id,text,label,Comments", ["text"])],
)
def test_doccanos_names_do_not_change_the_separator(read, header, features):
    data = read(f'{header}\n1,p,"a,b",late\n2,q,b,fine\n', labels="label")
    assert (data.label_names, data.feature_names) == (["a", "b"], features)


@pytest.mark.parametrize(
    ("row", "labels", "features"),
    [
        ({"year": 1, "data": {"text": "p", "tags": "a, b"}}, "tags", ["text", "year"]),
        ({"data": {"text": "p"}, "annotations": ["a", "b"]}, "annotations", ["data.text"]),
        ({"id": 1, "fields": {"status": "open", "tags": "a, b"}}, "tags", ["status"]),
    ],
)
def test_json_with_a_tools_keys_keeps_its_columns_and_tags(read, row, labels, features):
    data = read(json.dumps([row]), labels=labels)
    assert (data.label_names, data.feature_names) == (["a", "b"], features)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("http://e.org/x,http://e.org/t\n1,http://e.org/a\n2,http://e.org/b\n", "http://e.org/t"),
        ("id,kind,t\n,Response,a\np,Request,b\n", "t"),
        ("id,t,text,\n,a,hello,seen\np,b,bye,\n", "t"),
    ],
)
def test_the_first_row_below_a_header_is_data(read, rows, text, labels):
    assert rows(read(text, labels=labels)) == "10 01"


def test_a_column_without_a_name_is_reported_if_either_end_may_be_it(read):
    with pytest.warns(UserWarning, match="taken to be the first"):
        read("id,text,t\n1,hello,a,seen\n2,bye,b,new\n", labels="t")


@pytest.mark.parametrize(
    ("cells", "threshold"),
    [
        ("a::1|b::0 b::1", 0.5),
        ("a=0.9|b=.1 b=0.7", 0.5),
        ("a:90%|b:10% b:70%", 0.5),
        ("a:5|b:1 b:4", 3),
        ("a::0.9|b::1e-05 b::0.7", 0.5),
    ],
)
def test_a_threshold_applies_to_any_scores(read, rows, cells, threshold):
    text = "x,t\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(cells.split()))
    assert rows(read(text, labels="t", threshold=threshold)) == "10 01"


def test_a_threshold_is_never_ignored(read):
    with pytest.raises(DataError, match="threshold= does not apply"):
        read("x,t\n5,a@0.9\n6,b@0.2\n", labels="t", threshold=0.5)


def test_padded_ragged_tags_need_no_row_with_one_tag(read, rows):
    data = read("x,t,,\n5,a,b,\n6,b,c,d\n", labels="t")
    assert (data.feature_names, rows(data)) == (["x"], "1100 0111")


def test_a_missing_level_is_no_label(read):
    data = read("x,l1,l2\n5,tools,saw\n6,toys,NA\n", labels="l1,l2")
    assert data.label_names == ["saw", "tools", "toys"]


@pytest.mark.parametrize(
    ("top", "separator", "name"),
    [
        ("#,a,b", ",", "#"),
        ("#id,a,b", ",", "#id"),
        ("# of rooms,a,b", ",", "# of rooms"),
        ("#source: a survey, 2020, Oslo\n#by us\nx,a,b", ",", "x"),
        ("# x a b", " ", "x"),
        ("# saved by NumPy\n# x a b", " ", "x"),
    ],
)
def test_a_number_sign_starts_a_name_or_a_comment(read, rows, top, separator, name):
    data = read(f"{top}\n" + "5,1,0\n7,0,1\n6,1,1\n".replace(",", separator), labels="last:2")
    assert (data.feature_names, data.label_names, rows(data)) == ([name], ["a", "b"], "10 01 11")
