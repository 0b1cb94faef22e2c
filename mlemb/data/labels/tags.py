"""Columns whose cells each hold a row's labels: as tags, as a vector, or as scores by tag."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from mlemb.data import cells
from mlemb.data.dataset import dense_labels, listed_labels, numbered, zero_labels
from mlemb.data.errors import DataError, Option, check_labels_size, show, show_some, warn, within
from mlemb.data.labels import indicators, separators
from mlemb.data.labels.indicators import Where
from mlemb.data.options import Options
from mlemb.data.selection import MISSING, fold, unguarded

_SCORED = r"([^\s,;|:][^,;|]*?) ?(?:::?|=) ?({})(?:[\s,;|]+|$)"


class Read(NamedTuple):
    """The label matrix, the labels' names, and what a later file needs to know of the form."""

    Y: Any
    names: list[str]
    layout: dict[str, Any]
    implies: Sequence[tuple[str, str]] = ()


def read(
    columns: Sequence[Sequence[str]],
    where: Where,
    options: Options,
    separator: str | None = None,
    declared: Sequence[str] = (),
) -> Read:
    """Parses each distinct cell once, and lets the values decide the form.

    ``separator`` is the writer's, if it is known. The ``declared`` labels come first.
    """
    places: dict[str, tuple[int, int]] = {}
    for i, column in enumerate(columns):
        for row, cell in enumerate(column):
            places.setdefault(cell, (row, i))
    blanks = _blanks(list(places), options)
    filled = {cell: place for cell, place in places.items() if cell not in blanks}
    parsed, separator = _parse(filled, where, options, options.tag_separator or separator)
    if len(columns) == 1 and _are_vectors(parsed, where, options):
        return _vectors(columns[0], parsed, where, options)
    mappings = {cell: items for cell, items in parsed.items() if isinstance(items, dict)}
    if options.label_form == "tags" and _have_words(mappings.values()):
        parsed |= {cell: list(items.values()) for cell, items in mappings.items()}
    elif mappings:
        return _scores(columns[0], parsed, where, options)
    lineages, paths = _lineages(set(chain(*parsed.values())) - {""}, options)
    parsed = {c: [t for tag in tags for t in lineages.get(tag, ())] for c, tags in parsed.items()}
    # Labels that will be lined up with a training file's are copied then, so spare the array.
    Y, names, spelled = _sets(columns, parsed, declared, as_sparse="label_names" in options.like)
    # So many tags, of which most occur once, are rather identifiers or prose.
    check_labels_size(*Y.shape, is_sparse=bool(options.like) or Y.sum() >= 2 * len(names))
    _warn_of_punctuation(names, places, options)
    unknown = {"?", *blanks} if options.blank == "unknown" else {"?"}
    if unknown & places.keys():
        Y = dense_labels(Y).astype(float)
        Y[[unknown.issuperset(row) for row in zip(*columns, strict=True)]] = np.nan
    implies = [(spelled[b], spelled[a]) for each in lineages.values() for a, b in pairwise(each)]
    layout = {"tag_separator": separator, "listed_labels": bool(names or parsed)}
    return Read(Y, names, layout | ({"paths": paths} if paths else {}), implies)


def _parse(
    places: dict[str, tuple[int, int]], where: Where, options: Options, separator: str | None
) -> tuple[dict[str, Any], str | None]:
    """The tags or scores of each cell, and the separator if any cell is plain text."""
    if scores := _scored(places, options):
        return scores, None
    parsed: dict[str, Any] = dict.fromkeys(places)
    for cell in places:
        if separator != "" or re.match(r"""[\[{]+["'\]]|\[[\d, ]+\]$""", cell):
            with within(where(*places[cell])):
                parsed[cell] = cells.parse(cell)
    lists = {cell: items for cell, items in parsed.items() if items is not None}
    if separator != "" and (lists or all(cell[0] == "{" for cell in parsed)):
        parsed |= {cell: cells.single(cell) for cell in parsed if cell not in lists}
    plain = {cell: where(*places[cell]) for cell, items in parsed.items() if items is None}
    if separator is None and plain:
        known = set(map(fold, chain(options.like.get("label_names", ()), *lists.values())))
        separator = separators.guess(plain, known, options)
    split = {cell: cells.split(cell, separator) for cell in plain}
    is_guessed = separator == "," and not options.tag_separator
    parsed |= separators.rejoined(split, options) if is_guessed else split
    if options.minus_one is None and are_padded(list(parsed.values()), options):
        parsed = {cell: [tag for tag in tags if tag[0] != "-"] for cell, tags in parsed.items()}
    return parsed, separator if plain and separator else options.tag_separator


