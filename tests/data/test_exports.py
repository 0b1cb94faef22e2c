"""The exports of labelling tools. Each test names the source that its layout was checked against.

The files in ``exports/`` hold invented rows, and were written by these packages' own code, except
for ``label_studio.json``, which is the converter's input.
"""

import io
import json
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from mlemb.data import DataError, load

EXPORTS = Path(__file__).with_name("exports")
TOPICS = ["Billing, refunds", "Late parcel", "Login"]
# The third task has three annotators, the fourth two, the fifth no topic, the last no annotation.
MAJORITY = "100 101 001 ?10 000 010 ???"
LABEL_STUDIO = ["label_studio.json", "label_studio_min.json", "label_studio.csv"]
ARGILLA = ["argilla.json", "argilla.jsonl", "argilla.parquet", "argilla.csv"]
TEXTS = ["Charged twice", 'Hello, "you"\nagain', "Nobody saw this", "C# fails"]
TAGS = [["billing"], ["billing", "login"], [], ["login"]]


def check_annotations(file, rows):
    with pytest.warns(UserWarning, match="annotators disagree on 2 rows"):
        data = load(EXPORTS / file, labels="topic")
    assert (rows(data), data.label_names) == (MAJORITY, TOPICS)
    assert sorted(data.feature_names) == ["source", "text"]
    assert data.X["text"][1] == 'Charged, and "locked" out\nagain'
    assert rows(load(EXPORTS / file, labels="topic", threshold=0.3))[8:15] == "011 110"
    both = load(EXPORTS / file, labels="topic,mood", threshold=1)
    assert both.label_names == [*(f"topic={t}" for t in TOPICS), "mood=angry", "mood=calm"]
    assert rows(both) == "10010 10110 00101 01001 00001 01010 ?????"
    assert rows(load(EXPORTS / file, like=both)) == rows(both)


@pytest.mark.parametrize("file", LABEL_STUDIO)
def test_label_studio_1_23_2_with_sdk_2_1_6(file, rows):
    """``converter/converter.py``, ``exports/csv2.py`` and ``data_export/serializers.py``."""
    check_annotations(file, rows)


@pytest.mark.parametrize("file", ARGILLA)
def test_argilla_2_8_0(file, rows):
    """``records/_io/`` and the server's ``contexts/hub.py``. The flat files also have a draft."""
    check_annotations(file, rows)
    for name in ("responses.topic", "topic.responses"):
        assert load(EXPORTS / file, labels=name, threshold=1).label_names == TOPICS


@pytest.mark.parametrize("question", ["area", "nested"])
@pytest.mark.parametrize("file", LABEL_STUDIO)
def test_label_studio_taxonomies_and_nested_choices(file, question, rows):
    data = load(EXPORTS / file, labels=question)
    assert data.label_names == ["page", "shop", "shop/other", "web", "web/other"]
    assert rows(data) == "01100 01011 10010 01100 00000 01000 ?????"
    expected = {("page", "web"), ("shop/other", "shop"), ("web/other", "web")}
    assert set(data.rules.implies) == expected


def task(text, *choices, **annotation):
    results = [[{"from_name": "q", "value": {"choices": each}}] for each in choices]
    return {"data": {"text": text}, "annotations": [{"result": r} | annotation for r in results]}


def test_a_path_keeps_its_training_name_and_another_does_not_take_it(read, rows):
    train = read(json.dumps([task("a", [["web", "other"]]), task("b", [["shop"]])]))
    assert train.label_names == ["other", "shop", "web"]
    later = [task("a", [["web", "other"]]), task("b", [["shop", "other"]])]
    with pytest.warns(UserWarning, match="left out: 'shop/other'"):
        assert rows(read(json.dumps(later), like=train)) == "101 010"


def test_ground_truth_outranks_others_and_a_skipped_task_is_unknown(read, rows):
    checked = task("a", ["x"], ["x"])
    checked["annotations"] += task("a", ["y"], ground_truth=True)["annotations"]
    tasks = [checked, task("b", ["x"]), task("c", ["x"], was_cancelled=True)]
    assert rows(read(json.dumps(tasks))) == "01 10 ??"


