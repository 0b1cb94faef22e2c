import csv
import gzip
import io
import json
import re
import sys
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from mlemb.data import DataError, load

NAN = np.nan
ROWS = [
    ["id", "title", "price", "land", "is_a", "is_b"],
    ["007", "Léon, again", "1234.5", "NA", "1", "0"],
    ["012", "Heat", "", "FR", "0", "1"],
    ["013", "Up", "-0.25", "", "1", "1"],
]
X = pd.DataFrame(
    {
        "id": ["007", "012", "013"],
        "title": ["Léon, again", "Heat", "Up"],
        "price": [1234.5, NAN, -0.25],
        "land": ["NA", "FR", NAN],
    }
)
Y = [[1, 0], [0, 1], [1, 1]]


def written(rows=ROWS, separator=",", swap=None, **dialect):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, lineterminator="\n", **dialect)
    writer.writerows([(swap or {}).get(cell, cell) for cell in row] for row in rows)
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


CLEAN = written()
TYPED = [[{"1234.5": 1234.5, "-0.25": -0.25, "1": True, "0": 0}.get(c, c) for c in r] for r in ROWS]
VARIATIONS = {
    "clean": CLEAN,
    "tabs": written(separator="\t"),
    "pipes": written(separator="|"),
    "semicolons": written(separator=";"),
    "separator line": "sep=;\n" + written(separator=";"),
    "decimal commas": written(separator=";", swap={"1234.5": "1.234,5", "-0.25": "-0,25"}),
    "quoted decimal commas": written(swap={"1234.5": "1234,5", "-0.25": "-0,25"}),
    "thousands and money": written(swap={"1234.5": "$1,234.50", "-0.25": "($0.25)"}),
    "other signs": written(swap={"1234.5": "１２３４．５", "-0.25": "0.25-"}),
    "percent": written(swap={"1234.5": "123450%", "-0.25": "−25 %"}),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": written(separator="\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
    "empty columns": written([["", *row, "", ""] for row in ROWS]),
    "title": "Films; a list\nExported, today\n\n" + CLEAN,
    "padded title": "Films,,,,,\n,,,,,\n" + CLEAN,
    "repeated header": written([*ROWS[:2], ROWS[0], *ROWS[2:]]),
    "code fence": f"```csv\n{CLEAN}```\n",
    "spaces": written([[f" {cell}\xa0" for cell in row] for row in ROWS]),
    "spaces outside quotes": CLEAN.replace(',"', ', "').replace('",', '" ,'),
    "true and false": written(swap={"1": "TRUE", "0": "false"}),
    "yes and no": written(swap={"1": "Yes", "0": " NO"}),
    "floats": written(swap={"1": "1.0", "0": "0.0"}),
    "Excel": workbook(films=[["Films"], [], *TYPED], notes=[["Made today"]], empty=[]),
}


@pytest.mark.parametrize("labels", [["is_a", "is_b"], "last:2"], ids=["names", "count"])
@pytest.mark.parametrize("variation", VARIATIONS)
def test_files_as_people_save_them(read, variation, labels):
    data = read(VARIATIONS[variation], labels=labels)
    pd.testing.assert_frame_equal(data.X, X)
    assert_array_equal(data.Y, Y)
    assert (data.feature_names, data.label_names) == (list(X), ["is_a", "is_b"])


@pytest.mark.parametrize(
    ("row", "at"),
    [("Total,,1234.25,,2,2", 4), ("Source: a shop,,,,,", 4), (",,EUR,,,", 1), (",-,-,-,,", 1)],
)
def test_units_totals_and_notes_are_left_out_aloud(read, row, at):
    lines = CLEAN.splitlines()
    with pytest.warns(UserWarning, match=f"line {at + 1} is taken for"):
        data = read("\n".join([*lines[:at], row, *lines[at:]]), labels=-2)
    pd.testing.assert_frame_equal(data.X, X)


def test_a_stated_header_keeps_every_row(read):
    assert len(read(CLEAN + "Total,,5,,1,0\n", labels=-2, header=1).Y) == 4


@pytest.mark.parametrize(
    "labels", ["is_a, IS_B", "is_*", "re:^is_", re.compile("^is_"), -2, "-2", pd.Index(ROWS[0][4:])]
)
def test_forms_of_labels(read, labels):
    assert_array_equal(read(CLEAN, labels=labels).Y, Y)


def test_a_blank_indicator_is_unknown(read):
    assert_array_equal(read("a,b,x\n1,,5\nn/a,0,6\n", labels="first:2").Y, [[1, NAN], [NAN, 0]])


@pytest.mark.parametrize(
    "cell",
    ["NA,b c", "NA|b c", "na; B  C;", "['NA', 'b c']", '["NA","b c"]', "['NA' 'b c']", "{NA,b c}"],
)
def test_forms_of_tags(read, cell):
    rows = [["x", "Tags"], [1, cell], [2, "NA"], [3, ""], [4, "b c"], [5, "NA"], [6, "b c"]]
    data = read(written(rows), labels="tags", label_form="tags")
    assert data.label_names == ["b c", "NA"]
    assert_array_equal(data.Y[:4], [[1, 1], [0, 1], [0, 0], [1, 0]])


