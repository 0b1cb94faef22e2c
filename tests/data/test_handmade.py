"""Surveys, long tables, scores and fastText lines, as people and pandas really write them."""

import csv
import json

import pandas as pd
import pytest

from mlemb.data import DataError, load

NAMES, EXPECTED = ["a", "b", "c"], "110 010 101 111"
TAGS = [["a", "b"], ["b"], ["a", "c"], ["a", "b", "c"]]
TEXTS = ["Charged twice", 'Hello, "you"', "Late", "No reply; again"]


@pytest.mark.parametrize(
    "scale",
    [
        ["Agree", "Disagree", "Neutral", "Strongly agree", "Strongly disagree"],
        ["High", "Low", "Very High", "Very Low"],
        ["Gut", "Schlecht", "Sehr gut", "Sehr schlecht"],
        ["Developer, back-end", "Developer, front-end", "Developer, QA", "Student"],
        ["No, never", "Yes, often", "Yes, sometimes"],
    ],
)
@pytest.mark.filterwarnings("ignore:.*is read as one tag")
def test_a_rating_is_one_label(scale):
    table = pd.DataFrame({"x": range(3 * len(scale)), "service": scale * 3, "price": scale * 3})
    assert load(table, labels="service").label_names == scale
    both = load(table, labels="service,price")
    assert both.label_names == [f"{name}={each}" for name in ("service", "price") for each in scale]
    assert (both.Y.sum(1) == 2).all()


@pytest.mark.parametrize("join", ["|".join, ", ".join, str])
def test_levels_with_several_tags_in_a_cell_are_pooled(rows, join):
    cells = [(["a"], ["ax"]), (["b"], ["bx"]), (["a", "b"], ["ax", "bx"])]
    table = pd.DataFrame([map(join, row) for row in cells], columns=["level1", "level2"])
    data = load(table.assign(x=range(3)), labels="level1,level2")
    assert (data.label_names, rows(data)) == (["a", "ax", "b", "bx"], "1100 0011 1111")


@pytest.mark.parametrize(
    "dialect",
    [{"sep": " "}, {"sep": ","}, {"sep": " ", "quoting": csv.QUOTE_NONE, "escapechar": "\\"}],
)
def test_fasttext_lines_that_pandas_wrote(read, rows, dialect):
    labels = [" ".join(f"__label__{tag}" for tag in tags) for tags in TAGS]
    table = pd.DataFrame({"labels": labels, "text": TEXTS})
    data = read(table.to_csv(header=False, index=False, **dialect))
    assert (data.label_names, rows(data), data.X["text"].tolist()) == (NAMES, EXPECTED, TEXTS)


def test_a_fasttext_label_with_a_space_does_not_leak_into_the_text(read, rows):
    text = "__label__Late parcel __label__b x\n__label__Late parcel __label__c y\n"
    with pytest.raises(DataError, match=r"'Late parcel' has a space.*write _"):
        read(text)
    assert rows(read(text.replace("Late ", "Late_"))) == "101 011"


@pytest.mark.parametrize(
    "write",
    [
        lambda row: json.dumps([{"name": tag, "confidence": p} for tag, p in row.items()]),
        lambda row: json.dumps({"labels": list(row), "scores": list(row.values())}),
        lambda row: str(list(row.items())),
        lambda row: ", ".join(f"{tag} ({p})" for tag, p in row.items()),
        lambda row: ", ".join(f"{tag} ({p:.0%})" for tag, p in row.items()),
    ],
)
def test_scores_ask_for_a_threshold_and_then_follow_it(rows, write):
    scores = [{"a": 0.9, "b": 0.2}, {"b": 0.75}, {"a": 0.6, "b": 0.8}]
    table = pd.DataFrame({"x": range(3), "t": map(write, scores)})
    with pytest.raises(DataError, match="pass threshold="):
        load(table, labels="t")
    data = load(table, labels="t", threshold=0.5)
    assert (data.label_names, rows(data)) == (["a", "b"], "10 01 11")


def test_a_long_table_that_names_each_item_once(read, rows):
    text = "id,text,tag\n1,p,a\n,,b\n2,q,b\n3,r,a\n,,c\n4,s,a\n4,,b\n,,c\n"
    with pytest.warns(UserWarning, match="pass key='id'"):
        read(text, labels="tag")
    data = read(text, labels="tag", key="id")
    assert (rows(data), data.X["text"].tolist()) == (EXPECTED, list("pqrs"))


@pytest.mark.parametrize("name", ["value", "applies"])
def test_a_melted_table_says_which_tags_apply(read, rows, tmp_path, name):
    items = pd.DataFrame({"id": range(4), "text": TEXTS})
    wide = items.assign(**{tag: [int(tag in tags) for tags in TAGS] for tag in NAMES})
    long = wide.melt(["id", "text"], value_name=name)
    data = read(long.to_csv(index=False), labels="variable", key="id")
    assert (rows(data), data.feature_names) == (EXPECTED, ["id", "text"])
    assert rows(load(long, like=data)) == EXPECTED
    long.drop(columns="text").to_csv(tmp_path / "labels.csv", index=False)
    assert rows(load(items, labels=tmp_path / "labels.csv")) == EXPECTED


