"""Small invented label files, after forms found in real ones, each with its right reading."""

from pathlib import Path

import pytest

from mlemb.data import DataError, load

CASES = Path(__file__).with_name("cases")
HOT, COLOURS, TOPICS = "101 001 110 010", ["green", "red", "round"], ["fault", "garden", "kitchen"]
NUMBERS, DESK = ["0", "1", "2"], ["billing", "login", "shipping"]
SIX = "100 010 110 010 100 001"
TWELVE = "010 001 010 001 110 110 110 010 001 001 001 001"
CHOICES, FRUIT = ["Billing, refunds", "Login", "Shipping"], ["Apple", "Pear", "Plum"]
NESTED = "101 011 111", ["billing", "login", "support"]


@pytest.mark.parametrize(
    ("file", "options", "expected", "names"),
    [
        ("multi-hot-list.csv", {"labels": "labels"}, HOT, NUMBERS),
        ("multi-hot-list.parquet", {"labels": "labels"}, HOT, NUMBERS),
        ("multi-hot-numpy.csv", {"labels": "labels"}, HOT, NUMBERS),
        ("multi-hot-comma.tsv", {"labels": "labels"}, HOT[:11], NUMBERS),
        ("multi-hot-bits.tsv", {"labels": "labels", "label_form": "vector"}, HOT[:11], NUMBERS),
        ("space-tags.csv", {"labels": "tags"}, "011 010 101 001 100 111", COLOURS),
        ("angle-tags.csv", {"labels": "tags"}, "011 010 101 001", COLOURS),
        ("hash-tags.csv", {"labels": "label"}, "101 001 110 010", TOPICS),
        (
            "underscore-tags.csv",
            {"labels": "tags", "tag_separator": "_"},
            "011 010 101 001 100",
            COLOURS,
        ),
        ("dict-cells.csv", {"labels": "cats"}, "10 01 11", ["fault", "garden"]),
        ("choices.csv", {"labels": "topic"}, "101 001 110 010", TOPICS),
        ("list-of-dicts.csv", {"labels": "genres"}, "11 01 00", ["fault", "kitchen"]),
        ("r-vector.csv", {"labels": "tags"}, "011 010 101 000", COLOURS),
        ("int-tuples.csv", {"labels": "tags"}, "101 001 011", NUMBERS),
        ("quoted-tag.csv", {"labels": "tags"}, "11 01 10", ["Arts, Crafts", "Toys"]),
        ("na-tags.csv", {"labels": "tags", "blank": "no"}, "011 000 100 000 000 000 000", COLOURS),
        ("stray-quotes.tsv", {"labels": "tags"}, "101 001 010 010", TOPICS),
        (
            "no-header-ids.tsv",
            {"labels": "last:1", "header": 0},
            "1011 0010 1100 0100",
            [*NUMBERS, "3"],
        ),
        ("no-header.tsv", {"labels": "first:1", "header": 0}, "101 001 110 010", TOPICS),
        ("fasttext.txt", {}, "101 001 110 010", TOPICS),
        ("fasttext.txt", {"labels": "__label__*"}, "101 001 110 010", TOPICS),
        ("blank-means-no.csv", {"labels": "last:2", "blank": "no"}, "10 01 11 00", ["a", "b"]),
        ("long.csv", {"labels": "tag", "key": "id"}, "011 010 101", COLOURS),
        ("lines.jsonl", {"labels": "label"}, "11 01 00", ["fault", "kitchen"]),
        (
            "two-features.tsv",
            {"labels": str(CASES / "two-labels.tsv")},
            "11 01 10",
            ["fault", "kitchen"],
        ),
        ("soft.csv", {"labels": "a,b", "threshold": 0.5}, "10 01 01", ["a", "b"]),
        (
            "uncertain.csv",
            {"labels": -3, "minus_one": "unknown", "blank": "no"},
            "10? 010 ?01 000",
            list("abc"),
        ),
        ("x-marks.csv", {"labels": "last:2"}, "10 01 11", ["a", "b"]),
        ("tag-slots.csv", {"labels": "tag1,tag2"}, "011 010 101", COLOURS),
        ("keel.dat", {}, "10 01", ["a", "b"]),
        ("doccano_fasttext.txt", {}, SIX, DESK),
        ("fasttext_comma_after_label.txt", {}, TWELVE, DESK),
        ("fasttext_labels_glued.txt", {}, TWELVE, DESK),
        ("fasttext_tab.txt", {}, SIX.replace("110", "100"), DESK),
        ("label_studio.csv", {"labels": "topic"}, SIX, CHOICES),
        ("label_studio_min.json", {"labels": "topic"}, SIX, CHOICES),
        ("label_studio_nested.json", {"labels": "topic"}, *NESTED),
        ("label_studio_taxonomy.json", {"labels": "topic"}, *NESTED),
        ("argilla.json", {"labels": "responses.topic"}, SIX, DESK),
        ("spacy_label_value.jsonl", {"labels": "cats"}, "10 01 11", DESK[:2]),
        (
            "attributes_shifted.txt",
            {"labels": "last:3", "separator": " "},
            "011 100 101 001 110 100",
            ["Striped", "Spotted", "Winged"],
        ),
        (
            "comment_header.csv",
            {"labels": "last:1"},
            "110 001 101 010",
            ["/s/01", "/s/02", "/s/03"],
        ),
        ("tags_with_scores.tsv", {"labels": "labels", "threshold": 0.5}, "10 00 10 11", ["0", "1"]),
        ("padded_ids.jsonl", {"labels": "labels"}, "100 010 110 111", NUMBERS),
        (
            "two_questions.csv",
            {"labels": "urgency,effort"},
            "1001 0110 1010 0101",
            ["urgency=high", "urgency=low", "effort=high", "effort=low"],
        ),
        (
            "ragged_tags.tsv",
            {"labels": "TAGS"},
            "100 011 001 111 010",
            ["mood---calm", "mood---dark", "mood---epic"],
        ),
        ("survey_repeated_name.csv", {"labels": "Fruit*"}, "10 11 01 00", FRUIT[:2]),
        ("survey_two_header_rows.csv", {"labels": "last:3"}, "101 010 110 000", FRUIT),
    ],
)
def test_the_right_labels_are_read_and_again_from_the_layout(rows, file, options, expected, names):
    data = load(CASES / file, **options)
    assert (rows(data), data.label_names) == (expected, names)
    again = {
        k: v for k, v in options.items() if k in ("header", "separator") or file.startswith("two")
    }
    assert rows(load(CASES / file, like=data, **again)) == expected


