"""Prediction and batches of runs, on four virtual devices."""

import json

WORKER = """
import json
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 4)
import mlemb
from mlemb.estimators import registry
from mlemb.experiments.batching import Batcher
from mlemb.members import rows

X = np.random.default_rng(0).normal(size=(1024, 6))
Y, shards, compiled, gaps = X[:, :3] > 0, set(), rows._compiled, {}


def watched(*arguments, **static):
    def call(model, chunk):
        for leaf in jax.tree.leaves(chunk):
            shards.add(tuple(len(s.data) for s in getattr(leaf, "addressable_shards", ())))
        return compiled(*arguments, **static)(model, chunk)

    return call


rows._compiled = watched
for name in ("mincost", "facle", "dual"):
    model = registry.create(name)
    quick = {"n_steps": 10, "verbose": False, "members": ["boosting", "forest", "network"]}
    model.set_params(**{k: v for k, v in quick.items() if k in model.get_params()})
    model.fit(X[:100], Y[:100])
    with jax.default_device(jax.devices()[0]):
        alone = model.decision_function(X)
    shards.clear()
    gaps[name] = [float(np.abs(model.decision_function(X) - alone).max()), *shards]

jobs = [mlemb.TSLE(n_steps=10, random_state=seed)._begin(X, Y).jobs["model"] for seed in range(8)]
given = jax.tree.leaves(Batcher(jobs)._program.args_info)
print(json.dumps([gaps, [each.shape for each in given if each.shape[-2:] == X.shape]]))
"""


def test_each_device_predicts_a_quarter_of_the_rows_and_a_batch_holds_them_once(start):
    output, errors = start("-c", WORKER).communicate(timeout=300)
    assert output, errors
    gaps, features = json.loads(output)
    assert all(gap < 1e-5 and shards == [[256] * 4] for gap, *shards in gaps.values()), gaps
    assert features == [[1024, 6]]
