"""How long a plan will take, for ``time_limit`` and the bar. No other fit looks at the clock.

The rates are those of two CPU cores, on the cases of ``benchmarks/sizes.py``.
"""

import timeit
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from mlemb.blend.plan import Plan, Size

CALIBRATING = "calibrating"
_PROBE_SECONDS, _FLOPS = 0.005, 1e11


def speed() -> float:
    """This machine's speed, over that of the one on which ``estimate`` was measured."""
    values = np.random.default_rng(0).random(2**18)
    return _PROBE_SECONDS / min(timeit.repeat(lambda: np.argsort(values), number=1, repeat=5))


def estimate(plan: "Plan", size: "Size") -> float:
    """The seconds of a first fit, compiling included."""
    reading = size.n_characters * plan.n_rows * (3e-7 + 5e-5 * size.has_embedding)
    return reading + sum(stages(plan, size).values())


def stages(plan: "Plan", size: "Size") -> dict[str, float]:
    """Those of each member and of the calibration. A member of the user's counts as boosting."""
    n, n_labels, folds = plan.n_rows, size.n_labels, plan.n_folds
    width = min(size.n_columns + 384 * size.has_embedding, 32 * size.n_entries + 2048)
    landmarks, read = min(n / 3, 2048), n * size.n_characters
    basis = landmarks + min(width, 1024)
    by_row = 2 * landmarks * width + 4 * basis**2 + 2 * basis * n_labels
    kernel = (n + 2 * plan.n_calibration_rows) * by_row + 12 * basis**3
    per_label = n * (folds + 1) * min(n_labels, 128)
    seconds = {
        "kernel": 1 + kernel * (5 if n <= 2048 else 1) / _FLOPS,
        "network": 2
        + 20 * np.clip(n, 640, 80_000) * folds * (8 + width / 50 + n_labels / 16) / 1e6,
        "boosting": 1 + 8e-6 * per_label * min(32_768 / n, 1),
        "forest": 1 + 3e-6 * min(n, 20_000) * (30 + 2 * width**0.5),
        "ngrams": 1 + 4e-8 * read * (folds + 2) * n_labels,
        "keywords": 1 + 8e-8 * read * (folds + 2) * n_labels,
        "dual": 10 + (folds + 0.5) * (1 + 7e-4 * n),
        "transformer": 10 + 6e-4 * read,
    }
    seconds |= dict.fromkeys(["mentions", "meanings", "names", "index"], 1.5)
    own = {name: float(seconds.get(name, seconds["boosting"])) for name in plan.members}
    return own | {CALIBRATING: 2.0}