@pytest.mark.parametrize("file", LABEL_STUDIO + ARGILLA)
@pytest.mark.parametrize(
    "new",
    [
        '[{"id": 9, "data": {"text": "Hi", "source": "mail"}}]',
        '[{"data": {"text": "Hi", "source": "mail"}, "predictions": []}]',
        '[{"id": 9, "data": {"text": "Hi", "source": "mail"}, "annotations": [], "inner_id": 1}]',
        '[{"id": "9", "fields": {"text": "Hi"}, "metadata": {"source": "mail"}, "responses": {}}]',
        "source,text\nmail,Hi\n",
    ],
    ids=range(5),
)
def test_new_tasks_line_up_with_an_export(read, rows, file, new):
    train = load(EXPORTS / file, labels="topic", threshold=0.5)
    data = read(new, like=json.loads(json.dumps(train.layout)))
    assert data.feature_names == train.feature_names
    assert (data.X.to_dict("records"), rows(data)) == ([{"text": "Hi", "source": "mail"}], "???")


def test_bookkeeping_comes_back_on_request():
    options = {"labels": "topic", "threshold": 0.5}
    data = load(EXPORTS / "label_studio.csv", columns="text,lead_time", **options)
    assert data.feature_names == ["lead_time", "text"]
    data = load(EXPORTS / "label_studio.json", text_columns="id", **options)
    assert data.X["id"].tolist() == list(range(1, 8))


def doccano(form):
    table = pd.DataFrame({"id": range(4), "text": TEXTS, "label": TAGS, "Comments": [["ok"]] * 4})
    if form == "csv":
        joined = {name: table[name].map("#".join) for name in ("label", "Comments")}
        return table.assign(**joined).to_csv(index=False)
    return table.to_json(orient="records", lines=form == "jsonl")


