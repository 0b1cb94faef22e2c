"""Files that say in words what labels mean."""

import os
from typing import Any

from mlemb.data.cells import as_text
from mlemb.data.errors import DataError, show_some, within
from mlemb.data.loading import load
from mlemb.data.selection import fold

_LAYOUT = {"feature_names": ["label"]}


def read_descriptions(path: str | os.PathLike[str]) -> dict[str, list[str]]:
    """Reads a table with a column ``label`` and one or more columns of descriptions.

    A label may have several rows. If a column is named ``description``, only the columns whose
    names start so are read.

    Returns:
        Each label's distinct descriptions, in the order of the file. Blank cells give none.

    Raises:
        DataError: If the file is damaged, lacks those columns, or describes a blank label.
    """
    table = load(path, labels=[], header=1, text_columns="re:.", like=_LAYOUT).X
    with within(os.path.basename(path)):  # noqa: PTH119 - the path may be a string.
        others = [name for name in table if name != "label"]
        if "label" not in table or not others:
            raise DataError(
                "expected a column 'label' and one or more of descriptions, but the columns are "
                f"{show_some(list(table))}"
            )
        if "description" in map(fold, others):
            others = [name for name in others if fold(name).startswith("description")]
        found: dict[str, list[str]] = {}
        for label, *cells in table[["label", *others]].to_numpy(object):
            texts = [text for cell in cells for text in _texts(cell) if text]
            if name := " ".join(as_text(label).split()):
                found.setdefault(name, []).extend(texts)
            elif texts:
                raise DataError(f"the row of {show_some(texts)} has no label")
    return {label: list(dict.fromkeys(texts)) for label, texts in found.items()}


def _texts(cell: Any) -> list[str]:
    """A cell of JSON or Parquet may hold a list."""
    is_list = isinstance(cell, list) or getattr(cell, "ndim", 0) > 0
    return [as_text(each) for each in (cell if is_list else [cell])]
