"""On four devices, MinCost's JAX members equal the single fit: batched, and data-parallel."""

import json

WORKER = """
import json, sys
import jax, numpy as np
import mlemb
from mlemb.members import Kernel, Network
from mlemb.methods import kernel_ridge, mincost

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 6))
Y = X[:, :3] + rng.normal(size=(120, 3)) > 0
members = {
    "exact": Kernel(),
    "nystrom": Kernel(config=kernel_ridge.Config(max_exact=8, n_landmarks=16)),
    "network": Network(mlemb.training.Settings(n_steps=50), width=8),
}
settings = {"members": members, "random_state": 0, "verbose": False}
alone, spread = (mlemb.MinCostClassifier(**settings, data_parallel=on) for on in (False, True))
gap = np.abs(np.subtract(*(m.fit(X[:60], Y[:60]).predict_proba(X) for m in (alone, spread))))
exchanges = [
    "all-" in jax.jit(job.fit).lower(*job.arguments).compile().as_text()
    for job in spread._begin(X[:60], Y[:60]).jobs.values()
]
print(json.dumps({
    "devices": jax.device_count(),
    "exchanges": exchanges,
    "parallel": gap.max(),
}))
"""


def test_on_four_devices(start, tmp_path):
    process = start("-c", WORKER, tmp_path, JAX_NUM_CPU_DEVICES="4")
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    found = json.loads(output)
    assert (found["devices"], found["exchanges"]) == (4, [True] * 3)
    assert found["parallel"] < 1e-3