@pytest.mark.parametrize("form", ["csv", "json", "jsonl"])
def test_doccano_1_8_4(read, rows, form):
    """``data_export/pipeline/`` and ``celery_tasks.py``, which zips a file for each annotator."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(f"all.{form}", doccano(form))
    for data in (read(doccano(form)), read(file.getvalue(), labels="label")):
        assert (rows(data), data.label_names) == ("10 11 00 01", ["billing", "login"])
        assert data.X.to_dict("list") == {"text": TEXTS}
    assert rows(read(doccano(form), blank="unknown")) == "10 11 ?? 01"
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("kim.csv", "")
    with pytest.raises(DataError, match=r"'kim\.csv'; unpack it"):
        read(file.getvalue())


@pytest.mark.parametrize("comment", ["", "__comment__not sure, ask"])
def test_doccano_1_8_4_as_fasttext(read, rows, comment):
    labels = [" ".join(f"__label__{tag}" for tag in tags) for tags in TAGS]
    lines = pd.Series(labels) + " " + pd.Series(TEXTS) + " " + comment
    data = read(lines.to_csv(index=False, header=False))
    assert rows(data) == "10 11 00 01"
    assert data.X["text"].tolist() == [" ".join(text.split()) for text in TEXTS]


def test_fasttext_at_commit_bfcf6ae(read, rows):
    """``src/dictionary.cc``: any word with the prefix is a label, and any space ends a word."""
    data = read('"a" b\t__label__x\n__label__y\vc __label__x\nd_ __label__y\n')
    assert (rows(data), data.X["text"].tolist()) == ("10 11 01", ['"a" b', "c", "d_"])
    assert read("one, two\n\nthree\n", like=data).X["text"].tolist() == ["one, two", "three"]
    table = read("text\tlabel\na\t__label__x\nb\t__label__y\n", labels="label")
    assert table.X["text"].tolist() == ["a", "b"]


def test_spacy_3_8_21(read, rows):
    """``training/gold_io.pyx`` and ``Doc.to_json``. A category that is left out is unknown."""
    cats = [{"a": 1.0, "b": 0.0}, {"b": 1.0}]
    sentences = [{"tokens": [{"id": 0, "orth": "two"}, {"id": 1, "orth": "words"}]}]
    paragraphs = [
        {
            "raw": raw,
            "sentences": sentences,
            "cats": [{"label": k, "value": v} for k, v in c.items()],
        }
        for raw, c in zip(["one", None], cats, strict=True)
    ]
    pairs = [[text, {"cats": c}] for text, c in zip(["one", "two words"], cats, strict=True)]
    docs = [{"text": text, "ents": [], "tokens": [{"id": 0}]} | rest for text, rest in pairs]
    for document in ([{"id": 0, "paragraphs": paragraphs}], pairs, docs):
        data = read(json.dumps(document), labels="cats")
        assert (rows(data), data.X.to_dict("list")) == ("10 ?1", {"text": ["one", "two words"]})


@pytest.mark.parametrize(
    ("labels", "expected", "names"),
    [
        ("topics", "1010 0100 0000 0010", ["web", "shop", "a, b", "unused"]),
        ("mood", "001 100 ??? 010", ["sad", "calm", "angry"]),
        ("spam", "10 01 10 10", ["ham", "spam"]),
        (
            "mood,spam",
            "00110 10001 ???10 01010",
            ["mood=sad", "mood=calm", "mood=angry", "spam=ham", "spam=spam"],
        ),
    ],
)
def test_class_labels_of_datasets_5_2_0(rows, labels, expected, names):
    """``features/features.py`` and ``arrow_writer.py``. -1 is an unknown label."""
    data = load(EXPORTS / "class_labels.parquet", labels=labels)
    assert (rows(data), data.label_names) == (expected, names)
    assert rows(load(EXPORTS / "class_labels.parquet", like=data)) == expected


def test_class_labels_may_have_a_place_for_each(read, rows):
    table = pq.read_table(EXPORTS / "class_labels.parquet").slice(0, 2)
    table = table.set_column(1, "topics", [[[1, 0, 1, 0], [0, 1, 0, 0]]])
    pq.write_table(table, file := io.BytesIO())
    data = read(file.getvalue(), labels="topics")
    assert (rows(data), data.label_names[0]) == ("1010 0100", "web")


def test_argilla_1_29_1(rows):
    """``TextClassificationRecord`` in ``client/models.py``."""
    table = pd.DataFrame({"text": ["a", "b", "c"], "annotation": [["x", "y"], None, []]})
    table = table.assign(inputs=[{"text": "a"}] * 3, prediction=[[{"label": "x", "score": 1}]] * 3)
    data = load(table.assign(annotation_agent="kim", prediction_agent="a", status="Validated"))
    assert (rows(data), data.feature_names) == ("11 ?? 00", ["text"])


def annotated(**more):
    """Twelve tasks with one annotation each, in the order of JSON-MIN's keys."""
    data = {"text": [f"Ticket {i}" for i in range(12)], "id": range(12)}
    bookkeeping = {"annotator": 1, "annotation_id": range(12), "lead_time": 2.5}
    return pd.DataFrame(data | {"topic": ["a", "b", "b"] * 4} | more | bookkeeping)


@pytest.mark.parametrize("cells", [["calm", "angry"] * 6, [f"See {i}" for i in range(11)] + [""]])
def test_label_studios_csv_reports_a_column_that_may_be_an_answer(read, cells):
    text = annotated(other=cells).sort_index(axis=1).to_csv(index=False)
    with pytest.warns(UserWarning, match="pass columns='other,text'.* drop='other'"):
        read(text, labels="topic")
    assert read(text, labels="topic", drop="other").feature_names == ["text"]
    data = read(text, labels="topic", columns="other,text")
    assert read(text, like=data).feature_names == ["other", "text"]


def test_a_written_answer_in_json_min_is_no_feature(read):
    text = annotated(summary=[f"See {i}" for i in range(12)]).to_json(orient="records")
    assert read(text).feature_names == ["text"]


