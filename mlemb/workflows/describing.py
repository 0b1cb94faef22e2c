"""``describe``: a data set's size, its labels, and what its columns are taken for."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import pandas as pd

from mlemb.data import Dataset, statistics
from mlemb.data.cells import as_text, parse
from mlemb.data.dataset import present_and_unknown
from mlemb.data.errors import DataError, Option, warn
from mlemb.data.labels.indicators import is_indicator
from mlemb.data.selection import selector
from mlemb.features.table_encoder import TableEncoder
from mlemb.workflows.inputs import left_out, read_rows, require_table

_MOST_CLASSES = 100


def describe(
    source: Any, *, kinds: Mapping[str, str] | None = None, **options: Any
) -> dict[str, Any]:
    """What ``mlemb describe --json`` prints. ``kinds`` is as in ``TableEncoder``.

    Returns:
        The fields of ``mlemb.data.Description``, the ``name``, each of the ``labels`` and
        ``columns``, and for a table without labels the ``label_candidates``.
    """
    try:
        data = read_rows(source, **options)
    except DataError as error:
        if options.get("labels") is not None or Option("labels") not in error.args:
            raise
        data = read_rows(source, **options | {"labels": []})
    require_table(data, kinds=kinds)
    columns = _columns(data.X, kinds) if isinstance(data.X, pd.DataFrame) else []
    counts = zip(data.label_names, *(m.getnnz(0) for m in present_and_unknown(data.Y)), strict=True)
    return dataclasses.asdict(statistics.describe(data)) | {
        "name": data.name,
        "labels": [{"label": name, "support": int(n), "unknown": int(u)} for name, n, u in counts],
        "columns": columns + left_out(data),
        "label_candidates": [] if data.label_names else _label_candidates(data, columns),
    }


def _columns(table: pd.DataFrame, kinds: Mapping[str, str] | None) -> list[dict[str, Any]]:
    try:
        return list(TableEncoder(kinds, keep_images=True).fit(table).report().to_dict("records"))
    except ValueError as error:
        if kinds:
            raise
        # Data that cannot be fitted still have a size and labels to describe.
        warn(*error.args)
        return []


def _label_candidates(data: Dataset, columns: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """Values of ``labels=`` that suit data read without labels, the likeliest first."""
    found = []
    table = data.X if isinstance(data.X, pd.DataFrame) else pd.DataFrame()
    values = {str(name): set(cells.map(as_text)) for name, cells in table.items()}
    indicators = [name for name, each in values.items() if len(each) > 1 and is_indicator(each)]
    if indicators:
        why = f"{len(indicators):,} column(s) of yes and no"
        found.append({"labels": selector(indicators, data.feature_names), "why": why})
    others = [c for c in columns if c["column"] not in indicators]
    lists = [c for c in others if c["kind"] == "list" or _are_lists(values[c["column"]])]
    classes = [c for c in others if c["kind"] == "category" and c["features"] <= _MOST_CLASSES]
    for column in sorted(lists or classes, key=lambda column: column["features"]):
        why = "lists of tags" if lists else f"about {column['features']:,} values, one a row"
        found.append({"labels": column["column"], "why": why})
    return found


def _are_lists(cells: set[str]) -> bool:
    with suppress(DataError):
        parsed = [parse(cell) is not None for cell in islice(cells, 100)]
        return 2 * sum(parsed) > len(parsed)
    return False
