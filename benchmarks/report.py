"""Write the results page from the measured results, and the scoreboard of targets.

The prose is in ``results.template.md``, where ``{{name arguments}}`` stands for a table below.

    python -m benchmarks.report
"""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from benchmarks import figures, targets
from benchmarks.ablation import changes
from benchmarks.decisions import figures as decision_figures
from benchmarks.figures import FOLDER, Measured, NotMeasuredError
from benchmarks.generated.problems import PROBLEMS
from benchmarks.label_vectors import figures as vector_figures
from benchmarks.text import figures as text_figures
from mlemb.experiments.results import as_text
from mlemb.workflows import escaping, tables

TABLES: dict[str, Callable[..., str]] = {}


def _table(function: Callable[..., str]) -> Callable[..., str]:
    return TABLES.setdefault(function.__name__, function)


def scoreboard(measured: Measured) -> str:
    """Every target, and whether it is met."""
    header = ["Target", "Status", "Found"]
    table = tables.render(header, targets.verdicts(measured), "markdown", text_columns=3)
    return f"# Targets\n\nWritten by `python -m benchmarks.report`.\n\n{table}\n"


@_table
def source(measured: Measured, config: str) -> str:
    """The command, splits and device behind a config's figures."""
    rows = measured.rows(config)
    splits = ", ".join(map(str, rows["split"].unique()))
    devices = escaping.markdown(", ".join(rows["device"].unique()))
    command = f"mlemb compare benchmarks/{config}.toml"
    if (FOLDER / f"{config}.py").is_file():
        command = f"python -m benchmarks.{config}"
    return f"`{command}`; splits {splits}; JAX devices: {devices}."


@_table
def beside_paper(measured: Measured, config: str, *metrics: str) -> str:
    """Our figure, then the paper's. A dagger marks a published figure that is not comparable."""
    paper = figures.facle_paper() if config.startswith("facle") else figures.tsle_paper()
    ours = _figures(measured, config, metrics)
    theirs = paper.reindex(ours.index)
    marks = theirs["comparable"].map({True: "", False: "†"})
    published = map(tables.mean_and_error, theirs["mean"], theirs["error"])
    cells = ours + " (" + pd.Series(published, ours.index) + marks + ")"
    return _wide(cells.fillna(ours), "method")


@_table
def by_method(measured: Measured, config: str, *metrics: str) -> str:
    """Our figures, one column a method."""
    return _wide(_figures(measured, config, metrics), "method")


@_table
def by_metric(measured: Measured, config: str, *metrics: str) -> str:
    """Our figures, one column a metric."""
    return _wide(_figures(measured, config, metrics), "metric")


@_table
def mincost_ratios(measured: Measured) -> str:
    """MinCost against the best peer and the paper, and its expected against its test cost."""
    ours = measured.summary("mincost_peers").query("method == 'mincost'").droplevel("method")
    columns = {
        "Over the best standard peer": ours["mean"] / figures.best_peer(measured),
        "Over the better of SVM and ensemble": figures.over_stronger_peers(measured),
        "Over the paper's best": ours["mean"] / figures.best_published(),
        "Expected over test cost": ours["expected"] / ours["mean"],
    }
    return _render(pd.DataFrame(columns, ours.index).map(tables.number, digits=3))


@_table
def generated_costs(measured: Measured) -> str:
    """Each method's mean cost on the generated problems."""
    means = measured.rows("generated").groupby(["problem", "metric", "method"], sort=False)["test"]
    return _wide(means.mean().map(tables.number, digits=4), "method")


@_table
def generated_ratios(measured: Measured) -> str:
    """MinCost against the best peer and the Bayes decision on the generated problems."""
    rows = measured.rows("generated")
    ratios = figures.generated_ratios(rows, list(PROBLEMS), figures.GENERATED_SEEDS)
    return _render(ratios.drop(columns=["Best peer", "MinCost"]).map(tables.number, digits=3))


