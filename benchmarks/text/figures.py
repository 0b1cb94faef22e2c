"""The recorded results on raw text, as the report and the targets read them."""

import pandas as pd

from benchmarks.figures import Measured, NotMeasuredError

TITLES = {
    "micro_f1": "micro-F1",
    "macro_f1": "macro-F1",
    "f1": "example F1",
    "precision_at_1": "precision@1",
    "cpu_seconds": "CPU seconds",
}
_ORDER = ["release", "svm", "ngrams", "frozen", "pytorch_twin", "fine-tuned"]


def means(measured: Measured) -> pd.DataFrame:
    """By data set and method, the mean over seeds."""
    return measured.rows("text").groupby(["dataset", "method"], sort=False)[list(TITLES)].mean()


def run(measured: Measured, dataset: str, method: str) -> pd.Series:
    """One method's figures."""
    if (dataset, method) not in (found := means(measured)).index:
        raise NotMeasuredError(f"text.csv lacks {method} on {dataset}")
    return found.loc[dataset, method]


def on_all_rows(measured: Measured) -> pd.DataFrame:
    """The fits on whole training files, from the simplest method on."""
    wanted = pd.MultiIndex.from_product([["goemotions", "cooking"], _ORDER])
    return means(measured).reindex(wanted).dropna(how="all").rename_axis(["dataset", "method"])


def on_few_rows(measured: Measured) -> pd.DataFrame:
    """Macro-F1 by seed, without and with the labels' names."""
    rows = measured.rows("text").query("method.str.startswith('few rows')")
    if rows.empty:
        raise NotMeasuredError("text.csv lacks the fits on few rows")
    wide = rows.pivot(index="seed", columns="method", values="macro_f1")
    wide = wide.rename(columns=lambda name: name.removeprefix("few rows, "))
    return pd.concat([wide, wide.mean().to_frame("mean").T]).rename_axis("seed").iloc[:, ::-1]