def test_a_flag_in_a_long_table_does_not_deny_a_tag(read, rows):
    text = "id,code,is_primary\n1,a,1\n1,b,0\n2,b,1\n"
    with pytest.raises(DataError, match="drop='is_primary'"):
        read(text, labels="code", key="id")
    assert rows(read(text, labels="code", key="id", drop="is_primary")) == "11 01"


@pytest.mark.parametrize("header", ["t,Unnamed: 2,Unnamed: 3", "t,t,t", "t,t.1,t.2"])
def test_further_tags_under_pandas_or_jiras_names(read, rows, header):
    data = read(f"x,{header}\n5,a,b,\n6,b,,\n7,a,c,\n8,a,b,c\n", labels="t")
    assert (data.feature_names, data.label_names, rows(data)) == (["x"], NAMES, EXPECTED)
    assert rows(read("x,t,t,t,t\n5,a,b,,c\n6,b,,,\n", like=data)) == "111 010"


@pytest.mark.parametrize("pad", ["-1", "-100"])
def test_padded_ids_in_several_columns(read, rows, pad):
    text = "x,id_1,id_2,id_3\n5,2,4,_\n6,4,_,_\n7,2,7,_\n8,2,4,7\n".replace(",_", f",{pad}")
    data = read(text, labels="id_*")
    assert (data.label_names, rows(data)) == (["2", "4", "7"], EXPECTED)
    assert rows(read(text, like=data)) == EXPECTED


def test_qualtrics_without_its_row_of_ids(read, rows):
    text = 'ResponseId,Q1\nResponse ID,Which apply?\nR_1,"a,b"\nR_2,b\n'
    assert rows(read(text, labels="Q1")) == "11 01"


def test_a_survey_with_its_questions_under_their_codes(read, rows):
    text = (
        "Time,Q1_1,Q1_2\nSeconds,Which do you use? - R,Which do you use? - SQL\n5,R,SQL\n6,,SQL\n"
    )
    data = read(text, labels="Q1_*")
    assert (data.label_names, rows(data)) == (["R", "SQL"], "11 01")


def test_a_repeated_name_over_a_full_column_is_no_slot(read):
    with pytest.raises(DataError, match="2 columns are named 't'"):
        read("x,t,t\n5,a,1\n6,b,2\n", labels="t")


def test_the_sign_of_c_sharp_separates_nothing(read):
    data = read("x,t\n1,c# java\n2,java\n3,c#\n4,c# c\n5,c java\n6,c\n", labels="t")
    assert data.label_names == ["c", "c#", "java"]


def test_a_long_table_with_scores_up_to_100(read, rows):
    text = "image,label,confidence\np,a,95\np,b,40\nq,b,88\n"
    with pytest.raises(DataError, match="pass threshold="):
        read(text, labels="label", key="image")
    assert rows(read(text, labels="label", key="image", threshold=80)) == "10 01"


def test_fields_between_double_colons(read, rows):
    text = "1::Up: A Tale (2009)::a|b\n2::Heat, The (1995)::b\n"
    data = read(text, labels="last:1", header=0)
    assert (data.X.iloc[0].tolist(), rows(data)) == ([1, "Up: A Tale (2009)"], "11 01")


def test_tags_by_their_identifiers(read, rows):
    text = 'x\tt\n5\t{"/m/1": "a", "/m/2": "b"}\n6\t{"/m/2": "b"}\n7\t{}\n'
    with pytest.raises(DataError, match="values are tags, pass label_form='tags'"):
        read(text, labels="t")
    data = read(text, labels="t", label_form="tags")
    assert (data.label_names, rows(data)) == (["a", "b"], "11 01 00")


def test_a_ticked_option_may_be_none(read, rows):
    with pytest.warns(UserWarning, match="'None' may mean that a cell is empty"):
        data = read("x,Q1_1,Q1_2,Q1_3\n5,R,SQL,\n6,,,None\n", labels="Q1_*")
    assert (data.label_names, rows(data)) == (["None", "R", "SQL"], "011 100")


@pytest.mark.parametrize("other", [[1.5, 2, 3, 4], ["slow", "", "", "late"]])
def test_a_numbered_column_of_other_values_is_no_slot(rows, other):
    table = pd.DataFrame({"Q1": ["a", "a,b", "b", "a"], "Q1.1": other})
    train = load(table, labels="Q1")
    for data in (train, load(table, like=train)):
        assert (data.feature_names, rows(data)) == (["Q1.1"], "10 11 01 10")


def test_a_follow_up_question_does_not_take_in_the_first():
    table = pd.DataFrame({"x": range(4), "Q1": list("abba"), "Q1.1": ["c", "", "c,d", "d"]})
    data = load(table, labels="Q1.1")
    assert (data.feature_names, data.label_names) == (["x", "Q1"], ["c", "d"])
    assert load(table, labels="Q1,Q1.1").label_names == ["Q1=a", "Q1=b", "Q1.1=c", "Q1.1=d"]
