"""Training a pretrained model end to end, under a linear head with one output a label."""

from collections.abc import Callable, Iterable
from functools import cache, partial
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
from mlemb.pretrained.model import Pretrained
from mlemb.training import sharding
from mlemb.training.data import bucket
from mlemb.training.loop import Progress

# An image's vector is longer than a text's, so a step of the head moves its logits further.
_TEXT_HEAD_RATE, _IMAGE_HEAD_RATE = 3e-3, 1e-3
_NAME_SCALE = 1.0
_WARM_UP = 0.1
_WEIGHT_DECAY = 0.01
_EPOCHS, _LEAST_STEPS = 3, 200
_BATCH_SIZE, _MOST_TOKENS_PER_STEP = 32, 4096
# Every row of a batch is as long as the longest text, which a few outliers must not decide.
_WHOLE_TEXTS = 0.999


class FineTuned(struct.PyTreeNode):
    """A trained transformer, its head, and its tokenizer or preprocessor: all that predicts."""

    module: Any = struct.field(pytree_node=False)
    reader: Any = struct.field(pytree_node=False)
    params: Any = struct.field(repr=False)
    head: Any = struct.field(repr=False)
    report: training.Report = struct.field(repr=False)

    def logits(self, X: Iterable[Any], *, verbose: bool | str = "auto") -> np.ndarray:
        """Each label's log odds for texts or images, shape ``(n, L)``."""
        vectors = packing.embed(self.module, self.params, self.reader, self.reader(X), verbose)
        return vectors @ np.asarray(self.head["kernel"]) + np.asarray(self.head["bias"])


class _Task(struct.PyTreeNode):
    """What a step needs beside its batch.

    Attributes:
        module: The transformer.
        labels: Each row's labels, shape ``[n, L]``.
        weights: How much each of those counts: 1 on average, and 0 if it is unknown.
        body_rate: The transformer's learning rate, over that of the head.
    """

    module: Any = struct.field(pytree_node=False)
    labels: Any
    weights: Any
    body_rate: Any


def fine_tune(
    model: Pretrained,
    X: Iterable[Any],
    labels: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    seed: int,
    verbose: bool | str = "auto",
    label_vectors: np.ndarray | None = None,
    epochs: float | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    dtype: str | None = None,
    progress: Progress | None = None,
    data_parallel: bool = False,
) -> FineTuned:
    """Minimise the cross-entropy of the known labels with AdamW, on a cosine after a warm-up.

    Args:
        model: The pretrained model, which stays as it is.
        X: Its texts or images. Only a batch of the latter is decoded at a time.
        labels: 0, 1, or NaN for unknown, shape ``(n, L)``.
        weights: How much each row counts.
        seed: Decides the batches and dropout.
        verbose: Show a progress bar: always, never, or for ``"auto"`` on long fits.
        label_vectors: The embedded label names, shape ``(L, width)``, from which the head starts.
        epochs: Passes over the rows. None is 3, or as many as fill 200 steps.
        batch_size: Rows a step, on average. None is 32, or as many as fit in 4,096 tokens.
        learning_rate: The transformer's highest rate. None is that of the model's ``encoder``.
        dtype: What training multiplies in, as for the transformer.
        progress: Called after each step with the steps done and all steps, in place of the bar.
        data_parallel: Spread each batch over all devices and hosts.

    Raises:
        FloatingPointError: If training diverged.
    """
    (module, body, reader, _), rng = model._contents, np.random.default_rng(seed)
    inputs = reader(X)
    data = training.TrainingData.create(np.arange(len(inputs)), labels, weights, raw=True)
    data = data.take(data.weights > 0)
    known = np.ones_like(data.labels) if data.known is None else data.known
    counts, inputs = (data.weights / data.weights.mean())[:, None] * known, inputs[data.features]
    if is_text := isinstance(module, Transformer):
        module = module.clone(normalize=False)
        rows = _packed(module, inputs, rng)
        # Tokens that no text has get no gradient, so the optimiser need not pass over their rows.
        table = np.array(body["tokens"]["embedding"])
        used, renumbered = np.unique(rows.inputs, return_inverse=True)
        kept = np.resize(table[used], (bucket(len(used)), module.width))
        rows, body = rows._replace(inputs=renumbered), body | {"tokens": {"embedding": kept}}
        trained, length = module.clone(n_tokens=len(kept), dtype=dtype), rows.inputs.shape[1]
    else:
        rows = packing.Packed(inputs, None, np.arange(len(inputs))[:, None])
        trained, length = module.clone(dtype=dtype), body["positions"].shape[1]

    batches = _batches(rows, length, batch_size, epochs, rng)
    rate = _TEXT_HEAD_RATE if is_text else _IMAGE_HEAD_RATE
    settings = training.Settings(
        rate,
        n_steps=len(batches),
        optimizer=_adamw(len(batches)),
        data_parallel=data_parallel,
    )
    params = {"body": body, "head": _first_head(data.labels, counts, model.width, label_vectors)}
    task = _Task(trained, data.labels, counts, (learning_rate or model._learning_rate) / rate)
    key, losses = jax.random.key(seed), list[Array]()
    place: Any = sharding.replicate if data_parallel else jax.device_put
    if data_parallel:
        sharding.check_hosts_agree(key, data)
    state, task, settings = place((_start(key, params, settings), task, settings))
    with packing.progress_bar("Fine-tuning", "step", len(batches), verbose) as bar:
        for batch in map(rows.take, batches):
            batch = batch if is_text else batch._replace(inputs=reader.pixels(batch.inputs))
            # Waiting for a step only now lets its successor's images be decoded meanwhile.
            if losses and not np.isfinite(losses[-1]):
                break
            state, loss = _step(state, settings, place(batch), task)
            losses.append(loss)
            progress(len(losses), len(batches)) if progress else bar.update()
    params, losses = jax.device_get((state.params, losses))
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((params, losses))):
        raise FloatingPointError(f"Fine-tuning {model.name} diverged. Lower its learning_rate.")
    if is_text:
        table[used] = params["body"]["tokens"]["embedding"][: len(used)]
        params["body"]["tokens"]["embedding"] = table
    steps = np.arange(1, len(losses) + 1)
    report: Any = {"loss": np.array(losses), "step": steps}, steps[-1], np.False_
    return FineTuned(module, reader, params["body"], params["head"], training.Report(*report))


