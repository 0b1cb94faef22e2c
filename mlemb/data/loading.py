"""``load``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mlemb.data import catalogue, files
from mlemb.data.arff import read_arff
from mlemb.data.dataset import Dataset
from mlemb.data.digits import make_digits
from mlemb.data.errors import DataError
from mlemb.data.selection import Labels

CATALOGUE = tuple(sorted([*catalogue.CHECKSUMS, "digits"]))


def load(source: Any, *, part: str | None = None, labels: Labels | None = None) -> Dataset:
    """Loads a catalogue set by name, or an ARFF file."""
    if source == "digits":
        return replace(make_digits(), name="digits")
    if source not in CATALOGUE:
        path = Path(source)
        data = read_arff(files.decode(files.read_bytes(path)), path, labels, None)
        return replace(data, name=files.stem(path))
    *arffs, xml = catalogue.CHECKSUMS[source]
    if part:
        if len(arffs) == 1:
            raise DataError(f"{source} has no published split")
        arffs = [arffs[("train", "test").index(part)]]
    sets = [load(catalogue.find(source, f), labels=catalogue.find(source, xml)) for f in arffs]
    if len(sets) == 1:
        return replace(sets[0], name=source)
    Xs = [data.X for data in sets]
    X = sparse.vstack(Xs, "csr") if sparse.issparse(Xs[0]) else np.vstack(Xs)
    Y = np.vstack([data.Y for data in sets])
    return replace(sets[0], X=X, Y=Y, name=source, n_train=len(sets[0].Y))
