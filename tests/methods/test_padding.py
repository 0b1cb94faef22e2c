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


@pytest.mark.parametrize("method", CONFIGS, ids=lambda method: method.__name__)
def test_padding_the_training_and_held_out_rows_changes_nothing(key, data, method):
    config = CONFIGS[method].replace(training=Settings(0.01, n_steps=20, batch_size=8))
    prepare = getattr(method, "prepare", lambda config, rows: rows)
    training, held_out = data.take(np.arange(30)), data.take(np.arange(30, 40))
    plain = method.fit(key, config, prepare(config, training), held_out)
    padded = method.fit(key, config, prepare(config, training.padded(40)), held_out.padded(16))
    names = ("params", "projection", "threshold", "report")
    learned = [[getattr(model, name, None) for name in names] for model in (plain, padded)]
    chex.assert_trees_all_close(*jax.device_get(learned), rtol=1e-3, atol=1e-4)
