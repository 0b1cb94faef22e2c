"""TIB-SID's library records, read from ``MLEMB_DATA``, and the figures of a ranking of subjects.

Nothing here imports mlemb, so the peers do not pay for it and the formulas are independent of it.
"""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

K = 20
RARE = 5  # The most training rows that a rare label has.


def path(name: str) -> Path:
    """One of the set's files."""
    return Path(os.environ["MLEMB_DATA"], "text", "tib-sid", name)


def read(part: str) -> pd.DataFrame:
    """The records of ``"train"`` or ``"dev"``."""
    return pd.read_json(path(f"{part}.jsonl.gz"), lines=True, dtype=False)


def hits(ranked: np.ndarray, truth: Sequence[list[str]]) -> np.ndarray:
    """Whether each ranked name is among its row's true ones, shape ``(n, k)``."""
    return np.array([np.isin(names, true) for names, true in zip(ranked, truth, strict=True)])


def figures(ranked: np.ndarray) -> dict[str, float]:
    """Measure the names of each dev record's 20 best labels, best first.

    A true label that training lacks counts as missed, even where a method finds it by its name.
    The recall pools the true (row, label) pairs whose label has one to five training rows.
    """
    counts = Counter(name for names in read("train")["subjects"] for name in set(names))
    truth = [list(set(names)) for names in read("dev")["subjects"]]
    found = hits(ranked, [[name for name in true if counts[name]] for true in truth])
    rare = [[name for name in true if 0 < counts[name] <= RARE] for true in truth]
    discounts, sizes = 1 / np.log2(np.arange(K) + 2), np.array([len(true) for true in truth])

    def ndcg(k: int) -> float:
        best = np.cumsum(discounts)[np.clip(sizes, 1, k) - 1]
        return np.mean(found[:, :k] @ discounts[:k] / best)

    return {
        "precision_at_1": found[:, 0].mean(),
        "ndcg_at_5": ndcg(5),
        "ndcg_at_20": ndcg(20),
        "rare_recall_at_20": hits(ranked, rare).sum() / sum(map(len, rare)),
    }
