"""What ``test_sharding.py`` runs in other processes: ``FOLDER [ADDRESS HOST]``. It prints JSON."""

import json
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax

import mlemb
from mlemb import training
from mlemb.data import Dataset
from mlemb.experiments import Experiment, Method, run
from mlemb.methods import dual_encoder

X = np.random.default_rng(0).normal(size=(1200, 6))
Y = X[:, :3] + X[:, 3:] > 0
TEXTS = [f"word{i % 50} and word{i % 7} too" for i in range(100)]
TAGS = [[f"label{i % 50}"] for i in range(100)]
SMALL = {"hidden": (), "decoder_hidden": (), "n_components": 4, "n_factors": 8}
# Where a gradient is truly 0, Adam's usual epsilon turns rounding error into a full step.
STEADY = partial(optax.adam, eps=1e-4)


def scores(cls, data_parallel, random_state=0):
    """Of a fit with a batch that four devices do not divide."""
    model = cls(n_steps=8, batch_size=18, optimizer=STEADY, verbose=False)
    model.set_params(data_parallel=data_parallel, random_state=random_state)
    return model.fit(X[:100], Y[:100]).decision_function(X[:100])[:20].tolist()


def tsle_scores(data_parallel):
    return scores(partial(mlemb.TSLE, **SMALL), data_parallel)


def linear_scores(data_parallel, random_state=0):
    return scores(partial(mlemb.BinaryRelevance, "linear"), data_parallel, random_state)


def dual(data_parallel):
    sizes = {"n_components": 8, "n_steps": 4, "batch_size": 16, "pool_size": 32}
    return mlemb.DualEncoder(**sizes, random_state=0, verbose=False, data_parallel=data_parallel)


def dual_scores(data_parallel):
    model = dual(data_parallel).fit(TEXTS, TAGS).add_labels(["word"])
    return model.decision_function(TEXTS)[:5].tolist()


def embedding(cls, rows, Y=Y, **settings):
    model = cls(batch_size=128, dropout=0.0, random_state=0, verbose=False)
    if cls is mlemb.TSLE:
        model.set_params(n_steps=25, learning_rate=0.1, **SMALL)
    else:
        model.set_params(n_steps=40, learning_rate=0.03, hidden=(16,), feature_hidden=(32,))
    return model.set_params(**settings).fit(X[rows], Y[rows])


def accuracy(model):
    return np.mean(model.predict(X[600:]) == Y[600:])


def nine_runs(store, **options):
    toy = Dataset(X[:120], Y[:120].astype(int), list("abcdef"), list("xyz"), "toy")
    linear = {"estimator": "linear", "n_steps": 50}
    method = Method("br", settings=linear, grid={"learning_rate": [0.003, 0.03, 0.3]})
    experiment = Experiment([toy], [method], ["f1"], splits=[100, 101, 102])
    runs = run(experiment, store, progress=False, **options).runs
    return runs[["run", "test", "validation", "device", "batch_size"]].to_dict("list")


def compiled_step(state, objective, settings, data, config=None):
    state, config = training.sharding.place((state, config))
    data = training.sharding.split_rows(data)
    return training.step.lower(state, objective, settings, data, config).compile()


def rows_are_split():
    objective = training.Objective(lambda w, _, batch, key: ((batch.features @ w).sum() ** 2, {}))
    settings = training.Settings(data_parallel=True)
    state = training.init(jax.random.key(0), np.ones(2), settings)
    data = training.TrainingData.create(np.ones((4000, 2)), np.ones((4000, 2)))
    program = compiled_step(state, objective, settings, data).as_text()
    return {"exchanges": "all-reduce" in program, "holds all": "[4000,2]" in program}


def table_is_split():
    job = dual(True)._begin(TEXTS, TAGS).jobs["model"]
    params, config = dual_encoder.init(jax.random.key(0), job.config, job.data)
    state = training.init(jax.random.key(0), params, config.training)
    step = compiled_step(state, dual_encoder.OBJECTIVE, config.training, job.data, config)
    table = step.output_shardings[0].params.tables["labels"]
    # The 50 labels and the cut are padded to 52 rows.
    rows = [table.vectors.shard_shape((52, 8))[0], table.squares.shard_shape((52,))[0]]
    return {"rows": rows, "gathers it": "f32[52,8]" in step.as_text()}


def refusal(call):
    try:
        call()
    except ValueError as error:
        return str(error)


def on_shares(host):
    """They differ in size. Only the first has unknown labels, and only the second a full set."""
    rows = np.flatnonzero(~Y[:280].all(1)) if host == 0 else np.arange(280, 600)
    gaps = Y.astype(float)
    gaps[:9, 1:] = np.nan
    fit = partial(embedding, rows=rows, data_parallel=True)
    models = fit(mlemb.FaCLE), fit(mlemb.TSLE, Y=gaps)
    return {
        "accuracies": list(map(accuracy, models)),
        "scores": [model.decision_function(X[:100])[:5].tolist() for model in models],
        "candidates": len(models[0].candidates_),
        "other labels": refusal(lambda: fit(mlemb.TSLE, Y=Y[:, host:])),
    }


def on_one_host(folder):
    return {"tsle": tsle_scores(True), "runs": nine_runs(folder), "table": table_is_split()}


def on_two_hosts(folder, address, host):
    cluster = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
    jax.distributed.initialize(address, 2, host := int(host), **cluster)
    return {
        "linear": linear_scores(True),
        "other seeds": refusal(lambda: linear_scores(True, random_state=host)),
        "rows": rows_are_split(),
        "dual": dual_scores(True),
        "shares": on_shares(host),
        "runs": nine_runs(Path(folder, str(host))),
    }


# Keep the output short: a host that fills its pipe would hold up the other.
if __name__ == "__main__":
    print(json.dumps((on_two_hosts if sys.argv[2:] else on_one_host)(*sys.argv[1:])))
