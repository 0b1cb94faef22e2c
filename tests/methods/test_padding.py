import chex
import jax
import numpy as np
import pytest

from mlemb.methods import binary_relevance, c2ae, facle, lmknn, tsle
from mlemb.training import Settings

CONFIGS = {
    facle: facle.Config(n_components=3, hidden=(), feature_hidden=()),
    tsle: tsle.Config(n_components=3, n_factors=4, hidden=(), decoder_hidden=()),
    c2ae: c2ae.Config(hidden=(), feature_hidden=()),
    lmknn: lmknn.Config(),
    binary_relevance: binary_relevance.Config(hidden=()),
}


def plain_and_padded(method, data):
    config = CONFIGS[method].replace(training=Settings(0.01, n_steps=20, batch_size=8))
    prepare = getattr(method, "prepare", lambda config, rows: rows)
    training, held_out = data.take(np.arange(30)), data.take(np.arange(30, 40))
    yield config, prepare(config, training), held_out
    yield config, prepare(config, training.padded(40)), held_out.padded(16)


@pytest.mark.parametrize("method", [lmknn, binary_relevance], ids=lambda method: method.__name__)
def test_padding_the_training_and_held_out_rows_changes_no_fit(key, data, method):
    models = [method.fit(key, *each) for each in plain_and_padded(method, data)]
    learned = [
        [getattr(m, name, None) for name in ("params", "projection", "report")] for m in models
    ]
    chex.assert_trees_all_close(*jax.device_get(learned), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("method", [facle, tsle, c2ae], ids=lambda method: method.__name__)
def test_nor_does_it_change_anything_that_a_method_gives_the_loop(key, data, method):
    @jax.jit
    def given(config, rows, held_out):
        params, config = method.init(key, config, rows)
        batch = rows.take(method.OBJECTIVE.draw(key, 3, config.training, config, rows.weights))
        model = method.finish(params, config, rows, held_out)
        return model, batch, method.OBJECTIVE.held_out(params, config, held_out)

    found = [given(*each) for each in plain_and_padded(method, data)]
    chex.assert_trees_all_close(*jax.device_get(found), rtol=1e-3, atol=1e-4)
