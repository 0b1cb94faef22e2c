"""Finding the column names among titles, comments and further rows of names."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise, takewhile, zip_longest

from mlemb.data.errors import DataError, Option, warn
from mlemb.data.options import Options
from mlemb.data.selection import NUMBER, fold

Row = tuple[int, list[str]]
"""A line number and the cells that start on that line. A blank row has none."""

COMMENT = r"#(?:#|\s(?!of\b)|\w+: )"
"""How a comment starts, unlike ``#id``, a hashtag or ``# of rooms``."""

_URI = re.compile(r"<?https?://", re.IGNORECASE)
_NO_NAME = ("", "Response", "Open-Ended Response")  # In SurveyMonkey's second row.
_QUALTRICS = {("StartDate", "Start Date"), ("ResponseId", "Response ID")}


def find(sample: list[Row], options: Options) -> Row:
    """The header's last line and its names, from a table's first rows that are not blank."""
    expected = options.expected_names
    if options.header:
        return sample[0][0], _from_the_right(sample[0][1], [cells for _, cells in sample[1:]])
    sample = _without_comments(sample, expected, has_header=options.header is None)
    rows = [cells for _, cells in sample]
    trained = options.like.get("feature_names") and options.tag_columns
    was_bare = trained and all(re.fullmatch(r"column \d+", name) for name in expected)
    if options.header == 0 or (was_bare and not _matches(rows[0], expected)):
        return sample[0][0] - 1, [""] * len(rows[0])
    for (_, upper), (line, lower) in pairwise(sample[:4]):
        names = _of_two_rows(upper, lower)
        is_marked = not set(_NO_NAME[1:]).isdisjoint(lower)
        if names and (is_marked or _matches(names, expected) >= _matches(upper, expected)):
            return line, names
    if len(rows) > 2 and rows[2][0].startswith('{"ImportId"'):  # Qualtrics writes three rows.
        return sample[2][0], rows[0]
    if len(rows) > 1 and _are_questions(list(zip(*rows[:2], strict=False))):  # Or two.
        return sample[1][0], rows[0]
    at = _find_header(sample, expected)
    line, header = sample[at]
    body = [cells for cells in rows[at + 1 :] if cells != header]
    has_uris = any(all(map(_URI.match, cells)) for cells in zip(header, *body[:1], strict=False))
    if has_uris and not _matches(header, expected):
        return line - 1, [""] * len(header)
    columns = zip(*body, strict=False)
    if body and (_looks_like_data(header, body[0]) or any(map(_holds_tags, header, columns))):
        choice = Option("header", 0), " if the file has no header, else ", Option("header", line)
        raise DataError(f"line {line} looks like data; pass ", *choice)
    return line, _from_the_right(header, body)


def is_name(cell: str) -> bool:
    """Whether a header's cell is neither a gap nor what pandas saves in one."""
    return not re.fullmatch(r"(Unnamed: \d+)?", cell)


def _are_questions(pairs: list[tuple[str, ...]]) -> bool:
    """Whether a survey's second row spells out the codes in its first."""
    asked = sum(bool(re.match(r"Q\d", a) and re.search(r"\w\?", b)) for a, b in pairs)
    return 2 * asked > len(pairs) or not _QUALTRICS.isdisjoint(pairs)


def _matches(cells: list[str], expected: set[str]) -> int:
    return len(expected.intersection(map(fold, cells)))


def _without_comments(sample: list[Row], expected: set[str], has_header: bool) -> list[Row]:
    """The last of the leading comments stays if it has a row's width and no header follows."""

    def is_comment(row: Row) -> bool:
        is_short = len(row[1]) == 1 < len(sample[-1][1])
        return bool(re.match("#" if is_short else COMMENT, row[1][0]))

    comments = list(takewhile(is_comment, sample[:-1]))
    (_, first), *below = rest = sample[len(comments) :]
    if not comments or sum(map(bool, comments[-1][1])) < max(sum(map(bool, first)), 2):
        return rest
    if not has_header:
        return sample
    line, (name, *others) = comments[-1]
    is_named = _is_all_words(first) and not all(_is_all_words(cells) for _, cells in below[:2])
    if is_named or _matches(first, expected):
        return rest
    return [(line, [name if fold(name) in expected else name.lstrip("# "), *others]), *rest]


