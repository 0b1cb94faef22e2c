"""``predict``: a saved model's predictions for a file, in the form of its training labels."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain, pairwise
from typing import Any, Literal

import numpy as np

from mlemb.data import Dataset
from mlemb.data.conversions import to_tags
from mlemb.data.errors import DataError, Option
from mlemb.data.loading import load_blocks
from mlemb.data.selection import locate, select
from mlemb.estimators.any_model import take
from mlemb.workflows import inputs, tables
from mlemb.workflows.dataset_model import DatasetModel, require_filled, some_rows
from mlemb.workflows.outputs import File, checked, tell, writing

Columns = dict[str, list[Any]]

_NOT_CSV = ".arff .bz2 .gz .json .mat .mlemb .npz .parquet .tsv .xls .xlsx .xml .xz .zip"


def predict(
    model: File,
    source: Any,
    output: File | None = None,
    *,
    ids: Sequence[str] = (),
    form: Literal["tags", "indicators"] | None = None,
    top_k: int | None = None,
    scores: bool = False,
    expected_cost: bool = False,
    cost: Any = None,
    rules: Any = None,
    text_model: Any = None,
    image_model: Any = None,
    jsonl: bool = False,
    keep_rows: bool = False,
    progress: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Predict each row, a block at a time. A blank row keeps its place, and stays blank.

    Args:
        model: The model file.
        source: The rows.
        output: The CSV or JSON Lines file to write, or ``"-"`` for standard output.
        ids: Columns to copy. One that CSV could not hold unchanged is an error.
        form: One column of tags, or a 0/1 column a label. By default as in training.
        top_k: Give each row this many best scored labels, in place of its prediction.
        scores: Add each label's probability, or else its score.
        expected_cost: Add each row's expected cost.
        cost: What to predict for, in place of the model's cost; see ``fit``.
        rules: What to obey, in place of the model's rules; see ``fit``.
        text_model: Another copy of the model's frozen text model.
        image_model: The same for its image model.
        jsonl: Write JSON Lines, as for a name that ends in ``.jsonl``.
        keep_rows: Return the rows even though they are written.
        progress: Report on standard error.
        **options: For ``mlemb.data.load``.

    Returns:
        The model's ``labels``, and without ``output`` the ``rows``, as ``--json`` prints them.
    """
    path = None if output is None else checked(output, [source, model, cost, rules])
    suffix = path.suffix.lower() if path else ""
    if suffix in _NOT_CSV.split():
        raise DataError(Option("output"), f" is written as CSV or .jsonl, not as {suffix}.")
    jsonl, keep_rows = jsonl or suffix in (".jsonl", ".ndjson"), keep_rows or path is None
    opened = DatasetModel.for_file(model, options, rules, text_model, image_model)
    cost, rows, n_rows = inputs.read_cost(cost), [], 0
    with writing(path) if path else nullcontext() as file:
        for data, copied, places in _blocks(opened, source, ids, options):
            found = opened.predict(data, cost, scores=scores, risks=expected_cost, top_k=top_k)
            if keep_rows:
                rows += _records(_placed(_as_fields(opened, copied, found), places))
            if file:
                columns = _placed(_as_columns(opened, copied, found, form), places)
                if not jsonl:
                    tables.require_exact(chain(*copied.values()), "--jsonl or -o NAME.jsonl")
                text = _as_json_lines(columns) if jsonl else _as_csv(opened, columns, not n_rows)
                file.write(text.encode())
            n_rows += len(places)
    if progress:
        tell(f"predicted {n_rows:,} rows")
    return {"labels": opened.labels} | ({"rows": rows} if keep_rows else {})


def _blocks(
    model: DatasetModel, source: Any, ids: Sequence[str], options: dict[str, Any]
) -> Iterator[tuple[Dataset, Columns, np.ndarray]]:
    """Each block of rows, the text of its columns ``ids``, and its places after the last block."""
    labels = [model.layout["tag_column"]] if "tag_column" in model.layout else model.labels
    if any(position is not None for position in locate(ids, labels)):
        raise DataError(Option("ids"), " cannot copy a label column, which is predicted.")
    n_read = n_written = 0
    blocks, blank = load_blocks(source, **options, labels=[], like=model.like()), set[str]()
    for read, following in pairwise(chain(blocks, [None])):
        assert read is not None
        data = inputs.counted_from(n_read + 1, read(model.like()))
        n = data.Y.shape[0]
        blank = model.blank_columns(data) & blank if n_read else model.blank_columns(data)
        if following is None:
            require_filled(blank, n_read + n)
        positions = n_read + np.arange(n) if data.positions is None else data.positions
        copied = _copied(read, model, ids) if ids else {}
        for block in model.blocks(data):
            cells = {name: take(column, block) for name, column in copied.items()}
            yield some_rows(data, block), cells, positions[block] - n_written
            n_written = positions[block[-1]] + 1
        n_read += n


