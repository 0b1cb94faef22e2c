"""A fine-tuned model of texts or images as a member."""

from typing import Any, ClassVar, Self

import numpy as np

from mlemb.members.base import HostMember
from mlemb.members.rows import Sample
from mlemb.pretrained.fine_tuning import fine_tune


class Tuned(HostMember):
    """A transformer that is trained once, on all rows but the calibration rows.

    Attributes:
        model: The pretrained model to start from, and after the fit the ``FineTuned`` one.
        label_vectors: The embedded label names that its head starts from, or None.
        verbose: Whether to show progress.
        data_parallel: Whether to spread each batch over all devices.
        settings: A dict with any of ``epochs``, ``batch_size`` and ``learning_rate``, or None.
        reads: ``"texts"`` or ``"images"``.
    """

    fits_once: ClassVar[bool] = True
    model: Any = None
    label_vectors: Any = None
    verbose: Any = False
    data_parallel: bool = False
    settings: Any = None
    reads: str = "texts"

    @property
    def view(self) -> str:  # type: ignore[override]
        """The form of the rows that it takes."""
        return self.reads

    def fit(self, seed: int, sample: Sample) -> Self:
        """Train the model and a head on these rows."""
        options = {"label_vectors": self.label_vectors, "data_parallel": self.data_parallel}
        options |= {"seed": seed, "verbose": self.verbose, **(self.settings or {})}
        model = fine_tune(self.model, sample.X, sample.labels, sample.weights, **options)
        return self.replace(model=model, label_vectors=None)

    def evidence(self, X: Any) -> np.ndarray:
        """Log odds, shape ``(n, L)``."""
        return self.model.logits(X, verbose=self.verbose and "auto")
