"""From the settings that estimators share to the parts of a pure method's config."""

import math
from typing import Any

import numpy as np
import optax

from mlemb.training import Settings


def loop_settings(estimator: Any, n_rows: int, *, epochs: float, least: int, most: int) -> Settings:
    """The loop's settings. By default the steps follow the rows, between two bounds."""
    # Rounding to a power of two lets folds and splits share a program.
    doublings = np.round(np.log2(epochs * n_rows / estimator.batch_size / least))
    return Settings(
        learning_rate=float(estimator.learning_rate or estimator._usual_rate),
        final_rate=float(estimator.final_rate),
        patience=float(getattr(estimator, "patience", None) or np.inf),
        n_steps=int(estimator.n_steps or np.clip(least * 2.0**doublings, least, most)),
        batch_size=int(estimator.batch_size),
        optimizer=optimizer(estimator.optimizer),
        data_parallel=bool(estimator.data_parallel),
    )


def optimizer(given: Any) -> Any:
    """The function of optax that a name stands for. Anything else stays."""
    return getattr(optax, given) if isinstance(given, str) else given


def embedding_size(n_components: Any, n_labels: int) -> int | None:
    """The size that was asked for; a float is a share of the labels."""
    if isinstance(n_components, float):
        return math.ceil(n_components * n_labels - 1e-9)
    return None if n_components is None else int(n_components)
