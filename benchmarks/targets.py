"""The quality and speed that the library holds itself to, checked against measured results."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks import figures
from benchmarks.decisions import figures as decisions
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
from benchmarks.text import figures as text

Check = Callable[[Measured], tuple[bool, str]]
CHECKS: dict[str, Check] = {}


class Verdict(NamedTuple):
    """A target, whether it is ``met``, ``missed`` or ``not measured``, and the figures."""

    target: str
    status: str
    found: str


def verdicts(measured: Measured) -> list[Verdict]:
    """Check every target. One with a missing cell is not measured, never met."""
    found = []
    for target, check in CHECKS.items():
        try:
            met, details = check(measured)
            found.append(Verdict(target, "met" if met else "missed", details))
        except NotMeasuredError as error:
            found.append(Verdict(target, "not measured", str(error)))
    return found


def _target(claim: str) -> Callable[[Check], Check]:
    return lambda check: CHECKS.setdefault(claim, check)


def _within(
    ours: pd.Series, limits: pd.Series, fine: pd.Series, least: int = 0
) -> tuple[bool, str]:
    """Whether all cells, or at least so many, are fine, and which ones are not."""
    misses = [f"{' '.join(c)} {ours[c]:.4f} against {limits[c]:.4f}" for c in fine.index[~fine]]
    return fine.sum() >= (least or len(fine)), "; ".join([f"{fine.sum()} of {len(fine)}", *misses])


def _near_paper(ours: pd.Series, paper: pd.DataFrame) -> tuple[bool, str]:
    limits = paper["mean"] + np.maximum(0.05 * paper["mean"], 2 * paper["error"])
    return _within(ours, limits, ours <= limits)


def _facle(measured: Measured) -> tuple[pd.Series, pd.DataFrame]:
    ours = measured.grid("facle_table2", SMALL_SETS, COSTS, "FaCLE")
    cells = [(name, cost, "DCLE" if name == "enron" else "FaCLE") for name, cost in ours.index]
    return ours, figures.facle_paper().loc[cells].droplevel("method")


@_target("FaCLE on the seven small sets is at or below the paper in geometric mean (enron: DCLE)")
def _facle_overall(measured: Measured) -> tuple[bool, str]:
    ours, paper = _facle(measured)
    ratio = gmean(ours / paper["mean"])
    return ratio <= 1, f"{ratio:.3f} of the paper's"


@_target("No such FaCLE cell is above the paper's by both 5% and two standard errors")
def _facle_cells(measured: Measured) -> tuple[bool, str]:
    return _near_paper(*_facle(measured))


@_target("No comparable CLEMS cell is above the paper's by both 5% and two standard errors")
def _clems_cells(measured: Measured) -> tuple[bool, str]:
    paper = figures.facle_paper().query("method == 'CLEMS' and comparable")
    return _near_paper(measured.cells("facle_table2", paper.index), paper)


@_target("FaCLE's rank loss on tmc2007 is no worse than DCLE's")
def _feature_term(measured: Measured) -> tuple[bool, str]:
    aware, unaware = (
        measured.grid("facle_table2", ["tmc2007"], ["rank"], method).item()
        for method in ("FaCLE", "DCLE")
    )
    return aware <= unaware, f"{aware:.4f} against {unaware:.4f}"


def _within_5_percent(ours: pd.Series, published: pd.Series) -> tuple[bool, str]:
    return _within(ours, 1.05 * published, ours <= 1.05 * published)


@_target("With its network as regressor, FaCLE is within 5% of each comparable cell of Table III")
def _facle_network(measured: Measured) -> tuple[bool, str]:
    paper = figures.facle_paper().query("method == 'FaCLE_0.5_NN' and comparable")
    return _within_5_percent(measured.cells("facle_table3", paper.index), paper["mean"])


def _as_published(measured: Measured, config: str, dataset: str) -> tuple[bool, str]:
    ours = measured.grid(config, [dataset], COSTS, "FaCLE")
    published = figures.facle_paper()["mean"].xs("FaCLE", level="method")
    met, found = _within_5_percent(ours, published.loc[ours.index])
    runs = measured.rows(config).query("dataset == @dataset and method == 'FaCLE'")
    return met, f"{found}; splits: {runs['split'].nunique()}"


@_target("FaCLE.paper() is within 5% of Table II on emotions")
def _published_emotions(measured: Measured) -> tuple[bool, str]:
    return _as_published(measured, "facle_paper_settings", "emotions")


@_target("FaCLE.paper() is within 5% of Table II on yeast")
def _published_yeast(measured: Measured) -> tuple[bool, str]:
    return _as_published(measured, "facle_paper_settings", "yeast")


@_target("FaCLE.paper() is within 5% of Table II on scene")
def _published_scene(measured: Measured) -> tuple[bool, str]:
    return _as_published(measured, "facle_paper_scene", "scene")


def _not_far_below(measured: Measured, which: str, slack: float) -> tuple[bool, str]:
    paper = figures.tsle_paper().query(f"dataset in {TSLE_SETS} and {which}")
    ours, limits = measured.cells("tsle_tables", paper.index), paper["mean"] - slack
    return _within(ours, limits, ours >= limits)


@_target("TSLE's micro-F1 and example-F1 are at most 0.015 below the paper's")
def _tsle(measured: Measured) -> tuple[bool, str]:
    return _not_far_below(measured, "method == 'TSLE' and metric != 'macro_f1'", 0.015)


@_target("With thresholds chosen for it, TSLE's macro-F1 on cal500 reaches the paper's")
def _tsle_macro(measured: Measured) -> tuple[bool, str]:
    ours = measured.grid("tsle_macro_f1", ["cal500"], ["macro_f1"], "TSLE").item()
    published = figures.tsle_paper()["mean"]["cal500", "macro_f1", "TSLE"]
    return ours >= published, f"{ours:.3f} against {published:.3f}"


@_target("The micro-F1 of TSLE's five rivals is at most 0.03 below the paper's")
def _rivals(measured: Measured) -> tuple[bool, str]:
    return _not_far_below(measured, "method != 'TSLE' and metric == 'micro_f1'", 0.03)


@_target("With 30% of labels hidden, unknown beats zero in micro-F1 or Hamming loss")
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


def _mincost(measured: Measured, column: str = "mean") -> pd.Series:
    return measured.grid("mincost_peers", ALL_SETS, COSTS, "mincost", column)


def _against_peers(measured: Measured) -> tuple[pd.Series, pd.Series]:
    ours = _mincost(measured)
    for peer in PEERS:
        measured.grid("mincost_peers", ALL_SETS, COSTS, peer)
    return ours, figures.best_peer(measured).reindex(ours.index)


@_target("MinCost is at most 0.93 of the best standard peer in geometric mean")
def _peers_overall(measured: Measured) -> tuple[bool, str]:
    ours, best = _against_peers(measured)
    return gmean(ours / best) <= 0.93, f"{gmean(ours / best):.4f}"


@_target("MinCost beats the best standard peer in at least 29 of 32 cells")
def _peers_wins(measured: Measured) -> tuple[bool, str]:
    ours, best = _against_peers(measured)
    return _within(ours, best, ours < best, least=29)


def _over_all_peers(measured: Measured) -> pd.Series:
    ours, best = _against_peers(measured)
    return np.maximum(ours / best, figures.over_stronger_peers(measured))


def _at_most(ratios: pd.Series, most: float) -> tuple[bool, str]:
    return ratios.max() <= most, f"at most {ratios.max():.3f}, on {' '.join(ratios.idxmax())}"


@_target("With the SVM and the ensemble among the peers, MinCost is at most 0.96 of the best")
def _all_peers_overall(measured: Measured) -> tuple[bool, str]:
    ratio = gmean(_over_all_peers(measured))
    return ratio <= 0.96, f"{ratio:.4f}"


@_target("MinCost loses no cell to any of them by more than 2%")
def _all_peers_losses(measured: Measured) -> tuple[bool, str]:
    return _at_most(_over_all_peers(measured), 1.02)


@_target("On no generated problem does MinCost cost more than 1.03 times the best peer")
def _generated(measured: Measured) -> tuple[bool, str]:
    rows = measured.rows("generated")
    ratios = figures.generated_ratios(rows, list(PROBLEMS), figures.GENERATED_SEEDS)
    return _at_most(ratios["Over the best peer"], 1.03)


@_target("MinCost is at or below the FaCLE paper's best comparable figure in 26 of 28 cells")
def _mincost_facle(measured: Measured) -> tuple[bool, str]:
    ours = measured.grid("mincost_peers", SMALL_SETS, COSTS, "mincost")
    best = figures.best_published().reindex(ours.index)
    return _within(ours, best, ours <= best, least=26)


@_target("MinCost is above TSLE's published micro-F1")
def _mincost_tsle(measured: Measured) -> tuple[bool, str]:
    ours = measured.grid("mincost_tsle", TSLE_SETS, ["micro_f1"], "mincost")
    paper = figures.tsle_paper()["mean"].xs("TSLE", level="method").reindex(ours.index)
    return _within(ours, paper, ours > paper)


@_target("MinCost's precision@1 is at least 0.65 on bibtex and 0.697 on delicious")
def _precision(measured: Measured) -> tuple[bool, str]:
    ours = measured.grid("mincost_ranking", ["bibtex", "delicious"], ["precision@1"], "mincost")
    return (ours >= [0.65, 0.697]).all(), " and ".join(f"{value:.4f}" for value in ours)


@_target("A warm MinCost fit takes less time than LightGBM and extra trees together")
def _fit_time(measured: Measured) -> tuple[bool, str]:
    wanted = pd.MultiIndex.from_product([ALL_SETS, figures.TIMED])
    times = measured.rows("fit_time").set_index(["dataset", "method"])["seconds"].reindex(wanted)
    if times.isna().any():
        raise NotMeasuredError(f"there is no time of {', '.join(times.isna().idxmax())}")
    ours, *theirs = times.groupby(level=1).sum()[figures.TIMED]
    return ours < sum(theirs), f"{ours:.1f} s against {sum(theirs):.1f} s"


@_target("Mean expected cost is within 10% of the test cost in at least 28 of 32 cells")
def _calibration(measured: Measured) -> tuple[bool, str]:
    expected, realised = _mincost(measured, "expected"), _mincost(measured)
    return _within(expected, realised, (expected - realised).abs() <= 0.1 * realised, least=28)


@_target("Under a hierarchy, pooled AU(PRC) is at least C-HMCNN's on five sets")
def _hierarchies(measured: Measured) -> tuple[bool, str]:
    found = decisions.hierarchies(measured)
    run, absent = found.dropna(), ", ".join(found.index[found["auprc"].isna()])
    ours = run["auprc"].round(3).set_axis([(name,) for name in run.index])
    limits = run["C-HMCNN"].set_axis(ours.index)
    met, details = _within(ours, limits, ours >= limits)
    if met and absent:
        raise NotMeasuredError(f"hierarchies.csv lacks {absent}; the others: {details}")
    return met, details + f"; not run: {absent}" * bool(absent)


@_target("`macro_f1` and `micro_f1` beat every row cost in the mean, and the best peer on 7 sets")
def _pooled_f1(measured: Measured) -> tuple[bool, str]:
    met, details = True, []
    for measure, found in decisions.pooled_f1(measured).groupby("metric"):
        mean, sets = found.xs("mean", level="dataset").iloc[0], found.drop("mean", level="dataset")
        wins = (sets["ours"] > sets["best peer"]).sum()
        met &= wins >= 7 and mean["ours"] > mean["best row cost"]
        details.append(
            f"{measure} {mean['ours']:.3f} against {mean['best row cost']:.3f}, "
            f"and {wins} of {len(sets)}"
        )
    if absent := [name for name in ALL_SETS if name not in sets.index.unique("dataset")]:
        raise NotMeasuredError("; ".join([f"pooled_f1.csv lacks {', '.join(absent)}", *details]))
    return met, "; ".join(details)


@_target("Triage keeps a promise of confidence 0.9 in 90% of draws, and refers no more than MAPIE")
def _triage(measured: Measured) -> tuple[bool, str]:
    found = decisions.triage(measured)
    held, referred = found["held"].xs("triage", level="method"), found["referred"].unstack()
    ratio = (referred["triage_per_row"] / referred["mapie"]).max()
    details = f"held in at least {held.min():.1%}; refers at most {ratio:.2f} times as much"
    return held.min() >= 0.9 and ratio <= 1, details


@_target("`label_issues` has a higher mean average precision than cleanlab")
def _label_errors(measured: Measured) -> tuple[bool, str]:
    ours, theirs = decisions.label_errors(measured).loc["mean", ["label_issues", "cleanlab"]]
    return ours > theirs, f"{ours:.3f} against {theirs:.3f}"


def _at_least(pairs: dict[str, tuple[float, float]]) -> tuple[bool, str]:
    details = [f"{name} {ours:.3f} against {least:.3f}" for name, (ours, least) in pairs.items()]
    return all(ours >= least for ours, least in pairs.values()), "; ".join(details)


@_target("On n-grams alone, MinCost reaches its marks on text in a third of release 12e6c92's time")
def _ngrams(measured: Measured) -> tuple[bool, str]:
    ours, release = (text.run(measured, "goemotions", name) for name in ("ngrams", "release"))
    return _at_least(
        {
            "GoEmotions' micro-F1": (ours["micro_f1"], 0.59),
            "macro-F1": (ours["macro_f1"], 0.49),
            "times as fast": (release["cpu_seconds"] / ours["cpu_seconds"], 3),
            "cooking's precision@1": (text.run(measured, "cooking", "ngrams").precision_at_1, 0.72),
        }
    )


@_target("Frozen MiniLM reaches its mark on cooking, and does no harm on GoEmotions")
def _frozen(measured: Measured) -> tuple[bool, str]:
    ours, without = (text.run(measured, "goemotions", name) for name in ("frozen", "ngrams"))
    return _at_least(
        {
            "cooking's precision@1": (text.run(measured, "cooking", "frozen").precision_at_1, 0.75),
            "GoEmotions' micro-F1": (ours["micro_f1"], without["micro_f1"]),
            "macro-F1": (ours["macro_f1"], without["macro_f1"]),
        }
    )


@_target("Fine-tuned MiniLM reaches 0.605 and 0.523 on GoEmotions, and its twin in PyTorch")
def _fine_tuned(measured: Measured) -> tuple[bool, str]:
    ours, twin = (text.run(measured, "goemotions", name) for name in ("fine-tuned", "pytorch_twin"))
    marks = {"micro_f1": 0.605, "macro_f1": 0.523}
    return _at_least({text.TITLES[m]: (ours[m], max(twin[m], marks[m])) for m in marks})


@_target("With eight rows a label, the labels' names raise macro-F1 by 0.03")
def _label_names(measured: Measured) -> tuple[bool, str]:
    without, named = text.on_few_rows(measured).loc["mean"]
    return _at_least({"by": (named - without, 0.03)})


@_target("A batch is no slower than a loop of the same fits")
def _batching(measured: Measured) -> tuple[bool, str]:
    rows = measured.rows("batching")
    details = [
        f"{row.method} {row.batch:.1f} s against {row.loop:.1f} s" for row in rows.itertuples()
    ]
    return (rows["batch"] <= rows["loop"]).all(), "; ".join(details)


SPEEDUPS = {
    ("TSLE step, yeast, batch 32", "eager"): 4,
    ("TSLE step, yeast, batch 32", "compiled"): 2.5,
    ("TSLE step, bibtex, batch 128", ""): 2.5,
    ("FaCLE step, yeast", ""): 2,
    ("DCLE step, yeast", ""): 15,
    ("Embedding enron", ""): 20,
    ("CLEMS embedding of enron", ""): 15,
    ("Jaccard matrix of bibtex", ""): 80,
    ("3 exact neighbours, 20,000 x 500", ""): 1.7,
    ("Sparse pooling and its gradient", ""): 5,
}
"""How many times as fast a piece of work should be as its fastest peer with a word in its name."""


@_target("Each piece of work is as far ahead of its peer as `benchmarks/targets.py` asks")
def _speed(measured: Measured) -> tuple[bool, str]:
    rows, misses = measured.rows("speed"), []
    for (work, peer), least in SPEEDUPS.items():
        found = rows[(rows["work"] == work) & rows["peer"].str.contains(peer)]
        if found.empty:
            raise NotMeasuredError(f"speed.csv lacks {work}")
        if (ratio := (found["peer_seconds"] / found["seconds"]).min()) < least:
            misses.append(f"{work}{peer and f' ({peer})'}: {ratio:.1f} times against {least}")
    return not misses, "; ".join([f"{len(SPEEDUPS) - len(misses)} of {len(SPEEDUPS)}", *misses])


def _at_scale(measured: Measured, kind: str, data: list[str]) -> pd.DataFrame:
    wanted = pd.MultiIndex.from_product([data, ["facle", "tsle", "mincost"]])
    rows = measured.scale(kind).reindex(wanted)[["fit_seconds", "peak_gb"]]
    if rows["peak_gb"].isna().any():
        raise NotMeasuredError(f"scale.csv lacks {', '.join(rows['peak_gb'].isna().idxmax())}")
    return rows


@_target("FaCLE, TSLE and MinCost take under 4 GB on Imdb, NUS-WIDE and EUR-Lex")
def _memory(measured: Measured) -> tuple[bool, str]:
    peaks = _at_scale(measured, "with_defaults", ["imdb", "nuswide", "eurlex"])["peak_gb"]
    return peaks.max() < 4, f"at most {peaks.max():.2f} GB, for {' '.join(peaks.idxmax())}"


@_target("On an encoder, FaCLE and TSLE are at most 10% above their own network's F1 loss")
def _encoders(measured: Measured) -> tuple[bool, str]:
    ratios = figures.encoder_losses(measured)["ratio"].drop("built-in", level="encoder")
    found = f"{(ratios <= 1.1).sum()} of {len(ratios)}; at most {ratios.max():.2f} times"
    return ratios.max() <= 1.1, f"{found}, for {' '.join(ratios.idxmax())}"


@_target("The hidden states of pretrained text models are within 1e-4 of those of transformers")
def _hidden_states(measured: Measured) -> tuple[bool, str]:
    rows = measured.rows("text_hidden_states")
    met = rows["error"].max() <= 1e-4 and rows["same_tokens"].all()
    return met, f"at most {rows['error'].max():.1e}, for {len(rows)} models"


@_target("A fine-tuning step is at least 1.3 times as fast as PyTorch's in the same precision")
def _fine_tuning_step(measured: Measured) -> tuple[bool, str]:
    rows = measured.rows("text_step_time").set_index("dtype")
    ratios = rows["pytorch"] / rows["mlemb"]
    defaults = rows.loc["float32", "pytorch"] / rows.loc["bfloat16", "mlemb"]
    found = [f"{ratio:.2f} times in {dtype}" for dtype, ratio in ratios.items()]
    return ratios.min() >= 1.3, "; ".join([*found, f"{defaults:.2f} times with each one's default"])


def _of_release(measured: Measured, limits: dict[str, float]) -> tuple[bool, str]:
    rows = measured.rows("waits").set_index("wait")
    most = pd.Series({w: limit for w in rows.index for k, limit in limits.items() if k in w})
    ratios = (rows["mlemb"] / rows["release"])[most.index]
    details = "; ".join(
        f"{wait.rpartition(' (')[0]}: {ratio:.2f}" for wait, ratio in ratios.items()
    )
    return (ratios <= most).all(), details


@_target("A first fit and the commands take at most half the time of release 12e6c92")
def _first_waits(measured: Measured) -> tuple[bool, str]:
    return _of_release(measured, {"(s)": 0.5})


@_target("A warm row takes a tenth of that release's time, and a model a quarter of its size")
def _one_row(measured: Measured) -> tuple[bool, str]:
    return _of_release(measured, {"(ms)": 0.1, "(MB)": 0.25})


@_target("A fit from batches takes at most 20% more memory on 2 million rows than on 200,000")
def _streaming(measured: Measured) -> tuple[bool, str]:
    peaks = measured.rows("streaming").pivot(index="method", columns="rows", values="peak_gb")
    growth = (peaks[2_000_000] / peaks[200_000]).max()
    return growth <= 1.2, f"at most {growth:.2f} times"


@_target("Ten times the rows take them at most 15 times the time and 10 times the memory")
def _growth(measured: Measured) -> tuple[bool, str]:
    rows = _at_scale(measured, "with_equal_epochs", ["26964", "269648"])
    time, memory = (rows.loc["269648"] / rows.loc["26964"]).max()
    return time <= 15 and memory <= 10, f"at most {time:.1f} and {memory:.1f} times"
