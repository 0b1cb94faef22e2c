"""The members of a blend that run in JAX: what they all are, and the networks.

A member gives *evidence*: for every row and label a number on the scale of log odds. On training
rows, the evidence comes from a fit that did not see the row.
"""

from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array

from mlemb.functional._arrays import known_labels
from mlemb.functional.sparse import Features
from mlemb.methods._shared import in_blocks, squared_norm
from mlemb.networks import MLP
from mlemb.networks.dropout import dropout
from mlemb.training import Objective, Settings, TrainingData, sharding, train
from mlemb.training.compiling import quick_jit
from mlemb.training.loop import Terms, static

_FOLDS = 4
_HIDDEN_DROPOUT, _L2 = 0.5, 0.5
_MOST_EXACT_WEIGHTS = 2**19


class Member(struct.PyTreeNode):
    """A member written in JAX. Its fields are its settings and, after ``fit``, its state.

    A subclass writes ``fit`` and ``evidence``, which run under ``jit`` and ``vmap``. Row weights
    have mean 1, and a row of weight 0 must change nothing: it is padding, or left out.
    ``data.groups`` is None, or a number that the rows of a group share.

    Attributes:
        data_parallel: Whether to spread the fit over all devices. The estimator sets it.
    """

    on_host: ClassVar[bool] = False
    view: ClassVar[str] = "matrix"
    data_parallel: bool = struct.field(pytree_node=False, default=False, kw_only=True)

    def prepare(self, data: TrainingData) -> Self:
        """Choose the settings that follow the data, on the host, before anything is compiled."""
        return self

    def fit(self, key: Array, data: TrainingData) -> Self:
        """Return a copy that has learned from these rows."""
        raise NotImplementedError

    def evidence(self, x: Features) -> Array:
        """About the log odds of each label ``[n, L]``, or K opinions on them ``[n, L, K]``."""
        raise NotImplementedError

    def cross_fit(self, key: Array, data: TrainingData, rows: Array) -> tuple[Self, Array]:
        """The fitted member, and evidence for some rows from fits that did not see them."""
        data = sharding.split_batch(data) if self.data_parallel else data
        return self.fit(key, data), self._fit_folds(key, data, rows)[1]

    def _fit_folds(self, key: Array, data: TrainingData, rows: Array) -> tuple[Self, Array]:
        """One fit without each fold, stacked, and each row's evidence from the one without it."""
        folds = draw_folds(key, data, _FOLDS)

        def without(fold: Array) -> tuple[Self, Array]:
            weights = data.weights * (folds != fold)
            others = data.replace(weights=jnp.where(weights.any(), weights, data.weights))
            fitted = self.fit(jax.random.fold_in(key, fold), others)
            return fitted, in_blocks(fitted.evidence, data.features[rows])

        # One small fit cannot keep an accelerator busy, while a CPU's caches hold only one.
        at_once = None if jax.default_backend() == "cpu" or self.data_parallel else _FOLDS
        fitted, evidence = jax.lax.map(without, jnp.arange(_FOLDS), batch_size=at_once)
        return fitted, evidence[folds[rows], jnp.arange(len(rows))]


class Network(Member):
    """Networks of one hidden layer, each trained without one fold. New rows get their mean.

    Attributes:
        training: How to train them. None follows the number of rows.
        dropout: Dropout rate of the features.
        width: The hidden width.
        params: The networks' parameters, stacked.
        prior: Each label's frequency, whose log odds the networks correct.
    """

    training: Any = None
    dropout: Any = 0.2
    width: int = static(256)
    params: Any = None
    prior: Any = None

    def prepare(self, data: TrainingData) -> Self:
        """Steps double with the rows, so that folds of the data share a program."""
        if self.training is not None:
            return self
        n = np.count_nonzero(data.weights)
        batch_size = 64 if n < 4096 else 256
        steps = int(200 * 2 ** np.clip(np.round(np.log2(20 * n / batch_size / 200)), 0, 5))
        if n >= 4096 and np.count_nonzero(data.labels) >= 10 * n:
            # Many rows of many labels each support a larger network, which would overfit others.
            longer = Settings(3e-3, n_steps=2 * steps, batch_size=batch_size)
            return self.replace(training=longer, dropout=self.dropout / 2, width=2 * self.width)
        return self.replace(training=Settings(3e-3, n_steps=steps, batch_size=batch_size))

    def fit(self, key: Array, data: TrainingData) -> Self:
        """Train one network."""
        init_key, key = jax.random.split(key)
        params = MLP((self.width, data.n_labels)).init(init_key, data.features[:1])["params"]
        params = {**params, "kernel_1": 0.1 * params["kernel_1"]}
        prior = label_prior(data) if self.prior is None else self.prior
        effective_rows = data.weights.sum() ** 2 / (data.weights @ data.weights)
        context = (prior, self.dropout, _L2 * (1 - 1 / _FOLDS) / effective_rows)
        settings = self.training.replace(data_parallel=self.data_parallel)
        params, _ = train(key, params, _OBJECTIVE, settings, data, context)
        if params["kernel_0"].size > _MOST_EXACT_WEIGHTS:
            params = {**params, "kernel_0": _rounded(params["kernel_0"])}
        return self.replace(params=jax.tree.map(lambda a: a[None], params), prior=prior)

    def cross_fit(self, key: Array, data: TrainingData, rows: Array) -> tuple[Self, Array]:
        """Keep the folds' networks, which together do better than one more on all rows."""
        member = self.replace(prior=label_prior(data))
        folds, evidence = member._fit_folds(key, data, rows)
        return member.replace(params=jax.tree.map(lambda a: a[:, 0], folds.params)), evidence

    def evidence(self, x: Features) -> Array:
        """The networks' mean log odds, shape ``[n, L]``."""
        return jax.vmap(lambda params: _logits(params, self.prior, x))(self.params).mean(0)


