"""What FaCLE, TSLE, C2AE and binary relevance share: encoders, warm starts and streams."""

import copy
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from numbers import Number
from typing import Any, Self

import jax
from sklearn.utils.metaestimators import available_if

from mlemb import training
from mlemb.data.conversions import from_tags
from mlemb.estimators import shares, texts
from mlemb.estimators.base import MultiLabelClassifier, PendingFit
from mlemb.estimators.fit import Job
from mlemb.estimators.inputs import AsGiven
from mlemb.estimators.label_checks import check_classes
from mlemb.estimators.settings import loop_settings
from mlemb.estimators.stream import Stream
from mlemb.features import Features
from mlemb.features.scaling import Scaler, for_later_rows
from mlemb.members import Sample
from mlemb.methods._shared import initialize
from mlemb.networks import Encoder
from mlemb.networks.transformer import Layers
from mlemb.training import sharding
from mlemb.training.loop import Progress

# Between two batches these are dropped, and made again only if someone asks for them.
_ASSEMBLED = ("fit_", "history_", "best_step_", "candidates_", "embedding_")
# What a method's init estimates from the rows, and one batch would estimate worse.
_ESTIMATED = ("l2", "label_prior", "unit")
_NEW_TAGS = "; to learn them, name all labels in classes= in a new model's first partial_fit"
# TSLE's own choice of l2 falls with the root of the number of rows, which a stream does not tell.
_ASSUMED_ROWS = 2**14
# A pretrained model learns in few passes over the rows, and each is slow.
_PRETRAINED_EPOCHS, _PRETRAINED_LEAST_STEPS = 3, 500


def _trains_a_network(estimator: "Neural") -> bool:
    return estimator._has_network()