def _of_two_rows(upper: list[str], lower: list[str]) -> list[str] | None:
    """The names where a heading stands over several columns, as a question over its options."""
    upper = [name if is_name(name) else "" for name in upper]
    pairs = list(zip_longest(upper, lower, fillvalue=""))
    has_options = any(below and not above for above, below in pairs) and _is_all_words(lower)
    first = next(pair for pair in [*pairs, ("", "?")] if any(pair))
    is_headed = first[1] in ("", first[0]) and sum(map(bool, upper)) > 1 and _is_all_words(upper)
    if not is_headed or not (has_options or set(lower) <= set(_NO_NAME)):
        return None
    names, heading = [], ""
    for above, below in pairs:
        heading = above or heading
        option = f"{heading} - {below}" if lower.count(below) > 1 else below
        names.append(above if below in _NO_NAME else option)
    return names


def _from_the_right(header: list[str], body: list[list[str]]) -> list[str]:
    """R and others write no name for a first column of row names."""
    width = len(header) + (header[-1] != "")
    is_short = all(header[: width - 1]) and {len(cells) for cells in body} == {width}
    if not is_short or not 1 < len(body) == len({cells[0] for cells in body}) or width < 2:
        return header
    before, last = ({cells[i] for cells in body} for i in (-2, -1))
    if last == {""} or (before & last and _is_all_words(last)):  # Or else a row's second tag.
        return header
    if not header[-1]:
        if "" not in last:
            warn("the last column has no name; if it is the first, move the names right")
        return header
    # Row names stand out by counting the rows, or as the only words.
    is_counted = [cells[0] for cells in body] == [str(i + 1) for i in range(len(body))]
    are_numbers = [all(map(NUMBER.fullmatch, column)) for column in zip(*body, strict=True)]
    is_id = re.search(r"(?i)(^|[\W_])(id|no?|nr|row|index)$", header[0])
    if not ((is_counted and not is_id) or (all(are_numbers[1:]) and not are_numbers[0])):
        warn("one column has no name, and is taken to be the first; if it is the last, name it")
    return ["", *header]


def _find_header(sample: list[Row], expected: set[str]) -> int:
    filled = [{i for i, cell in enumerate(cells) if cell} for _, cells in sample]
    if len(filled[0]) > 1 and _matches(sample[0][1], expected) and _is_all_words(sample[0][1]):
        return 0
    # A title fills a cell or two; a header names most of the columns that the data use.
    shortest = min((len(cells) for _, cells in sample[len(sample) // 2 :] if cells[2:]), default=2)
    used = set().union(*filled[len(filled) // 2 :]) & set(range(shortest))
    # A saved index leaves the first name blank.
    wide = [i for i, row in enumerate(filled) if 2 * len((row | {0}) & used) > len(used)] or [0]
    if len(used) == 2 and len(sample[wide[0]][1]) < 2:
        wide = wide[1:] or wide
    matches = [_matches(sample[i][1], expected) for i in wide[:10]]
    first_full = next((i for i in wide if used - {0} <= filled[i]), wide[0])
    if matches[0]:
        return wide[0]
    if any(matches) and _is_all_words(sample[best := wide[matches.index(max(matches))]][1]):
        return best
    # A row of notes or of group headings leaves gaps that the header below it fills.
    below = chain.from_iterable(cells for _, cells in sample[first_full + 1 : first_full + 3])
    is_header = _is_all_words(sample[first_full][1]) and not _is_all_words(below)
    return first_full if is_header else wide[0]


def _is_all_words(cells: Iterable[str]) -> bool:
    return not any(map(NUMBER.fullmatch, cells))


def _looks_like_data(cells: list[str], below: list[str]) -> bool:
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    if not numbers or len(numbers) < sum(1 for cell in below if NUMBER.fullmatch(cell)):
        return False
    # Years and column numbers are names.
    is_counting = len(numbers) > 1 and all(
        re.fullmatch(r"[0-9]{1,9} [0-9]{1,9}", f"{a} {b}") and int(b) == int(a) + 1
        for a, b in pairwise(numbers)
    )
    return not is_counting


def _holds_tags(name: str, column: Sequence[str]) -> bool:
    """Whether a would-be name is a list of numbers, or is made of the tags below it."""
    if re.fullmatch(r"\[?\d+(?:(?:[,|;] ?|::[01]\.)\d+)+\]?", name):
        return True
    if any(f'"{name}":' in cell for cell in column):  # A key of JSON is no tag.
        return False
    own, below = (set(re.findall(r"[^\s,|;'\"[\]]+", text)) for text in (name, " ".join(column)))
    whole = set(re.split(r"\s*[,|;'\"[\]]\s*", ",".join(column)))
    return len(below) > 1 and own <= below and bool(own & whole) and not NUMBER.fullmatch(name)
