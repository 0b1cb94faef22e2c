"""Comparing methods over many data sets.

Average ranks, the Friedman test and Nemenyi's test follow Demšar (2006). Wilcoxon's test of each
pair follows Benavoli, Corani and Mangili (2016), who show that under Nemenyi's test a pair's result
depends on which other methods are compared. Its correction for many pairs is Holm's.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from mlemb.workflows import tables


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """How methods compare over data sets.

    Attributes:
        average_ranks: Each method's mean rank, best first. The best rank is 1.
        n_datasets: How many data sets were ranked.
        friedman_p: The Friedman test's p-value, or NaN with only two methods.
        pairs: For each ``better`` and ``worse`` ranked method, the test's ``p``. Nemenyi's allows
            for the number of pairs. Wilcoxon's does not, and has ``holm_p`` beside it, which does.
        test: ``"wilcoxon"``, the signed-rank test with ties split evenly, or ``"nemenyi"``.
    """

    average_ranks: pd.Series
    n_datasets: int
    friedman_p: float
    pairs: pd.DataFrame
    test: str = "wilcoxon"

    @property
    def corrected_p(self) -> pd.Series:
        """The p-values that allow for the number of pairs, by ``better`` and ``worse``."""
        return self.pairs.set_index(["better", "worse"])[
            "p" if self.test == "nemenyi" else "holm_p"
        ]

    def critical_difference(self, level: float = 0.05) -> float:
        """The gap in average rank beyond which Nemenyi's test tells two methods apart."""
        k = len(self.average_ranks)
        return float(
            stats.studentized_range.isf(level, k, np.inf) * _rank_error(k, self.n_datasets)
        )

    def caveat(self, level: float = 0.05) -> str:
        """A note if the data sets are too few for any significant difference. Otherwise empty."""
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, but it is {level}.")
        # At best one method comes first on every data set, and another last.
        if self.test == "nemenyi":
            gaps = self.critical_difference(level) / (len(self.average_ranks) - 1)
            needed = int(self.n_datasets * gaps**2) + 1
        else:
            needed = int(np.log2(2 * len(self.pairs) / level)) + 1
        if self.n_datasets >= needed:
            return ""
        return (
            f"With {self.n_datasets} data sets no difference can be significant at {level:g}. "
            f"That takes at least {needed}."
        )

    def table(self, format: str = "terminal") -> str:
        """Each method's average rank, and its corrected p-value against each better one.

        Any ``caveat`` follows, except in CSV.
        """
        methods = list(self.average_ranks.index)
        corrected = self.corrected_p.to_dict()
        header = ["method", "rank", *(f"p against {method}" for method in methods[:-1])]
        rows = [
            [method, tables.number(value, 2)]
            + [tables.number(corrected.get((other, method), np.nan), 3) for other in methods[:-1]]
            for method, value in self.average_ranks.items()
        ]
        table = tables.render(header, rows, format, text_columns=1)
        caveat = "" if format == "csv" else self.caveat()
        return f"{table}\n\n{caveat}" if caveat else table

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        test = "" if np.isnan(self.friedman_p) else f"; Friedman's p is {self.friedman_p:.3g}"
        return f"<p>Ranks over {self.n_datasets} data sets{test}.</p>\n{self.table('html')}"


def rank(losses: pd.DataFrame, test: str = "wilcoxon") -> Ranking:
    """Rank the columns, which are methods, within each row. Lower is better."""
    if test not in ("wilcoxon", "nemenyi"):
        raise ValueError(f"test must be 'wilcoxon' or 'nemenyi', but it is {test!r}.")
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
    if test == "nemenyi":
        gaps = (pairs["worse"].map(ranks) - pairs["better"].map(ranks)).to_numpy()
        error = _rank_error(len(ranks), len(losses))
        pairs["p"] = stats.studentized_range.sf(gaps / error, len(ranks), np.inf)
    else:
        pairs["p"] = [_wilcoxon(losses[a] - losses[b]) for a, b in pairs.itertuples(index=False)]
        pairs["holm_p"] = holm(pairs["p"].to_numpy())
    return Ranking(ranks, len(losses), float(friedman_p), pairs, test)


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
    """Ties are evidence that two methods are alike, so their ranks go half to each side."""
    if not differences.any():
        return 1.0
    return float(stats.wilcoxon(differences, zero_method="zsplit").pvalue)


def _rank_error(n_methods: int, n_datasets: int) -> float:
    """The unit of the studentised range of average ranks, if all methods are alike."""
    return (n_methods * (n_methods + 1) / (12 * n_datasets)) ** 0.5
