"""Each refusal and warning is followed to the letter, and the result is then right."""

import warnings
from pathlib import Path

import pytest

from mlemb.data import DataError, load
from mlemb.data.errors import Message, Option

CASES = Path(__file__).with_name("cases")
ARFF = "@relation r\n@attribute x real\n@attribute a {0,1}\n@attribute b {0,1}\n@data\n5,1,0\n"
STAYS = "10110 01110 00010 00101 00001 01010 10100 10101 01010 01100 01101 10000 00101 00111 10001"


def follow(source, options, choices):
    """Loads as advised: with one of ``choices`` if it is offered, or else the first value."""
    for advised in range(3):
        try:
            with warnings.catch_warnings(action="error"):
                data = load(source, **options)
        except Message as message:
            offered = [part for part in message.args if isinstance(part, Option)]
            chosen = [Option(*c) for c in choices.items() if {c, (c[0], None)} & {*offered}]
            name, value = (chosen or [each for each in offered if each.value is not None])[0]
            options = options | {name: value}
        else:
            assert advised
            return data
    raise AssertionError("the advice leads nowhere")


@pytest.mark.parametrize(
    ("source", "labels", "choices", "expected"),
    [
        ("multi-hot-bits.tsv", "labels", {"label_form": "vector"}, "101 001 110"),
        ("underscore-tags.csv", "tags", {}, "011 010 101 001 100"),
        ("na-tags.csv", "tags", {}, "011 000 100 000 000 000 000"),
        ("no-header-ids.tsv", "last:1", {}, "1011 0010 1100 0100"),
        ("no-header.tsv", "first:1", {}, "101 001 110 010"),
        ("blank-means-no.csv", "last:2", {}, "10 01 11 00"),
        ("uncertain.csv", "last:3", {}, "1?? 01? ??1 ?0?"),
        ("long.csv", "tag", {}, "011 010 101"),
        ("long_with_repeats.csv", "code", {}, STAYS),
        ("long_with_row_numbers.csv", "code", {}, STAYS),
        ("soft.csv", "a,b", {"threshold": 0.5}, "10 01 01"),
        ("tags_with_scores.tsv", "labels", {"threshold": 0.3}, "10 01 11 11"),
        ("cats_words.jsonl", "cats", {}, "10 01"),
        ("../exports/argilla.json", None, {}, "10010 10110 00101 11001 00001 01010 ?????"),
        ("x,a,b\n5,1,0\n6,0,1\n", None, {}, "10 01"),
        ("x,t\n5,a\n6,b\n", None, {"labels": "t"}, "10 01"),
        (ARFF, None, {"labels": "last:2"}, "10"),
        ("x,a,b\n5,on,off\n6,off,on\n", "a,b", {}, "0110 1001"),
        ("x,a,b\n5,1,3\n6,2,3\n", "a,b", {"label_form": "questions"}, "101 011"),
        ("x,a,by\n5,1,kim\n6,0,lee\n", "last:2", {"drop": "by"}, "1 0"),
        ("x,a,a\n5,1,0\n6,0,0\n", "a", {}, "1 0"),
        ("x\tt\n5\ta\tb\n6\tb\tc\n", "t", {}, "110 011"),
        ('x,t\n5,"[1,0,1]"\n6,"[1,0]"\n', "t", {}, "11 11"),
        ('x,t\n5,"[0,-1]"\n6,"[1,0]"\n', "t", {"label_form": "tags"}, "10 11"),
        ('x,t\n5,"a,b|c"\n6,c\n', "t", {"tag_separator": "|"}, "11 01"),
        ("x,t\n5,Arts & Crafts\n6,Toys\n", "t", {"label_form": "tags"}, "10 01"),
        ("x,t\n5,a\n6,b\nTotal,11\n", "t", {"header": 1}, "010 001 100"),
        ("x,t\n1,a\n2,a\n3,b\n4o,b\n5,a\n", "t", {"text_columns": "x"}, "10 10 01 01 10"),
    ],
    ids=lambda value: value.partition("\n")[0] if isinstance(value, str) else "",
)
def test_advice(tmp_path, rows, source, labels, choices, expected):
    path = tmp_path / "sample" if "\n" in source else CASES / source
    if "\n" in source:
        path.write_text(source)
    assert rows(follow(path, {"labels": labels}, choices)) == expected


@pytest.mark.parametrize(
    ("labels", "choices", "expected"),
    [("id,tag\n1,a\n", {}, "1 0"), ("id,x,a\n1,5,1\n2,6,0\n", {"key": "id", "drop": "x"}, "1 0")],
)
def test_advice_on_a_second_file(tmp_path, rows, labels, choices, expected):
    (tmp_path / "x.csv").write_text("id,x\n1,5\n2,6\n")
    (tmp_path / "y.csv").write_text(labels)
    assert rows(follow(tmp_path / "x.csv", {"labels": tmp_path / "y.csv"}, choices)) == expected


def test_one_sparse_matrix_is_named():
    with pytest.raises(DataError, match="one sparse matrix"):
        load(CASES / "one_sparse_matrix.txt")


def test_an_unquoted_separator_in_a_text_is_no_ragged_row(read):
    with pytest.raises(DataError, match="line 4 has 3 fields"):
        read("text,tags\none,a\ntwo,b\nHello, world,a\n", labels="tags")
