"""Predicted labels beside the true ones, and what follows from counting them."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from mlemb.functional import costs

_BLOCK_CELLS, _GUESSED_ROWS = 2**22, 4096
_GUESS_SIZES = (*range(16), 16, 24, 32, 64, 128, 256)


class Outcome(NamedTuple):
    """CSR arrays of bools ``(n, L)``, so that the work grows with the labels that rows have."""

    present: Any
    unknown: Any
    predicted: Any

    @property
    def missed(self) -> Any:
        """The true labels that were not predicted."""
        return self.present > self.predicted

    @property
    def false(self) -> Any:
        """The predicted labels that are known to be wrong."""
        return self.predicted > self.present + self.unknown

    def take(self, rows: Any) -> Self:
        """Select rows."""
        return type(self)(*(cells[rows] for cells in self))

    def counts(self, axis: int) -> np.ndarray:
        """The known, true, predicted and rightly predicted cells along an axis, as four columns."""
        present, unknown, predicted = self
        sums = (each.sum(axis) for each in (present, predicted > unknown, present * predicted))
        return np.column_stack([present.shape[axis] - unknown.sum(axis), *sums])

    def row_costs(self, cost: costs.Cost) -> np.ndarray:
        """What each row's prediction costs."""
        if isinstance(cost, costs.CountCost):
            known, support, chosen, hits = self.counts(1).T.astype(float)
            return np.asarray(cost.from_counts(hits, support, chosen, known), float)
        if isinstance(cost, costs.Prices):
            return self._priced_errors(cost).sum(1)
        n, n_labels = self.present.shape
        blocks = np.array_split(np.arange(n), n * n_labels // _BLOCK_CELLS + 1)
        dense = ([cells.toarray() for cells in self.take(block)] for block in blocks)
        return np.concatenate([cost(y, guess, where=~unknown) for y, unknown, guess in dense])

    def label_costs(self, cost: costs.Cost) -> np.ndarray:
        """Each label's part of the mean cost. A row's errors share its cost, by any prices."""
        errors = self._priced_errors(cost)
        return (self.row_costs(cost) / errors.sum(1).clip(1e-30)) @ errors / errors.shape[0]

    def f1_scores(self) -> dict[str, float]:
        """The three averages. The macro average is over the labels that are true or predicted."""
        by_label = self.counts(0)
        occurs = by_label[:, 1:3].any(1)
        return {
            "micro_f1": _mean_f1(by_label.sum(0, keepdims=True)),
            "macro_f1": _mean_f1(by_label[occurs | ~occurs.any()]),
            "example_f1": _mean_f1(self.counts(1)),
        }

    def baseline(self, cost: costs.Cost, label_counts: Any) -> Self:
        """The outcome of giving every row the commonest labels, as many as cost least here."""
        order = np.argsort(-np.asarray(label_counts), kind="stable")
        some = self.take(slice(None, None, self.present.shape[0] // _GUESSED_ROWS + 1))
        guesses = [order[:size] for size in sorted({min(k, len(order)) for k in _GUESS_SIZES})]
        return self._always(min(guesses, key=lambda g: some._always(g).row_costs(cost).mean()))

    def _always(self, labels: np.ndarray) -> Self:
        n, n_labels = self.present.shape
        row = sp.csr_array(np.isin(np.arange(n_labels), labels)[None])
        return self._replace(predicted=row[np.zeros(n, int)])

    def _priced_errors(self, cost: costs.Cost) -> Any:
        prices = cost if isinstance(cost, costs.Prices) else costs.Prices(1.0, 1.0)
        alarm, miss = np.asarray(prices.per_label(self.present.shape[1:]))
        return sp.csr_array(self.false * alarm + self.missed * miss)


def row_cost(cost: Any, labels: list[str]) -> tuple[str, costs.Cost]:
    """The name and the cost by which a model's rows are compared: its own if that is one, or F1."""
    cost = "f1" if cost is None or costs.pooled_name(cost) else cost
    return costs.name_of(cost), costs.get(cost).for_labels(len(labels), labels)


def figures(counts: np.ndarray) -> dict[str, Any]:
    """One line of ``Outcome.counts`` by name, with its precision, recall and F1. 0/0 is NaN."""
    known, support, chosen, hits = map(int, counts)
    return {
        "known": known,
        "support": support,
        "predicted": chosen,
        "precision": hits / chosen if chosen else math.nan,
        "recall": hits / support if support else math.nan,
        "f1": 2 * hits / (support + chosen) if support + chosen else math.nan,
    }


def _mean_f1(counts: np.ndarray) -> float:
    """0/0 counts as 1."""
    _, support, chosen, hits = counts.T
    return float(np.mean(1 - (support + chosen - 2 * hits) / np.maximum(support + chosen, 1)))
