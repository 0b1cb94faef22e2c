"""Every form of label file: written, read back, and put through the commands."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mlemb import cli
from mlemb.data import DataError, load

NAMES = ["fault", "garden", "kitchen"]
MARKS = [*",|; #、~", " / "]


def tags(y):
    return [name for name, is_on in zip(NAMES, y, strict=True) if is_on]


def table(texts, columns, **options):
    pd.DataFrame({"text": texts} | columns).to_csv("data", index=False)
    return {"labels": ",".join(columns)} | options


def cells(write, **options):
    return lambda texts, Y: table(texts, {"y": list(map(write, Y.tolist()))}, **options)


def columns(no, yes, **options):
    return lambda texts, Y: table(
        texts, dict(zip(NAMES, np.where(Y.T, yes, no), strict=True)), **options
    )


def document(write, wrap=None, labels="y"):
    def save(texts, Y):
        rows = list(map(write, texts, Y.tolist()))
        lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
        Path("data").write_text(json.dumps(wrap(rows), indent=1) if wrap else "\n".join(lines))
        return {"labels": labels}

    return save


def record(text, y):
    return {"text": text, "y": tags(y)}


def task(text, y):
    result = [{"from_name": "y", "type": "choices", "value": {"choices": tags(y)}}]
    return {"data": {"text": text}, "annotations": [{"result": result}]}


def slots(texts, Y):
    return table(
        texts,
        pd.DataFrame([[*tags(y), "", "", ""][:3] for y in Y]).add_prefix("tag").to_dict("list"),
    )


def long(texts, Y):
    rows = [(text, i, tag) for i, text in enumerate(texts) for tag in tags(Y[i]) or [""]]
    pd.DataFrame(rows, columns=["text", "id", "y"]).to_csv("data", index=False)
    return {"labels": "y", "key": "id"}


def two_files(texts, Y):
    pd.DataFrame({"text": texts}).to_csv("data", index_label="id")
    pd.DataFrame(Y, columns=NAMES)[::-1].to_csv("labels.tsv", sep="\t", index_label="id")
    return {"labels": "labels.tsv"}


def parquet(texts, Y):
    pd.DataFrame({"text": texts, "y": list(Y)}).to_parquet("data")
    return {"labels": "y"}


FORMS = {
    **{f"tags{mark}": cells(lambda y, mark=mark: mark.join(tags(y))) for mark in MARKS},
    "Python list": cells(tags),
    "Python tuple": cells(lambda y: tuple(tags(y))),
    "Python set": cells(lambda y: set(tags(y))),
    "NumPy strings": cells(lambda y: str(np.array(tags(y)))),
    "NumPy scalars": cells(lambda y: str(list(np.array(tags(y))))),
    "PostgreSQL": cells(lambda y: "{" + ",".join(tags(y)) + "}"),
    "R": cells(lambda y: f"c({json.dumps(tags(y))[1:-1]})" if any(y) else "character(0)"),
    "angles": cells(lambda y: "".join(f"<{tag}>" for tag in tags(y))),
    "records": cells(lambda y: [{"id": 7, "name": tag} for tag in tags(y)]),
    "choices": cells(lambda y: json.dumps({"choices": tags(y)})),
    "scores": cells(lambda y: dict(zip(NAMES, map(float, y), strict=True))),
    "label numbers": cells(lambda y: np.flatnonzero(y).tolist()),
    "vector": cells(list),
    "NumPy vector": cells(lambda y: repr(np.array(y, np.float32))),
    "bool vector": cells(lambda y: str(np.array(y, bool))),
    "spaced vector": cells(lambda y: " ".join(map(str, y))),
    "soft vector": cells(lambda y: [0.2 + 0.5 * each for each in y], threshold=0.5),
    "bits": cells(lambda y: "".join(map(str, y)), label_form="vector"),
    "signs": columns(-1, 1),
    "marks": columns("", "x"),
    "blanks": columns("", "1", blank="no"),
    "soft": columns(0.25, 0.75, threshold=0.5),
    "slots": slots,
    "long": long,
    "two files": two_files,
    "Parquet": parquet,
    "JSON Lines": document(record),
    "JSON": document(record, list),
    "pandas columns": document(record, lambda rows: pd.DataFrame(rows).to_dict()),
    "pandas split": document(record, lambda rows: pd.DataFrame(rows).to_dict("split")),
    "Hugging Face": document(
        lambda *row: {"row_idx": 0, "row": record(*row)}, lambda rows: {"rows": rows}
    ),
    "nested": document(lambda text, y: {"text": text, "meta": {"y": tags(y)}}, labels="meta.y"),
    "spaCy": document(lambda text, y: [text, {"y": dict(zip(NAMES, y, strict=True))}], list),
    "Label Studio": document(task, list),
    "fastText": document(
        lambda text, y: " ".join([*(f"__label__{t}" for t in tags(y)), text]), labels=None
    ),
}


def matrix(data):
    Y = np.zeros((len(data.Y), len(NAMES)))
    Y[:, [int(n) if n.isdigit() else NAMES.index(n) for n in data.label_names]] = data.Y
    return Y


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli.cache, "turn_on", lambda: None)


@pytest.mark.parametrize("form", FORMS)
@settings(
    max_examples=10,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    Y=arrays(
        int, st.tuples(st.integers(2, 8), st.just(3)), elements=st.integers(0, 1), fill=st.nothing()
    )
)
def test_a_matrix_is_read_back_or_gets_a_message(form, Y):
    # Unless one of its words is in another cell too, "garden kitchen" is like "science fiction".
    recurs = np.unique(Y, axis=0).sum(0).max() > 1
    assume(recurs if form == "tags " else Y.any())
    options = FORMS[form]([f"note number {i}" for i in range(len(Y))], Y)
    with warnings.catch_warnings(action="error", category=UserWarning):
        try:
            data = load("data", **options)
        except (DataError, UserWarning) as message:
            assert re.search(r"\w=|no tags|no column|no rows", str(message))  # noqa: PT017
        else:
            np.testing.assert_array_equal(matrix(data), Y)


@pytest.mark.parametrize("form", FORMS)
def test_predictions_come_back_in_a_form_that_is_read(form, capsys):
    Y = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 0, 0]] * 2)
    options = FORMS[form]([f"kind{i % 6}" for i in range(len(Y))], Y)
    like = load("data", **options)
    np.testing.assert_array_equal(matrix(like), Y)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value]
    fit = ["fit", "data", "-o", "m.mlemb", "--method", "plst", "--set", "n_components=3"]
    assert cli.main([*fit, *flags]) == 0
    for output in ("out.csv", "out.jsonl"):
        assert cli.main(["predict", "m.mlemb", "data", "-o", output]) == 0
        np.testing.assert_array_equal(matrix(load(output, like=like)), Y)
    capsys.readouterr()
    assert cli.main(["evaluate", "m.mlemb", "data", "--json", *flags * (form == "two files")]) == 0
    assert json.loads(capsys.readouterr().out)["costs"]["subset"] == 0
