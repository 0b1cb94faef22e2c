"""Scores of predictions over many rows.

Higher is better, except for ``mean_cost``, ``coverage`` and ``one_error``. All take labels of shape
``[n, L]``, dense or sparse, and return one number, in full precision also for bfloat16 scores.
``where`` marks the known labels and ``sample_weight`` weighs the rows. Unknown labels are left out,
and so are rows with none known. ``zero_division`` is the score of 0/0. With NaN, such a row or
label is left out of the mean, as in scikit-learn. NaN as the score or the prediction of a known
label makes a metric NaN. The truth may also be a list of label ids a row.
"""

from mlemb.functional.metrics.curves import (
    label_ranking_average_precision,
    macro_roc_auc,
    mean_average_precision,
    micro_average_precision,
    micro_roc_auc,
)
from mlemb.functional.metrics.sets import example_f1, macro_f1, mean_cost, micro_f1
from mlemb.functional.metrics.top_labels import (
    coverage,
    label_propensities,
    ndcg_at_k,
    one_error,
    precision_at_k,
    propensity_precision_at_k,
    recall_at_k,
)

__all__ = [
    "coverage",
    "example_f1",
    "label_propensities",
    "label_ranking_average_precision",
    "macro_f1",
    "macro_roc_auc",
    "mean_average_precision",
    "mean_cost",
    "micro_average_precision",
    "micro_f1",
    "micro_roc_auc",
    "ndcg_at_k",
    "one_error",
    "precision_at_k",
    "propensity_precision_at_k",
    "recall_at_k",
]
