"""Choosing a threshold on held-out rows."""

import numpy as np
from sklearn.metrics import precision_recall_curve


def best_threshold(y: np.ndarray, scores: np.ndarray) -> float:
    """The least score to predict, for the best F1."""
    precision, recall, thresholds = precision_recall_curve(y, scores)
    return thresholds[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])]
