"""Comparing an export with its estimator, on rows that are made up from the model alone."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from mlemb.exporting.features import scalers
from mlemb.exporting.program import Program, refuse
from mlemb.serving import Encoder, columns

# Rounding may decide between two sets, or send a row down another branch of a tree.
_ROWS, _MAY_DIFFER, _TOLERANCE = 100, 3, 1e-3


def check(program: Program, about: dict[str, Any], run: Callable[[dict], Any]) -> None:
    """Refuse an export whose host step and function ``run`` do not predict as the model does."""
    rows, estimator = generated_rows(program), program.estimator
    with warnings.catch_warnings(action="ignore"):
        # These cells are what the reader of a file gives, and not what it takes.
        as_read = {"numeric_columns": [], "column_names": about["keys"]}
        found = run(Encoder(about | as_read)(rows))
        X = program.as_table(rows) if program.columns else rows
        X = X if program.table is None else program.table.transform(X)
        labels = estimator.predict(X, **({} if program.cost is None else {"cost": program.cost}))
        if program.k:
            labels, scores = (
                np.take_along_axis(labels, found[2], 1),
                estimator.top_k(X, program.k)[1],
            )
        else:
            scores = getattr(estimator, "predict_proba", estimator.decision_function)(X)
    reach = _TOLERANCE * max(np.median(np.abs(scores)), 1)
    agrees = (found[0] == labels) & np.isclose(found[1], scores, _TOLERANCE, reach)
    if (n := np.sum(~agrees.all(1))) > _MAY_DIFFER:
        if program.needs_remainders and not program.columns:
            refuse("a feature that float32 cannot resolve. Put a TableEncoder before the model")
        cost = program.cost or getattr(estimator, "cost", None)
        what = type(estimator).__name__ + (f" for the cost {cost!r}" if cost else "")
        refuse(f"this {what}: the export differs from it on {n} of {_ROWS} generated rows")


def generated_rows(program: Program) -> Any:
    """Rows that are spread like the training rows, column by column. Some cells are blank."""
    rng = np.random.default_rng(0)
    like: Any = program.inputs().get("features")
    numbers = _numbers(program, rng, (0,) if like is None else like.shape[1:])
    if not program.columns:
        return numbers if like.dtype.kind == "f" else (numbers > 0).astype(like.dtype)
    starts = dict(zip(program.widths, np.cumsum([0, *program.widths.values()]), strict=False))
    words = [
        *program.estimator._label_names[:200],
        *map("".join, rng.choice([*"aeinrst"], (200, 5))),
    ]

    def cell(column: Any, row: int) -> Any:
        own = numbers[row, starts.get(column.name, 0) :]
        match column:
            case columns.Number():
                return own[0]
            case columns.Vector():
                return own[: len(column.medians)]
            case columns.Date():
                years = np.clip(own[0], 1000, 9000) - 1970
                return str(np.datetime64(int(years * 365.2425 * 1440), "m"))
            case columns.Category():
                return str(rng.choice([*column.values[:200], "new"]))
            case columns.Items():
                return rng.choice([*column.items[:200], "new"], 3).tolist()
        return " ".join(rng.choice(getattr(column, "words", words)[-400:], 2 ** (row % 10)))

    rows = [{column.name: cell(column, row) for column in program.columns} for row in range(_ROWS)]
    for row in rows[::10]:
        row[program.columns[rng.integers(len(program.columns))].name] = None
    return rows


def _numbers(program: Program, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    normal = rng.normal(size=(_ROWS, *shape))
    if not (found := scalers(program.estimator.fit_.features)) or not normal.size:
        return normal
    scaler, n = found[0], shape[0]
    factor = np.where(scaler.factor > 0, scaler.factor, 1)[:n]
    numbers = scaler.mean[:n] + normal / factor
    for column, (values, scores) in (scaler.ranks or {}).items():
        if column < n:
            numbers[:, column] = np.interp(normal[:, column], scores, values)
    is_filled = rng.random(normal.shape) < min(0.2, 30 / n)
    return np.where(scaler.in_bag[:n], np.abs(numbers) * is_filled, numbers)