@_table
def mincost_beside_tsle(measured: Measured) -> str:
    """MinCost's F1 scores, and the TSLE paper's best method."""
    ours = _figures(measured, "mincost_tsle", ("micro_f1", "macro_f1", "example_f1"))
    ours, paper = ours.droplevel("method"), figures.tsle_paper().xs("TSLE", level="method")
    theirs = paper.reindex(ours.index)
    published = list(map(tables.mean_and_error, theirs["mean"], theirs["error"]))
    return _render(pd.DataFrame({"mincost": ours, "TSLE, as published": published}))


@_table
def fit_time(measured: Measured) -> str:
    """Seconds of a fit, by data set and method."""
    seconds = measured.rows("fit_time").set_index(["dataset", "method"])["seconds"]
    return _wide(seconds.map(lambda value: tables.number(value, 1)), "method")


@_table
def batching(measured: Measured) -> str:
    """The times of ``benchmarks.batching``."""
    rows = measured.rows("batching").set_index(["dataset", "method", "device"])
    names = {"loop_first": "loop, with compiling", "batch_first": "batch, with compiling"}
    return _render(rows.rename(columns=names))


@_table
def speed(measured: Measured) -> str:
    """The times of ``benchmarks.speed``."""
    rows = measured.rows("speed").set_index(["work", "peer"])
    columns = {
        "mlemb, ms": (1e3 * rows["seconds"]).map(_three_digits),
        "peer, ms": (1e3 * rows["peer_seconds"]).map(_three_digits),
        "times as fast": (rows["peer_seconds"] / rows["seconds"]).map(tables.number, digits=1),
        "mlemb compiles, s": rows["compiling"].map(tables.number, digits=1),
        "peer compiles, s": rows["peer_compiling"].map(tables.number, digits=1).replace("0.0", ""),
        "% of matmul rate": (100 * rows["matmul_share"]).map(tables.number, digits=0),
    }
    rate = f"A large float32 matmul ran at about {rows['matmul_gflops'].median():.0f} GFLOP/s."
    return f"{_render(pd.DataFrame(columns))}\n\n{rate}"


@_table
def scale(measured: Measured, kind: str) -> str:
    """One kind of run of ``benchmarks.scale``."""
    rows = measured.scale(kind).dropna(axis=1, how="all").sort_index()
    shown = {
        "rows": ("rows", 0),
        "fit_seconds": ("fit, s", 0),
        "compile_seconds": ("of which compiling", 0),
        "predict_seconds": ("predict, s", 1),
        "search_seconds": ("search, s", 0),
        "peak_gb": ("peak GB", 2),
        "f1_loss": ("F1 loss", 3),
        "recall": ("recall", 3),
    }
    columns = {
        title: rows[name].map(tables.number, digits=digits)
        for name, (title, digits) in shown.items()
        if name in rows
    }
    frame = pd.DataFrame(columns)
    return _render(frame.droplevel({"with_equal_epochs": "data", "recall": "method"}.get(kind, [])))


@_table
def encoders(measured: Measured) -> str:
    """The losses of ``benchmarks.encoders``."""
    runs = figures.encoder_losses(measured)
    cells = [f"{tables.mean_and_error(r.mean, r.sem)} ({r.ratio:.2f})" for r in runs.itertuples()]
    return _wide(pd.Series(cells, runs.index), "encoder")


@_table
def text(measured: Measured) -> str:
    """The fits of ``benchmarks.text``."""
    rows = text_figures.on_all_rows(measured)
    cells = rows.map(tables.number, digits=3).assign(
        cpu_seconds=rows["cpu_seconds"].map(tables.number, digits=0)
    )
    return _render(cells.rename(columns=text_figures.TITLES))


@_table
def label_names(measured: Measured) -> str:
    """The macro-F1 of ``benchmarks.text.label_names``."""
    return _render(text_figures.on_few_rows(measured).map(tables.number, digits=3))


