"""The TSLE estimator."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from mlemb._settings import FLAG, NON_NEGATIVE, SHARE, SIZE, WIDTHS, Rule, either
from mlemb.estimators import explanation, texts
from mlemb.estimators.mixins import Embedding
from mlemb.estimators.neural import Neural
from mlemb.estimators.settings import embedding_size
from mlemb.estimators.validation import check_encoder, check_names
from mlemb.members import Sample
from mlemb.methods import _parts, tsle


@dataclass(eq=False, repr=False)
class TSLE(Embedding, Neural):
    """Two-stage label embedding with factorization machines (Chen et al., 2019).

    Twin encoders pool the pairwise interactions of features and of labels, a max-margin loss
    aligns their codes, and a decoder scores the labels. It trains on partly labelled rows too.

    Args:
        alpha: Weight of the decoding loss.
        l2: Weight of the squared norm of all parameters. None chooses it from the number of
            rows, their length and their number of labels.
        n_components: The size of a code, or as a float its share of the labels. ``"paper"`` is one
            less than the number of labels, but at most 32.
        n_factors: The width of the factorization layers.
        hidden: Hidden widths of each encoder.
        decoder_hidden: Hidden widths of the decoder. ``"paper"`` is the size of a code, then 64.
        n_neighbors: How many neighbours each row keeps a margin from.
        linear: The kernel view: linear maps in place of the encoders' hidden layers.
        anchored: Rank the labels against a fixed score of 0 too, on a log scale. That steadies
            training and teaches it rows without labels. False is the paper's equation 11.
        standard_factors: Start the factors from a standard Gaussian, as the paper says. That
            usually diverges.
        dropout: Dropout rate of the features and of the feature encoder's units. None is 0.3, and
            0 where ``fit_batches`` sees each row only once.
        threshold: A label is predicted above this score; 0.5 is the paper's rounding. None chooses
            the one with the best micro-F1, and ``"macro_f1"`` one a label for that measure.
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
        rules: ``mlemb.Rules`` that every prediction obeys.
        exact_neighbors: Search exactly however many the rows are, which takes quadratic time.
        parts: Functions by name, in place of the ``"encoding"`` (margin) or ``"decoding"`` term,
            the ``"sampler"`` of rows, or the ``"miner"`` of neighbours. None removes a term.
        callback: Called with the step and the loss terms, up to 50 times in a fit.
        image_model: For images, a frozen pretrained model whose embeddings are the features: its
            name on Hugging Face, its folder, or an ``ImageModel``.

    Attributes:
        history_: The loss and each of its terms, by ``"step"``.
    """

    implementation = tsle
    takes_unknown = True
    _advice = "Lower learning_rate or alpha, or set anchored=True and standard_factors=False"
    _rules: ClassVar[dict[str, Rule]] = {
        "image_model": texts.RULES["image_model"],
        "n_components": either(SIZE, "paper"),
        "decoder_hidden": either(WIDTHS, "paper"),
        "l2": either(NON_NEGATIVE, None),
        "dropout": either(SHARE, None),
        "linear": FLAG,
        "exact_neighbors": FLAG,
        "anchored": FLAG,
        "standard_factors": FLAG,
    }

    _: KW_ONLY
    alpha: float = 10.0
    l2: float | None = None
    n_components: Any = 32
    n_factors: int = 128
    hidden: Any = (64, 64)
    decoder_hidden: Any = (64,)
    n_neighbors: int = 3
    linear: bool = False
    anchored: bool = True
    standard_factors: bool = False
    dropout: float | None = None
    threshold: float | str | None = None
    learning_rate: float = 2e-3
    final_rate: float = 0.0
    n_steps: int | None = None
    batch_size: int = 64
    optimizer: Any = "adam"
    validation_fraction: float = 0.1
    patience: int | None = 10
    data_parallel: bool = False
    scale: bool = True
    verbose: bool | str = "auto"
    random_state: Any = None
    encoder: Any = None
    warm_start: bool = False
    rules: Any = None
    exact_neighbors: bool = False
    parts: Any = None
    callback: Any = None
    image_model: Any = None

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """TSLE with the paper's sizes, weights and rounding, and any settings changed.

        The paper's initial factors are left to ``standard_factors=True``.
        """
        published: dict[str, Any] = {
            "alpha": 1.0,
            "l2": 0.01,
            "n_components": "paper",
            "n_factors": 256,
            "decoder_hidden": "paper",
            "anchored": False,
            "dropout": 0.0,
            "threshold": 0.5,
            "learning_rate": 1e-3,
            "final_rate": 1.0,
            "batch_size": 32,
            "validation_fraction": 0.0,
        }
        return cls(**published | settings)

    def label_pairs(self, *, k: int = 10, label_names: Sequence[str] | None = None) -> pd.DataFrame:
        """The pairs of labels that interact most in the factorization layer.

        A pair's strength is the length of the vector that it adds to the layer's output (equation
        5). It has no sign, since the layers above decide what that vector means.

        Args:
            k: The most pairs.
            label_names: One name a label. By default the columns of ``y`` in ``fit``, or numbers.

        Returns:
            The names ``first`` and ``second``, and their ``strength``, the strongest first.
        """
        factors = self._factors("label_factors")
        return explanation.strongest_pairs(factors, explanation.label_names(self, label_names), k)

    def feature_pairs(
        self, *, k: int = 10, feature_names: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """The same as ``label_pairs`` for features, each at a scaled value of 1."""
        if self.model_.config.encoder is not None:
            raise ValueError("With an encoder, the layer pairs its outputs and not the features.")
        factors, own = self._factors("feature_factors"), getattr(self, "feature_names_in_", None)
        names = check_names(feature_names, own, len(factors), "feature_names")
        return explanation.strongest_pairs(factors, names, k)

    def _factors(self, layer: str) -> np.ndarray:
        return self.model_.params["params"][layer]["factors"]

    def configure(self, sample: Sample) -> tsle.Config:
        """The settings as the pure method's config."""
        asked = None if self.n_components == "paper" else self.n_components
        size = embedding_size(asked, self.n_labels_) or min(32, max(self.n_labels_ - 1, 1))
        decoder_hidden = (size, 64) if self.decoder_hidden == "paper" else self.decoder_hidden
        used = {k: v for k, v in tsle.PARTS.items() if k != "sampler" or not self._is_streamed}
        return tsle.Config(
            alpha=float(self.alpha),
            l2=None if self.l2 is None else float(self.l2),
            dropout=0.3 * (not self._is_one_pass) if self.dropout is None else float(self.dropout),
            threshold=None if self.threshold in (None, "macro_f1") else float(self.threshold),
            per_label=self.threshold == "macro_f1",
            training=self._settings(len(sample.labels), epochs=40, least=1000, most=16000),
            n_components=size,
            n_factors=int(self.n_factors),
            hidden=tuple(self.hidden),
            decoder_hidden=tuple(decoder_hidden),
            n_neighbors=int(self.n_neighbors),
            linear=bool(self.linear),
            anchored=bool(self.anchored),
            standard_factors=bool(self.standard_factors),
            encoder=check_encoder(self.encoder),
            exact_neighbors=bool(self.exact_neighbors),
            parts=_parts.checked(self.parts, used, self.n_labels_),
        )
