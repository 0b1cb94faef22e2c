"""A fine-tuned text model as a member."""

from typing import Any, ClassVar, Self

import numpy as np

from mlemb.members.base import HostMember
from mlemb.members.rows import Sample
from mlemb.pretrained.fine_tuning import fine_tune


class Tuned(HostMember):
    """A transformer that is trained once, on all rows but the calibration rows.

    Attributes:
        model: The ``TextModel`` to start from, and after the fit the ``FineTuned`` one.
        label_vectors: The embedded label names that its head starts from, or None.
        verbose: Whether to show progress.
        data_parallel: Whether to spread each batch over all devices.
    """

    view: ClassVar[str] = "texts"
    fits_once: ClassVar[bool] = True
    model: Any = None
    label_vectors: Any = None
    verbose: Any = False
    data_parallel: bool = False

    def fit(self, seed: int, sample: Sample) -> Self:
        """Train the model and a head on these texts."""
        rows = self.model.tokenize(sample.X), sample.labels, sample.weights
        options = {"label_vectors": self.label_vectors, "data_parallel": self.data_parallel}
        model = fine_tune(self.model, *rows, seed=seed, verbose=self.verbose, **options)
        return self.replace(model=model, label_vectors=None)

    def evidence(self, X: Any) -> np.ndarray:
        """Log odds, shape ``(n, L)``."""
        return self.model.logits(self.model.tokenize(X), verbose=self.verbose and "auto")
