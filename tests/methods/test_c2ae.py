import jax
import numpy as np
import pytest
from scipy.special import expit

from mlemb.methods import c2ae

CONFIG = c2ae.Config(alpha=3.0, dropout=0.0, n_components=3, hidden=(6,), feature_hidden=(6,))


@pytest.mark.parametrize("rows", ["data", "holed"])
def test_the_loss_follows_the_paper(key, drawn, mlp, ranking_loss, rows, request):
    data = request.getfixturevalue(rows)
    params, config = drawn(c2ae, CONFIG, data)
    p, y = params["params"], data.labels * 1.0
    if data.known is not None:
        plus, minus = (a / np.maximum(a.sum(1, keepdims=True), 1) for a in (y, data.known - y))
        y = plus - minus
    z_x, z_y = mlp(p["feature_encoder"], data.features, 0.01), mlp(p["label_encoder"], y, 0.01)
    whitening = sum(np.sum((z.T @ z / 40 - np.eye(3)) ** 2) for z in (z_x, z_y)) / 2
    outputs = np.hstack([expit(mlp(p["decoder"], z_y, 0.01)), np.full((40, 2), 0.5)])
    anchored = data.replace(
        labels=np.hstack([data.labels, np.tile([True, False], (40, 1))]),
        known=None if data.known is None else np.hstack([data.known, np.ones((40, 2), bool)]),
    )
    decoding = ranking_loss(anchored, 5 * outputs)
    expected = np.sum((z_x - z_y) ** 2) / 40 + whitening + 3 * decoding
    assert float(jax.jit(c2ae.loss)(params, config, data, key)[0]) == pytest.approx(expected, 1e-4)
