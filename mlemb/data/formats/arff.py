"""The meaning of an ARFF file: which attributes are labels, and how nominals become numbers."""

import os
import re
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mlemb.data.dataset import Dataset, as_labels, binary, zero_labels
from mlemb.data.errors import DataError, Option, check_cells, show, show_some, within
from mlemb.data.formats import arff_syntax, mulan
from mlemb.data.formats.arff_syntax import Attribute
from mlemb.data.labels import hierarchies
from mlemb.data.options import Options
from mlemb.data.selection import TRUTH, Labels, fold, select
from mlemb.rules import Rules

_ASK = ("; name them with ", Option("labels"), ", as in 'first:6', 'last:6' or a Mulan XML file")
# Weka's filters that keep every attribute in its place, and those that keep the first ones.
_IN_PLACE = "Center Discretize Normalize NumericToNominal ReplaceMissingValues Standardize"
_APPENDING = "NominalToBinary NumericToBinary StringToNominal StringToWordVector"
# Java's date patterns, as strptime writes them.
_JAVA = "yyyy yy MMMM MMM MM M dd d HH H hh h mm ss SSS a EEE EEEE Z X XXX z"
_DATE_PARTS = dict(zip(_JAVA.split(), "YyBbmmddHHIIMSfpaAzzzZ", strict=True))


def read_arff(text: str, path: Path, options: Options) -> Dataset:
    """Reads a Mulan, MEKA or Clus file. ``path`` is where to look for Mulan's XML."""
    relation, attributes, codes = arff_syntax.parse(text)
    names = [attribute.name for attribute in attributes]
    chosen = [i for i, attribute in enumerate(attributes) if attribute.hierarchy is not None]
    if chosen:
        Y, label_names, rules = _read_clus(codes[:, chosen], attributes[chosen[0]], options)
    else:
        chosen, rules = [i for i, attribute in enumerate(attributes) if attribute.is_output], None
        if options.follows_training_labels:
            chosen = options.label_columns(names) or []
        elif options.labels is not None or not chosen:
            chosen, rules = _label_columns(relation, names, path, options.labels)
        Y = _labels(codes[:, chosen], [attributes[i] for i in chosen])
        label_names = [names[i] for i in chosen]
    rest = sorted(set(range(len(names))) - set(chosen))
    X, feature_names = _features(codes[:, rest], [attributes[i] for i in rest])
    return Dataset(X, Y, feature_names, label_names, rules=rules)


def _read_clus(codes: Any, target: Attribute, options: Options) -> tuple[Any, list[str], Any]:
    if codes.shape[1] > 1:
        raise DataError("more than one attribute is hierarchical")
    if options.labels != target.name:
        options.refuse_labels(f"the labels are the hierarchical attribute {show(target.name)}")
    cells = sparse.csr_matrix(codes).toarray()[:, 0]
    return hierarchies.read_clus(target.hierarchy or [], list(target.codes), cells)


def _label_columns(
    relation: str, names: list[str], path: Path, labels: Labels | None
) -> tuple[list[int], Rules | None]:
    if isinstance(labels, os.PathLike) or (isinstance(labels, str) and labels.endswith(".xml")):
        return _named_in_xml(Path(labels).expanduser(), names)
    if labels is not None:
        return select(labels, names), None
    if xml := mulan.find_xml(path):
        return _named_in_xml(xml, names)
    # Weka's filters append their names and options to the relation's, and may have a -C too.
    own = re.sub(r"-weka\..*?(?=: -[Cc] |$)", "", relation, flags=re.DOTALL)
    meka = re.search(r"-C\s+(-?\d{1,9})", own) or re.search(r"[\s:]-c\s+(-?\d{1,9})", own)
    if not meka or not (count := int(meka[1])):  # MEKA writes 0 where it was told of no labels.
        raise DataError("neither an XML file beside it nor -C in @relation gives the labels", *_ASK)
    applied = set(re.findall(r"\.attribute\.(\w+)", relation.partition(meka[0])[2]))
    if moving := applied - {*_IN_PLACE.split(), *(_APPENDING.split() if count > 0 else ())}:
        raise DataError(f"the Weka filter {min(moving)} may have moved the labels since -C", *_ASK)
    return select(count, names), None


def _named_in_xml(xml: Path, names: list[str]) -> tuple[list[int], Rules | None]:
    with within(xml.name):
        listed, nested = mulan.read_labels(xml)
        # The ARFF file may spell a name in another case.
        implies = [[names[i] for i in select(pair, names)] for pair in nested]
        return sorted(select(listed, names)), hierarchies.checked_rules(implies)


