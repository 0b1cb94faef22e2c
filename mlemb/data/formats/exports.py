"""The tables that labelling tools export: their questions, their answers and their bookkeeping.

An entry knows its tool by the columns, in whichever format they come, and gives None for another
table. The tests name the source that each was checked against.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mlemb.data.cells import as_text, literal
from mlemb.data.errors import parsing
from mlemb.data.grid import Grid, as_grid
from mlemb.data.selection import NUMBER, fold

_TASK = r"data\..*|id|meta\..*|predictions|project|(created|updated)_at"
_ANNOTATION = (
    r"id|annotat(or|ion_id)|lead_time|(created|updated)_at|agreement|history|_data_.*"
    r"|column_1|unnamed:_0"  # An index that pandas saved.
)
_RESULT = r"""\{.choices.:|\[\{.*\b(choices|taxonomy|rating|\w*labels)["']:"""
_ARGILLA = (
    r"id|_server_id|status|(inserted|updated)_at|suggestions\..*|.*\.(suggestion|responses).*"
)


def _label_studio_tasks(grid: Grid, expected: set[str]) -> Grid | None:
    """Label Studio's JSON, with or without annotations. Predictions and drafts are no answers."""
    own = {name: name[5:] for name in grid.names if name.startswith("data.")}
    key = next((name for name in ("annotations", "completions") if name in grid.names), None)
    others = [] if key else [name for name in grid.names if not re.fullmatch(_TASK, name)]
    is_tasks = not others or expected.intersection(map(fold, own.values()))
    if grid.frame is None or not own or not is_tasks or expected & {*map(fold, own)}:
        return None
    if key in expected and not any('"result":' in cell for cell in grid.column(key)):
        return None  # The user's own tags, under that name.
    tasks = [_results(each if isinstance(each, list) else []) for each in grid.frame.get(key, ())]
    questions = dict.fromkeys((name for task in tasks for each in task for name in each), "")
    answers = {q: [[as_text(each.get(q)) for each in task] for task in tasks] for q in questions}
    frame = grid.frame[[*own, *others]].rename(columns=own).assign(**questions)
    table = as_grid(frame.assign(id=grid.frame["id"]) if "id" in grid.names else frame)
    return _answered(table, answers, ["id"])


def _results(annotations: list[Any]) -> list[dict[str, Any]]:
    """The choices by question, of each annotation that counts."""
    done = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    found: list[dict[str, Any]] = []
    for annotation in [each for each in done if each.get("ground_truth")] or done:
        found.append({})
        for result in annotation.get("result") or ():
            for kind, tags in result.get("value", {}).items():
                if re.fullmatch(r"choices|taxonomy|\w*labels", kind):
                    found[-1].setdefault(result["from_name"], {"choices": []})["choices"] += tags
    return found


def _label_studio_table(grid: Grid, expected: set[str]) -> Grid | None:
    """Its CSV and JSON-MIN, which have a row for each annotation and do not mark the questions."""
    own = [fold(name).replace(" ", "_") for name in grid.names]
    if not {"id", "annotator", "annotation_id"} <= set(own):
        return None
    columns = {name: grid.cells(i) for i, name in enumerate(grid.names)}
    at, done = own.index("id"), grid.cells(own.index("annotation_id"))
    tasks = _tasks(grid.cells(at))
    bookkeeping = [grid.names[own.index(name)] for name in _matching(_ANNOTATION, own)]
    # JSON-MIN has the task's data, then its id, then the answers. CSV is sorted.
    late = grid.names[at:] if 0 < at < own.index("annotator") else []

    def is_question(name: str, cells: list[str]) -> bool:
        return (
            any(re.match(_RESULT, cell) for cell in cells)
            or any(cells[row] != cells[rows[0]] for rows in tasks for row in rows)
            or {cell for cell, is_done in zip(cells, done, strict=True) if not is_done} == {""}
            or (name in late and 2 * len(set(cells)) <= len(cells))
        )

    def answer(cell: str) -> str:
        """A lone nested choice is written as its bare path."""
        return f'{{"choices": [{cell}]}}' if cell.startswith('["') else cell

    answers = {
        name: [[answer(cells[row]) for row in rows if done[row]] for rows in tasks]
        for name, cells in columns.items()
        if name not in bookkeeping and is_question(name, cells)
    }
    # The rest of the answers are written, not chosen.
    bookkeeping += late[: own.index("annotator") - at]
    # A task without an annotation shows which columns are its own.
    unproven = (late or grid.names) if all(done) else []
    doubtful = [name for name in unproven if _may_be_answers(columns[name])]
    table = replace(grid.rows([rows[0] for rows in tasks]), doubtful=doubtful)
    return replace(table, answers=answers, bookkeeping=bookkeeping, tag_separator="")


def _may_be_answers(cells: list[str]) -> bool:
    """Whether words are left out in some rows, or chosen from a few."""
    words = [cell for cell in set(cells) if cell and not NUMBER.fullmatch(cell)]
    return bool(words) and ("" in cells or 1 < len(words) <= len(cells) / 4)


def _argilla(grid: Grid, expected: set[str]) -> Grid | None:
    """Argilla's records, nested as in its JSON or flat as on the Hub. Suggestions do not count."""
    parts = _matching(rf"(fields|metadata|vectors|responses)\..*|{_ARGILLA}", grid.names)
    is_nested = parts == grid.names and _matching(r"fields\..*", parts)
    if not (is_nested or _matching(r"_server_id|.*\.responses\.users", grid.names)):
        return None
    names, answers = list(grid.names), {}
    for i, name in enumerate(grid.names):
        if (question := re.sub(r"^responses\.|\.responses$", "", name)) != name:
            aliases = (f"responses.{question}", f"{question}.responses")
            names[i] = next((alias for alias in aliases if fold(alias) in expected), question)
            status = grid.names.index(s) if (s := f"{name}.status") in grid.names else None
            statuses = [""] * len(grid.lines) if status is None else grid.cells(status)
            answers[names[i]] = list(map(_submitted, grid.cells(i), statuses))
    bookkeeping = _matching(_ARGILLA, names)
    for i, name in enumerate(names):
        short = re.sub(r"^(fields|metadata|vectors?)\.", "", name)
        names[i] = name if short in names or fold(name) in expected else short
    return _answered(replace(grid, names=names), answers, bookkeeping)


def _submitted(responses: str, statuses: str) -> list[str]:
    given = [v if isinstance(v, dict) else {"value": v} for v in literal(responses or "[]")]
    values, own = ([each.get(key) for each in given] for key in ("value", "status"))
    pairs = zip(values, literal(statuses) or own, strict=True)
    return [as_text(v) for v, status in pairs if v is not None and status in (None, "submitted")]


def _argilla_1(grid: Grid, expected: set[str]) -> Grid | None:
    """The records for text classification of Argilla 1."""
    if not {"annotation", "annotation_agent", "prediction_agent"} <= set(grid.names):
        return None
    cells = [[cell] if cell else [] for cell in grid.column("annotation")]
    inputs = "text" if "text" in grid.names and all(grid.column("text")) else "inputs"
    bookkeeping = _matching(rf"(?!{inputs}|metadata).*", grid.names)
    return _answered(grid, {"annotation": cells}, bookkeeping)


def _argilla_feedback(grid: Grid, expected: set[str]) -> Grid | None:
    """The ``FeedbackDataset`` of Argilla 1, as on the Hub."""
    names = set(grid.names)
    questions = [name for name in grid.names if f"{name}-suggestion" in names]
    if not questions or "external_id" not in names:
        return None
    answers = {q: [_submitted(cell, "") for cell in grid.column(q)] for q in questions}
    return _answered(grid, answers, _matching(r".*-suggestion.*|external_id|metadata", grid.names))


def _doccano(grid: Grid, expected: set[str]) -> Grid | None:
    """The CSV and JSON of doccano, where an example that nobody has seen has no labels either."""
    names = set(grid.names)
    is_recent = {"id", "label", "Comments"} <= names and names & {"text", "data", "filename"}
    if not (is_recent or grid.names[:3] == ["id", "data", "label"]):
        return None
    cells = grid.column("label")
    answers = {"label": [["" if cell == "[]" else cell] for cell in cells]}
    # Any table may have these names, so only its own separator is taken on trust.
    separator = "#" if re.search(r"\w#\w", " ".join(cells)) else None
    return replace(grid, answers=answers, bookkeeping=["id", "Comments"], tag_separator=separator)


def _early_doccano(grid: Grid, expected: set[str]) -> Grid | None:
    """Up to 1.2 an annotation is one user's one label: an item of a list, or a row of CSV."""
    if not {"id", "text", "annotation_approver"} <= set(grid.names):
        return None
    own = _matching(r"id|annotation_approver|comment_count|user|(created|updated)_at", grid.names)
    if "annotations" in grid.names:
        name, tasks = "annotations", [literal(c or "[]") for c in grid.column("annotations")]
    elif {"label", "user"} <= set(grid.names):
        labels, users, rows = grid.column("label"), grid.column("user"), _tasks(grid.column("id"))
        name, tasks = "label", [[{"label": labels[i], "user": users[i]} for i in r] for r in rows]
        grid = grid.rows([first for first, *_ in rows])
    else:
        return replace(grid, bookkeeping=own)

    def by_user(task: list[Any]) -> list[str]:
        users = _tasks([str(each["user"]) for each in task])
        return [json.dumps([task[i]["label"] for i in places]) for places in users] or [""]

    return _answered(grid, {name: list(map(by_user, tasks))}, own)


def _prodigy(grid: Grid, expected: set[str]) -> Grid | None:
    """Prodigy's rows, each with a text's accepted options, or with a verdict on one label."""
    name = next((name for name in ("accept", "label") if name in grid.names), None)
    if not name or not {"_input_hash", "answer"} <= set(grid.names):
        return None
    cells, verdicts, tasks = (
        grid.column(name),
        grid.column("answer"),
        _tasks(grid.column("_input_hash")),
    )

    def answers(rows: list[int]) -> list[str]:
        if name == "accept":
            return [cells[i] for i in rows if verdicts[i] == "accept"]
        judged = [i for i in rows if verdicts[i] != "ignore"]
        scores = [{"name": cells[i], "score": int(verdicts[i] == "accept")} for i in judged]
        return [json.dumps(scores)] if scores else []

    own = _matching(
        r"_.*|answer|options|config\..*|score|priority|meta\.score|spans|tokens", grid.names
    )
    return _answered(grid.rows([rows[0] for rows in tasks]), {name: list(map(answers, tasks))}, own)


def _spacy(grid: Grid, expected: set[str]) -> Grid | None:
    """The JSON of spaCy's ``Doc.to_json``, and its training JSON, where a paragraph is a text."""
    if {"text", "tokens"} <= set(grid.names) and _matching(r"cats(\..*)?|ents|sents", grid.names):
        return replace(grid, bookkeeping=_matching(r"tokens|ents|sents|spans\..*", grid.names))
    if grid.frame is None or grid.names != ["id", "paragraphs"]:
        return None
    rows = []
    for each in (paragraph for document in grid.frame["paragraphs"] for paragraph in document):
        words = (token["orth"] for sentence in each["sentences"] for token in sentence["tokens"])
        rows.append({"text": each.get("raw") or " ".join(words), "cats": each.get("cats")})
    return as_grid(type(grid.frame)(rows))


_TOOLS = [
    ("Label Studio", _label_studio_tasks),
    ("Label Studio", _label_studio_table),
    ("Argilla", _argilla),
    ("Argilla", _argilla_1),
    ("Argilla", _argilla_feedback),
    ("doccano", _doccano),
    ("doccano", _early_doccano),
    ("Prodigy", _prodigy),
    ("spaCy", _spacy),
]


def recognised(grid: Grid, expected: set[str]) -> Grid:
    """The table as its tool meant it. ``expected`` has the folded names that the caller uses."""
    for tool, entry in _TOOLS:
        with parsing(tool):
            if found := entry(grid, expected):
                return replace(found, tool=tool, classes=grid.classes)
    return grid


def class_labels(metadata: Mapping[bytes, bytes]) -> dict[str, list[str]]:
    """The names for each column of Hugging Face's ``ClassLabel``, or of lists of it."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    inner = {k: v[0] if isinstance(v, list) else v.get("feature", v) for k, v in features.items()}
    kinds = {name: each for name, each in inner.items() if isinstance(each, dict)}
    return {
        k: list(map(str, v["names"])) for k, v in kinds.items() if v.get("_type") == "ClassLabel"
    }


def _answered(grid: Grid, answers: dict[str, list[list[str]]], bookkeeping: list[str]) -> Grid:
    """A tool's plain answer is one tag. Without answers, any tags are the user's own."""
    separator = "" if answers else None
    return replace(grid, answers=answers, bookkeeping=bookkeeping, tag_separator=separator)


def _tasks(ids: list[str]) -> list[list[int]]:
    """The rows of each task."""
    found: dict[str | int, list[int]] = {}
    for row, task in enumerate(ids):
        found.setdefault(task or row, []).append(row)
    return list(found.values())


def _matching(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name)]
