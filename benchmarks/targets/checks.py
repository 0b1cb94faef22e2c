"""What a target is, and the comparisons that several share."""

from collections.abc import Callable

import pandas as pd

from benchmarks.figures import Measured

Check = Callable[[Measured], tuple[bool, str]]
"""Whether a target is met, and the figures."""


class Checks(dict[str, Check]):
    """Checks by what they claim. Called with a claim, it is a decorator that adds one."""

    def __call__(self, claim: str) -> Callable[[Check], Check]:
        """The decorator."""
        return lambda check: self.setdefault(claim, check)


def within(ours: pd.Series, limits: pd.Series, fine: pd.Series, least: int = 0) -> tuple[bool, str]:
    """Whether all cells, or at least so many, are fine, and which ones are not."""
    misses = [f"{' '.join(c)} {ours[c]:.4f} against {limits[c]:.4f}" for c in fine.index[~fine]]
    return fine.sum() >= (least or len(fine)), "; ".join([f"{fine.sum()} of {len(fine)}", *misses])


def at_least(pairs: dict[str, tuple[float, float]]) -> tuple[bool, str]:
    """Whether each figure, given with its least value, reaches that."""
    details = [f"{name} {ours:.3f} against {least:.3f}" for name, (ours, least) in pairs.items()]
    return all(ours >= least for ours, least in pairs.values()), "; ".join(details)