def _scored(distinct: Collection[str], options: Options) -> dict[str, dict[str, str]]:
    """The scores in ``a::0.9`` or ``a (90%)``. Only a threshold makes one of the 3 in ``a:3``."""
    if options.label_form:
        return {}
    is_asked = options.threshold is not None
    number = r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?%?" if is_asked else r"[\d.]+%|[01](?:\.\d+)?"
    item, scores = _SCORED.format(number), {}
    for cell in distinct:
        if not re.fullmatch(f"(?>{item})+", text := re.sub(r" ?\((\d[\d.]*%?)\)", r"::\1", cell)):
            return {}
        scores[cell] = dict(re.findall(item, text))
    stated = "".join(chain(*map(dict.values, scores.values())))
    return scores if is_asked or "." in stated or "%" in stated else {}


def _lineages(tags: set[str], options: Options) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Each tag's labels from the top down, and the name of every path such as ``a/b``.

    A label is named by its last step if no other has that name, and otherwise by its path.
    """
    trained = options.like.get("paths") or {}
    if not trained and not any(cells.BELOW in tag for tag in tags):
        return {tag: [tag] for tag in tags}, {}
    words = _spellings(Counter(step for tag in tags for step in tag.split(cells.BELOW)))
    steps = {tag: [words[step] for step in tag.split(cells.BELOW)] for tag in sorted(tags)}
    paths = {tag: list(accumulate(each, "{}/{}".format)) for tag, each in steps.items()}
    lasts = {
        p: s for t in steps for p, s in zip(paths[t], steps[t], strict=True) if p not in trained
    }
    counts = Counter(map(fold, [*lasts.values(), *trained.values()]))
    names = trained | {p: last if counts[fold(last)] == 1 else p for p, last in lasts.items()}
    return {tag: [names[path] for path in each] for tag, each in paths.items()}, names


def are_padded(rows: list[Any], options: Options) -> bool:
    """Whether label numbers are filled up with -1 or -100, unlike a vector that has -1."""
    if not all(re.fullmatch(r"(\d+ )*(-1 |-100 )*", " ".join([*row, ""])) for row in rows):
        return False
    ids = [[tag for tag in row if tag[0] != "-"] for row in rows if isinstance(row, list)]
    is_listed = options.label_form == "tags" or options.like.get("listed_labels")
    are_sets = len(ids) == len(rows) and all(len(set(row)) == len(row) for row in ids)
    are_ids = is_listed or set(chain(*ids)) - {"0", "1"}
    return bool(are_sets and are_ids and any(len(row) > 1 for row in rows))


def _blanks(distinct: list[str], options: Options) -> set[str]:
    """The cells that name no tag. ``NA`` may be North America, so only the caller makes it one."""
    known = set(map(fold, options.like.get("label_names", ())))
    words = {cell for cell in distinct if fold(cell) in MISSING - known} - {"", "?"}
    if words and options.blank is None and options.label_form is None:
        problem = f"{show_some(sorted(words))} may mean that a cell is empty; if so, pass "
        warn(problem, Option("blank", "no"), ", and if not, ", Option("label_form", "tags"))
    return {"", "?", *(words if options.blank else ())}


def _warn_of_punctuation(names: list[str], distinct: Collection[str], options: Options) -> None:
    # A whole cell such as "-" has had its own warning.
    settled = {*options.like.get("label_names", ()), *MISSING.intersection(distinct)}
    marks = [name for name in names if separators.is_punctuation(name) and name not in settled]
    if marks and options.label_form is None:
        problem = f"{show_some(marks)} is read as a tag; if it separates tags, pass "
        warn(problem, Option("tag_separator"), ", and if it is one, ", Option("label_form", "tags"))


def _are_vectors(parsed: dict[str, Any], where: Where, options: Options) -> bool:
    """Whether the cells have a place for each label. Label numbers do not repeat in a cell."""
    if options.label_form or not parsed:
        return options.label_form == "vector"
    rows, is_listed = list(parsed.values()), options.like.get("listed_labels")
    are_bits = all(re.fullmatch("[01]+", cell) for cell in parsed) and not is_listed
    if are_bits and any(len(cell) > 2 or cell.startswith(("00", "01")) for cell in parsed):
        problem = f"{show(max(parsed, key=len))} may be a code or a digit for each label; pass "
        choice = Option("label_form", "tags"), " or ", Option("label_form", "vector")
        raise DataError(f"{where(0, 0)}: {problem}", *choice)
    items = set(chain(*rows))
    if any(isinstance(row, dict) for row in rows) or None in map(indicators.value, items):
        return False
    repeats = [len(set(row)) < len(row) for row in rows if len(row) > 1]
    is_even = len(set(map(len, rows))) == 1 and len(rows[0]) > 1 and not is_listed
    if indicators.is_indicator(items, scores=True):
        return is_even or any(repeats)
    return 2 * sum(repeats) > len(repeats)


def _vectors(column: Sequence[str], parsed: dict[str, Any], where: Where, options: Options) -> Read:
    if all(re.fullmatch("[01]+", cell) for cell in parsed):
        # A spreadsheet drops the leading zeros.
        width = max([len(options.like.get("label_names", ())), *map(len, parsed)])
        parsed = {cell: list(cell.zfill(width)) for cell in parsed}
    width = len(next(iter(parsed.values()), "?"))
    for cell, items in parsed.items():
        if len(items) != width:
            problem = f"{len(items)} values, where another vector has {width}; for tags, pass "
            place = where(column.index(cell), 0)
            raise DataError(f"{place}: {problem}", Option("label_form", "tags"))
    columns = list(zip(*(parsed.get(cell, "?" * width) for cell in column), strict=True))
    Y = indicators.read(columns, lambda row, _: where(row, 0), options)
    return Read(Y, numbered("", width), {"unnamed_labels": True, "cell_form": "vector"})


def _scores(column: Sequence[str], parsed: dict[str, Any], where: Where, options: Options) -> Read:
    rows = {c: v if isinstance(v, dict) else dict.fromkeys(v, "1") for c, v in parsed.items()}
    spelled = _spellings(Counter(chain(*rows.values())))
    rows = {cell: {spelled[tag]: row[tag] for tag in row} for cell, row in rows.items()}
    names = sorted(set(spelled.values()), key=fold)
    check_labels_size(len(column), len(names))
    scores = {s: indicators.value(s) for row in rows.values() for s in row.values()}
    for cell, row in rows.items():
        if words := [tag for tag, score in row.items() if scores[score] is None]:
            problem = f"{show(words[0])} is {show(row[words[0]])}, not a score; in JSON, name it as"
            advice: list[str | Option] = [Option("labels", f"{options.labels}.{words[0]}")]
            if _have_words(rows.values()):
                advice += [", or if the values are tags, pass ", Option("label_form", "tags")]
            raise DataError(f"{where(column.index(cell), 0)}: {problem} ", *advice)
    if not names:
        return Read(zero_labels(len(column), 0), [], {"listed_labels": True})
    # A writer that states its noes, as spaCy does, leaves out only what it does not know.
    states_noes = 0 in scores.values() and any(cell[-1] in "}])" for cell in rows)
    rows |= {"": {}} if options.blank is None and all(c[-1] not in "}])" for c in rows) else {}
    absent = "" if states_noes else "0"
    columns = [[rows.get(c, {name: c}).get(name, absent) for c in column] for name in names]
    Y = indicators.read(columns, lambda row, _: where(row, 0), options)
    return Read(Y, names, {"cell_form": "scores", "listed_labels": not states_noes})


def _have_words(mappings: Iterable[dict[str, str]]) -> bool:
    """Whether all values are names and not scores or lists, as where identifiers map to names."""
    values = set(chain(*map(dict.values, mappings)))
    return all(indicators.value(each) is None and each[0] not in "[{" for each in values)


def _sets(
    columns: Sequence[Sequence[str]], parsed: dict[str, Any], first: Sequence[str], as_sparse: bool
) -> tuple[Any, list[str], dict[str, str]]:
    lists = [parsed.get(cell, ()) for cell in chain(*columns)]
    spelled = _spellings(Counter(chain(*lists)), first)
    order = dict.fromkeys([*first, *sorted(spelled.values(), key=fold)])
    positions = {name: i for i, name in enumerate(order)}
    rows = np.repeat(np.tile(np.arange(len(columns[0])), len(columns)), list(map(len, lists)))
    chosen = [positions[spelled[tag]] for tag in chain(*lists)]
    Y = listed_labels(rows, chosen, (len(columns[0]), len(order)), as_sparse=as_sparse)
    return Y, list(order), spelled


def _spellings(counts: Counter[str], first: Sequence[str] = ()) -> dict[str, str]:
    """Tags that differ in case or spacing are one label, named by its commonest spelling."""
    spelled, names = {name: name for name in first}, {fold(name): name for name in first}
    for tag in sorted(counts.keys() - spelled.keys(), key=lambda tag: (-counts[tag], tag)):
        spelling = unicodedata.normalize("NFC", " ".join(unguarded(tag).split()))
        spelled[tag] = names.setdefault(fold(spelling), spelling)
    return spelled