def _copied(read: Callable[[Any], Dataset], model: DatasetModel, ids: Sequence[str]) -> Columns:
    data = read(model.like(ids))
    inputs.require_table(data, ids=ids)
    copied = data.X.iloc[:, select(ids, data.feature_names)].convert_dtypes()
    return {name: list(cells.astype("string").fillna("")) for name, cells in copied.items()}


def _placed(columns: Columns, places: np.ndarray) -> Columns:
    """The cells in their places, with None in between."""
    rows = np.full(places[-1] + 1, -1)
    rows[places] = np.arange(len(places))
    order = rows.tolist()
    return {name: [None if i < 0 else cells[i] for i in order] for name, cells in columns.items()}


def _as_columns(
    model: DatasetModel, ids: Columns, outputs: dict[str, Any], form: str | None
) -> Columns:
    """The copies, the labels as ``"tags"``, ``"indicators"`` or as in training, and the scores."""
    layout, predicted = model.layout, outputs["labels"].astype("int8")
    name, columns = layout.get("tag_column", "labels"), list(ids.items())
    if form is None and layout.get("cell_form") == "vector":
        columns.append((name, predicted.tolist()))
    elif form == "tags" or (
        form is None and (layout.get("listed_labels") or "tag_column" in layout)
    ):
        columns.append((name, _tags(model, outputs)))
    else:
        columns += zip(model.labels, predicted.T.tolist(), strict=True)
    columns += _routes(model, outputs).items()
    for kind in outputs.keys() & {"probability", "score"}:
        columns += zip(
            [f"{kind}:{label}" for label in model.labels], outputs[kind].T.tolist(), strict=True
        )
    if "expected_cost" in outputs:
        columns.append(("expected_cost", outputs["expected_cost"].tolist()))
    name, count = Counter(name for name, _ in columns).most_common(1)[0]
    if count > 1:
        raise DataError(
            f"Two columns would be named {name!r}. Change ", Option("ids"), " or ", Option("form")
        )
    return dict(columns)


def _as_csv(model: DatasetModel, columns: Columns, header: bool) -> str:
    """Lines of CSV. Tags are joined as in training, or are a JSON list where that could mislead."""
    separator = model.layout.get("tag_separator") or ","
    is_plain = not any(set(label) & {*separator, *"\"'<[({"} for label in model.labels)

    def text(cell: Any) -> Any:
        if not isinstance(cell, list):
            return f"{cell:.6g}" if isinstance(cell, float) else cell
        if not cell and model.layout.get("blank") != "unknown":
            return ""
        is_joined = is_plain and cell and isinstance(cell[0], str)
        return separator.join(cell) if is_joined else json.dumps(cell, ensure_ascii=False)

    rows = zip(*(map(text, cells) for cells in columns.values()), strict=True)
    return tables.render(list(columns) if header else next(rows), rows, "csv") + "\n"


def _as_json_lines(columns: Columns) -> str:
    """One JSON object a row."""
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in _records(columns))


def _as_fields(model: DatasetModel, ids: Columns, outputs: dict[str, Any]) -> Columns:
    """Each row's ``id``, its ``labels`` by name, and its scores in the order of the labels."""
    fields: Columns = {"id": _records(ids)} if ids else {}
    fields["labels"] = _tags(model, outputs)
    numbers = [kind for kind in outputs if kind in ("probability", "score", "expected_cost")]
    return fields | _routes(model, outputs) | {kind: outputs[kind].tolist() for kind in numbers}


def _routes(model: DatasetModel, outputs: dict[str, Any]) -> Columns:
    """For a model with promises, what is suggested for review, and each row's status."""
    if (rows := outputs.get("suggested")) is None:
        return {}
    names, status = model.labels, ["review" if row else "done" for row in rows]
    # A model without a threshold for whole rows has promised nothing of them.
    found: Columns = {"review": [[names[i] for i in sorted(row)] for row in rows]}
    return found | ({"status": status} if hasattr(model.triage, "done_below_") else {})


def _tags(model: DatasetModel, outputs: dict[str, Any]) -> list[list[str]]:
    """Each row's labels by name, best first if they were ranked."""
    names = model.labels
    if "ranked" in outputs:
        return [[names[i] for i in row] for row in outputs["ranked"]]
    return to_tags(outputs["labels"], names)


def _records(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