@_table
def subjects(measured: Measured, part: str) -> str:
    """The ranking, costs or calibration of ``benchmarks.label_vectors.subjects``."""
    return _render(vector_figures.subjects(measured, part))


@_table
def new_labels(measured: Measured, dataset: str) -> str:
    """One set of ``benchmarks.label_vectors.new_labels``."""
    return _render(vector_figures.new_labels(measured, dataset))


@_table
def dual_fit_time(measured: Measured) -> str:
    """A warm DualEncoder fit on bibtex, beside napkinXC's."""
    return _render(vector_figures.bibtex(measured))


@_table
def dual_step_time(measured: Measured) -> str:
    """A step of the dual encoder, by the number of labels."""
    return _render(vector_figures.steps(measured))


@_table
def streaming(measured: Measured) -> str:
    """The memory of ``benchmarks.streaming``."""
    rows = measured.rows("streaming").set_index(["method", "rows"]).map(tables.number, digits=3)
    return _render(rows.rename(columns={"peak_gb": "peak GB", "f1_loss": "F1 loss"}))


def _three_digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


@_table
def hierarchies(measured: Measured) -> str:
    """Pooled AU(PRC) beside C-HMCNN's."""
    found = decision_figures.hierarchies(measured).round(3).astype(object)
    return _render(found.fillna("not run"))


@_table
def pooled_f1(measured: Measured) -> str:
    """Each measure under its own cost, the best row cost and the best peer."""
    return _render(decision_figures.pooled_f1(measured).map("{:.3f}".format))


@_table
def triage(measured: Measured) -> str:
    """How often the promises held, and the shares of cells."""
    return _render(decision_figures.triage(measured).round(3).astype(object))


@_table
def label_errors(measured: Measured) -> str:
    """Average precision in finding flipped cells."""
    return _render(decision_figures.label_errors(measured).map("{:.3f}".format))


@_table
def text_hidden_states(measured: Measured) -> str:
    """Each pretrained model's difference from transformers."""
    rows = measured.rows("text_hidden_states").set_index("model")
    same = rows["same_tokens"].map({True: "yes", False: "no"})
    return _render(pd.DataFrame({"same tokens": same, "error": rows["error"].map("{:.1e}".format)}))


@_table
def pretrained_agreement(measured: Measured) -> str:
    """Each pretrained model's difference from its own library."""
    return _render(
        measured.rows("pretrained_agreement").set_index("model")[["error"]].map("{:.1e}".format)
    )


@_table
def image_scenes(measured: Measured) -> str:
    """The costs on the scenes."""
    runs = measured.rows("image_scenes").groupby(["cost", "method"], sort=False)["test"]
    return _wide(runs.mean().combine(runs.sem(), tables.mean_and_error), "method")


@_table
def serving_agreement(measured: Measured) -> str:
    """Each export beside its estimator, by batch size."""
    rows = measured.rows("serving_agreement").set_index(["export", "batch"])
    return _render(rows.rename(columns={"ms_per_row": "ms a row"}).map(_three_digits))


@_table
def text_step_time(measured: Measured) -> str:
    """A fine-tuning step beside PyTorch's, in each precision."""
    rows = measured.rows("text_step_time").set_index("dtype")
    times = (1e3 * rows[["mlemb", "pytorch"]]).map(_three_digits)
    times.columns = ["mlemb, ms", "PyTorch, ms"]
    times["times as fast"] = (rows["pytorch"] / rows["mlemb"]).map("{:.2f}".format)
    return _render(times)


@_table
def text_heads(measured: Measured) -> str:
    """FaCLE, TSLE and a linear head on one transformer."""
    rows = measured.rows("text_heads").set_index("method")
    names = {"micro_f1": "micro-F1", "macro_f1": "macro-F1", "f1": "example F1"}
    scores = rows[[*names, "precision_at_1"]].map("{:.3f}".format)
    scores["CPU seconds"] = rows["cpu_seconds"].astype(str)
    return _render(scores.rename(columns=names | {"precision_at_1": "precision@1"}))


