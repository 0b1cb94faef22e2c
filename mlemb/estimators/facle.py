"""The FaCLE estimator."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from jax.tree_util import Partial

from mlemb._settings import COUNT, MODEL, NOTHING, WIDTHS, Rule, either
from mlemb.estimators import shares, texts
from mlemb.estimators.cost_embedding import CostEmbedding, prediction_matters
from mlemb.estimators.fit import Decoder
from mlemb.estimators.neural import Neural
from mlemb.estimators.settings import embedding_size
from mlemb.estimators.stream import Stream
from mlemb.estimators.validation import check_cost, check_encoder
from mlemb.functional.costs import CostLike
from mlemb.members import Sample, rows
from mlemb.methods import _parts, facle
from mlemb.methods._shared import distinct_sets
from mlemb.training import Settings, TrainingData

_LONG_ROW = 64


@dataclass(eq=False, repr=False)
class FaCLE(CostEmbedding, Neural):
    """Feature-aware cost-sensitive label embedding (Chiu and Lin, 2018).

    A Siamese network embeds label sets so that their distances follow the cost. A regressor maps
    features into the embedding, and the nearest candidate set is the prediction.

    Args:
        cost: A cost, its name, or a JAX function of one true and one predicted label vector.
        alpha: Weight of the feature-aware term. 0 gives DCLE.
        n_components: The embedding size, or as a float its share of the labels. None is the
            number of labels, but from 8 to 64.
        regressor: ``"kernel_ridge"``, ``"forest"``, ``"network"`` for the feature network, or a
            scikit-learn regressor. With an ``encoder``, or from batches, the default means the
            network, and no other is possible. ``"kernel_ridge_on_rows"`` keeps the training rows,
            and is a little more accurate.
        decoder: ``"nearest"`` predicts the nearest candidate. ``"search"`` looks for the set of
            least expected cost among all sets, which pays where most rows have a set of their own.
        candidates: The label sets that may be predicted, shape ``(U, L)``. None is the seen ones.
        delta: The monotonic function from a cost to a distance: ``"sqrt"``, ``"identity"``, or a
            JAX function.
        hidden: Hidden widths of the label network. None is two layers of 2L, but from 64 to 256;
            ``"paper"`` is two of 2L.
        feature_hidden: Hidden widths of the feature network. ``"auto"`` is one layer of 128, or two
            where it is the regressor. ``"paper"`` is three of 5p, with dropout on them alone.
        dropout: Dropout rate of the features and of the feature network's units. Where that
            network is the regressor, rows of under 64 non-zero features lose fewer of them.
        n_triples: None trains on all pairs between two batches of label sets. A number fixes a
            sample of that many triples. ``"rows"`` is a quarter of the pairs of rows, and
            ``"paper"`` a quarter of the pairs of seen sets, which is often too few.
        learning_rate: The rate of the first step.
        final_rate: The share of it left at the last step, along a cosine.
        n_steps: The most training steps. None follows the number of rows.
        batch_size: Rows a step, in each role.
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
        rules: ``mlemb.Rules`` that every prediction obeys.
        parts: Functions by name, in place of the ``"stress"`` or ``"regression"`` term, the
            ``"sampler"`` of pairs, or the ``"miner"`` of near candidates. None removes a term.
        callback: Called with the step and the loss terms, up to 50 times in a fit.
        image_model: For images, a frozen pretrained model whose embeddings are the features: its
            name on Hugging Face, its folder, or an ``ImageModel``.

    Attributes:
        candidates_: The label sets that may be predicted, shape ``(U, L)``.
        embedding_: Their points as predictions, shape ``(U, n_components)``.
        history_: The loss and each of its terms, by ``"step"``.

    Example:
        >>> X, y = np.repeat(np.eye(3), 5, 0), np.repeat([[1, 0], [0, 1], [1, 1]], 5, 0)
        >>> FaCLE(cost="f1", random_state=0).fit(X, y).predict(np.eye(3)).tolist()
        [[1, 0], [0, 1], [1, 1]]
    """

    implementation = facle
    _advice = "Lower learning_rate, and check that the cost and delta are finite for all label sets"
    _rules: ClassVar[dict[str, Rule]] = {
        "image_model": texts.RULES["image_model"],
        "decoder": either(NOTHING, "nearest", "search"),
        "regressor": either(MODEL, "kernel_ridge", "kernel_ridge_on_rows", "forest", "network"),
        "hidden": either(WIDTHS, None, "paper"),
        "feature_hidden": either(WIDTHS, "auto", "paper"),
        "n_triples": either(COUNT, None, "rows", "paper"),
    }

    cost: CostLike = "f1"
    _: KW_ONLY
    alpha: float = 0.03
    n_components: float | None = None
    regressor: Any = "kernel_ridge"
    decoder: str = "nearest"
    candidates: Any = None
    delta: Any = "sqrt"
    hidden: Any = None
    feature_hidden: Any = "auto"
    dropout: float = 0.3
    n_triples: int | str | None = None
    learning_rate: float = 3e-3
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
    rules: Any = None
    parts: Any = None
    callback: Any = None
    image_model: Any = None

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """FaCLE with the paper's sizes, triples and regressor, and any settings changed.

        It samples a quarter of the pairs of rows. The paper's own number is ``n_triples="paper"``.
        """
        published: dict[str, Any] = {
            "n_components": 1.0,
            "regressor": "forest",
            "hidden": "paper",
            "feature_hidden": "paper",
            "dropout": 0.1,
            "n_triples": "rows",
            "batch_size": 10,
        }
        return cls(**published | settings)

    @property
    def model_(self) -> facle.Model:
        """The pure model for ``mlemb.methods.facle``, with the estimator's regressor."""
        model, member = self._fitted.model, self.fit_.members["regressor"]
        if self.regressor_ is None:
            return model
        if member.on_host:
            return model.replace(regressor=Partial(member.evidence))
        return model.replace(regressor=Partial(type(member).evidence, member))

    def configure(self, sample: Sample) -> facle.Config:
        """The settings as the pure method's config."""
        n_triples, training = self._sampling(sample.labels)
        hidden = (2 * self.n_labels_,) * 2 if self.hidden == "paper" else self.hidden
        as_published = self.feature_hidden == "paper"
        regresses = self._uses_network() and not as_published
        # A stream's first batch does not tell how many rows there are.
        penalized = regresses and not self._is_streamed
        unused = ["miner"] * (n_triples is not None or not self.alpha)
        unused += ["regression"] * (not self.alpha and not self._uses_network())
        used = {name: part for name, part in facle.PARTS.items() if name not in unused}
        return facle.Config(
            cost=check_cost(self.cost, sample.labels, self._names),
            alpha=float(self.alpha),
            dropout=float(self.dropout),
            n_triples=n_triples,
            training=training,
            n_components=embedding_size(self.n_components, self.n_labels_),
            hidden=None if hidden is None else tuple(hidden),
            feature_hidden=self._feature_widths(sample.X.shape[-1]),
            drop_inputs=not as_published,
            delta=self._delta(),
            encoder=check_encoder(self.encoder),
            input_dropout=self._input_dropout(sample.X) if regresses else None,
            penalty=min(1e-3, 1 / self._total(len(sample.labels))) if penalized else None,
            stretch=regresses and self.decoder == "nearest",
            parts=_parts.checked(self.parts, used, self.n_labels_),
        )

    def assemble(self, sample: Sample, models: dict[str, Any]) -> tuple[dict[str, Any], Decoder]:
        """Hosts that have a share each decode by the label sets of all."""
        return super().assemble(shares.label_sets(sample) if self._has_share else sample, models)

    def _choose_candidates(self, sample: Sample) -> None:
        super()._choose_candidates(shares.label_sets(sample) if self._has_share else sample)

    def _uses_network(self) -> bool:
        """The feature network is the regressor where no other can be."""
        if self.encoder is None and not self._is_streamed and not self._has_share:
            return super()._uses_network()
        if self.regressor not in ("network", "kernel_ridge"):
            raise ValueError(
                f"The regressor {self.regressor!r} needs all rows at once, as plain features. With "
                "an encoder, a batch at a time, or a share on each host, use regressor='network'."
            )
        return True

    def _sampling(self, labels: np.ndarray) -> tuple[int | None, Settings]:
        """The number of triples, if it is fixed, and the loop's settings to go with it."""
        n, n_triples = len(labels), self.n_triples
        if n_triples is None:
            # With the rivals' stress a step costs more, and the embedding needs fewer of them.
            least = 800 if self.alpha and not self._uses_network() else 1000
            return None, self._settings(n, epochs=least / 50, least=least, most=16 * least)
        if n_triples == "rows":
            training = self._settings(n, epochs=40, least=4000, most=64000)
            return int(np.clip(n**2 // 4, 1, 2**30)), training
        if n_triples == "paper":
            n_triples = max(len(distinct_sets(labels == 1)[0]) ** 2 // 4, 1)
        return int(n_triples), self._settings(int(n_triples), epochs=1.5, least=2000, most=2**30)

    def _feature_widths(self, n_features: int) -> tuple[int, ...] | None:
        if not self.alpha and not self._uses_network():
            return None
        if self.feature_hidden == "auto":
            return (128, 128) if self._uses_network() else (128,)
        if self.feature_hidden != "paper":
            return tuple(self.feature_hidden)
        if self.encoder is not None:
            raise ValueError("With an encoder, give feature_hidden as widths and not as 'paper'.")
        return (5 * n_features,) * 3

    def _input_dropout(self, X: Any) -> float | None:
        """Less for short rows, in which a dropped word or column is often the only evidence."""
        if self.encoder is not None:
            return None
        return float(self.dropout * min((X != 0).sum() / X.shape[0] / _LONG_ROW, 1))

    def _prepare(self, config: facle.Config, training: Sample) -> TrainingData:
        return facle.prepare(config, self._to_data(training), self.candidates_)

    def _open(self, X: Any, y: Any, sample_weight: Any = None) -> Stream:
        stream = super()._open(X, y, sample_weight)
        if self._stream is not None:
            stream.sets = self._stream.sets.copy()
        elif hasattr(self, "candidates_"):
            stream.count_sets(self.candidates_, np.ones(len(self.candidates_)))
        return stream

    def _stream_config(self, sample: Sample, start: Any) -> Any:
        """Widths that were chosen for an earlier fit stay, whichever regressor that had."""
        config = super()._stream_config(sample, start)
        earlier = start and self.feature_hidden == "auto" and start.config.feature_hidden
        return config.replace(feature_hidden=earlier) if earlier else config

    def _batch(self, stream: Stream, sample: Sample) -> TrainingData:
        batch = sample.to_batch()
        probe = stream.config.cost, batch.labels[:32]
        weights = batch.weights * np.asarray(prediction_matters(probe, batch.labels))
        batch = batch.replace(weights=weights) if weights.any() else batch
        # The sets of rows that get no weight, as the empty one under rank loss, are candidates too.
        sets = distinct_sets(sample.labels[sample.weights > 0])[0]
        return facle.prepare(stream.config, batch, sets)

    def _note(self, stream: Stream, sample: Sample) -> None:
        stream.count_sets(sample.labels, sample.weights)

    def _assemble_stream(self, stream: Stream, sample: Any = None) -> None:
        seen = stream.seen_sets(self.n_labels_)
        self._choose_candidates(seen)
        super()._assemble_stream(stream, seen)

    def _embed(self, model: Any, sets: np.ndarray, role: str) -> np.ndarray:
        return rows.apply(facle.embed_labels, model, sets, role=role)
