"""Choosing columns, and lining a test file up with its training file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlemb.data.dataset import Dataset, as_labels, dense_labels, listed_labels
from mlemb.data.errors import DataError, check_labels_size, show_some, warn
from mlemb.data.options import Options
from mlemb.data.selection import locate


def align_labels(
    data: Dataset, wanted: list[str], advice: str = "", *, keep_new: bool = False
) -> Dataset:
    """Gives ``data`` the ``wanted`` labels, in that order. ``advice`` ends a warning.

    With ``keep_new`` its other labels follow those, and labels that are all known come sparse.
    """
    rows, found = data.Y.shape
    if data.layout.get("unnamed_labels") and found:
        if found != len(wanted):
            raise DataError(f"{found} unnamed labels, but the training data have {len(wanted)}")
        return replace(data, label_names=wanted)
    positions = locate(wanted, data.label_names)
    here = [i for i, position in enumerate(positions) if position is not None]
    there = [position for position in positions if position is not None]
    # A file that lists each row's labels denies all others; a missing column says nothing.
    is_listed = data.layout.get("listed_labels", False)
    if found and not here and not is_listed:
        raise DataError(f"none of the training labels ({show_some(wanted)}) is among its labels")
    new = sorted(set(range(found)) - set(there))
    extra = [data.label_names[i] for i in new]
    if extra and not keep_new:
        warn(f"labels that the training data lack are left out: {show_some(sorted(extra))}{advice}")
    if found and not is_listed and len(here) < len(wanted):
        absent = [name for name, at in zip(wanted, positions, strict=True) if at is None]
        warn(f"labels that have no column are unknown: {show_some(absent)}")
    if keep_new:
        here, there = [*here, *range(len(wanted), len(wanted) + len(new))], there + new
        wanted = wanted + extra
    if data.Y.dtype.kind != "f" and (is_listed or len(here) == len(wanted)):
        which, columns = data.Y[:, there].nonzero()
        Y = listed_labels(
            which, np.array(here, int)[columns], (rows, len(wanted)), as_sparse=keep_new
        )
        return replace(data, Y=Y, label_names=wanted)
    check_labels_size(rows, len(wanted))
    Y, given = np.full((rows, len(wanted)), np.nan), dense_labels(data.Y)
    if is_listed:
        Y[~np.isnan(given).any(axis=1)] = 0
    Y[:, here] = given[:, there]
    return replace(data, Y=as_labels(Y), label_names=wanted)


def choose_columns(data: Dataset, options: Options) -> Dataset:
    """Applies ``columns`` and ``drop`` to a data set that was no table."""
    if options.columns is None and options.drop is None and not options.like.get("left_out"):
        return data
    if data.layout.get("unnamed_features"):
        raise DataError("its columns have no names, so none can be chosen or left out")
    names, width = data.feature_names + data.label_names, len(data.feature_names)
    kept = [i for i in options.features(names) if i < width]
    labels = sorted(set(range(width, len(names))) - options.dropped(names))
    X, Y = getattr(data.X, "iloc", data.X)[:, kept], data.Y[:, [i - width for i in labels]]
    layout = data.layout | {"left_out": np.delete(names, kept + labels).tolist()}
    features, label_names = [names[i] for i in kept], [names[i] for i in labels]
    return replace(data, X=X, Y=Y, feature_names=features, label_names=label_names, layout=layout)


def align_features(data: Dataset, like: Mapping[str, Any]) -> Dataset:
    """Puts the features in their training order, by name where both files have names."""
    names, wanted = data.feature_names, like.get("feature_names")
    is_table = hasattr(data.X, "columns")
    if wanted is None or data.layout.get("unnamed_features"):
        if (width := like.get("n_features", len(names))) != len(names):
            raise DataError(f"{len(names)} features, but the training data have {width}")
        return data
    found = {at: name for name, at in zip(wanted, locate(wanted, names), strict=True)}
    order = [position for position in found if position is not None]
    if is_table:
        # Whether an absent column matters is for the model to say: it may be an identifier.
        order += [position for position in range(len(names)) if position not in found]
        names = [found.get(position, names[position]) for position in order]
        return replace(data, X=data.X.iloc[:, order].set_axis(names, axis=1), feature_names=names)
    if absent := sorted(set(wanted) - {found[position] for position in order}):
        raise DataError(f"features of the training data are missing: {show_some(absent)}")
    if extra := [name for position, name in enumerate(names) if position not in found]:
        warn(f"features that the training data lack are left out: {show_some(extra)}")
    return replace(data, X=data.X[:, order], feature_names=list(wanted))
