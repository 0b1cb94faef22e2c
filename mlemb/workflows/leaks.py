"""Finding columns that give a label away, as a copy of it or a later consequence would."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.feature_extraction.text import CountVectorizer

from mlemb.data import Dataset
from mlemb.data.dataset import present_and_unknown
from mlemb.data.errors import Option, show, show_some, warn
from mlemb.data.selection import selector
from mlemb.features import table_cells as cells
from mlemb.features.table_groups import numbered

_MOST_ROWS, _MOST_LABELS, _MOST_WARNINGS = 4096, 256, 3
# A label must be true, and false, in so many rows that chance cannot sort them.
_FEWEST = 10
# A column gives a label away if it leaves at most this share of a blind guess's errors.
_LEFT = 0.1


def giveaways(data: Dataset, kinds: Mapping[str, str]) -> dict[str, list[str]]:
    """Warn of the columns that alone tell a label, and return each with those labels.

    Args:
        data: The training rows.
        kinds: For a table, the kind of each column that gives features or tells groups.
    """
    if sp.issparse(data.X):  # Its columns are words, which may well be a topic's own.
        return {}
    rows = np.random.default_rng(0).permutation(data.Y.shape[0])[:_MOST_ROWS]
    present, unknown = present_and_unknown(data.Y[rows])
    n_true = present.getnnz(0)
    minority = np.minimum(n_true, len(rows) - unknown.getnnz(0) - n_true)
    labels = np.argsort(-minority, kind="stable")[: min(sum(minority >= _FEWEST), _MOST_LABELS)]
    y, known = present[:, labels].toarray(), ~unknown[:, labels].toarray()
    table = pd.DataFrame(data.X).iloc[rows].set_axis(data.feature_names, axis=1)
    told = _told(table, kinds or dict.fromkeys(table, "number"), y, known)
    names = np.array(data.label_names, object)[labels]
    found = {column: sorted(names[which]) for column, which in told if which.any()}
    for column in sorted(found, key=lambda name: -len(found[name]))[:_MOST_WARNINGS]:
        warn(
            f"Column {show(column)} alone gives away {show_some(found[column], 3)}. If it is "
            "filled in only after labelling, the figures are too good: leave it out with ",
            Option("drop", selector([column], [])),
        )
    return found


def _told(
    table: pd.DataFrame, kinds: Mapping[str, str], y: np.ndarray, known: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Each column, and the labels that hardly ever change along its order, or follow a word."""
    keys = {name: _sort_key(table[name]) for name, kind in kinds.items() if kind != "group"}
    # Copies of a row, and the rows of one customer, agree whatever the column.
    group = [numbered(table[name]) for name, kind in kinds.items() if kind == "group"]
    owners = group[0] if group else pd.util.hash_pandas_object(pd.DataFrame(keys), False).to_numpy()
    share = y.sum(0) / known.sum(0)
    # The name of an image's file may well tell its labels, but no model sees that.
    for name in [name for name in keys if kinds[name] != "image"]:
        order = np.argsort(keys[name], kind="stable")
        a, b = order[:-1], order[1:]
        counted = known[a] & known[b] & (owners[a] != owners[b])[:, None]
        by_chance = 2 * share * (1 - share) * counted.sum(0)
        told = (by_chance >= _FEWEST) & (((y[a] != y[b]) & counted).sum(0) <= _LEFT * by_chance)
        if kinds[name] in ("text", "list"):
            named = _have_a_word(cells.texts(table[name]), y, known)
            # A text about salmon says so. One that names most labels has had them pasted in.
            told |= named & (kinds[name] == "list" or 2 * named.sum() > len(named))
        yield name, told


def _sort_key(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return cells.numbers(column)
    return pd.factorize(np.array(cells.texts(column), object), sort=True)[0]


def _have_a_word(texts: list[str], y: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether for each label some word stands in nearly all of its rows, and hardly any other."""
    counter = CountVectorizer(binary=True, token_pattern=r"[\w-]+|\S", min_df=_FEWEST - 1)
    # The added rows keep the vocabulary from being empty.
    words, n_true = counter.fit_transform(texts + ["-"] * _FEWEST)[: len(texts)], y.sum(0)
    errors = n_true + (words.T @ (known - 2.0 * y)).min(0)
    return errors <= _LEFT * np.minimum(n_true, known.sum(0) - n_true)
