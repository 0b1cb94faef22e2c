"""The quality and speed that the library holds itself to, checked against measured results."""

from typing import NamedTuple

from benchmarks.figures import Measured, NotMeasuredError
from benchmarks.targets import decisions, mincost, papers, speed, text

CHECKS = papers.target | mincost.target | decisions.target | text.target | speed.target


class Verdict(NamedTuple):
    """A target, whether it is ``met``, ``missed`` or ``not measured``, and the figures."""

    target: str
    status: str
    found: str


def verdicts(measured: Measured) -> list[Verdict]:
    """Check every target. One with a missing cell is not measured, never met."""
    found = []
    for target, check in CHECKS.items():
        try:
            met, details = check(measured)
            found.append(Verdict(target, "met" if met else "missed", details))
        except NotMeasuredError as error:
            found.append(Verdict(target, "not measured", str(error)))
    return found
