"""A fine-tuned text model as a member."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logit

from mlemb.members.host import HostMember
from mlemb.members.rows import Sample
from mlemb.pretrained.fine_tuning import fine_tune


class Tuned(HostMember):
    """A transformer that is trained once, on all rows but those that the blend is judged on.

    Attributes:
        model: The ``TextModel`` to start from, and after the fit the ``FineTuned`` one.
        label_vectors: The embedded label names that its head starts from, or None.
        verbose: Whether to show progress.
    """

    view: ClassVar[str] = "texts"
    fits_once: ClassVar[bool] = True
    model: Any = None
    label_vectors: Any = None
    verbose: Any = False

    def cross_fit(self, seed: int, sample: Sample) -> tuple[Self, np.ndarray]:
        """Train without the judged rows and their groups, and give evidence for the former."""
        tokens, judged = self.model.tokenize(sample.X), sample.judged
        unseen = judged if sample.groups is None else np.isin(sample.groups, sample.groups[judged])
        rows = tokens[~unseen], sample.labels[~unseen], sample.weights[~unseen]
        model = fine_tune(
            self.model, *rows, seed=seed, verbose=self.verbose, label_vectors=self.label_vectors
        )
        evidence = np.tile(logit(sample.prior), (len(tokens), 1))
        evidence[judged] = model.logits(tokens[judged], verbose=self.verbose)
        return self.replace(model=model, label_vectors=None), evidence

    def evidence(self, X: Any) -> np.ndarray:
        """Log odds, shape ``(n, L)``."""
        return self.model.logits(self.model.tokenize(X), verbose=self.verbose and "auto")