def test_a_stray_word_among_numbers_is_reported(read):
    with pytest.warns(UserWarning, match="'4o' in line 5, column 'x'"):
        data = read("x,a\n1,1\n2,0\n3,1\n4o,0\n5,1\n", labels="a")
    assert data.X["x"].tolist() == ["1", "2", "3", "4o", "5"]


def test_long_identifiers_and_documents_stay_whole(read):
    data = read(f"id,text,a\n12345678901234567891,{'w ' * 100_000}w,1\n", labels="a")
    assert data.X.iloc[0].tolist() == ["12345678901234567891", "w " * 100_000 + "w"]


@pytest.mark.parametrize(
    ("text", "message", "option", "first"),
    [
        ("x;t\n1.234;a\n5;b\n", "line 2, column 'x'.*decimal=", {"decimal": ","}, 1234),
        ('x,t\n"1,234",a\n5,b\n', "line 2, column 'x'.*decimal=", {"decimal": "."}, 1234),
        ("x;y;t\n1.5;2,5;a\n", "line 2, column 'y'.*text_columns=", {"text_columns": "x"}, "1.5"),
        ('x,t\n1,"a,b|c"\n', "line 2, column 't'.*tag_separator=", {"tag_separator": "|"}, 1),
        ("1.5,a\n2.5,b\n", "line 1 looks like data.*header=0", {"header": 0}, 1.5),
        ("x,y;t\np,q;a\n", "separator=", {"separator": ";"}, "p,q"),
        (b"x,t\n\x81,a\n", "encoding=", {"encoding": "cp850"}, "ü"),
        (workbook(p=[["x", "t"], [1, "a"]], q=[["x", "t"], [2, "a"]]), "sheet=", {"sheet": "q"}, 2),
    ],
    ids=range(8),
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, text, message, option, first):
    with pytest.raises(DataError, match=message):
        read(text, labels=-1)
    assert read(text, labels=-1, **option).X.iloc[0, 0] == first


@pytest.mark.parametrize(
    ("text", "labels", "message"),
    [
        (CLEAN, None, "labels='last:2'"),
        (CLEAN, "is_c", "did you mean"),
        (CLEAN, "last:3", "line 3, column 'land': 'FR' is not 0/1"),
        (CLEAN + "014,Cut\n", -2, "line 5 has 2 fields"),
        (CLEAN + "014,A, B,1,x,0,1\n", -2, "line 5 has 7 fields"),
        ('x,t\n1,"a\n2,b\n', "t", "line 2 has a quotation mark"),
        ("x,a,a\n1,0,1\n", -2, "2 columns are named 'a'"),
        ("x,a,b\n1,-1,1\n2,0,1\n", -2, "-1 as well as 0"),
        ("x,t\n", "t", "no rows"),
        ("x,a,b\n1,2,0\n2,3,1\n3,1,2\n", "a,b", "'2' is not 0/1.*threshold="),
        ("x,a,b\n1,present,absent\n2,absent,present\n", "a,b", "label_form='tags'"),
        ('x,t\n1,"[1,0,1]"\n2,"[1,0]"\n', "t", "line 3.*2 values"),
        ('{"x": "a", "t": [[0, 1, "PER"]]}', "t", "neither tags nor records"),
        ("x,t\n1,é\n".encode() + b"2,\xff\n", "t", "encoding="),
        ("", "t", "no rows"),
        ('[{"x": 1, "t": "a"', "t", "line 1 is not valid JSON"),
    ],
)
def test_mistakes_are_named(read, text, labels, message):
    with pytest.raises(DataError, match=message):
        read(text, labels=labels)


def test_a_test_file_lines_up_with_its_training_file(read):
    like = json.loads(json.dumps(read("zip,n,t\n01,1.5,a|b\nx2,2,c\n", labels="t").layout))
    test = read("T;N;Zip\nC;;12\nb;3,5;13\n", like=like)
    pd.testing.assert_frame_equal(test.X, pd.DataFrame({"zip": ["12", "13"], "n": [NAN, 3.5]}))
    assert_array_equal(test.Y, [[0, 0, 1], [0, 1, 0]])
    assert_array_equal(read("zip,n\n1,2\n", like=like).Y, [[NAN] * 3])
    bare = read("zip,n,t\n1,2,new\n", like=like, labels=[])
    assert (bare.feature_names, bare.Y.shape) == (["zip", "n"], (1, 0))
    with pytest.raises(DataError, match="'two' in line 2, column 'n' is not a number"):
        read("zip,n\n1,two\n", like=like)


def test_indicators_line_up_by_name(read):
    train = read("x,a,b\n1,1,0\n", labels="a,b")
    assert_array_equal(read("b,x,a\n1,5,0\n", like=train).Y, [[0, 1]])
    with pytest.warns(UserWarning, match="unknown: 'a'"):
        assert_array_equal(read("x,b\n5,1\n", like=train).Y, [[NAN, 1]])


