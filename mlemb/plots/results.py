"""Pictures of an experiment's results."""

import re

import pandas as pd

from mlemb.experiments import Ranking, Results
from mlemb.plots._axes import Axes, axes, plain


def sensitivity(
    results: Results, setting: str, *, metric: str | None = None, ax: Axes | None = None
) -> Axes:
    """A measure and its standard error along a setting, one curve a method and data set.

    Args:
        results: The results of an experiment.
        setting: A setting that some ``Method`` has in its ``sweep``.
        metric: The measure. By default, the first.
        ax: Where to draw.
    """
    metric = metric or results.metrics[0]
    cells = results.summary(metric)
    # A swept method is named like "facle (alpha=0.1, dropout=0.3)".
    pattern = rf"^(.* \((?:.*, )?){re.escape(setting)}=(.*?)(?:, (?=\w+=)|(?=\)$))(.*)$"
    before, value, after = (cells["method"].str.extract(pattern)[part] for part in range(3))
    if value.isna().all():
        raise ValueError(f"No method has {setting!r} in its sweep.")
    name = (before + after).str.replace(r" \(\)$|, (?=\)$)", "", regex=True)
    if cells["dataset"].nunique() > 1:
        name = name + ", " + cells["dataset"]
    cells = cells.assign(name=name, value=value).dropna(subset="value")
    numbers = pd.to_numeric(cells["value"], errors="coerce")
    is_numeric, ax = numbers.notna().all(), axes(ax)
    cells["x"] = numbers if is_numeric else pd.factorize(cells["value"])[0]
    for name, curve in cells.sort_values("x").groupby("name"):
        error = curve["standard_error"].fillna(0)
        ax.errorbar(curve["x"], curve["mean"], error, marker="o", capsize=3, label=plain(name))
    if is_numeric and numbers.min() > 0 and numbers.max() >= 10 * numbers.min():
        ax.set_xscale("log")
        ax.minorticks_off()
    ticks = cells.drop_duplicates("x")
    ax.set_xticks(ticks["x"], map(plain, ticks["value"]))
    is_loss = results._is_cost(metric) and not metric.endswith(("loss", "error", "coverage"))
    ax.set(xlabel=plain(setting), ylabel=plain(f"{metric} loss" if is_loss else metric))
    ax.legend(frameon=False)
    return ax


def critical_difference(ranking: Ranking, *, level: float = 0.05, ax: Axes | None = None) -> Axes:
    """Methods by average rank. A bar joins methods of which no two differ significantly.

    Args:
        ranking: From ``Results.ranks``.
        level: Two methods differ if their corrected p-value is below this.
        ax: Where to draw.
    """
    if isinstance(ranking, Results):
        raise TypeError("Pass the ranks by one measure, such as results.ranks('f1').")
    ranks, n = ranking.average_ranks, len(ranking.average_ranks)
    groups, half = _cliques(ranking, level), (n + 1) // 2
    ax = axes(ax, (7, 1.2 + 0.15 * len(groups) + 0.3 * half))
    for row, (first, last) in enumerate(groups, 1):
        ends = ranks.iloc[first] - 0.02, ranks.iloc[last] + 0.02
        ax.hlines(row / 2, *ends, color="black", linewidth=4, zorder=3)
    margin = (n - 1) / 30
    for place, (method, rank) in enumerate(ranks.items()):
        is_left = place < half
        depth = len(groups) / 2 + 1 + (place if is_left else n - 1 - place)
        end = 1 - margin if is_left else n + margin
        ax.plot([rank, rank, end], [0, depth, depth], color="gray", linewidth=1, clip_on=False)
        text = f" {plain(method)} ({rank:.2f}) "
        ax.text(end, depth, text, ha="right" if is_left else "left", va="center")
    ax.set(xlim=(1, n), ylim=(len(groups) / 2 + half + 0.5, 0), xticks=range(1, n + 1), yticks=[])
    title = f"Average rank over {ranking.n_datasets} data sets"
    if ranking.test == "nemenyi":
        title += f", critical difference {ranking.critical_difference(level):.2f}"
    ax.set_title(title, fontsize="medium")
    ax.set_xlabel(ranking.caveat(level), fontsize="small")
    ax.xaxis.tick_top()
    for side, spine in ax.spines.items():
        spine.set_visible(side == "top")
    return ax


def _cliques(ranking: Ranking, level: float) -> list[tuple[int, int]]:
    """The first and last place of each longest run of methods without a significant pair."""
    place = {method: i for i, method in enumerate(ranking.average_ranks.index)}
    differing = ranking.corrected_p.index[ranking.corrected_p < level]
    apart = [(place[better], place[worse]) for better, worse in differing]
    groups: list[tuple[int, int]] = []
    for first in range(len(place)):
        last = min((worse for better, worse in apart if better >= first), default=len(place)) - 1
        if last > max(first, groups[-1][1] if groups else 0):
            groups.append((first, last))
    return groups