def cross_fit(
    key: Array, task: tuple[Member, Any], data: TrainingData, validation: Any = None, **_: Any
) -> tuple[Member, Array]:
    """``member.cross_fit`` on a member and the rows to judge, compiled, in the form of a method."""
    member, inputs = task[0], (key, *task, data)
    if not member.data_parallel:
        return _cross_fit(type(member), *inputs)
    sharding.check_hosts_agree(key, data)
    return sharding.local_copy(_cross_fit(type(member), *sharding.replicate(inputs)))


# JAX does not tell dataclasses with like fields apart, so the class is an argument too.
@partial(quick_jit, static_argnums=0)
def _cross_fit(cls: Any, key: Array, member: Member, rows: Array, data: TrainingData) -> Any:
    return cls.cross_fit(member, key, data, rows)


def draw_folds(key: Array, data: TrainingData, count: int) -> Array:
    """A fold for each row. ``data.groups`` may number the rows' groups, in a random order."""
    if data.groups is not None:
        return jnp.asarray(data.groups) % count
    # Rows may come in a repeating order, which would hide a whole class from each fit.
    return jax.random.randint(jax.random.fold_in(key, count), (data.n_rows,), 0, count)


def label_prior(data: TrainingData) -> Array:
    """Each label's smoothed frequency, for weights of mean 1."""
    labels, known = known_labels(data.labels, data.known)
    return (data.weights @ labels + 0.5) / (data.weights @ known + 1)


def floor_of(prior: Any) -> Any:
    """The size of a regression's noise for labels of these frequencies."""
    return 0.2 * (prior * (1 - prior)) ** 0.5 + 2e-4


def as_evidence(floor: Any, estimates: Any, xp: Any = jnp) -> Any:
    """Log odds from estimated probabilities. Those below ``floor [L]``, or 0, are much alike.

    ``xp`` is ``jax.numpy``, or on the host NumPy.
    """
    # log(v + sqrt(v² + floor²)) is log(2v) well above the floor, and stays finite below it.
    return xp.arcsinh(estimates / floor[None]) - xp.arcsinh((1 - estimates) / floor[None])


def _rounded(weights: Array) -> Array:
    """Weights that a file can compress. They change by under 4% of their spread, on average."""
    step = jnp.ldexp(1.0, jnp.frexp(weights.std())[1] - 4)
    return jnp.round(weights / step) * step


def _logits(
    params: Any, prior: Array, x: Features, key: Array | None = None, rate: Any = 0.0
) -> Array:
    network = MLP((len(params["bias_0"]), len(prior)))
    x = dropout(key, x, rate)
    outputs: Any = network.apply({"params": params}, x, key, _HIDDEN_DROPOUT)
    return outputs + jax.scipy.special.logit(prior)[None]


def _loss(params: Any, context: Any, batch: TrainingData, key: Array) -> tuple[Array, Terms]:
    prior, rate, l2 = context
    labels, known = known_labels(batch.labels, batch.known)
    logits = _logits(params, prior, batch.features, key, rate)
    errors = optax.sigmoid_binary_cross_entropy(logits, labels)
    penalty = l2 * squared_norm([params["kernel_0"], params["kernel_1"]])
    return jnp.sum(errors * known, 1).mean() + penalty, {}


_OBJECTIVE = Objective(_loss)
