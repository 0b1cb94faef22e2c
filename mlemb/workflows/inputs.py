"""Reading what a command is given: rows, costs and descriptions."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from mlemb.data import Dataset, load, read_descriptions
from mlemb.data.errors import DataError, Option, parsing, show_some, within

_PRICES = ["false_positive", "false_negative"]


def read_rows(source: Any, **options: Any) -> Dataset:
    """Load data whose rows count from 1."""
    return counted_from(1, load(source, **options))


def counted_from(first: int, data: Dataset) -> Dataset:
    """Number a table's rows in its index, by which warnings name them."""
    if not isinstance(data.X, pd.DataFrame):
        return data
    return replace(data, X=data.X.set_axis(range(first, first + len(data.X))))


def require_table(data: Dataset, **options: Any) -> None:
    """Refuse options that name columns, if they are given and the data have none."""
    for name, value in options.items():
        if value and not isinstance(data.X, pd.DataFrame):
            raise DataError(Option(name), f" applies to tables, but {data.name} is a matrix.")


def left_out(data: Dataset) -> list[dict[str, Any]]:
    """Lines like those of ``TableEncoder.report``, for the columns that were not read."""
    line = {"kind": "skip", "features": 0, "note": "left out: on request, or a tool's bookkeeping"}
    return [{"column": name} | line for name in data.layout.get("left_out", ())]


def as_text(cell: Any) -> str:
    """A table's cell for showing, and nothing for a missing one."""
    if pd.isna(cell) is True:
        return ""
    return f"{cell:g}" if isinstance(cell, float) else str(cell)


def described(descriptions: Any) -> Mapping[str, Any] | None:
    """Each label's descriptions, from a file of them or as they are given."""
    is_file = isinstance(descriptions, str | os.PathLike)
    return read_descriptions(descriptions) if is_file else descriptions


def read_cost(cost: Any) -> Any:
    """A cost, or the description of one that is given as a TOML table or a file of prices."""
    if not isinstance(cost, str | os.PathLike):
        return cost
    if (text := str(cost)).lstrip().startswith("{"):
        with within("the cost"), parsing("TOML"):
            return tomllib.loads(f"cost = {text}")["cost"]
    return _prices(text) if text.lower().endswith((".csv", ".tsv", ".xlsx")) else text


def _prices(path: str) -> dict[str, Any]:
    with within("the prices"):
        headers = load(path, labels=[]).feature_names
        names = [re.sub(r"[\s-]+", "_", header.lower()) for header in headers]
        for name in ("label", *_PRICES):
            if names.count(name) != 1:
                raise DataError(f"expected one column {name!r} among {show_some(headers)}")
        label = headers[names.index("label")]
        table = load(path, labels=[], text_columns=[label]).X.set_axis(names, axis=1)
        if twice := table["label"][table["label"].duplicated()].tolist():
            raise DataError(f"there is more than one row for {show_some(twice)}")
        table = table.set_index("label")[_PRICES]
        if table.select_dtypes("number").dropna().shape != table.shape:
            raise DataError("every price must be a number")
    return {"name": "prices"} | table.astype(float).to_dict()
