"""Telling what separates the tags in a cell."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import chain, pairwise
from string import punctuation
from unicodedata import category

from mlemb.data.cells import ENCLOSED
from mlemb.data.errors import DataError, Option, show, warn
from mlemb.data.options import Options
from mlemb.data.selection import MISSING, fold

_SURE = ",|;\t\n"
_WIDE = "｜；，、"
# Tags often contain these, alone or in runs, so a warning only names them.
_NAMED = "_/+&:>\\•·・／\xa0\u3000"
_RUN = re.compile(r"(?<=\w)[-/+&:~<>=*^\\]{2,}+(?=\w)|(?<=[^\W_])__++(?=\w)")
_MOST_MARKS, _MOST_RATINGS = 4, 12
_DEGREE = re.compile(
    r"(?i)(very|strongly|somewhat|slightly|extremely|moderately|fairly|quite|mostly|not) \w"
)


def guess(plain: dict[str, str], known: set[str], options: Options) -> str | None:
    """The separator, or None, for distinct cells of plain text, each with its place.

    ``known`` has folded tags that are whole.
    """
    enclosed = re.compile(rf'"[^"]*"|{ENCLOSED.pattern}')
    bare = {enclosed.sub("tag", cell): cell for cell in plain if fold(cell) not in known}
    trained = options.like.get("tag_separator")
    if trained and any(trained in text for text in bare):
        return trained
    examples = {mark: _first_with(mark, bare) for mark in _SURE}
    found = [(mark, cell) for mark, cell in examples.items() if cell]
    if len(found) > 1:  # Then a line break or a tab only lays a long cell out.
        found = [(mark, cell) for mark, cell in found if not mark.isspace()] or found[:1]
    if len(found) == 2 and found[0][0] == "," and _has_commas_within(found[1][0], bare, known):
        found = found[1:]
    if len(found) > 1:
        (first, _), (second, cell) = found[:2]
        problem = f"tags may be separated by {first!r} or by {second!r}, as in {show(cell)}"
        raise DataError(f"{plain[cell]}: {problem}; choose with ", Option("tag_separator"))
    wide = [(mark, cell) for mark in _WIDE if (cell := _first_with(mark, bare))]
    found = found + wide if found and not found[0][0].isspace() else wide or found
    if len(found) > 1 and options.label_form is None:
        _warn_of(*found[1], f"is split at {found[0][0]!r} only; to split it otherwise")
    return found[0][0] if found else _doubtful(bare, known, options)


def rejoined(rows: dict[str, list[str]], options: Options) -> dict[str, list[str]]:
    """Cells that were split at commas, with options such as ``Film, TV`` put together again.

    A form does not quote them. A later file has those that its training file had.
    """
    known = set(map(fold, options.like.get("label_names", ())))
    pairs = {pair for name in known for pair in pairwise(name.split(", ")) if {*pair} - known}
    if not options.like and (found := _inseparable(rows)):
        pairs = {(fold(a), fold(b)) for a, b in found}
        if options.label_form is None:
            problem = f"{show(', '.join(found[0]))} is read as one tag, as its parts never stand "
            choice = Option("tag_separator", ","), ", and if not, ", Option("label_form", "tags")
            warn(problem, "apart; if it is several, pass ", *choice)

    def join(row: list[str]) -> list[str]:
        tags = row[:1]
        for a, b in pairwise(row):
            tags.append(f"{tags.pop()}, {b}" if (fold(a), fold(b)) in pairs else b)
        return tags

    return {cell: join(row) for cell, row in rows.items()} if pairs else rows


def _inseparable(rows: dict[str, list[str]]) -> list[tuple[str, str]]:
    """Neighbours that are in many cells and only together, or of which one continues a phrase."""
    tags = Counter(chain(*rows.values()))
    pairs = Counter(p for cell, row in rows.items() for p in pairwise(row) if ", ".join(p) in cell)
    firsts = {row[0] for row in rows.values() if row}
    has_capitals, whole = not any(tag[0].islower() for tag in firsts), set(map(fold, firsts))
    lasts, continued = {row[-1] for row in rows.values() if row}, Counter[str]()
    for (a, b), count in pairs.items():
        if has_capitals and a not in lasts and b.split()[0].islower() and fold(b) not in whole:
            continued[a] += count if tags[a] > 1 or " " in b or fold(a) in ("yes", "no") else 0
    often = max(3, len(rows) / 20)
    return [
        (a, b)
        for (a, b), count in pairs.items()
        if 2 * continued[a] > tags[a] or (tags[a] == tags[b] == count >= often and b[0].isalpha())
    ]


def _has_commas_within(mark: str, bare: dict[str, str], known: set[str]) -> bool:
    """Whether another mark clearly separates tags, none of which is part of one with a comma."""
    tags = {fold(tag) for text in bare for tag in text.split(mark)}
    parts = {fold(part) for tag in tags if "," in tag for part in tag.split(",")}
    return _evidence(mark, bare, known)[0] and tags.isdisjoint(parts)


def is_punctuation(text: str) -> bool:
    """Whether text has only marks and signs. An emoji is neither."""
    return all(c in punctuation or category(c).startswith(("P", "Sm")) for c in text)


def _first_with(mark: str, bare: dict[str, str]) -> str:
    return next((cell for text, cell in bare.items() if mark in text), "")


def _doubtful(bare: dict[str, str], known: set[str], options: Options) -> str | None:
    """A mark whose pieces recur, alone and in other company, as tags do."""
    text = "\n".join(bare)
    doubts: list[tuple[str, str]] = []
    joiners = _joiners([cell.split() for cell in bare])
    runs = [run for run, _ in Counter(_RUN.findall(text)).most_common(_MOST_MARKS)]
    taken = ["#", "~", *(mark for mark in joiners if mark == " and " or _is_spaced_sign(mark))]
    for mark in dict.fromkeys([*taken, *joiners, " ", *runs, *_NAMED]):
        if mark not in text or (mark == " " and _is_scale(bare)):
            continue
        if mark == "#" and len(re.findall(r"\w#(?!\w)", text)) > len(re.findall(r"#\w", text)):
            continue  # It ends a word, as in c#.
        is_clear, is_likely, example = _evidence(mark, bare, known)
        # A space must not be taken where it only stands around the real separator.
        if is_clear and (mark in taken or (mark == " " and not {*joiners} & dict(doubts).keys())):
            return mark
        is_telling = mark in joiners and (mark in taken or is_punctuation(mark.strip()))
        is_telling |= mark in ("#", "~") and bool(re.search(rf"\w{mark}\w", text))
        if example and (is_clear or is_likely or is_telling):
            doubts.append((mark, example))
    if doubts and options.label_form is None:
        _warn_of(*doubts[0], "is read as one tag; if it is several")
    return None


def _is_scale(cells: Collection[str]) -> bool:
    """Whether the cells are a few ratings, such as ``Agree`` and ``Strongly agree``."""
    return len(cells) <= _MOST_RATINGS and any(map(_DEGREE.match, cells))


def _is_spaced_sign(mark: str) -> bool:
    return mark != mark.strip() and is_punctuation(mark.strip())


def _joiners(rows: list[list[str]]) -> list[str]:
    """What stands between spaces and may join tags: a sign, "and", or a word in most cells."""
    rows = [row for row in rows if row and fold(" ".join(row)) not in MISSING]
    ends = {word for row in rows for word in (row[0], row[-1])}
    inner = Counter(word for row in rows for word in dict.fromkeys(row[1:-1]))
    half = sum(len(row) > 1 for row in rows) / 2
    return [
        word if word in ends else f" {word} "
        for word, count in inner.most_common()
        if is_punctuation(word) or (word not in ends and (fold(word) == "and" or count > half))
    ][:_MOST_MARKS]


def _evidence(mark: str, bare: dict[str, str], known: set[str]) -> tuple[bool, bool, str]:
    """Whether it is clear, and whether likely, that a mark separates, and a cell that it splits."""

    def split(text: str) -> tuple[str, ...]:
        return tuple(filter(None, map(fold, text.split(mark))))

    cells = {split(text): cell for text, cell in bare.items()}
    if not (joined := [row for row in cells if len(row) > 1]):
        return False, False, ""
    rows = {*cells, *map(split, known)}
    counts = Counter(piece for row in rows for piece in set(row))
    pieces = {piece for row in joined for piece in row}
    alone = sum((piece,) in rows for piece in pieces)
    recurring = sum(counts[piece] > 1 for piece in pieces)
    are_sets = len({len(row) for row in rows}) > 1 and len(joined) > 1
    is_clear = are_sets and (recurring >= 0.9 * len(pieces) or len(rows) >= 2 * len(counts))
    is_clear |= all(piece.isdigit() or piece in known for piece in pieces) and mark == " "
    is_clear |= mark == "#" and (alone > 0 or all(text.startswith("#") for text in bare))
    # A capital at the start alone marks a phrase, in any language.
    is_clear &= not (mark == " " and all(t[0].isupper() and t == t.capitalize() for t in bare))
    is_common = len(joined) > max(len(rows) / 2, 20) and recurring > 0
    is_likely = is_common or 3 * (recurring if mark == " " else alone) >= len(pieces)
    return is_clear, is_likely or (mark == "#" and recurring > 0), cells[min(joined)]


def _warn_of(mark: str, cell: str, problem: str) -> None:
    choice = Option("tag_separator", mark), ", and if not, ", Option("label_form", "tags")
    warn(f"{show(cell)} {problem}, pass ", *choice)
