"""Mulan's XML file, which names the labels of an ARFF file."""

import re
from pathlib import Path
from xml.parsers import expat

from mlemb.data.errors import DataError
from mlemb.data.files import read_bytes, stem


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


def read_label_names(path: Path) -> list[str]:
    """The names of all ``label`` elements, at any depth."""
    names = []

    def on_element(tag: str, attributes: dict[str, str]) -> None:
        if tag.rpartition(":")[2] == "label" and "name" in attributes:
            names.append(attributes["name"])

    def on_entity(*_: object) -> None:
        raise DataError("XML entity declarations are refused, since they can expand without limit")

    parser = expat.ParserCreate()
    parser.StartElementHandler = on_element
    parser.EntityDeclHandler = on_entity
    try:
        parser.Parse(read_bytes(path), True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise DataError(f"{path.name}: {error}") from error
    if not names:
        raise DataError(f'{path.name} holds no <label name="..."> element')
    return names
