"""Images among the rows: a table's column of them, and their embeddings."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from mlemb.data.errors import DataError, Option
from mlemb.pretrained import packing
from mlemb.pretrained.image_model import ImageModel
from mlemb.pretrained.pixels import checked

_NAME = re.compile(r"\.(jpe?g|jfif|png|webp|avif|tiff?|bmp|gif|p[bgp]m|hei[cf])(\?\S*)?\s*$", re.I)
_SAMPLE, _NEARLY_ALL, _MOST_KEPT = 200, 0.8, 2**15
# Cross-validation, explanations and a second kind of prediction all meet the same images again.
_KEPT: dict[tuple[str, bytes], np.ndarray] = {}


@dataclass(frozen=True)
class Images:
    """A table's column of images or of their files, which is passed on as it is."""

    name: str
    kind: ClassVar[str] = "image"
    note: ClassVar[str] = "kept for the image model"

    @property
    def features(self) -> list[str]:
        """The image itself."""
        return [self.name]

    def encode(self, column: pd.Series) -> np.ndarray:
        """One image a cell, shape ``(n, 1)``."""
        return located(column)


def are_images(cells: Any) -> bool:
    """Whether nearly all of the filled cells are images, or the names of image files."""
    sample = [cell for cell in cells[:: len(cells) // _SAMPLE + 1] if not _is_blank(cell)]
    found = [
        _NAME.search(str(cell))
        if isinstance(cell, str | os.PathLike)
        else hasattr(cell, "getbands")
        for cell in sample
    ]
    return sum(map(bool, found)) > _NEARLY_ALL * len(sample)


def located(cells: Any) -> np.ndarray:
    """Images as a column ``(n, 1)``. File names are relative to a table's ``attrs["folder"]``."""
    folder = getattr(cells, "attrs", {}).get("folder", "")

    def locate(cell: Any) -> Any:
        if not isinstance(cell, str | os.PathLike) or _is_blank(cell) or "://" in str(cell):
            return cell
        # A table that was made on Windows has backslashes.
        return str(Path(folder, str(cell).strip().replace("\\", "/")))

    return np.fromiter(map(locate, cells), object)[:, None]


def contents(X: Any) -> list[str]:
    """A digest of each image in a table, since its file may change under the same name."""
    columns = [cells for _, cells in X.items() if are_images(cells)] if hasattr(X, "iloc") else []
    return [each.hex() for cells in columns for each in checked(located(cells)[:, 0])[1]]


def embeddings(
    model: ImageModel, images: np.ndarray, verbose: Any, index: Any = None
) -> np.ndarray:
    """The vectors of each row's images, side by side. The latest are kept, by their content."""
    try:
        columns = [checked(column, verbose, index) for column in images.T]
    except DataError as error:
        advice = ("; to do without a column, name it in ", Option("drop")) * (images.shape[1] > 1)
        raise DataError(*error.args, *advice) from None
    keys = [(model.checksum, digest) for _, digests in columns for digest in digests]
    found: dict[Any, Any] = {key: _KEPT.get(key) for key in keys}
    new = {key: at for at, key in enumerate(keys) if found[key] is None}
    if new:
        sources = images.T.ravel()[list(new.values())]
        found |= zip(new, packing.embed(*model._contents[:3], sources, verbose), strict=True)
        if len(_KEPT) + len(new) > _MOST_KEPT:
            _KEPT.clear()
        _KEPT.update({key: np.copy(found[key]) for key in list(new)[:_MOST_KEPT]})
    return np.hstack(np.vsplit(np.array([found[key] for key in keys]), images.shape[1]))


def _is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True
