"""The C2AE estimator."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from mlemb.estimators.mixins import Embedding
from mlemb.estimators.neural import Neural
from mlemb.estimators.settings import embedding_size
from mlemb.estimators.validation import check_encoder
from mlemb.members import Sample
from mlemb.methods import c2ae


@dataclass(eq=False, repr=False)
class C2AE(Embedding, Neural):
    """The canonical correlated autoencoder (Yeh et al., 2017).

    A label autoencoder and a feature encoder share one whitened space. It trains on partly
    labelled rows too.

    Args:
        alpha: Weight of the decoding loss.
        n_components: The size of a code, or as a float its share of the labels. None is 0.8 of the
            labels, but from 2 to 32.
        hidden: Hidden widths of the label encoder and of the decoder.
        feature_hidden: Hidden widths of the feature encoder.
        dropout: Dropout rate of the features and of the feature encoder's units.
        threshold: A label is predicted above this output, from 0 to 1. None chooses the one with
            the best micro-F1, and ``"macro_f1"`` one a label for that measure.
        learning_rate: The rate of the first step.
        final_rate: The share of it left at the last step, along a cosine.
        n_steps: The most training steps. None follows the number of rows.
        batch_size: Rows a step.
        optimizer: An optax optimiser's name, a function from a rate to one, or a finished one.
        validation_fraction: The share of rows held out to choose the best step and the threshold.
        patience: Stop after this many of the 50 checks bring no improvement on them.
        data_parallel: Spread each batch over all devices and hosts.
        scale: Whether to scale the features.
        verbose: Show a progress bar: always, never, or for ``"auto"`` on long fits.
        random_state: Seeds everything in the fit.
        encoder: Your own network before this one: a linen or nnx module, or a
            ``networks.Encoder``. ``X`` then goes to it as it is.
        warm_start: Whether ``fit`` goes on from the weights and the scaling of the last fit.
        callback: Called with the step and the loss terms, up to 50 times in a fit.

    Attributes:
        history_: The loss and each of its terms, by ``"step"``.
    """

    implementation = c2ae
    takes_unknown = True

    _: KW_ONLY
    alpha: float = 20.0
    n_components: float | None = None
    hidden: Any = (128,)
    feature_hidden: Any = (128, 128)
    dropout: float = 0.2
    threshold: float | str | None = None
    learning_rate: float = 2e-3
    final_rate: float = 0.0
    n_steps: int | None = None
    batch_size: int = 128
    optimizer: Any = "adam"
    validation_fraction: float = 0.1
    patience: int | None = 10
    data_parallel: bool = False
    scale: bool = True
    verbose: bool | str = "auto"
    random_state: Any = None
    encoder: Any = None
    warm_start: bool = False
    callback: Any = None

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """C2AE with its authors' network sizes and no dropout, and any settings changed."""
        published: dict[str, Any] = {
            "n_components": 0.8,
            "hidden": (512,),
            "feature_hidden": (512, 512),
            "dropout": 0.0,
            "learning_rate": 1e-3,
        }
        return cls(**published | settings)

    def configure(self, sample: Sample) -> c2ae.Config:
        """The settings as the pure method's config."""
        return c2ae.Config(
            alpha=float(self.alpha),
            dropout=float(self.dropout),
            threshold=None if self.threshold in (None, "macro_f1") else float(self.threshold),
            per_label=self.threshold == "macro_f1",
            training=self._settings(len(sample.labels), epochs=40, least=1000, most=8000),
            n_components=embedding_size(self.n_components, self.n_labels_),
            hidden=tuple(self.hidden),
            feature_hidden=tuple(self.feature_hidden),
            encoder=check_encoder(self.encoder),
        )