@pytest.mark.parametrize(
    ("file", "labels", "figures", "features", "label"),
    [
        ("label_studio_min_fit.json", "topic", (60, 3, 92), ["text"], "login"),
        ("hf_classlabel.parquet", "labels", (6, 12, 8), ["text"], "privacy"),
        ("form_commas_in_brackets.csv", "travel", (16, 4, 30), ["age"], "Car (own, shared)"),
        ("hierarchy_levels.csv", "level*", (18, 11, 45), ["name"], "tools/garden/other"),
        ("uris_without_header.tsv", "last:1", (3, 3, 6), ["column 1"], "http://example.org/sea"),
        ("uri_records.jsonl", "subjects", (3, 3, 4), ["text"], "http://example.org/s/1"),
    ],
)
def test_rows_labels_and_true_cells(file, labels, figures, features, label):
    data = load(CASES / file, labels=labels)
    assert ((*data.Y.shape, data.Y.sum()), data.feature_names) == (figures, features)
    assert label in data.label_names
    assert (load(CASES / file, like=data).Y == data.Y).all()


@pytest.mark.parametrize(
    "names", ["level1,level2,level3", "department,aisle,shelf", "kind,sub-kind,c"]
)
def test_levels_give_rules(read, names):
    text = (CASES / "hierarchy_levels.csv").read_text().replace("level1,level2,level3", names)
    assert read(text, labels=names).rules.complete([["swing"]]) == [
        ["swing", "toys", "toys/garden"]
    ]


