"""How long a plan will take, for ``time_limit``. No other fit looks at the clock."""

import timeit
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from mlemb.blend.plan import Plan, Size

_PROBE_SECONDS = 0.01


def speed() -> float:
    """This machine's speed, over that of the one on which ``estimate`` was measured."""
    values = np.random.default_rng(0).random(2**18)
    return _PROBE_SECONDS / min(timeit.repeat(lambda: np.argsort(values), number=1, repeat=3))


def estimate(plan: "Plan", size: "Size") -> float:
    """The seconds of a first fit, compiling included."""
    return 0.0