def _truths(attribute: Attribute) -> list[float] | None:
    """What each value of a yes/no nominal means, in declared order. None for other attributes."""
    truths = [TRUTH[fold(value)] for value in attribute.codes if fold(value) in TRUTH]
    is_yes_no = 0 < len(set(truths)) == len(attribute.codes)
    return truths if is_yes_no else None


def _labels(codes: Any, attributes: list[Attribute]) -> np.ndarray:
    check_cells(codes.shape[0], len(attributes), "labels")
    codes, columns = sparse.csc_matrix(codes), []
    for i, attribute in enumerate(attributes):
        values = codes[:, i].toarray()[:, 0]
        with within(f"label {show(attribute.name)} is not binary"):
            if truths := _truths(attribute):
                values = np.take([*truths, np.nan], np.nan_to_num(values, nan=-1).astype(int))
            elif attribute.kind != "number":
                raise DataError(f"its values are {show_some(list(attribute.codes))}")
            columns.append(binary(values).astype(np.float16 if np.isnan(values).any() else np.int8))
    return as_labels(np.column_stack(columns)) if columns else zero_labels(codes.shape[0], 0)


def _features(codes: Any, attributes: list[Attribute]) -> tuple[Any, list[str]]:
    if any(attribute.kind == "string" for attribute in attributes):
        return _frame(codes, attributes), [attribute.name for attribute in attributes]
    columns = [_indicators(attribute) for attribute in attributes]
    names = [name for column in columns for name in column]
    wanted = np.array([code for column in columns for code in column.values()], float)
    sources = np.repeat(np.arange(len(columns)), np.array([len(c) for c in columns], int))
    if not sparse.issparse(codes):
        check_cells(len(codes), len(names), "features")
        X = codes.take(sources, axis=1)
        return np.where(np.isnan(X + wanted), X, wanted == X), names
    check_cells(int(codes.getnnz(axis=0)[sources].sum()), 1, "features")
    X = codes[:, sources]
    # An omitted entry has code 0, so that code's indicator starts at 1, and other codes subtract.
    here = wanted[X.indices]
    X.data = np.where(np.isnan(X.data + here), X.data, 1.0 * (X.data == here) - (here == 0))
    X += sparse.csr_matrix(np.ones((X.shape[0], 1))) @ sparse.csr_matrix(wanted == 0)
    return X.sorted_indices(), names


def _indicators(attribute: Attribute) -> dict[str, Any]:
    """The features that an attribute gives, each with the code it indicates (None: a number)."""
    if attribute.kind == "number":
        return {attribute.name: None}
    columns = {f"{attribute.name}={value}": code for value, code in attribute.codes.items()}
    if len(columns) != 2:
        return columns
    truths = _truths(attribute)
    return {attribute.name: truths.index(1)} if truths else dict([columns.popitem()])


def _frame(codes: Any, attributes: list[Attribute]) -> Any:
    """A file with string attributes is a table, whose text an encoder has yet to learn."""
    import pandas as pd

    check_cells(codes.shape[0], len(attributes), "features")
    codes = codes.toarray() if sparse.issparse(codes) else codes
    columns = {}
    for attribute, values in zip(attributes, codes.T, strict=True):
        words = np.array([*(_iso(word, attribute) for word in attribute.codes), np.nan], object)
        is_number = attribute.kind == "number"
        columns[attribute.name] = (
            values if is_number else words[np.nan_to_num(values, nan=-1).astype(int)]
        )
    return pd.DataFrame(columns)


def _iso(word: str, attribute: Attribute) -> str:
    """A date in a declared format as ISO 8601, in which day and month cannot be confused."""
    if not (word and attribute.date_format):
        return word
    try:
        parts = re.finditer(r"'([^']*)'|([a-zA-Z])\2*|[^'a-zA-Z]+", attribute.date_format)
        layout = "".join(
            "%" + _DATE_PARTS[part[0]] if part[2] else part[1] or part[0] for part in parts
        )
        return datetime.strptime(word, layout).isoformat().removesuffix("T00:00:00")
    except (KeyError, ValueError, re.error):
        problem = f"cannot read {show(word)} as a date of the form {show(attribute.date_format)}"
        raise DataError(f"attribute {show(attribute.name)}: {problem}") from None
