"""An evaluation as people read it: on a screen, or as a web page that needs no other file."""

from importlib.resources import files
from string import Template
from typing import Any

from mlemb.workflows import escaping, tables

_FEW_LABELS, _SHOWN_CELLS, _SHOWN_CHARACTERS = 10, 8, 300
_PROMISES = {
    "precision": ("precision of the accepted", "higher"),
    "recall": ("recall of the not rejected", "higher"),
    "referred": ("share referred", "lower"),
}


def as_text(found: dict[str, Any], format: str, everything: bool) -> str:
    """The summary and the labels that cost most, or else ``everything``."""
    parts = [_intro(found), _summary(found, format), _ranking(found, format)]
    if everything:
        parts += [_bands(found, format), tables.records(found["confusions"], format, 2)]
    return "\n\n".join(filter(None, [*parts, *_labels(found, format, everything, "--all")]))


def as_page(found: dict[str, Any], title: str) -> str:
    """HTML with every figure. It runs no script and loads nothing."""
    parts = {
        "intro": _intro(found),
        "summary": _summary(found, "html"),
        "ranking": _ranking(found, "html"),
        "calibration": _plot(found["calibration"]) if "calibration" in found else "",
        "bands": _bands(found, "html"),
        "labels": _labels(found, "html", False)[1],
        "all_labels": _labels(found, "html", True)[1],
        "confusions": tables.records(found["confusions"], "html", 2),
        "rows": tables.records([*map(_row, found["worst_rows"])], "html", 4),
    }
    page = Template(files(__package__).joinpath("report.html").read_text("utf-8"))
    names = {"title": escaping.html(title), "cost": escaping.html(found["row_cost"])}
    parts["intro"] = escaping.html(parts["intro"])
    return page.substitute({k: v or '<p class="none"></p>' for k, v in parts.items()} | names)


def _intro(found: dict[str, Any]) -> str:
    aim = f", predicted for the cost {found['predicted_for']}" if found["predicted_for"] else ""
    return f"{found['n_rows']:,} rows with known labels{aim}."


def _summary(found: dict[str, Any], format: str) -> str:
    rows = [
        (
            name + end,
            better,
            *(tables.number(of[key][name], 4) for of in (found, found["baseline"])),
        )
        for key, end, better in [("costs", " loss", "lower"), ("metrics", "", "higher")]
        for name in found[key]
    ]
    rows += [(*_PROMISES[k], tables.number(v, 4), "") for k, v in found.get("triage", {}).items()]
    header = ["measure", "better", "this model", "commonest labels"]
    return tables.render(header, rows, format, text_columns=2)


def _ranking(found: dict[str, Any], format: str) -> str:
    rows: dict[str, dict[str, Any]] = {}
    for key, value in found["ranking"].items():
        name, k = key.split("@")
        rows.setdefault(name, {"best scored labels": name})[f"top {k}"] = value
    return tables.records([*rows.values()], format)


def _bands(found: dict[str, Any], format: str) -> str:
    if not (bands := found.get("by_frequency")):
        return ""
    header = ["labels with", *(f"{band['training_rows']} training rows" for band in bands)]
    rows = ([key, *(tables.cell(band[key]) for band in bands)] for key in [*bands[0]][1:])
    return tables.render(header, rows, format)


def _labels(found: dict[str, Any], format: str, everything: bool, rest: str = "") -> list[str]:
    """A heading and a table. The costliest come first."""
    labels = sorted(found["labels"], key=lambda each: -each["cost"])
    shown = labels if everything else labels[:_FEW_LABELS]
    which = f"The {len(shown)} of {len(labels):,} labels that cost most ({rest} has the rest)"
    which = which if len(shown) < len(labels) else "Labels"
    heading = f"{which}, with their part of the {found['row_cost']} loss:"
    return [heading, tables.records(shown, format)]


def _row(row: dict[str, Any]) -> dict[str, Any]:
    """Of a wide table the longest cells are shown, since those tell most about a row."""
    cells = {name: " ".join(text.split()) for name, text in row["cells"].items() if text}
    kept = sorted(cells, key=lambda name: -len(cells[name]))[:_SHOWN_CELLS]
    content = " · ".join(f"{k}: {_cut(text)}" for k, text in cells.items() if k in kept)
    sets = {key: ", ".join(row[key]) or "—" for key in ("true", "predicted")}
    return {"row": row["row"], "content": content} | sets | {"cost": row["cost"]}


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"


def _plot(bins: list[dict[str, Any]]) -> str:
    """A reliability diagram in SVG, on a square of 300 units, beside its numbers."""
    points = [(300 * each["probability"], 300 - 300 * each["true"]) for each in bins]
    marks = [
        f'<path class="grid" d="M0 {at}H300M{at} 0V300"/><text x="{at}" y="318">{at / 300:g}</text>'
        f'<text x="-18" y="{304 - at}">{at / 300:g}</text>'
        for at in range(0, 301, 60)
    ]
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    marks += ['<path class="ideal" d="M0 300L300 0"/>', f'<polyline points="{line}"/>']
    marks += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4"/>' for x, y in points]
    marks += ['<text x="150" y="340">Predicted probability</text>']
    marks += ['<text transform="rotate(-90)" x="-150" y="-40">Share that are true</text>']
    rows = [dict(zip(("probability", "true", "labels"), b.values(), strict=True)) for b in bins]
    return f'<svg viewBox="-55 -10 370 360">{"".join(marks)}</svg>{tables.records(rows, "html", 0)}'