def _packed(module: Transformer, tokens: np.ndarray, rng: np.random.Generator) -> packing.Packed:
    lengths = (tokens != module.pad_id).sum(1)
    longest = int(np.quantile(lengths, _WHOLE_TEXTS, method="higher"))
    length = min(max(-(-longest // 16) * 16, 32), module.n_positions)
    return packing.pack(tokens, np.minimum(lengths, length), rng.permutation(len(tokens)), length)


def _batches(
    rows: packing.Packed, length: int, size: Any, epochs: Any, rng: np.random.Generator
) -> np.ndarray:
    """The rows of each step, going through them all in a new order each epoch."""
    n_rows, n_owners = len(rows.owners), np.sum(rows.owners >= 0)
    most = n_rows if size else min(_MOST_TOKENS_PER_STEP // length, n_rows)
    per_step = max(min(round((size or _BATCH_SIZE) * n_rows / n_owners), most), 1)
    n_steps = max(round((epochs or _EPOCHS) * n_rows / per_step), 1 if epochs else _LEAST_STEPS)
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


def _loss(params: Any, task: _Task, batch: packing.Packed, key: Array) -> tuple[Array, Any]:
    rows, head = batch.owners.ravel(), params["head"]
    vectors = packing.encode(task.module, params["body"], batch, key).reshape(len(rows), -1)
    logits = add_bias(vectors @ head["kernel"], head["bias"])
    losses = task.weights[rows] * optax.sigmoid_binary_cross_entropy(logits, task.labels[rows])
    return jnp.mean(losses.sum(1), where=rows >= 0), {}


_OBJECTIVE = training.Objective(_loss, rates=lambda task: {"body": task.body_rate, "head": 1.0})
_start = jax.jit(training.init)


@partial(jax.jit, donate_argnums=0)
def _step(state: Any, settings: Any, batch: packing.Packed, task: _Task) -> tuple[Any, Array]:
    state, terms = training.update(state, _OBJECTIVE, settings, batch, task)
    return state, terms["loss"]


@cache
def _adamw(n_steps: int) -> Callable[[Array], optax.GradientTransformation]:
    """AdamW with a warm-up. It is cached because a new function would compile a new program."""
    warm_up = optax.scale_by_schedule(lambda step: jnp.minimum((step + 1) / _WARM_UP / n_steps, 1))
    return lambda rate: optax.chain(optax.adamw(rate, weight_decay=_WEIGHT_DECAY), warm_up)
