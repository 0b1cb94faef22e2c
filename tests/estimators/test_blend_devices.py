"""On four devices, MinCost's JAX members equal the fit on one."""

import json

WORKER = """
import json
import jax, numpy as np
import mlemb
from mlemb.blend import fitting
from mlemb.members import Network

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 6))
Y = X[:, :3] + rng.normal(size=(120, 3)) > 0
members = [Network(mlemb.training.Settings(n_steps=50), width=8), "kernel"]
settings = {"members": members, "random_state": 0, "verbose": False}
alone, spread = (mlemb.MinCostClassifier(**settings, data_parallel=on) for on in (False, True))
exchanges = []


def watched(cls, *inputs):
    program = jax.jit(cls.cross_fit).lower(inputs[1], inputs[0], *inputs[2:]).compile()
    exchanges.append("all-" in program.as_text())
    return program(inputs[1], inputs[0], *inputs[2:])


fitting._compiled = watched
gap = np.abs(np.subtract(*(m.fit(X[:60], Y[:60]).predict_proba(X) for m in (alone, spread))))
print(json.dumps({"devices": jax.device_count(), "exchanges": exchanges, "gap": gap.max()}))
"""


def test_on_four_devices(start):
    process = start("-c", WORKER, JAX_NUM_CPU_DEVICES="4")
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    found = json.loads(output)
    assert (found["devices"], found["exchanges"]) == (4, [False, True])
    assert found["gap"] < 1e-3