class Neural(MultiLabelClassifier):
    """An estimator whose network can sit on the user's encoder and train a batch at a time."""

    _takes_encoder = True
    encoder: Any = None
    warm_start: bool = False
    _stream: Stream | None = None
    _is_streamed = _is_one_pass = False
    # Whether the other hosts of a data-parallel fit have other rows.
    _has_share = False

    @available_if(_trains_a_network)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Take one training step on exactly these rows, going on from any earlier fit.

        The first batch of a new model also sets its scaling and its starting values. With
        ``n_steps``, the learning rate follows its cosine over that many calls; without, it is
        constant. Changing a setting between two calls restarts the optimiser and the schedule.

        Args:
            X: Features, as in ``fit``.
            y: Labels, as in ``fit``.
            classes: The names of all labels, if ``y`` is lists of tags. Only the first call of a
                new model reads it; without it, the labels are the tags of that batch.
            sample_weight: How much each row counts. Unequal weights resample the batch.
        """
        if self._stream is not None and _same(self._stream.settings, self.get_params(deep=False)):
            self._step(self._stream, X, y, sample_weight)
        else:
            if classes is not None and not hasattr(self, "fit_"):
                y = from_tags(y, check_classes(classes))
            fresh = copy.copy(self)
            fresh._step(fresh._open(X, y, sample_weight), X, y, sample_weight)
            self._become(fresh)
        return self

    @available_if(_trains_a_network)
    def fit_batches(self, batches: Iterable[Any]) -> Self:
        """Fit on data that do not fit in memory, with one ``partial_fit`` step a batch.

        Args:
            batches: Any iterable of ``(X, y)`` or ``(X, y, sample_weight)``. Without ``n_steps``
                it is read once. With it, it is read up to that many batches, and from its start
                again where it allows that.
        """
        fresh, stream = copy.copy(self), None
        fresh._forget()
        fresh._is_one_pass = self.n_steps is None
        with self._progress() as progress:
            for done, batch in enumerate(_in_turn(batches, self.n_steps), 1):
                stream = stream or fresh._open(*batch)
                fresh._step(stream, *batch)
                if progress is not None:
                    progress(done, self.n_steps or 0)
        if stream is None:
            raise ValueError("There are no batches. Was the iterator already used up?")
        if self.n_steps and done < self.n_steps:
            warnings.warn(
                f"The batches ran out after {done} of the {self.n_steps} steps.", stacklevel=2
            )
        fresh._assemble_stream(stream)
        fresh._is_one_pass = False
        self._become(fresh)
        return self

    def fit_features(self, sample: Sample) -> Features:
        """Hosts that have a share each agree on one scaling."""
        features = super().fit_features(sample)
        if self._has_share and isinstance(features, Scaler):
            return shares.common_scaler(features)
        return features

    def __getattr__(self, name: str) -> Any:
        if name in _ASSEMBLED and self._stream is not None and "fit_" not in vars(self):
            self._assemble_stream(self._stream)
        return object.__getattribute__(self, name)

    def _check_features(self, X: Any, fitted: Features | None) -> Any:
        X = texts.embed_images(self, X, fitted) if hasattr(self, "image_model") else X
        return super()._check_features(X, fitted)

    def _has_network(self) -> bool:
        return True

    def _settings(self, n_rows: int, *, epochs: float, least: int, most: int) -> training.Settings:
        if isinstance(self.encoder, Encoder) and isinstance(self.encoder.module, Layers):
            epochs, least = _PRETRAINED_EPOCHS, _PRETRAINED_LEAST_STEPS
        return loop_settings(self, self._total(n_rows), epochs=epochs, least=least, most=most)

    def _total(self, count: int) -> int:
        """A count over all hosts' shares."""
        return int(sum(sharding.from_all_hosts(count))) if self._has_share else count

    def _usable(self, sample: Sample) -> Sample:
        if self.data_parallel and self._has_network() and jax.process_count() > 1:
            columns = list(getattr(self, "feature_names_in_", ()))
            names = {"label_names": self._label_names, "column_names": columns}
            self._has_share = shares.are_shares(sample, **names)
        return super()._usable(sample)

    def _hold_out(self, sample: Sample, *limit: int) -> tuple[Sample, Sample | None]:
        kept, held_out = super()._hold_out(sample, *limit)
        return (sample, None) if self._total(held_out is None) else (kept, held_out)

    def _to_data(self, sample: Sample) -> training.TrainingData:
        return shares.to_common_shape(sample.to_data()) if self._has_share else sample.to_data()

    def _carry_out(self, job: Job, progress: Progress | None) -> Any:
        if not self.data_parallel:
            return super()._carry_out(job, progress)
        return sharding.local_copy(super()._carry_out(shares.split(job, self._has_share), progress))

    def _forget(self) -> None:
        if not (self.warm_start and self._has_network()):
            self.__dict__.pop("_stream", None)
            super()._forget()

    def _earlier(self) -> tuple[Features | None, Any]:
        """The features and the pure model of the fit to go on from, if there is one."""
        if not hasattr(self, "fit_"):
            return None, None
        has_encoder = isinstance(self.fit_.features, AsGiven)
        if self.fit_.model is None or has_encoder != (self.encoder is not None):
            raise ValueError(
                "Training cannot go on from the fitted model, which has another kind of network "
                "than these settings give. Fit afresh."
            )
        return self.fit_.features, self.fit_.model

    def _begin(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> PendingFit:
        features, start = self._earlier() if self.warm_start else (None, None)
        self._stream, self._is_streamed, self._has_share = None, False, False
        features, sample = self._read(X, y, sample_weight, self._usable, features, groups)
        jobs = self.jobs(sample)
        if start is not None:
            jobs["model"] = jobs["model"].replace(fit=partial(jobs["model"].fit, start=start))
        return PendingFit(features, sample, jobs)

    def _open(self, X: Any, y: Any, sample_weight: Any = None) -> Stream:
        """Begin a stream, from the earlier fit or else from its first batch."""
        earlier, start = self._earlier()
        self._is_streamed, self._has_share = True, False
        if earlier is not None:
            y = from_tags(y, self._label_names, _NEW_TAGS)
        features, sample = self._read(X, y, sample_weight, self._usable_batch, earlier)
        if earlier is None and isinstance(features, Scaler):
            features = for_later_rows(features, len(sample.labels))
        config = self._stream_config(sample, start)
        init_key, key = jax.random.split(jax.random.key(self.seed_))
        init, given = self.implementation.init, config
        params, config = initialize(init_key, init, config, sample.to_batch(), start)
        found = [name for name in _ESTIMATED if getattr(given, name, 0) is None]
        if start is not None:
            config = config.replace(**{name: getattr(start.config, name) for name in found})
        elif "l2" in found:
            share = min(len(sample.labels) / _ASSUMED_ROWS, 1)
            config = config.replace(l2=config.l2 * share**0.5)
        state = training.init(key, params, config.training)
        return Stream(self.get_params(deep=False), features, config, state)

    def _stream_config(self, sample: Sample, start: Any) -> Any:
        """Without a known end, the learning rate is constant."""
        config = self.configure(sample)
        if self.n_steps is None:
            return config.replace(training=config.training.replace(final_rate=1.0))
        return config

    def _step(self, stream: Stream, X: Any, y: Any, sample_weight: Any = None) -> None:
        y = from_tags(y, self._label_names, _NEW_TAGS)
        _, sample = self._read(X, y, sample_weight, self._usable_batch, stream.features)
        done = stream.history.n_steps
        if (
            done == self.n_steps
            and not self.final_rate
            and callable(stream.config.training.optimizer)
        ):
            warnings.warn(
                f"The learning rate has run down to 0 after n_steps={done}, and starts again. "
                "Raise n_steps, or leave it at None for a constant rate.",
                stacklevel=3,
            )
        if not (terms := stream.step(self.implementation, self._batch(stream, sample))):
            raise self._divergence(done + 1)
        self._note(stream, sample)
        self._stream = stream
        for name in _ASSEMBLED:
            self.__dict__.pop(name, None)
        if self.callback is not None:
            self.callback(done + 1, terms)

    def _batch(self, stream: Stream, sample: Sample) -> training.TrainingData:
        """What a step trains on."""
        return sample.to_batch()

    def _note(self, stream: Stream, sample: Sample) -> None:
        """Keep what ``_assemble_stream`` will need of a batch."""
        stream.remember(sample)

    def _assemble_stream(self, stream: Stream, sample: Any = None) -> None:
        self._finish(
            PendingFit(stream.features, sample, {}), {"model": stream.model(self.implementation)}
        )


def _same(old: dict[str, Any], new: dict[str, Any]) -> bool:
    return all(
        value is new[name] or (isinstance(value, Number | str) and value == new[name])
        for name, value in old.items()
    )


def _in_turn(batches: Iterable[Any], n_steps: int | None) -> Iterator[Any]:
    """One pass, or as many as it takes to give ``n_steps`` batches."""
    done = 0
    while True:
        before = done
        for batch in islice(batches, n_steps and n_steps - done):
            if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
                raise ValueError(
                    f"Each batch must be (X, y) or (X, y, sample_weight), but batch {done} is a "
                    f"{type(batch).__name__}."
                )
            done += 1
            yield batch
        if n_steps is None or done in (before, n_steps):
            return