def test_label_studios_csv_with_an_index_and_a_tag_named_choices(read, rows):
    table = annotated().assign(id=lambda t: t["id"] // 2, text="Hi").drop(columns="topic")
    table["choices"] = ['{"choices": ["a", "b"]}'] * 6 + ["b"] * 6
    assert rows(read(table.sort_index(axis=1).to_csv())) == "11 11 11 01 01 01"


def test_a_later_file_may_have_only_the_numbers_of_a_class_label(read, rows):
    train = load(Path(__file__).with_name("cases") / "hf_classlabel.parquet", labels="labels")
    later = read('{"text": "p", "labels": [0, 10]}\n{"text": "q", "labels": []}\n', like=train)
    assert rows(later) == "100000000010 000000000000"


def test_label_studios_csv_before_it_had_times(read, rows):
    text = "text,id,topic,annotator,annotation_id\np,1,a,u,1\np,1,a,v,2\nq,2,b,u,3\nq,2,b,v,4\n"
    data = read(text)
    assert (data.feature_names, rows(data)) == (["text"], "10 01")


def test_argilla_1_29_1_feedback(read, rows):
    """``client/feedback/integrations/huggingface/dataset.py``."""
    given = [[(["a", "b"], "submitted"), (["c"], "discarded")], [(["b"], "submitted")], []]
    rest = {"topic-suggestion": ["a"], "topic-suggestion-metadata": {"score": 0.5}}
    records = [
        {"text": "p", "topic": [{"user_id": "u", "value": v, "status": s} for v, s in each]}
        | rest
        | {"external_id": None, "metadata": "{}"}
        for each in given
    ]
    data = read(json.dumps(records))
    assert (data.feature_names, rows(data)) == (["text"], "11 01 ??")


@pytest.mark.parametrize("form", ["json", "csv"])
def test_doccano_1_2_4(read, rows, form):
    """``JSONPainter`` and ``CSVPainter``. Labels are numbers. Three users saw the first text."""
    given = [[(7, 1), (7, 2), (9, 2), (7, 3)], [(9, 1)]]
    notes = [[{"label": label, "user": user} for label, user in each] for each in given]
    tasks = [
        {"id": i, "text": "p", "annotation_approver": None, "comment_count": 0} for i in (1, 2)
    ]
    pairs = list(zip(tasks, notes, strict=True))
    text = {
        "json": json.dumps([task | {"annotations": each} for task, each in pairs]),
        "csv": pd.DataFrame(task | a for task, each in pairs for a in each).to_csv(index=False),
    }
    with pytest.warns(UserWarning, match="annotators disagree on 1 rows"):
        data = read(text[form])
    assert (data.feature_names, data.label_names, rows(data)) == (["text"], ["7", "9"], "10 01")


def test_doccano_1_4_1(read, rows):
    """``CsvWriter``."""
    data = read("id,data,label\n1,p,a#b\n2,q,c\n")
    assert (data.feature_names, rows(data)) == (["data"], "110 001")


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        (
            "accept",
            [(1, ["a", "b"], "accept"), (2, [], "ignore"), (3, ["b"], "accept")],
            "11 ?? 01",
        ),
        ("label", [(1, "a", "accept"), (2, "a", "ignore"), (1, "b", "reject")], "10 ??"),
    ],
)
def test_prodigy(read, rows, name, given, expected):
    """Its source is closed. Its manual describes ``answer``; the rest is as in public files."""
    records = [
        {"text": f"t{key}", "_input_hash": key, "_task_hash": i, name: value, "answer": answer}
        for i, (key, value, answer) in enumerate(given)
    ]
    data = read("\n".join(map(json.dumps, records)))
    assert (data.feature_names, rows(data)) == (["text"], expected)


def test_the_ids_of_label_studios_annotations_are_no_labels(read):
    with pytest.raises(DataError, match=r"no column.*'annotations'"):
        read(json.dumps([task("p", ["a"], id=7), task("q", ["b"], id=8)]), labels="annotations")
