"""Training a pretrained model end to end, under a linear head with one output a label."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array
from sklearn.preprocessing import normalize

from mlemb import training
from mlemb.networks.mlp import add_bias
from mlemb.networks.transformer import Transformer
from mlemb.pretrained import packing
from mlemb.pretrained.text_model import TextModel
from mlemb.pretrained.tokenizer import Tokenizer
from mlemb.training.data import bucket
from mlemb.training.loop import Progress
from mlemb.training.settings import ROUNDS

_HEAD_RATE = 3e-3
_NAME_SCALE = 1.0
_WARM_UP = 0.1
_WEIGHT_DECAY = 0.01
_LEAST_STEPS = 200
_MOST_TOKENS_PER_STEP = 4096
# Every row of a batch is as long as the longest text, which a few outliers must not decide.
_WHOLE_TEXTS = 0.999


class FineTuned(struct.PyTreeNode):
    """A trained transformer, its head and its tokenizer: all that a prediction needs."""

    module: Transformer = struct.field(pytree_node=False)
    tokenizer: Tokenizer = struct.field(pytree_node=False)
    params: Any = struct.field(repr=False)
    head: Any = struct.field(repr=False)
    report: training.Report = struct.field(repr=False)

    def tokenize(self, texts: Iterable[str]) -> np.ndarray:
        """Padded token ids, shape ``(n, length)``."""
        return self.tokenizer(texts)

    def logits(self, tokens: np.ndarray, *, verbose: bool | str = "auto") -> np.ndarray:
        """Each label's log odds, shape ``(n, L)``."""
        vectors = packing.embed(self.module, self.params, np.asarray(tokens), verbose)
        return vectors @ np.asarray(self.head["kernel"]) + np.asarray(self.head["bias"])


class _Task(struct.PyTreeNode):
    """What the loop needs beside the packed rows.

    Attributes:
        module: The transformer.
        labels: Each text's labels, shape ``[n, L]``.
        weights: How much each of those counts: 1 on average, and 0 if it is unknown.
        batches: The rows of each step, shape ``[steps, rows]``.
        body_rate: The transformer's learning rate.
    """

    module: Transformer = struct.field(pytree_node=False)
    labels: Any
    weights: Any
    batches: Any
    body_rate: Any


def fine_tune(
    text_model: TextModel,
    tokens: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    seed: int,
    verbose: bool | str = "auto",
    label_vectors: np.ndarray | None = None,
    epochs: float = 3,
    n_steps: int | None = None,
    batch_size: int = 32,
    dtype: str | None = None,
    progress: Progress | None = None,
    data_parallel: bool = False,
) -> FineTuned:
    """Minimise the cross-entropy of the known labels with AdamW, on a cosine after a warm-up.

    Args:
        text_model: The pretrained model, which stays as it is.
        tokens: What its ``tokenize`` returns, shape ``(n, length)``.
        labels: 0, 1, or NaN for unknown, shape ``(n, L)``.
        weights: How much each text counts.
        seed: Decides the batches and dropout.
        verbose: Show a progress bar: always, never, or for ``"auto"`` on long fits.
        label_vectors: The embedded label names, shape ``(L, width)``, from which the head starts.
        epochs: Passes over the texts. Few texts get more, to fill 200 steps.
        n_steps: The number of steps, in place of ``epochs``.
        batch_size: Texts a step, on average. Long ones are fewer, to stay within 4,096 tokens.
        dtype: What training multiplies in, as for ``Transformer``.
        progress: Called after each of 50 rounds, as by ``training.train``, in place of the bar.
        data_parallel: Spread each batch over all devices and hosts.

    Raises:
        FloatingPointError: If training diverged.
    """
    encoder, rng = text_model.encoder, np.random.default_rng(seed)
    module, body = encoder.module.clone(normalize=False), encoder.variables["params"]
    texts = training.TrainingData.create(tokens, labels, weights, raw=True)
    texts = texts.take(texts.weights > 0)
    rows = _packed(module, texts.features, rng)
    batches = _batches(rows, batch_size, epochs, n_steps, rng)
    counts = (texts.weights / texts.weights.mean())[:, None] * (
        np.ones_like(texts.labels) if texts.known is None else texts.known
    )

    # Tokens that no text has get no gradient, so the optimiser need not pass over their embeddings.
    table = np.array(body["tokens"]["embedding"])
    used, renumbered = np.unique(rows.tokens, return_inverse=True)
    trained = np.resize(table[used], (bucket(len(used)), module.width))
    rows = rows._replace(tokens=renumbered)

    head = _first_head(texts.labels, counts, text_model.width, label_vectors)
    params = {"body": body | {"tokens": {"embedding": trained}}, "head": head}
    data = training.TrainingData(rows, None, None, np.ones(len(rows.texts), np.float32))
    narrowed = module.clone(n_tokens=len(trained), dtype=dtype)
    task = _Task(narrowed, texts.labels, counts, batches, encoder.learning_rate)
    settings = training.Settings(
        _HEAD_RATE,
        n_steps=len(batches),
        optimizer=_adamw(len(batches)),
        data_parallel=data_parallel,
    )
    with packing.progress_bar("Fine-tuning", "step", len(batches), verbose) as bar:
        show = progress or (lambda done, total: bar.update(done - bar.n))
        key = jax.random.key(seed)
        result = training.train(key, params, _OBJECTIVE, settings, data, task, progress=show)
    params, report = jax.device_get(result)
    if report.diverged:
        raise FloatingPointError(f"Fine-tuning {text_model.name} diverged. Use it frozen instead.")
    table[used] = params["body"]["tokens"]["embedding"][: len(used)]
    body = params["body"] | {"tokens": {"embedding": table}}
    return FineTuned(module, text_model._contents.tokenizer, body, params["head"], report)


