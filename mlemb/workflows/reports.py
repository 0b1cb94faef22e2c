"""An evaluation as people read it: on a screen, or as a web page that needs no other file."""

from importlib.resources import files
from string import Template
from typing import Any

from mlemb.workflows import escaping, tables

_FEW_LABELS, _SHOWN_CELLS, _SHOWN_CHARACTERS = 10, 5, 300
_PROMISES = {
    "precision": ("precision of the accepted", "higher"),
    "recall": ("recall of the not rejected", "higher"),
    "referred": ("share referred", "lower"),
}


def as_text(found: dict[str, Any], format: str, everything: bool) -> str:
    """The summary and the labels that cost most, or else ``everything``."""
    parts = [_intro(found), _summary(found, format), _ranking(found, format)]
    labels = _labels(found)
    if everything:
        parts += [_bands(found, format), tables.records(found["confusions"], format, 2)]
    elif len(labels) > _FEW_LABELS:
        parts += [
            f"The {_FEW_LABELS} of {len(labels):,} labels that cost most; --all has the rest."
        ]
    parts += [tables.records(labels if everything else labels[:_FEW_LABELS], format)]
    return "\n\n".join(filter(None, parts))


def as_page(found: dict[str, Any], title: str) -> str:
    """HTML with every figure. It runs no script and loads nothing."""
    texts = {"title": title, "intro": _intro(found), "cost": found["row_cost"]}
    parts = {name: escaping.html(text) for name, text in texts.items()} | {
        "summary": _summary(found, "html"),
        "ranking": _ranking(found, "html"),
        "calibration": _plot(found["calibration"]) if "calibration" in found else "",
        "bands": _bands(found, "html"),
        "labels": tables.records(_labels(found)[:_FEW_LABELS], "html"),
        "all_labels": tables.records(_labels(found), "html"),
        "confusions": tables.records(found["confusions"], "html", 2),
        "rows": tables.records([*map(_row, found["worst_rows"])], "html", 4),
    }
    return Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(parts)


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
    header = ["training rows of a label", *(band["training_rows"] for band in bands)]
    rows = ([key, *(tables.cell(band[key]) for band in bands)] for key in [*bands[0]][1:])
    return tables.render(header, rows, format)


def _labels(found: dict[str, Any]) -> list[dict[str, Any]]:
    return sorted(found["labels"], key=lambda each: -each["cost"])


def _row(row: dict[str, Any]) -> dict[str, Any]:
    """Of a wide table the longest cells are shown, since those tell most about a row."""
    cells = {name: " ".join(text.split()) for name, text in row["cells"].items() if text}
    kept = sorted(cells, key=lambda name: -len(cells[name]))[:_SHOWN_CELLS]
    content = " · ".join(f"{k}: {_cut(text)}" for k, text in cells.items() if k in kept)
    sets = {key: " | ".join(row[key]) or "—" for key in ("true", "predicted")}
    return {"row": row["row"], "content": content} | sets | {"cost": row["cost"]}


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"


def _plot(bins: list[dict[str, Any]]) -> str:
    """A reliability diagram in SVG, on a square of 300 units, beside its numbers."""
    dots = [(300 * b["probability"], 300 - 300 * b["true"], len(str(b["n"]))) for b in bins]
    marks = [
        f'<path class="grid" d="M0 {at}H300M{at} 0V300"/><text x="{at}" y="318">{at / 300:g}</text>'
        f'<text x="-18" y="{304 - at}">{at / 300:g}</text>'
        for at in range(0, 301, 60)
    ]
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y, _ in dots)
    marks += ['<path class="ideal" d="M0 300L300 0"/>', f'<polyline points="{line}"/>']
    marks += [
        f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{1.7 * digits:.1f}"/>' for x, y, digits in dots
    ]
    marks += ['<text x="150" y="340">Predicted probability</text>']
    marks += ['<text transform="rotate(-90)" x="-150" y="-40">Share that are true</text>']
    return f'<svg viewBox="-55 -12 370 360">{"".join(marks)}</svg>{tables.records(bins, "html", 0)}'
