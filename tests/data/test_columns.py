"""``columns=`` and ``drop=``."""

import json

import pandas as pd
import pytest

from mlemb.data import DataError, load

TABLE = "id,x,note,is_a,is_b,is_old\n1,5,p,1,0,1\n2,6,q,0,1,1\n"
ARFF = "@relation 'r -C -3'\n" + "".join(
    f"@attribute {name} real\n" for name in TABLE.split()[0].split(",")
)
ARFF += "@data\n1,5,7,1,0,1\n2,6,8,0,1,1\n"


@pytest.mark.parametrize("text", [TABLE, ARFF], ids=["table", "matrix"])
@pytest.mark.parametrize(
    "options",
    [
        {"drop": "ID,note,is_old"},
        {"columns": ["x"], "drop": "last:1"},
        {"columns": "first:2", "drop": ("id", "is_old")},
    ],
)
def test_chosen_columns_are_remembered(read, rows, text, options):
    data = read(text, labels="is_*", **options)
    assert data.layout["left_out"] == ["id", "note", "is_old"]
    for each in (data, read(text, like=json.loads(json.dumps(data.layout)))):
        assert (each.feature_names, each.label_names) == (["x"], ["is_a", "is_b"])
        assert (pd.DataFrame(each.X).to_numpy().tolist(), rows(each)) == ([[5], [6]], "10 01")


def test_a_later_file_need_not_have_what_is_dropped(read):
    train = read(TABLE, labels="is_*", drop="note")
    assert read("id,x\n1,5\n", like=train, drop="note").feature_names == ["id", "x"]


def test_a_key_need_not_be_a_feature(rows):
    table = pd.DataFrame({"id": [1, 1, 2], "n": [1, 2, 1], "x": [5, 5, 6], "t": list("abb")})
    data = load(table, labels="t", key="id", columns="x")
    assert (data.X.to_dict("list"), rows(data)) == ({"x": [5, 6]}, "11 01")


def test_mistakes_are_named(read):
    with pytest.raises(DataError, match="did you mean 'note'"):
        read(TABLE, labels="is_*", drop="notes")
    with pytest.raises(DataError, match="no names"):
        read("0 1:5\n", drop="x1")


def test_a_table_knows_the_folder_of_its_file(read, tmp_path):
    assert read(TABLE, labels="is_*").X.attrs["folder"] == str(tmp_path)
