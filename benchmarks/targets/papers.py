"""The papers' methods, against their published figures."""

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks import figures
from benchmarks.figures import (
    COSTS,
    SMALL_SETS,
    TSLE_SETS,
    Measured,
)
from benchmarks.targets.checks import Checks, within

target = Checks()


def _near_paper(ours: pd.Series, paper: pd.DataFrame) -> tuple[bool, str]:
    limits = paper["mean"] + np.maximum(0.05 * paper["mean"], 2 * paper["error"])
    return within(ours, limits, ours <= limits)


def _facle(measured: Measured) -> tuple[pd.Series, pd.DataFrame]:
    ours = measured.grid("facle_table2", SMALL_SETS, COSTS, "FaCLE")
    cells = [(name, cost, "DCLE" if name == "enron" else "FaCLE") for name, cost in ours.index]
    return ours, figures.facle_paper().loc[cells].droplevel("method")


@target("FaCLE on the seven small sets is at or below the paper in geometric mean (enron: DCLE)")
def _facle_overall(measured: Measured) -> tuple[bool, str]:
    ours, paper = _facle(measured)
    ratio = gmean(ours / paper["mean"])
    return ratio <= 1, f"{ratio:.3f} of the paper's"


@target("No such FaCLE cell is above the paper's by both 5% and two standard errors")
def _facle_cells(measured: Measured) -> tuple[bool, str]:
    return _near_paper(*_facle(measured))


@target("No comparable CLEMS cell is above the paper's by both 5% and two standard errors")
def _clems_cells(measured: Measured) -> tuple[bool, str]:
    paper = figures.facle_paper().query("method == 'CLEMS' and comparable")
    return _near_paper(measured.cells("facle_table2", paper.index), paper)


@target("FaCLE's rank loss on tmc2007 is no worse than DCLE's")
def _feature_term(measured: Measured) -> tuple[bool, str]:
    aware, unaware = (
        measured.grid("facle_table2", ["tmc2007"], ["rank"], method).item()
        for method in ("FaCLE", "DCLE")
    )
    return aware <= unaware, f"{aware:.4f} against {unaware:.4f}"


def _within_5_percent(ours: pd.Series, published: pd.Series) -> tuple[bool, str]:
    return within(ours, 1.05 * published, ours <= 1.05 * published)


@target("With its network as regressor, FaCLE is within 5% of each comparable cell of Table III")
def _facle_network(measured: Measured) -> tuple[bool, str]:
    paper = figures.facle_paper().query("method == 'FaCLE_0.5_NN' and comparable")
    return _within_5_percent(measured.cells("facle_table3", paper.index), paper["mean"])


def _as_published(measured: Measured, config: str, dataset: str) -> tuple[bool, str]:
    ours = measured.grid(config, [dataset], COSTS, "FaCLE")
    published = figures.facle_paper()["mean"].xs("FaCLE", level="method")
    met, found = _within_5_percent(ours, published.loc[ours.index])
    runs = measured.rows(config).query("dataset == @dataset and method == 'FaCLE'")
    return met, f"{found}; splits: {runs['split'].nunique()}"


@target("FaCLE.paper() is within 5% of Table II on emotions")
def _published_emotions(measured: Measured) -> tuple[bool, str]:
    return _as_published(measured, "facle_paper_settings", "emotions")


@target("FaCLE.paper() is within 5% of Table II on yeast")
def _published_yeast(measured: Measured) -> tuple[bool, str]:
    return _as_published(measured, "facle_paper_settings", "yeast")


@target("FaCLE.paper() is within 5% of Table II on scene")
def _published_scene(measured: Measured) -> tuple[bool, str]:
    return _as_published(measured, "facle_paper_scene", "scene")


def _not_far_below(measured: Measured, which: str, slack: float) -> tuple[bool, str]:
    paper = figures.tsle_paper().query(f"dataset in {TSLE_SETS} and {which}")
    ours, limits = measured.cells("tsle_tables", paper.index), paper["mean"] - slack
    return within(ours, limits, ours >= limits)


@target("TSLE's micro-F1 and example-F1 are at most 0.015 below the paper's")
def _tsle(measured: Measured) -> tuple[bool, str]:
    return _not_far_below(measured, "method == 'TSLE' and metric != 'macro_f1'", 0.015)


@target("With thresholds chosen for it, TSLE's macro-F1 on cal500 reaches the paper's")
def _tsle_macro(measured: Measured) -> tuple[bool, str]:
    ours = measured.grid("tsle_macro_f1", ["cal500"], ["macro_f1"], "TSLE").item()
    published = figures.tsle_paper()["mean"]["cal500", "macro_f1", "TSLE"]
    return ours >= published, f"{ours:.3f} against {published:.3f}"


@target("The micro-F1 of TSLE's five rivals is at most 0.03 below the paper's")
def _rivals(measured: Measured) -> tuple[bool, str]:
    return _not_far_below(measured, "method != 'TSLE' and metric == 'micro_f1'", 0.03)


@target("With 30% of labels hidden, unknown beats zero in micro-F1 or Hamming loss")
def _missing_labels(measured: Measured) -> tuple[bool, str]:
    def gains(name: str) -> bool:
        unknown, zeros = (
            measured.grid("missing_labels", ["yeast"], ["micro_f1", "hamming"], f"{name}, {given}")
            for given in ("unknown", "zeros")
        )
        return unknown.iloc[0] > zeros.iloc[0] or unknown.iloc[1] < zeros.iloc[1]

    names = ["BR", "ML-kNN", "C2AE", "TSLE", "MinCost"]
    misses = [name for name in names if not gains(name)]
    return not misses, "; ".join([f"{len(names) - len(misses)} of {len(names)}", *misses])


@target("On an encoder, FaCLE and TSLE are at most 10% above their own network's F1 loss")
def _encoders(measured: Measured) -> tuple[bool, str]:
    ratios = figures.encoder_losses(measured)["ratio"].drop("built-in", level="encoder")
    found = f"{(ratios <= 1.1).sum()} of {len(ratios)}; at most {ratios.max():.2f} times"
    return ratios.max() <= 1.1, f"{found}, for {' '.join(ratios.idxmax())}"
