"""The binary relevance estimator."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from mlemb._settings import MODEL, POSITIVE, Rule, either
from mlemb.estimators.decoders import Threshold
from mlemb.estimators.fit import Decoder, Job
from mlemb.estimators.mixins import Probabilistic
from mlemb.estimators.neural import Neural
from mlemb.estimators.validation import check_encoder
from mlemb.members import Sample
from mlemb.members.per_label import PerLabel
from mlemb.methods import binary_relevance


@dataclass(eq=False, repr=False)
class BinaryRelevance(Probabilistic, Neural):
    """One independent classifier a label. Each learns from the rows in which its label is known.

    The networks also take soft labels, from 0 to 1, and tags that are incomplete.

    Args:
        estimator: ``"network"`` or ``"linear"``, trained for all labels as one program, or a
            scikit-learn classifier, to which only ``scale`` and ``random_state`` below apply.
        hidden: Each network's hidden widths.
        l2: Weight of the squared norm of each classifier's weights.
        dropout: Dropout rate of the features and the hidden units.
        learning_rate: The rate of the first step. None is 0.003, and for ``"linear"`` 0.02.
        final_rate: The share of it left at the last step, along a cosine.
        n_steps: The most training steps. None follows the number of rows.
        batch_size: Rows a step.
        optimizer: An optax optimiser's name, a function from a rate to one, or a finished one.
        validation_fraction: The share of rows held out to choose the best step.
        patience: Stop after this many of the 50 checks bring no improvement on them.
        data_parallel: Spread each batch over all devices and hosts.
        scale: Whether to scale the features.
        verbose: Show a progress bar: always, never, or for ``"auto"`` on long fits.
        random_state: Seeds everything in the fit.
        encoder: Your own network before this one: a linen or nnx module, or a
            ``networks.Encoder``. ``X`` then goes to it as it is.
        warm_start: Whether ``fit`` goes on from the weights and the scaling of the last fit.
        loss: ``"log"``, ``"focal"``, ``"asymmetric"``, or a JAX function of the labels and the
            logits that gives one value a label. Only the first gives probabilities.
        labels_per_row: For tags that are incomplete, the mean number of true labels a row. A 0 or
            a NaN then only says that the tag was not given.
        callback: Called with the step and the loss terms, up to 50 times in a fit.

    Attributes:
        history_: The loss and each of its terms, by ``"step"``.
    """

    implementation = binary_relevance
    takes_unknown = True
    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": either(MODEL, "network", "linear"),
        "loss": either((callable, "a JAX function"), *binary_relevance.LOSSES),
        "learning_rate": either(POSITIVE, None),
        "labels_per_row": either(POSITIVE, None),
    }

    estimator: Any = "network"
    _: KW_ONLY
    hidden: Any = (64, 64)
    l2: float = 1e-4
    dropout: float = 0.2
    learning_rate: float | None = None
    final_rate: float = 0.0
    n_steps: int | None = None
    batch_size: int = 64
    optimizer: Any = "adam"
    validation_fraction: float = 0.0
    patience: int | None = 10
    data_parallel: bool = False
    scale: bool = True
    verbose: bool | str = "auto"
    random_state: Any = None
    encoder: Any = None
    warm_start: bool = False
    loss: Any = "log"
    labels_per_row: float | None = None
    callback: Any = None

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The TSLE paper's baseline: unregularised networks. Any settings may be changed."""
        published: dict[str, Any] = {
            "l2": 0.0,
            "dropout": 0.0,
            "learning_rate": 1e-3,
            "final_rate": 1.0,
        }
        return cls(**published | settings)

    @available_if(
        lambda self: (
            self.loss == "log" if self._has_network() else hasattr(self.estimator, "predict_proba")
        )
    )
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each label's probability, shape ``(n, L)``, if the classifier gives probabilities."""
        return super().predict_proba(X)

    def configure(self, sample: Sample) -> binary_relevance.Config:
        """The settings as the pure method's config."""
        if self.labels_per_row and self.loss != "log":
            raise ValueError("labels_per_row brings its own loss. Leave out loss.")
        if (self.labels_per_row or 0) > self.n_labels_:
            raise ValueError(f"labels_per_row is above the number of labels, {self.n_labels_}.")
        return binary_relevance.Config(
            l2=float(self.l2),
            dropout=float(self.dropout),
            training=self._settings(len(sample.labels), epochs=15, least=500, most=8000),
            hidden=() if self.estimator == "linear" else tuple(self.hidden),
            encoder=check_encoder(self.encoder),
            loss=self.loss,
            labels_per_row=self.labels_per_row and float(self.labels_per_row),
        )

    @property
    def model_(self) -> Any:
        """The pure model, or the fitted scikit-learn classifiers."""
        return self._fitted.model or self.fit_.members["model"]

    def jobs(self, sample: Sample) -> dict[str, Job]:
        """None for a scikit-learn classifier."""
        for name in ("encoder", "data_parallel", "labels_per_row", "callback"):
            if not self._has_network() and getattr(self, name) not in (None, False):
                raise ValueError(f"{name} needs estimator='network' or 'linear', to train with.")
        return super().jobs(sample) if self._has_network() else {}

    def assemble(self, sample: Sample, models: dict[str, Any]) -> tuple[dict[str, Any], Decoder]:
        """Fit the scikit-learn classifier, if there is one."""
        if models:
            return super().assemble(sample, models)
        return {"model": PerLabel.fit(self.estimator, sample, self.seed_)}, Threshold()

    @property
    def _takes_soft_labels(self) -> bool:
        return self._has_network()

    def _usable(self, sample: Sample) -> Sample:
        return super()._usable(self._as_given(sample))

    def _usable_batch(self, sample: Sample) -> Sample:
        return super()._usable_batch(self._as_given(sample))

    @property
    def _usual_rate(self) -> float:
        return 0.02 if self.estimator == "linear" else 3e-3

    def _as_given(self, sample: Sample) -> Sample:
        return (
            sample.replace(labels=np.nan_to_num(sample.labels)) if self.labels_per_row else sample
        )

    def _has_network(self) -> bool:
        return isinstance(self.estimator, str)
