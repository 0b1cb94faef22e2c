"""A saved model's predictions for a file, as columns in the form of its training labels."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mlemb.data import Dataset
from mlemb.data.conversions import to_tags
from mlemb.data.dataset import counted_from
from mlemb.data.errors import DataError, Option
from mlemb.data.loading import load_blocks
from mlemb.data.selection import locate, select
from mlemb.estimators.any_model import take
from mlemb.experiments import tables
from mlemb.experiments.dataset_model import DatasetModel, some_rows

Columns = dict[str, list[Any]]


def read_blocks(
    model: DatasetModel, source: Any, ids: Sequence[str] = (), **options: Any
) -> Iterator[tuple[Dataset, Columns]]:
    """Each block of rows to predict, and the text of its columns ``ids``."""
    labels = [model.layout["tag_column"]] if "tag_column" in model.layout else model.labels
    if any(position is not None for position in locate(ids, labels)):
        raise DataError(Option("id"), " cannot copy a label column, which the predictions replace.")
    first = 1
    for read in load_blocks(source, **options, labels=[], like=model.like()):
        data = counted_from(first, read(model.like()))
        first += data.Y.shape[0]
        copied = _copied(read, model, ids) if ids else {}
        for block in model.blocks(data):
            yield (
                some_rows(data, block),
                {name: take(cells, block) for name, cells in copied.items()},
            )


def _copied(read: Callable[[Any], Dataset], model: DatasetModel, ids: Sequence[str]) -> Columns:
    data = read(model.like(ids))
    if not hasattr(data.X, "columns"):
        raise DataError(Option("id"), f" needs a table, but {data.name} is a matrix of numbers.")
    copied = data.X.iloc[:, select(ids, data.feature_names)].convert_dtypes()
    return {name: list(cells.astype("string").fillna("")) for name, cells in copied.items()}


def as_columns(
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
    if "review" in outputs:
        columns.append(("review", to_tags(outputs["review"], model.labels)))
    for kind in outputs.keys() & {"probability", "score"}:
        columns += zip(
            [f"{kind}:{label}" for label in model.labels], outputs[kind].T.tolist(), strict=True
        )
    if "expected_cost" in outputs:
        columns.append(("expected_cost", outputs["expected_cost"].tolist()))
    name, count = Counter(name for name, _ in columns).most_common(1)[0]
    if count > 1:
        raise DataError(
            f"Two columns would be named {name!r}. Change ", Option("id"), " or ", Option("as")
        )
    return dict(columns)


def as_csv(model: DatasetModel, columns: Columns, *, header: bool) -> str:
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


def as_json_lines(columns: Columns) -> str:
    """One JSON object a row."""
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in _records(columns))


def as_records(model: DatasetModel, ids: Columns, outputs: dict[str, Any]) -> list[dict[str, Any]]:
    """Each row's ``id``, its ``labels`` by name, and its scores in the order of the labels."""
    fields: Columns = {"id": _records(ids)} if ids else {}
    fields["labels"] = _tags(model, outputs)
    for kind in outputs:
        if kind == "review":
            fields[kind] = to_tags(outputs[kind], model.labels)
        elif kind not in ("labels", "ranked"):
            fields[kind] = outputs[kind].tolist()
    return _records(fields)


def _tags(model: DatasetModel, outputs: dict[str, Any]) -> list[list[str]]:
    """Each row's labels by name, best first if they were ranked."""
    names = model.labels
    if "ranked" in outputs:
        return [[names[i] for i in row] for row in outputs["ranked"]]
    return to_tags(outputs["labels"], names)


def _records(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
