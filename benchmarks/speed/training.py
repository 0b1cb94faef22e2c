"""Training steps and whole embeddings, against PyTorch."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
import torch
from scipy.spatial.distance import cdist

import mlemb
from benchmarks.speed import timing
from benchmarks.speed.timing import Row
from benchmarks.speed.torch_models import Trainer, facle_loss, tensors, tsle_loss
from mlemb import training
from mlemb.functional.sparse import to_dense
from mlemb.methods import facle, tsle
from mlemb.training import Settings, TrainingData

KEY = jax.random.key(0)


def tsle_yeast() -> Iterator[Row]:
    """TSLE at the paper's sizes."""
    return _steps("TSLE step, yeast, batch 32", mlemb.TSLE.paper(n_steps=300), "yeast")


def tsle_bibtex() -> Iterator[Row]:
    """The same on wide text."""
    model = mlemb.TSLE.paper(batch_size=128, n_steps=50)
    return _steps("TSLE step, bibtex, batch 128", model, "bibtex")


def facle_yeast() -> Iterator[Row]:
    """FaCLE at the paper's sizes, on ten triples a step."""
    return _steps("FaCLE step, yeast", mlemb.FaCLE.paper(n_steps=300), "yeast")


def dcle_yeast() -> Iterator[Row]:
    """The same without the feature network."""
    return _steps("DCLE step, yeast", mlemb.FaCLE.paper(alpha=0, n_steps=1000), "yeast")


def embedding() -> Iterator[Row]:
    """The paper's |P|²/4 triples, ten a step, against as few of our steps as match their stress."""
    enron = mlemb.data.load("enron")
    train, held_out = np.array_split(np.random.default_rng(0).permutation(len(enron.Y)), 2)
    job = mlemb.FaCLE.paper(alpha=0)._begin(enron.X[train], enron.Y[train]).jobs["model"]
    # Both networks start alike, and neither needs the features.
    data = TrainingData.create(np.zeros((len(train), 0)), enron.Y[train])
    params, config = facle.init(KEY, job.config, data)
    sets, n_triples = enron.Y[held_out] == 1, len(np.unique(enron.Y[train], axis=0)) ** 2 // 4

    def stress(params: Any) -> float:
        z = np.asarray(facle.embed_labels(facle.Model(config, params, None), sets))
        return float(
            np.mean((cdist(z, z) - np.sqrt(np.nan_to_num(cdist(sets, sets, "dice")))) ** 2)
        )

    def theirs(trainer: Trainer) -> Any:
        torch.manual_seed(0)
        trainer.train(tensors([data.features, data.labels]), 20, n_triples // 10)
        return jax.tree.map(lambda weights: weights.detach().numpy(), trainer.params)

    def ours(n_steps: int) -> Any:
        settings = Settings(learning_rate=1e-2, n_steps=n_steps, batch_size=32)
        blocks = config.replace(n_triples=None)
        return training.train(KEY, params, facle.OBJECTIVE, settings, data, blocks)[0]

    def new() -> Trainer:
        return Trainer(facle_loss(config), params, config.training.learning_rate)

    # On split 100, the peer's 0.001 beat 0.0003 and 0.003. Our rate and batch were set there too.
    goal = stress(theirs(new()))
    for n_steps in range(200, 2001, 100):
        result, compiling = timing.first_call(partial(ours, n_steps))
        if stress(result) <= goal:
            break
    else:
        raise AssertionError(f"No run reached the held-out stress of {goal:.5f}.")
    times = timing.fastest({"ours": partial(ours, n_steps), "peer": lambda: theirs(new())}, 3)
    yield Row("Embedding enron", "PyTorch, pair by pair", *times.values(), compiling)


def _steps(work: str, estimator: Any, dataset: str) -> Iterator[Row]:
    """Time the loop as the estimator runs it, drawing of batches and checks included."""
    loaded, method = mlemb.data.load(dataset), tsle if isinstance(estimator, mlemb.TSLE) else facle
    job = estimator._begin(loaded.X, loaded.Y).jobs["model"]
    data = jax.device_put(job.data)
    params, config = method.init(KEY, job.config, data)
    settings, loss = config.training, tsle_loss if method is tsle else facle_loss
    _check_same_training(method.OBJECTIVE, loss, params, config, data)

    columns = _columns(job.data.take(job.data.weights > 0))
    size = settings.batch_size * (1 if method is tsle else 2)
    eager, compiled = (
        Trainer(loss(config), params, settings.learning_rate, compiled=flag)
        for flag in (False, True)
    )
    works = {
        "ours": partial(training.train, KEY, params, method.OBJECTIVE, settings, data, config),
        "PyTorch, eager": partial(eager.train, columns, size, settings.n_steps),
        "PyTorch, compiled": partial(compiled.train, columns, size, settings.n_steps),
    }
    (_, report), compiling = timing.first_call(works["ours"])
    assert not report.diverged
    peer_compiling = timing.seconds(partial(compiled.train, columns, size, 1))
    times = {name: total / settings.n_steps for name, total in timing.fastest(works).items()}
    ours = times.pop("ours")
    share = eager.flops(*(column[:size] for column in columns)) / ours / timing.matmul_rate()
    for (peer, theirs), waited in zip(times.items(), (0.0, peer_compiling), strict=True):
        yield Row(work, peer, ours, theirs, compiling, waited, share)


def _check_same_training(
    objective: training.Objective, loss: Any, params: Any, config: Any, data: TrainingData
) -> None:
    """Without dropout and on one batch, both must give the same losses over five Adam steps."""
    config, batch = config.replace(dropout=0.0), data.take(slice(20))
    settings: Settings = config.training.replace(optimizer=optax.adam)
    trainer = Trainer(loss(config), params, settings.learning_rate)
    objective = training.Objective(objective.loss, draw=lambda *_: np.arange(20))
    state = training.init(KEY, params, settings)
    for _ in range(5):
        state, terms = training.step(state, objective, settings, batch, config)
        np.testing.assert_allclose(terms["loss"], trainer.step(*_columns(batch)), rtol=2e-3)


def _columns(data: TrainingData) -> list[torch.Tensor]:
    neighbors = [data.neighbor_labels] if hasattr(data, "neighbor_labels") else []
    return tensors([to_dense(data.features), data.labels, *neighbors])