def test_one_column_of_text_is_not_split(read):
    train = read("text,t\nsome words,a\n", labels="t")
    assert read("text\na; b\nc; d\ne; f\n", like=train).X["text"].tolist()[0] == "a; b"


def test_dataframes_and_parquet(read):
    frame = X.assign(tags=[["a"], ["b"], ["a", "b"]])
    for data in (load(frame, labels="tags"), read(frame.to_parquet(), labels="tags")):
        pd.testing.assert_frame_equal(data.X, X)
        assert_array_equal(data.Y, Y)
    flags = X.assign(a=pd.array([True, None, False]), b=[1.0, 0.0, NAN])
    assert_array_equal(load(flags, labels=["a", "b"]).Y, [[1, 1], [NAN, 0], [0, NAN]])


@pytest.mark.parametrize(
    ("module", "extra"), [("openpyxl.reader.excel", "excel"), ("pyarrow.parquet", "parquet")]
)
def test_a_missing_extra_is_named(read, monkeypatch, module, extra):
    content = VARIATIONS["Excel"] if extra == "excel" else X.to_parquet()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DataError, match=rf"mlemb\[{extra}\]"):
        read(content, labels=[])


def sheet(rows, *merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_merged_cells_repeat_their_value_and_escapes_are_read(read):
    rows = [["Report"], ["note", "a", "b"], ["one_x000D_\ntwo", 1, 0], [None, None, 1], ["c", 1]]
    data = read(sheet(rows, "A1:C1", "A3:A4", "B3:B4", "B5:C5"), labels="a,b")
    assert data.X["note"].tolist() == ["one\ntwo", "one\ntwo", "c"]
    assert_array_equal(data.Y, [[1, 0], [1, 1], [1, 1]])


def test_a_formula_without_a_value_is_refused(read):
    with pytest.raises(DataError, match="'B2' is a formula"):
        read(sheet([["x", "a"], [5, "=IF(A2>1,1,0)"]]), labels="a")


@pytest.mark.parametrize(
    "tags",
    [
        ["science fiction", "drama", "science", "historical fiction", "fiction"],
        ["light red", "dark red", "light blue", "dark blue"],
        ["C#", "F#", "C", "x", "y"],
        ["(none)", "[draft]", "rock 'n' roll", '12" single'],
    ],
)
def test_tags_that_only_look_like_several_stay_whole(read, tags):
    with warnings.catch_warnings(action="ignore"):
        data = read(written([["n", "t"], *enumerate(tags)]), labels="t")
    assert data.label_names == sorted(tags, key=str.lower)


@pytest.mark.parametrize("index", ["", "Unnamed: 0"])
def test_a_join_skips_an_unnamed_index(read, tmp_path, index):
    (path := tmp_path / "labels").write_text(f"{index},id,a,b\n26,q,0,1\n3,p,1,0\n")
    for features in ("id,x\np,5\nq,6\n", f"{index},id,x\n0,p,5\n1,q,6\n"):
        data = read(features, labels=path)
        assert (data.label_names, data.Y.tolist()) == (["a", "b"], [[1, 0], [0, 1]])


@pytest.mark.parametrize("annotator", ["kim", "17"])
def test_a_join_takes_all_other_columns_that_are_not_dropped(read, tmp_path, annotator):
    (path := tmp_path / "labels").write_text(f"id,a,annotator\np,1,{annotator}\nq,0,{annotator}\n")
    with pytest.raises(DataError, match=r"column 'annotator'.*drop=") as error:
        read("id,x\np,5\nq,6\n", labels=path)
    assert "labels=" not in str(error.value)
    data = read("id,x\np,5\nq,6\n", labels=path, drop="annotator,id")
    assert (data.feature_names, data.label_names, data.Y.tolist()) == (["x"], ["a"], [[1], [0]])


def test_a_join_reports_keys_that_one_file_lacks(read, tmp_path):
    (other := tmp_path / "tags.csv").write_text("id,tag\n1,a\n1,b\n2,b\n9,a\n")
    with pytest.warns(UserWarning, match="'9'|'3' are unknown") as caught:
        data = read("ID,x\n2,5\n3,6\n1,7\n", labels=other)
    assert len(caught) == 2
    assert_array_equal(data.Y, [[0, 1], [NAN, NAN], [1, 1]])
    with pytest.raises(DataError, match=r"share the columns \(none\).*key="):
        read("name,x\n2,5\n", labels=other)
    with pytest.raises(DataError, match="rows of '1' differ in 'x'"):
        read("id,x,tag\n1,5,a\n1,6,b\n", labels="tag", key="id")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("word", ["大", "é", "ÄÖÜß", "±§°", "😀!!", "Привет"])
def test_a_few_letters_among_ascii_are_not_garbled(read, word, encoding):
    text = "x,t\n" + f"1.5,{word}|purrs\n2.5,barks\n" * 30
    assert word in read(text.encode(encoding), labels="t").label_names


def test_json_may_be_copied_from_markdown(read):
    assert read('```json\n[{"x": 1, "t": ["a"]}]\n```\n', labels="t").label_names == ["a"]
