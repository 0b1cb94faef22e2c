"""Time and memory."""

import pandas as pd

from benchmarks.figures import (
    Measured,
    NotMeasuredError,
)
from benchmarks.targets.checks import Checks

target = Checks()


@target("A batch is no slower than a loop of the same fits")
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


@target("Each piece of work is as far ahead of its peer as `benchmarks/targets/speed.py` asks")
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


@target("FaCLE, TSLE and MinCost take under 4 GB on Imdb, NUS-WIDE and EUR-Lex")
def _memory(measured: Measured) -> tuple[bool, str]:
    peaks = _at_scale(measured, "with_defaults", ["imdb", "nuswide", "eurlex"])["peak_gb"]
    return peaks.max() < 4, f"at most {peaks.max():.2f} GB, for {' '.join(peaks.idxmax())}"


@target("A fit from batches takes at most 20% more memory on 2 million rows than on 200,000")
def _streaming(measured: Measured) -> tuple[bool, str]:
    peaks = measured.rows("streaming").pivot(index="method", columns="rows", values="peak_gb")
    growth = (peaks[2_000_000] / peaks[200_000]).max()
    return growth <= 1.2, f"at most {growth:.2f} times"


@target("Ten times the rows take them at most 15 times the time and 10 times the memory")
def _growth(measured: Measured) -> tuple[bool, str]:
    rows = _at_scale(measured, "with_equal_epochs", ["26964", "269648"])
    time, memory = (rows.loc["269648"] / rows.loc["26964"]).max()
    return time <= 15 and memory <= 10, f"at most {time:.1f} and {memory:.1f} times"


def _of_release(measured: Measured, limits: dict[str, float]) -> tuple[bool, str]:
    rows = measured.rows("waits").set_index("wait")
    most = pd.Series({w: limit for w in rows.index for k, limit in limits.items() if k in w})
    ratios = (rows["mlemb"] / rows["release"])[most.index]
    details = "; ".join(
        f"{wait.rpartition(' (')[0]}: {ratio:.2f}" for wait, ratio in ratios.items()
    )
    return (ratios <= most).all(), details


@target("Of release 19c3088's time, a first fit takes 0.6, on cooking 0.25, and compare 0.5")
def _first_waits(measured: Measured) -> tuple[bool, str]:
    return _of_release(measured, {"First fit": 0.6, "cooking (s)": 0.25, "compare": 0.5})


@target("A time limit is exceeded by at most a quarter")
def _time_limit(measured: Measured) -> tuple[bool, str]:
    rows = measured.rows("sizes").query("kind == 'limit'")
    ratio = (rows["seconds"] / rows["value"]).max()
    return ratio <= 1.25, f"at most {ratio:.2f} of the limit"


@target("Less data never takes over 1.2 times as long as more")
def _monotone(measured: Measured) -> tuple[bool, str]:
    times = measured.rows("sizes").query("kind == 'size'").groupby("case")["seconds"]
    ratios = times.agg(lambda seconds: (seconds.cummax() / seconds).max())
    return ratios.max() <= 1.2, "; ".join(f"{case}: {ratio:.2f}" for case, ratio in ratios.items())


def _many_labels(measured: Measured) -> pd.DataFrame:
    return measured.rows("many_labels").set_index(["dataset", "method"]).sort_index()


def _many_labels_ratios(measured: Measured, figure: str, most: float) -> tuple[bool, str]:
    found = _many_labels(measured).loc[["eisen_GO", "eurlex"], figure].unstack("method")
    ratios = found["mlemb"] / found["release"]
    return (ratios <= most).all(), "; ".join(f"{name}: {r:.3f}" for name, r in ratios.items())


@target("With thousands of labels, a fit takes at most a quarter of release 12e6c92's time")
def _many_labels_fit(measured: Measured) -> tuple[bool, str]:
    return _many_labels_ratios(measured, "fit_seconds", 1 / 4)


@target("With thousands of labels, a prediction takes at most a twentieth of it")
def _many_labels_prediction(measured: Measured) -> tuple[bool, str]:
    return _many_labels_ratios(measured, "row_seconds", 1 / 20)


@target("A warm fit of bibtex takes at most ten times napkinXC's, at a precision@1 of 0.67")
def _bibtex(measured: Measured) -> tuple[bool, str]:
    ours, peer = (_many_labels(measured).loc["bibtex", name] for name in ("mlemb", "napkinxc"))
    ratio, precision = ours["fit_seconds"] / peer["fit_seconds"], ours["precision_at_1"]
    return ratio <= 10 and precision >= 0.67, f"{ratio:.0f} times, at {precision:.3f}"


@target("100,000 rows of 30,000 labels take under 4 GB")
def _many_labels_memory(measured: Measured) -> tuple[bool, str]:
    peak = _many_labels(measured).loc[("generated", "mlemb"), "peak_gb"]
    return peak < 4, f"{peak:.2f} GB"
