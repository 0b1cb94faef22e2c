"""Comparing methods over many data sets, as Demšar (2006) recommends."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from mlemb.experiments import tables


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """How methods compare over data sets.

    Attributes:
        average_ranks: Each method's mean rank, best first. The best rank is 1.
        n_datasets: How many data sets were ranked.
        friedman_p: The Friedman test's p-value, or NaN with only two methods.
        pairs: For each ``better`` and ``worse`` ranked method, the ``p`` of Wilcoxon's signed-rank
            test and ``holm_p``, the same corrected for the number of pairs.
    """

    average_ranks: pd.Series
    n_datasets: int
    friedman_p: float
    pairs: pd.DataFrame

    def table(self, format: str = "terminal") -> str:
        """Each method's average rank, and its corrected p-value against each better one."""
        methods = list(self.average_ranks.index)
        holm = self.pairs.set_index(["better", "worse"])["holm_p"].to_dict()
        header = ["method", "rank", *(f"p against {method}" for method in methods[:-1])]
        rows = [
            [method, tables.number(value, 2)]
            + [tables.number(holm.get((other, method), np.nan), 3) for other in methods[:-1]]
            for method, value in self.average_ranks.items()
        ]
        return tables.render(header, rows, format, text_columns=1)

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        test = "" if np.isnan(self.friedman_p) else f"; Friedman's p is {self.friedman_p:.3g}"
        return f"<p>Ranks over {self.n_datasets} data sets{test}.</p>\n{self.table('html')}"


def rank(losses: pd.DataFrame) -> Ranking:
    """Rank the columns, which are methods, within each row. Lower is better."""
    if min(losses.shape) < 2:
        raise ValueError("Ranks need at least two methods, all finished on at least two data sets.")
    ranks = losses.rank(axis=1).mean().sort_values(kind="stable")
    if losses.shape[1] < 3:
        friedman_p = np.nan
    elif (losses.nunique(axis=1) == 1).all():
        friedman_p = 1.0
    else:
        friedman_p = stats.friedmanchisquare(*losses.to_numpy().T).pvalue
    pairs = pd.DataFrame(itertools.combinations(ranks.index, 2), columns=["better", "worse"])
    pairs["p"] = [_wilcoxon(losses[a] - losses[b]) for a, b in pairs.itertuples(index=False)]
    pairs["holm_p"] = holm(pairs["p"].to_numpy())
    return Ranking(ranks, len(losses), float(friedman_p), pairs)


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's step-down correction.

    Example:
        >>> holm(np.array([0.04, 0.01, 0.03])).round(2).tolist()
        [0.06, 0.03, 0.06]
    """
    order = np.argsort(p)
    corrected = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(corrected, 1)[np.argsort(order)]


def _wilcoxon(differences: pd.Series) -> float:
    return float(stats.wilcoxon(differences).pvalue) if differences.any() else 1.0
