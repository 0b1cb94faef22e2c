"""Mulan's XML file, which names the labels of an ARFF file, and files of rules."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from mlemb.data.errors import DataError, parsing, show_some, within
from mlemb.data.formats.files import decode, joined, read_chunks, stem
from mlemb.data.labels.hierarchies import checked_rules
from mlemb.rules import Rules


def find_xml(arff: Path) -> Path | None:
    """The XML file beside ``arff``: for ``a-train.arff``, ``a-train.xml`` or else ``a.xml``."""
    beside = {
        stem(path).lower(): path
        for path in sorted(arff.parent.glob("*.[xX][mM][lL]*"), reverse=True)
        if re.search(r"\.xml(\.gz|\.bz2|\.xz)?$", path.name.lower())
    }
    name = stem(arff).lower()
    ends = [len(name), *reversed([match.start() for match in re.finditer(r"[-_. ]", name)])]
    return next((beside[name[:end]] for end in ends if name[:end] in beside), None)


def read_labels(path: Path) -> tuple[list[str], list[tuple[str, str]]]:
    """The names of all ``label`` elements, and each nested one beside the one it stands in."""
    with parsing("XML"):  # Expat limits how far entities may expand.
        labels = ElementTree.fromstring(joined(read_chunks(path))).findall(".//{*}label[@name]")
    if not labels:
        raise DataError('it holds no <label name="..."> element')
    nested = [(child, each) for each in labels for child in each.iterfind("{*}label[@name]")]
    names = {label: label.attrib["name"] for label in labels}
    return list(names.values()), [(names[child], names[parent]) for child, parent in nested]


def read_rules(path: str | os.PathLike[str]) -> Rules:
    """Reads ``mlemb.Rules`` from TOML with the keys ``implies`` and ``excludes``, or Mulan's XML.

    Raises:
        DataError: If the file is damaged, holds no rule, or its rules contradict each other.
    """
    path = Path(path).expanduser()
    with within(path.name), parsing("TOML"):
        text = decode(joined(read_chunks(path)))
        is_xml = text.lstrip().startswith("<")
        content: Any = {"implies": read_labels(path)[1]} if is_xml else tomllib.loads(text)
        if unknown := sorted(set(content) - {"implies", "excludes"}):
            raise DataError(f"expected the keys implies and excludes, not {show_some(unknown)}")
        if (rules := checked_rules(**content)) is None:
            raise DataError("it holds no rule")
        return rules