def _packed(module: Transformer, tokens: np.ndarray, rng: np.random.Generator) -> packing.Packed:
    lengths = packing.text_lengths(module, tokens)
    longest = int(np.quantile(lengths, _WHOLE_TEXTS, method="higher"))
    length = min(max(-(-longest // 16) * 16, 32), module.n_positions)
    return packing.pack(tokens, np.minimum(lengths, length), rng.permutation(len(tokens)), length)


def _batches(
    rows: packing.Packed, size: int, epochs: float, n_steps: int | None, rng: np.random.Generator
) -> np.ndarray:
    """The rows of each step, going through them all in a new order each epoch."""
    (n_rows, length), n_texts = rows.tokens.shape, np.sum(rows.texts >= 0)
    per_step = max(min(round(size * n_rows / n_texts), _MOST_TOKENS_PER_STEP // length, n_rows), 1)
    # The loop is fastest when its rounds are of one length.
    n_steps = n_steps or max(round(epochs * n_rows / per_step / ROUNDS) * ROUNDS, _LEAST_STEPS)
    order = [rng.permutation(n_rows) for _ in range(-(-n_steps * per_step // n_rows))]
    return np.resize(order, (n_steps, per_step))


def _first_head(labels: np.ndarray, counts: np.ndarray, width: int, vectors: Any) -> Any:
    """Start each label at its log odds, and in the direction that sets its name apart."""
    prior = (np.sum(counts * labels, 0) + 0.5) / (counts.sum(0) + 1)
    kernel = np.zeros((width, len(prior)), np.float32)
    if vectors is not None:
        if np.shape(vectors) != kernel.T.shape or not np.isfinite(vectors).all():
            raise ValueError(f"label_vectors must be finite, with shape {kernel.T.shape}.")
        unit = normalize(vectors)
        kernel += _NAME_SCALE * (unit - unit.mean(0)).T
    return {"kernel": kernel, "bias": np.log(prior / (1 - prior), dtype=np.float32)}


def _loss(params: Any, task: _Task, batch: training.TrainingData, key: Array) -> tuple[Array, Any]:
    texts = batch.features.texts.ravel()
    vectors = packing.encode(task.module, params["body"], batch.features, key)
    logits = add_bias(
        vectors.reshape(len(texts), -1) @ params["head"]["kernel"], params["head"]["bias"]
    )
    losses = task.weights[texts] * optax.sigmoid_binary_cross_entropy(logits, task.labels[texts])
    return jnp.mean(losses.sum(1), where=texts >= 0), {}


_OBJECTIVE = training.Objective(
    _loss,
    draw=lambda key, step, settings, task, weights: task.batches[step],
    rates=lambda task: {"body": task.body_rate / _HEAD_RATE, "head": 1.0},
)


@cache
def _adamw(n_steps: int) -> Callable[[Array], optax.GradientTransformation]:
    """AdamW with a warm-up. It is cached because a new function would compile a new program."""
    warm_up = optax.scale_by_schedule(lambda step: jnp.minimum((step + 1) / _WARM_UP / n_steps, 1))
    return lambda rate: optax.chain(optax.adamw(rate, weight_decay=_WEIGHT_DECAY), warm_up)
