"""From a model's outputs to label sets. Every decoder returns bool labels."""

from mlemb.functional.decoding.candidates import candidate_margins, nearest_candidate
from mlemb.functional.decoding.thresholds import macro_f1_thresholds, micro_f1_threshold, top_k

__all__ = [
    "candidate_margins",
    "macro_f1_thresholds",
    "micro_f1_threshold",
    "nearest_candidate",
    "top_k",
]
