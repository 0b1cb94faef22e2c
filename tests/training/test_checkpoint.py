import chex
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from mlemb import training


def loss(weights, config, batch, key):
    noisy = batch.features + jax.random.normal(key, batch.features.shape)
    return jnp.mean((noisy @ weights["w"] - batch.labels) ** 2), {}


def test_training_resumes_from_an_orbax_checkpoint_to_the_same_result(tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 3))
    data, settings = training.TrainingData.create(x, x > 0), training.Settings(0.1, n_steps=20)

    def new(seed):
        return training.init(jax.random.key(seed), {"w": jnp.full((3, 3), 1.0 * seed)}, settings)

    def advance(state, n_steps):
        for _ in range(n_steps):
            state, _ = training.step(state, training.Objective(loss), settings, data)
        return state

    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "half", advance(new(0), 10))
        checkpointer.wait_until_finished()
        resumed = advance(checkpointer.restore(tmp_path / "half", new(1)), 10)
    assert resumed.step == 20
    chex.assert_trees_all_equal(resumed.params, advance(new(0), 20).params)