@_table
def waits(measured: Measured) -> str:
    """Waiting times beside the release's and LightGBM's."""
    rows = measured.rows("waits").set_index("wait")
    table = rows.map(_three_digits, na_action="ignore").fillna("")
    table.insert(2, "ratio", (rows["mlemb"] / rows["release"]).map("{:.2f}".format))
    return _render(table.rename(columns={"lightgbm": "LightGBM"}))


@_table
def many_labels(measured: Measured) -> str:
    """The fits of ``benchmarks.many_labels``."""
    rows = measured.rows("many_labels").set_index(["dataset", "method"])
    columns = {
        "fit, s": rows["fit_seconds"],
        "ms a row": 1e3 * rows["row_seconds"],
        "peak GB": rows["peak_gb"],
        "F1 loss": rows["f1_loss"],
        "precision@1": rows["precision_at_1"],
    }
    return _render(pd.DataFrame(columns).map(_three_digits, na_action="ignore").fillna(""))


@_table
def shares(measured: Measured) -> str:
    """The F1 loss of fits on two processes and on one."""
    losses = measured.rows("shares").drop(columns="split").groupby("method").mean()
    return _render(losses.map("{:.3f}".format))


@_table
def plain(measured: Measured, name: str, *keys: str) -> str:
    """A result file as it is."""
    rows = measured.rows(name).set_index(list(keys))
    return _render(rows.map(_three_digits, na_action="ignore").fillna(""))


@_table
def ablation(measured: Measured) -> str:
    """The rise in loss without each part."""
    found = changes(measured.rows("ablation"))
    return _render(found.map("{:.1f}".format, na_action="ignore").fillna(""))


def _figures(measured: Measured, config: str, metrics: tuple[str, ...]) -> pd.Series:
    """Each cell as text, for the metrics whose names start with any of those given."""
    cells = as_text(measured.summary(config))
    chosen = cells[cells.index.get_level_values("metric").str.startswith(metrics or "")]
    if chosen.empty:
        raise NotMeasuredError(f"{config}.csv lacks {', '.join(metrics)}")
    return chosen


def _wide(cells: pd.Series, across: str) -> str:
    """One column for each value of a level, with rows and columns in the order of the config."""
    rows, columns = cells.index.droplevel(across).unique(), cells.index.unique(across)
    return _render(cells.unstack(across).reindex(index=rows, columns=columns))


def _render(frame: pd.DataFrame) -> str:
    flat, keys = frame.reset_index(), frame.index.nlevels
    return tables.render(list(flat), flat.itertuples(index=False), "markdown", text_columns=keys)


def page(template: str, measured: Measured) -> str:
    """Fill in a template. A table whose results are missing says so."""

    def fill(placeholder: re.Match[str]) -> str:
        name, *arguments = placeholder[1].split()
        if name not in TABLES:
            raise ValueError(f"Unknown table {name!r}. The tables are {', '.join(TABLES)}.")
        try:
            return TABLES[name](measured, *arguments)
        except NotMeasuredError:
            return "" if name == "source" else "Not measured."

    return re.sub(r"\n{3,}", "\n\n", re.sub(r"\{\{(.+?)\}\}", fill, template))


def main() -> None:
    """Write the page and print the verdicts."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--results", type=Path, default=FOLDER / "results")
    parser.add_argument("--output", type=Path, default=FOLDER.parent / "docs" / "results.md")
    parser.add_argument("--scoreboard", type=Path, default=FOLDER / "scoreboard.md")
    arguments = parser.parse_args()
    measured = Measured(arguments.results)
    template = (FOLDER / "results.template.md").read_text("utf-8")
    arguments.output.write_text(page(template, measured), "utf-8")
    arguments.scoreboard.write_text(scoreboard(measured), "utf-8")
    for verdict in targets.verdicts(measured):
        print(f"{verdict.status.upper():13}{verdict.target}\n{'':13}{verdict.found}")


if __name__ == "__main__":
    main()
