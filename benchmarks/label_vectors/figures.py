"""The recorded results of label vectors, as the report shows them."""

import pandas as pd

from benchmarks.figures import Measured, NotMeasuredError
from mlemb.workflows import tables

_METHODS = ["omikuji", "napkinxc", "dual", "mincost"]
# Each column's title and decimals.
_SUBJECTS = {
    "ranking": {
        "precision_at_1": ("precision@1", 3),
        "ndcg_at_5": ("nDCG@5", 3),
        "ndcg_at_20": ("nDCG@20", 3),
        "rare_recall_at_20": ("recall@20 of rare labels", 3),
    },
    "costs": {
        "cpu_seconds": ("CPU, s", 0),
        "fit_cpu_seconds": ("of which the fit", 0),
        "wall_seconds": ("wall, s", 0),
        "peak_gb": ("peak GB", 2),
        "file_mb": ("file, MB", 0),
        "row_ms": ("one warm row, ms", 1),
    },
    "calibration": {
        "rare_sum_over_count": ("rare labels", 2),
        "frequent_sum_over_count": ("other labels", 2),
    },
}
_NEW_LABELS = {
    "cooking": {
        "new_micro_f1": ("added tags", 3),
        "rule_micro_f1": ("by the rule", 3),
        "new_sum_over_count": ("probability over count", 2),
        "kept_micro_f1_before": ("other tags, before", 3),
        "kept_micro_f1_after": ("after", 3),
        "kept_micro_f1_all_fitted": ("with none withheld", 3),
    },
    "esco": {"rp_at_5": ("RP@5", 3), "cosine_rp_at_5": ("RP@5 of the plain cosine", 3)},
    "nlupp": {
        "micro_f1": ("micro-F1", 3),
        "micro_f1_with_new": ("with intents that have no rows", 3),
    },
}
_BIBTEX = {"fit_seconds": ("warm fit, s", 2), "precision_at_1": ("precision@1", 3)}


def subjects(measured: Measured, part: str) -> pd.DataFrame:
    """Each method's ranking, costs or calibration on TIB-SID."""
    rows = measured.rows("label_vectors").set_index("method")
    return _cells(rows.reindex(_METHODS), _SUBJECTS[part])


def new_labels(measured: Measured, dataset: str) -> pd.DataFrame:
    """One set's figures: by method, or for NLU++ by fold."""
    rows = measured.rows("label_vectors_new_labels").query("dataset == @dataset")
    if dataset != "nlupp":
        return _cells(rows.set_index("method"), _NEW_LABELS[dataset])
    folds = rows.set_index("seed").select_dtypes("number").rename(index=str)
    both = pd.concat([folds, folds.mean().to_frame("mean").T]).rename_axis("fold")
    return _cells(both, _NEW_LABELS[dataset])


def bibtex(measured: Measured) -> pd.DataFrame:
    """Each method's warm fit on bibtex."""
    rows = measured.rows("label_vectors_speed").query("dataset == 'bibtex'")
    return _cells(rows.set_index("method"), _BIBTEX)


def steps(measured: Measured) -> pd.DataFrame:
    """The time of a training step, by the number of labels."""
    rows = measured.rows("label_vectors_speed").set_index("dataset")
    milliseconds = 1e3 * rows.filter(["step_seconds"]).dropna()
    cells = _cells(milliseconds, {"step_seconds": ("a step, ms", 1)})
    return cells.rename(index=lambda name: f"{int(name.split()[0]):,}").rename_axis("labels")


def _cells(rows: pd.DataFrame, columns: dict[str, tuple[str, int]]) -> pd.DataFrame:
    """These columns as text, without the rows and columns that have no figure."""
    found = rows.filter(list(columns)).dropna(how="all").dropna(axis=1, how="all")
    if found.empty:
        raise NotMeasuredError(f"no run has {', '.join(columns)}")
    return pd.DataFrame(
        {
            title: found[name].map(tables.number, digits=digits)
            for name, (title, digits) in columns.items()
            if name in found
        }
    )
