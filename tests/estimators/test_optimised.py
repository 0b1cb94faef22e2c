"""Every method with the compiler's optimisations, which users have and the other tests do not."""

import pickle

import numpy as np

import mlemb
from mlemb.estimators import registry

FIT = """
import pathlib, pickle, sys
import jax, mlemb

assert not jax.config.values["jax_disable_most_optimizations"]
folder = pathlib.Path(sys.argv[1])
models, train, X = pickle.loads((folder / "task").read_bytes())
for name, model in models.items():
    scores = model.fit(*train).decision_function(X)
    mlemb.save(model, folder / name, metadata={"scores": scores.tolist()})
"""


def test_every_method_learns_and_its_file_scores_alike_in_another_process(
    small, train, unseen, start, tmp_path
):
    models = {name: small(name) for name in registry.METHODS if name != "dcle"}
    models["mincost"].set_params(members=None)
    (tmp_path / "task").write_bytes(pickle.dumps((models, train, unseen[0])))
    process = start("-c", FIT, tmp_path, JAX_DISABLE_MOST_OPTIMIZATIONS="0", XLA_FLAGS="")
    _, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    for name in models:
        scores = np.array(mlemb.persistence.read_metadata(tmp_path / name)["scores"])
        assert np.mean((scores > 0) == unseen[1]) > 0.8, name
        found = mlemb.load(tmp_path / name).decision_function(unseen[0])
        np.testing.assert_allclose(found, scores, 1e-4, 1e-4, err_msg=name)
