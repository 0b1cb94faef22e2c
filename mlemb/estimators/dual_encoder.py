"""The dual encoder's estimator."""

import copy
import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import jax
import numpy as np

from mlemb._settings import COUNT, POSITIVE, Rule, check_settings, either
from mlemb.data.conversions import from_tags
from mlemb.estimators import label_checks, naming, settings, texts, validation
from mlemb.estimators.decoders import LabelTable
from mlemb.estimators.fit import Decoder, Fit, Job, pure_fit
from mlemb.estimators.inputs import AsGiven
from mlemb.estimators.mixins import Embedding
from mlemb.features import Features
from mlemb.features.documents import Documents
from mlemb.features.inputs import Inputs
from mlemb.features.scaling import Scaler, for_later_rows
from mlemb.features.tokens import TokenFeatures
from mlemb.members import Sample, label_vectors
from mlemb.members.regressors import PureModel
from mlemb.methods import _parts, dual_encoder

_MOST_HELD_OUT, _UNTRAINED_COSINE = 1024, 0.5


@dataclass(eq=False, repr=False)
class DualEncoder(Embedding):
    """Embeds rows and labels in one space. A label is a vector of its own plus its names' words.

    It suits thousands of named labels, labels with few rows, and labels that are added later. Rows
    may be raw text, images, a dense or sparse matrix, or the inputs of your own encoder.

    Args:
        descriptions: A dict that says in words what some labels mean, in one text or several.
        text_model: For raw text, a frozen pretrained model that embeds rows and names beside their
            tokens: its name on Hugging Face, its folder, or a ``TextModel``.
        image_model: For images, a frozen pretrained model whose embeddings are the features: its
            name on Hugging Face, its folder, or an ``ImageModel``.
        encoder: Your own network for the rows: a linen or nnx module, or a ``networks.Encoder``.
            ``X`` then goes to it as it is.
        rules: ``mlemb.Rules`` that predictions obey. A label also borrows from its parents.
        n_components: The size of the vectors. None is 256, or the width of the text model.
        hidden: The hidden widths of the network on dense features or on the encoder's output.
        dropout: Dropout rate of the tokens, the dense features and the hidden units.
        table_rate: The length of the first step of a token's or a label's vector.
        learning_rate: The networks' rate of the first step. Both rates fall along a cosine.
        n_steps: The number of training steps. None follows the number of rows.
        batch_size: Rows a step. None follows the number of rows.
        pool_size: The most labels that a step scores. None follows the batch.
        optimizer: The networks' optimiser: an optax optimiser's name, a function from a rate to
            one, or a finished one.
        validation_fraction: The share of rows, up to 1,024, held out to choose the threshold.
        data_parallel: Spread each batch and the tables of vectors over all devices and hosts.
        scale: Whether to scale features other than text.
        verbose: Show a progress bar: always, never, or for ``"auto"`` on long fits.
        random_state: Seeds everything in the fit.
        parts: Functions by name, in place of the ``"loss"``, the ``"sampler"`` of a step's labels,
            or the ``"miner"`` of those false ones that count.
        callback: Called with the step and the loss terms, up to 50 times in a fit.

    Attributes:
        history_: The loss, by ``"step"``.
        descriptions_: The texts that each label goes by.

    Example:
        >>> model = DualEncoder(random_state=0).add_labels(["oven", "kitchen sink"])
        >>> model.predict(["The sink is blocked"], as_names=True)
        [['kitchen sink']]
    """

    implementation = dual_encoder
    takes_unknown = True
    reads_text: ClassVar[bool] = True
    _takes_encoder = True
    _rules: ClassVar[dict[str, Rule]] = {
        **{name: texts.RULES[name] for name in ("text_model", "image_model", "descriptions")},
        "table_rate": POSITIVE,
        **dict.fromkeys(["n_components", "batch_size", "pool_size"], either(COUNT, None)),
    }

    _: KW_ONLY
    descriptions: Any = None
    text_model: Any = None
    image_model: Any = None
    encoder: Any = None
    rules: Any = None
    n_components: int | None = None
    hidden: Any = (256,)
    dropout: float = 0.15
    table_rate: float = 0.7
    learning_rate: float = 3e-3
    n_steps: int | None = None
    batch_size: int | None = None
    pool_size: int | None = None
    optimizer: Any = "adam"
    validation_fraction: float = 0.05
    data_parallel: bool = False
    scale: bool = True
    verbose: bool | str = "auto"
    random_state: Any = None
    parts: Any = None
    callback: Any = None

    @property
    def label_vectors_(self) -> np.ndarray:
        """Each label's unit vector, shape ``(L, n_components)``."""
        return np.asarray(self.model_.head.vectors / self.model_.config.sharpness)

    def add_labels(self, labels: Any) -> Self:
        """Append labels that have no rows. If that fails, the model stays as it was.

        A model that was never fitted then ranks them for raw text, by their words and by its
        ``text_model``. A later ``fit`` starts afresh; ``partial_fit`` goes on.

        Args:
            labels: Names, or a dict from each name to a description or a list of them.
        """
        fresh, is_fitted = copy.copy(self), hasattr(self, "fit_")
        new = naming.check_new(labels, self._label_names if is_fitted else [], self.descriptions)
        if is_fitted:
            fresh._append(new)
        else:
            fresh._start_from_names(new)
        self._become(fresh)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Take one step on these rows, against the labels that the model now wrongly ranks first.

        Vectors that have learned from many rows move little. A failed step changes nothing.

        Args:
            X: Features, as in ``fit``.
            y: Labels, as in ``fit``. In lists of tags, those that the model lacks are appended.
            classes: The names of further labels, if ``y`` is lists of tags.
            sample_weight: How much each row counts. Unequal weights resample the batch.
        """
        if hasattr(self, "classes_") and np.array_equal(classes, self.classes_):
            classes = None
        fresh, tags = copy.copy(self), from_tags(y)
        has_tags = hasattr(tags, "columns") and not hasattr(y, "columns")
        names = [] if classes is None else label_checks.check_classes(classes)
        names = list(dict.fromkeys([*names, *(tags.columns if has_tags else ())]))
        if not hasattr(self, "fit_"):
            fresh._start(X, from_tags(y, names) if has_tags else y, sample_weight)
        elif has_tags:
            known = set(self._label_names)
            new = [name for name in names if name not in known]
            given = {str(k): v for k, v in (self.descriptions or {}).items() if str(k) in new}
            fresh._append(dict(zip(new, naming.describe(new, given), strict=True)))
        fresh._step(X, y, sample_weight)
        self._become(fresh)
        return self

    def configure(self, sample: Sample) -> dual_encoder.Config:
        """The settings, and what is known of the labels, as the pure method's config."""
        size = self.text_model_ and self.text_model_.width
        if size and self.n_components not in (None, size):
            raise ValueError(f"With this text_model, n_components must be None or {size}.")
        usual = label_vectors.default_config(
            sample, self.tokens_, self.descriptions_, self._graph, self.batch_size
        )
        return usual.replace(
            dropout=float(self.dropout),
            table_rate=float(self.table_rate),
            training=usual.training.replace(
                learning_rate=float(self.learning_rate),
                n_steps=int(self.n_steps or usual.training.n_steps),
                optimizer=settings.optimizer(self.optimizer),
                data_parallel=bool(self.data_parallel),
            ),
            n_components=int(self.n_components or usual.n_components),
            pool_size=int(self.pool_size or usual.pool_size),
            hidden=tuple(self.hidden),
            encoder=validation.check_encoder(self.encoder),
            parts=self._checked_parts(sample, self.pool_size or usual.pool_size),
        )

    def _checked_parts(self, sample: Sample, pool_size: int) -> Any:
        """Labels that all fit in one step are not sampled."""
        is_sampled = sample.has_sparse_labels or (
            self.n_labels_ > pool_size and not np.isnan(sample.labels).any()
        )
        used = {k: v for k, v in dual_encoder.PARTS.items() if k != "sampler" or is_sampled}
        return _parts.checked(self.parts, used, self.n_labels_)

    def jobs(self, sample: Sample) -> dict[str, Job]:
        """The pure fit. Labels go as indices if a step scores only some of them."""
        config = self.configure(sample)
        kept, held_out = self._hold_out(label_vectors.for_pool(sample, config), _MOST_HELD_OUT)
        checked_on = None if held_out is None else held_out.to_data()
        fit = pure_fit(self.implementation)
        return {"model": Job(fit, self.seed_, config, kept.to_data(), checked_on)}

    def assemble(self, sample: Any, models: dict[str, Any]) -> tuple[dict[str, Any], Decoder]:
        """The rows' encoder, and the table of labels."""
        model = models["model"]
        return {"rows": PureModel(dual_encoder.embed_features, model)}, LabelTable(model.head)

    @property
    def _takes_sparse_labels(self) -> bool:
        return True

    def _check_features(self, X: Any, fitted: Features | None) -> Any:
        X = texts.embed_images(self, X, fitted)
        if self._is_encoded(fitted):
            return super()._check_features(X, fitted)
        return texts.as_rows(self, X, fitted)

    def _fit_transform(self, sample: Sample, is_open: bool = False) -> tuple[Features, Any]:
        X, has_encoder = sample.X, isinstance(sample.X, Inputs)
        if has_encoder:
            X = Documents.of_numbers(np.zeros((X.shape[0], 0)))
        if not X.texts.shape[1]:
            texts.refuse_without_text({"text_model": self.text_model})
        self.descriptions_ = naming.describe(self._label_names, self.descriptions)
        self.text_model_ = texts.load(self.text_model)
        options: dict[str, Any] = {
            "scale": self.scale,
            "model": self.text_model_,
            "is_open": is_open,
        }
        with self._progress("reading") as progress:
            self.tokens_, rows = TokenFeatures.fit_transform(
                X, sample.weights, self.descriptions_, progress=progress, **options
            )
        return (AsGiven.fit(sample.X), sample.X) if has_encoder else (self.tokens_, rows)

    def _start(self, X: Any, y: Any, sample_weight: Any) -> None:
        """Make a model that has taken no step, with the scaling and the idf of a first batch."""
        sample = self._check(X, y, sample_weight, self._usable_batch)
        features, rows = self._fit_transform(sample, is_open=True)
        if isinstance(scaler := self.tokens_.scaler, Scaler):
            scaler = for_later_rows(scaler, len(sample.weights))
            features = self.tokens_ = dataclasses.replace(self.tokens_, scaler=scaler)
        self.label_counts_ = np.zeros_like(self.label_counts_)
        self._untrained(features, sample.replace(X=rows))

    def _start_from_names(self, new: dict[str, list[str]]) -> None:
        check_settings(self, self._rules)
        if not new or self.encoder is not None or self.image_model is not None:
            raise ValueError("Before a fit, add_labels needs some labels, and rows of raw text.")
        self.label_names_, self.descriptions_ = np.array([*new], object), [*new.values()]
        self.label_counts_, self.label_dtype_ = np.zeros(len(new), int), "int8"
        self._set_label_count(len(new))
        self._draw_seed()
        self.n_features_in_, self.text_model_ = 1, texts.load(self.text_model)
        # Until there are rows, the names show which words are common.
        names = np.array([[" ".join(each)] for each in new.values()], object)
        X, weights = Documents(names, np.zeros((len(new), 0))), np.ones(len(new))
        tokens = TokenFeatures.fit_transform(X, weights, [], scale=False, model=None, is_open=True)
        self.tokens_ = dataclasses.replace(tokens[0], model=self.text_model_)
        row = self.tokens_.transform(X[:1])
        self._untrained(self.tokens_, Sample(row, np.eye(1, len(new)), weights[:1], np.arange(1)))

    def _untrained(self, features: Features, sample: Sample) -> None:
        config = self.configure(sample)
        data = label_vectors.for_pool(sample, config).to_batch()
        model = dual_encoder.untrained(jax.random.key(self.seed_), config, data)
        # No row has placed the cut yet, so a label must match well to be predicted.
        head = model.head.replace(threshold=_UNTRAINED_COSINE * config.sharpness)
        self._install(features, jax.device_get(model.replace(head=head)))

    def _append(self, new: dict[str, list[str]]) -> None:
        if not new:
            return
        first, key = self.n_labels_, jax.random.key(self.seed_)
        naming.note_new(self, new)
        self._use_tokens(self.tokens_.with_names(list(new.values())))
        known = label_vectors.known_of(self.tokens_, self.descriptions_, self._graph, first)
        model = label_vectors.with_labels(jax.random.fold_in(key, first), self.model_, known)
        self._install(self.fit_.features, model)

    def _step(self, X: Any, y: Any, sample_weight: Any) -> None:
        sample = self._check(X, y, sample_weight, self._usable_batch, self.fit_.features)
        if isinstance(sample.X, Documents):
            self._use_tokens(self.tokens_.with_rows(sample.X))
        features, model = self.fit_.features, self.model_
        sample = sample.replace(X=features.transform(sample.X))
        if model.report is None:
            model = model.replace(head=model.head.replace(threshold=0.0))
        self.label_counts_ = self.label_counts_ + np.asarray((sample.labels == 1).sum(0))
        self.n_updates_ = getattr(self, "n_updates_", 0) + 1
        config = model.config.replace(
            dropout=float(self.dropout),
            table_rate=float(self.table_rate),
            parts=self._checked_parts(sample, model.config.pool_size),
            training=model.config.training.replace(learning_rate=float(self.learning_rate)),
        )
        key = jax.random.fold_in(jax.random.key(self.seed_), self.n_updates_)
        batch, state = (
            label_vectors.for_pool(sample, config).to_batch(),
            vars(self).get("_optimizer_state"),
        )
        model, self._optimizer_state, loss = dual_encoder.correct(
            key, model.replace(config=config), batch, state, self.implementation.OBJECTIVE
        )
        if not np.isfinite(loss):
            raise self._divergence(self.n_updates_)
        if self.callback is not None:
            self.callback(self.n_updates_, {"loss": float(loss)})
        self._install(features, jax.device_get(model))

    def _use_tokens(self, tokens: TokenFeatures) -> None:
        key, features = (
            jax.random.fold_in(jax.random.key(self.seed_), tokens.n_used),
            self.fit_.features,
        )
        model = label_vectors.with_tokens(key, self.model_, self.tokens_, tokens)
        self.tokens_ = tokens
        self._install(features if isinstance(features, AsGiven) else tokens, model)

    def _forget(self) -> None:
        self.__dict__.pop("_optimizer_state", None)
        super()._forget()

    def _install(self, features: Features, model: dual_encoder.Model) -> None:
        self.fit_ = Fit(features, *self.assemble(None, {"model": model}), model)
