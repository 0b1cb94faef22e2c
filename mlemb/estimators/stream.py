"""A fit that goes a batch at a time, in memory that does not grow with the batches."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

from mlemb.features import Features
from mlemb.features.inputs import Inputs
from mlemb.members import Sample
from mlemb.methods import _encoders
from mlemb.training import Report, State, TrainingData, update
from mlemb.training.loop import BLOW_UP

_RECENT_ROWS = 1024
_MAX_SETS = 8192
_MAX_ROUNDS = 100
_STEPS_TO_DIVERGE = 20


class History:
    """The mean of each term over rounds of steps. Rounds are merged in pairs as they add up."""

    def __init__(self) -> None:
        self.n_steps = 0
        self._length = 1
        self._sums: list[Counter[str]] = []
        self._first_loss, self._steps_above = 0.0, 0

    def diverges(self, loss: float) -> bool:
        """Whether the next step's loss is not finite, or one of many in a row that blew up."""
        if not self.n_steps:
            self._first_loss = loss
        is_high = loss > BLOW_UP * (1 + abs(self._first_loss))
        self._steps_above = self._steps_above + 1 if is_high else 0
        return not np.isfinite(loss) or self._steps_above >= _STEPS_TO_DIVERGE

    def add(self, terms: dict[str, float]) -> None:
        """Record a step."""
        if self.n_steps == _MAX_ROUNDS * self._length:
            for first, second in zip(self._sums[::2], self._sums[1::2], strict=True):
                first.update(second)
            self._sums, self._length = self._sums[::2], 2 * self._length
        if self.n_steps % self._length == 0:
            self._sums.append(Counter())
        self._sums[-1].update(terms)
        self.n_steps += 1

    def report(self) -> Report:
        """The history in the form that a whole fit gives it."""
        ends = np.minimum(self._length * np.arange(1.0, len(self._sums) + 1), self.n_steps)
        lengths = np.diff(ends, prepend=0)
        means = {name: np.array([s[name] for s in self._sums]) / lengths for name in self._sums[0]}
        return Report(means | {"step": ends}, np.int32(self.n_steps), np.False_)  # type: ignore[arg-type]


@dataclass
class Stream:
    """All that is kept from one batch to the next.

    Attributes:
        settings: The estimator's settings when the stream began.
        features: The transformation of the rows, from the first batch.
        config: The completed config.
        state: The loop's state.
        recent: The last batches, on which a threshold is chosen.
        sets: The weight of each label set that was seen, if the method predicts such sets.
        history: The losses so far.
    """

    settings: dict[str, Any]
    features: Features
    config: Any
    state: State
    recent: deque[Sample] = field(default_factory=deque)
    sets: Counter[bytes] = field(default_factory=Counter)
    history: History = field(default_factory=History)

    def step(self, method: Any, batch: TrainingData) -> dict[str, float] | None:
        """Update once, and return the loss terms. If it diverges, change nothing."""
        state, terms = update(
            self.state, method.OBJECTIVE, self.config.training, batch, self.config
        )
        losses = {name: float(value) for name, value in jax.device_get(terms).items()}
        if self.history.diverges(losses["loss"]):
            return None
        self.state = state
        self.history.add(losses)
        return losses

    def remember(self, sample: Sample) -> None:
        """Keep a copy of the newest rows, since a loader may reuse its buffers."""
        self.recent.append(sample.take(np.arange(len(sample.labels))[-_RECENT_ROWS:]))
        while sum(len(kept.labels) for kept in self.recent) > _RECENT_ROWS:
            self.recent.popleft()

    def count_sets(self, labels: np.ndarray, weights: np.ndarray) -> None:
        """Tally label sets. Of very many, only the most frequent stay."""
        for packed, weight in zip(np.packbits(labels == 1, axis=1), weights.tolist(), strict=True):
            if weight:
                self.sets[packed.tobytes()] += weight
        if len(self.sets) > 2 * _MAX_SETS:
            self.sets = Counter(dict(self.sets.most_common(_MAX_SETS)))

    def seen_sets(self, n_labels: int) -> Sample:
        """The tallied sets as rows without features."""
        packed = np.frombuffer(b"".join(self.sets), np.uint8).reshape(len(self.sets), -1)
        labels = np.unpackbits(packed, axis=1, count=n_labels)
        return Sample(None, labels, np.array([*self.sets.values()]), np.arange(len(labels)))

    def model(self, method: Any) -> Any:
        """The pure model as it stands."""
        params, config = _encoders.unpack(self.state.params, self.config)
        # Batches are encoded one by one, since each may be padded to a length of its own.
        batches = [_with_features(sample, config) for sample in self.recent]
        recent = jax.tree.map(_stacked, *batches).to_data() if batches else None
        model = method.finish(params, config.replace(encoder=None), recent)
        return model.replace(config=config, report=self.history.report())


def _with_features(sample: Sample, config: Any) -> Sample:
    if not isinstance(sample.X, Inputs):
        return sample
    return sample.replace(X=np.asarray(_encoders.encoded_rows(config, sample.to_batch()).features))


def _stacked(*parts: Any) -> Any:
    if any(map(sp.issparse, parts)):
        return sp.vstack(list(map(sp.csr_array, parts)), "csr")
    return np.concatenate(parts)