def test_a_later_file_may_lack_a_question_or_an_answer(read, rows):
    train = load(CASES / "two_questions.csv", labels="urgency,effort")
    assert rows(read("text,Effort,urgency\na,low,high\n", like=train)) == "1001"
    with pytest.warns(UserWarning, match="unknown: 'urgency=high'"):
        assert rows(read("text,effort\na,low\n", like=train)) == "??01"


def test_texts_need_no_header_if_the_training_file_had_none(read):
    train = load(CASES / "uris_without_header.tsv", labels="last:1")
    assert read("oats, rye\nboats, nets\n", like=train).X["column 1"].tolist()[0] == "oats, rye"


@pytest.mark.parametrize(
    ("text", "features"),
    [
        ("# Made today, by me\n# from notes\nx,t\n1,a\n2,b\n", ["x"]),
        ("# x,t\n1,a\n2,b\n", ["x"]),
        ("#,x,t\n7,1,a\n8,2,b\n", ["#", "x"]),
        ('"x","t"\n"1",1,"a"\n"2",2,"b"\n', ["column 1", "x"]),
        ('x,t\nAge,Topic\n"{""ImportId"":""Q1""}","{""ImportId"":""Q2""}"\n1,a\n2,b\n', ["x"]),
        ("x,t\n,Response\n1,a\n2,b\n", ["x"]),
    ],
)
def test_kinds_of_header(read, rows, text, features):
    data = read(text, labels=-1)
    assert (data.feature_names, data.X["x"].tolist(), rows(data)) == (features, [1, 2], "10 01")


def test_ragged_tags_as_a_spreadsheet_saves_them(read, rows):
    data = read("x,tags,,\n1,a,,\n2,a,b,c\n3,b,,\n4,,,\n", labels="tags")
    assert (data.feature_names, rows(data)) == (["x"], "100 111 010 000")


def test_a_tag_that_a_list_holds_is_whole_on_its_own(read):
    assert read('x\tt\n1\t["a, b", "c"]\n2\ta, b\n', labels="t").label_names == ["a, b", "c"]


def test_fasttext_gives_one_column_of_text():
    assert load(CASES / "fasttext.txt").X.to_dict("list")["text"][:2] == [
        "the kettle leaks",
        "new spoon wanted",
    ]


def test_a_matlab_file_may_hold_its_split():
    data = load(CASES / "split.mat")
    assert (data.X.shape, data.Y.shape, data.n_train) == ((12, 3), (12, 2), 8)


@pytest.mark.parametrize("gap", ["", "Unnamed: 3"])
def test_an_option_of_two_questions_is_named_with_its_question(read, rows, gap):
    text = f"id,Age,Seen?,{gap},Rank,\n,Response,Up,Heat,Up,Heat\n1,30,Up,,1,2\n2,41,Up,Heat,2,1\n"
    data = read(text, labels="Seen*")
    assert (rows(data), data.feature_names) == ("01 11", ["id", "Age", "Rank - Up", "Rank - Heat"])


def test_tags_may_first_be_ragged_far_down(read):
    data = read("n\tx\ttags\n" + "1\t2\ta\n" * 150 + "1\t2\tb\tc\td\n1\t2\te\tf\n", labels=-1)
    assert (data.label_names, data.Y.sum()) == (list("abcdef"), 155)


def test_spaces_between_a_name_and_numbers_need_no_option():
    assert load(CASES / "attributes_shifted.txt", labels=-3).label_names[0] == "Striped"


def test_scored_tags_are_no_header_and_no_libsvm(read, rows):
    text, options = "0::0.9,1::0.4\tbarley\n1::1.0\tboats\n", {"labels": 1, "threshold": 0.5}
    with pytest.raises(DataError, match="header=0"):
        read(text, **options)
    assert rows(read(text, header=0, **options)) == "10 01"
