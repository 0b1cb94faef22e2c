"""Files of labels' descriptions."""

import pytest

from mlemb.data import DataError, read_descriptions


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "labels.txt").write_text(text, encoding="utf-8")
        return read_descriptions(tmp_path / "labels.txt")

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "de\tLabel\ten\nÖl\tb\toil\nTee\ta\tTee\n\tc\t\nErdöl\tb\toil\n",
            {"b": ["Öl", "oil", "Erdöl"], "a": ["Tee"], "c": []},
        ),
        ("label,owner,Description,description_de\na,Ann,tea,Tee\n", {"a": ["tea", "Tee"]}),
        ("label,text\n007,1.50\nNA,None\n1.0,\n", {"007": ["1.50"], "NA": ["None"], "1.0": []}),
        (
            'label\ttext\n"Io" moon\t"a\n5" disk\tb\n',
            {'"Io" moon': ['"a'], '5" disk': ["b"]},
        ),
        ('label,text\n"a ""b""","c, d"\n', {'a "b"': ["c, d"]}),
        (
            "label,x,y\nlabel,b,c\nd,e,f\ng,h,i\nlost parcel,,\n",
            {"label": ["b", "c"], "d": ["e", "f"], "g": ["h", "i"], "lost parcel": []},
        ),
        (
            '{"label": 7, "names": ["a", "b"]}\n{"label": "NA", "names": null}\n',
            {"7": ["a", "b"], "NA": []},
        ),
    ],
)
def test_each_label_gets_its_distinct_descriptions_in_order(read, text, expected):
    assert list(read(text).items()) == list(expected.items())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tag,text\na,b\n", "the columns are 'tag', 'text'"),
        ("label\na\n", "the columns are 'label'"),
        ("label,text\na,b\n,c\n", "'c' has no label"),
    ],
)
def test_a_wrong_file_is_refused(read, text, cause):
    with pytest.raises(DataError, match=cause):
        read(text)
