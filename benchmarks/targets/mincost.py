"""MinCostClassifier against its peers and the papers."""

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks import figures
from benchmarks.figures import (
    ALL_SETS,
    COSTS,
    PEERS,
    SMALL_SETS,
    TSLE_SETS,
    Measured,
    NotMeasuredError,
)
from benchmarks.generated.problems import PROBLEMS
from benchmarks.targets.checks import Checks, within

target = Checks()


def _mincost(measured: Measured, column: str = "mean") -> pd.Series:
    return measured.grid("mincost_peers", ALL_SETS, COSTS, "mincost", column)


def _against_peers(measured: Measured) -> tuple[pd.Series, pd.Series]:
    ours = _mincost(measured)
    for peer in PEERS:
        measured.grid("mincost_peers", ALL_SETS, COSTS, peer)
    return ours, figures.best_peer(measured).reindex(ours.index)


@target("MinCost is at most 0.93 of the best standard peer in geometric mean")
def _peers_overall(measured: Measured) -> tuple[bool, str]:
    ours, best = _against_peers(measured)
    return gmean(ours / best) <= 0.93, f"{gmean(ours / best):.4f}"


@target("MinCost beats the best standard peer in at least 29 of 32 cells")
def _peers_wins(measured: Measured) -> tuple[bool, str]:
    ours, best = _against_peers(measured)
    return within(ours, best, ours < best, least=29)


def _over_all_peers(measured: Measured) -> pd.Series:
    ours, best = _against_peers(measured)
    return np.maximum(ours / best, figures.over_stronger_peers(measured))


def _at_most(ratios: pd.Series, most: float) -> tuple[bool, str]:
    return ratios.max() <= most, f"at most {ratios.max():.3f}, on {' '.join(ratios.idxmax())}"


@target("With the SVM and the ensemble among the peers, MinCost is at most 0.96 of the best")
def _all_peers_overall(measured: Measured) -> tuple[bool, str]:
    ratio = gmean(_over_all_peers(measured))
    return ratio <= 0.96, f"{ratio:.4f}"


@target("MinCost loses no cell to any of them by more than 2%")
def _all_peers_losses(measured: Measured) -> tuple[bool, str]:
    return _at_most(_over_all_peers(measured), 1.02)


@target("On no generated problem does MinCost cost more than 1.03 times the best peer")
def _generated(measured: Measured) -> tuple[bool, str]:
    rows = measured.rows("generated")
    ratios = figures.generated_ratios(rows, list(PROBLEMS), figures.GENERATED_SEEDS)
    return _at_most(ratios["Over the best peer"], 1.03)


@target("MinCost is at or below the FaCLE paper's best comparable figure in 26 of 28 cells")
def _mincost_facle(measured: Measured) -> tuple[bool, str]:
    ours = measured.grid("mincost_peers", SMALL_SETS, COSTS, "mincost")
    best = figures.best_published().reindex(ours.index)
    return within(ours, best, ours <= best, least=26)


@target("MinCost is above TSLE's published micro-F1")
def _mincost_tsle(measured: Measured) -> tuple[bool, str]:
    ours = measured.grid("mincost_tsle", TSLE_SETS, ["micro_f1"], "mincost")
    paper = figures.tsle_paper()["mean"].xs("TSLE", level="method").reindex(ours.index)
    return within(ours, paper, ours > paper)


@target("MinCost's precision@1 is at least 0.65 on bibtex and 0.697 on delicious")
def _precision(measured: Measured) -> tuple[bool, str]:
    ours = measured.grid("mincost_ranking", ["bibtex", "delicious"], ["precision@1"], "mincost")
    return (ours >= [0.65, 0.697]).all(), " and ".join(f"{value:.4f}" for value in ours)


@target("A warm MinCost fit takes less time than LightGBM and extra trees together")
def _fit_time(measured: Measured) -> tuple[bool, str]:
    wanted = pd.MultiIndex.from_product([ALL_SETS, figures.TIMED])
    times = measured.rows("fit_time").set_index(["dataset", "method"])["seconds"].reindex(wanted)
    if times.isna().any():
        raise NotMeasuredError(f"there is no time of {', '.join(times.isna().idxmax())}")
    ours, *theirs = times.groupby(level=1).sum()[figures.TIMED]
    return ours < sum(theirs), f"{ours:.1f} s against {sum(theirs):.1f} s"


@target("Mean expected cost is within 10% of the test cost in at least 28 of 32 cells")
def _calibration(measured: Measured) -> tuple[bool, str]:
    expected, realised = _mincost(measured, "expected"), _mincost(measured)
    return within(expected, realised, (expected - realised).abs() <= 0.1 * realised, least=28)
