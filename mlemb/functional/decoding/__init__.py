"""From a model's outputs to label sets. Every decoder returns bool labels."""

from mlemb.functional.decoding.allowed import reconcile
from mlemb.functional.decoding.candidates import candidate_margins, nearest_candidate
from mlemb.functional.decoding.exact import (
    best_for_fbeta,
    best_for_hamming,
    best_for_prices,
    best_for_rank,
)
from mlemb.functional.decoding.local_search import search
from mlemb.functional.decoding.sizes import by_size
from mlemb.functional.decoding.thresholds import (
    macro_f1_thresholds,
    micro_f1_threshold,
    prices_for_f1,
    top_k,
)

__all__ = [
    "best_for_fbeta",
    "best_for_hamming",
    "best_for_prices",
    "best_for_rank",
    "by_size",
    "candidate_margins",
    "macro_f1_thresholds",
    "micro_f1_threshold",
    "nearest_candidate",
    "prices_for_f1",
    "reconcile",
    "search",
    "top_k",
]
