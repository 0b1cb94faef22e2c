"""Rules, pooled F1, promises and label errors."""

from benchmarks.decisions import figures as decisions
from benchmarks.figures import (
    ALL_SETS,
    Measured,
    NotMeasuredError,
)
from benchmarks.targets.checks import Checks, within

target = Checks()


@target("Under a hierarchy, pooled AU(PRC) is at least C-HMCNN's on five sets")
def _hierarchies(measured: Measured) -> tuple[bool, str]:
    found = decisions.hierarchies(measured)
    run, absent = found.dropna(), ", ".join(found.index[found["auprc"].isna()])
    ours = run["auprc"].round(3).set_axis([(name,) for name in run.index])
    limits = run["C-HMCNN"].set_axis(ours.index)
    met, details = within(ours, limits, ours >= limits)
    if met and absent:
        raise NotMeasuredError(f"hierarchies.csv lacks {absent}; the others: {details}")
    return met, details + f"; not run: {absent}" * bool(absent)


@target("`macro_f1` and `micro_f1` beat every row cost in the mean, and the best peer on 7 sets")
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


@target("Triage keeps a promise of confidence 0.9 in 90% of draws, and refers no more than MAPIE")
def _triage(measured: Measured) -> tuple[bool, str]:
    found = decisions.triage(measured)
    held, referred = found["held"].xs("triage", level="method"), found["referred"].unstack()
    ratio = (referred["triage_per_row"] / referred["mapie"]).max()
    details = f"held in at least {held.min():.1%}; refers at most {ratio:.2f} times as much"
    return held.min() >= 0.9 and ratio <= 1, details


@target("`label_issues` has a higher mean average precision than cleanlab")
def _label_errors(measured: Measured) -> tuple[bool, str]:
    ours, theirs = decisions.label_errors(measured).loc["mean", ["label_issues", "cleanlab"]]
    return ours > theirs, f"{ours:.3f} against {theirs:.3f}"
