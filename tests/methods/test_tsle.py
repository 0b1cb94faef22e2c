import itertools

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import f1_score

from mlemb.methods import tsle
from mlemb.training import Settings, TrainingData

# The published loss, on a small network.
CONFIG = tsle.Config(
    alpha=2.0,
    l2=0.01,
    dropout=0.0,
    training=Settings(learning_rate=0.02, n_steps=50, batch_size=16),
    n_components=3,
    n_factors=4,
    hidden=(6,),
    decoder_hidden=(5,),
    n_neighbors=2,
    anchored=False,
)


def factorize(layer, x):
    v, pairs = layer["factors"], itertools.combinations(range(x.shape[1]), 2)
    pooled = sum(np.outer(x[:, j] * x[:, k], v[j] * v[k]) for j, k in pairs)
    return layer["bias"] + x @ layer["linear"] + pooled


@pytest.mark.parametrize(("rows", "linear"), [("data", False), ("data", True), ("holed", False)])
def test_the_loss_is_equation_12(key, drawn, mlp, ranking_loss, rows, linear, request):
    data = request.getfixturevalue(rows)
    params, config = drawn(tsle, CONFIG.replace(linear=linear), data)
    p, known = params["params"], np.ones((40, 4), bool) if data.known is None else data.known
    frequency = np.average(data.labels, 0, known * data.weights[:, None])
    x = factorize(p["feature_factors"], data.features)
    y = factorize(p["label_factors"], np.where(known, data.labels, frequency))
    if linear:  # Equation 13.
        c_x, c_y = (a @ p["shared_map"]["kernel"] for a in (x @ p["feature_map"]["kernel"], y))
    else:
        c_x, c_y = mlp(p["feature_layers"], x), mlp(p["label_layers"], y)

    def violation(i, j):
        margin = np.sum((data.labels[i] != data.labels[j]) & known[i] & known[j])
        return np.sum((c_x[i] - c_y[i]) ** 2) - np.sum((c_x[i] - c_y[j]) ** 2) + margin

    nearest = np.argsort(cdist(data.features, data.features))[:, 1:3]
    expected = {
        "encoding": np.mean([max(0, *(violation(i, j) for j in nearest[i])) for i in range(40)]),
        "decoding": ranking_loss(data, mlp(p["decoder"], c_x)),
        "penalty": 0.01 * sum(np.sum(leaf**2) for leaf in jax.tree.leaves(p)),
    }
    loss, terms = jax.device_get(
        jax.jit(tsle.loss)(params, config, tsle.prepare(config, data), key)
    )
    assert terms == pytest.approx(expected, rel=1e-4)
    assert loss == pytest.approx(sum(expected.values()) + expected["decoding"], rel=1e-4)


def test_the_anchored_loss_adds_a_label_of_score_zero_to_each_side(key, holed, drawn, mlp):
    params, config = drawn(tsle, CONFIG, holed)
    p = params["params"]
    x = factorize(p["feature_factors"], holed.features)
    scores = mlp(p["decoder"], mlp(p["feature_layers"], x))
    sums = [
        sum(np.exp(down - up) for up in [0, *s[y]] for down in [0, *s[known & ~y]])
        for y, known, s in zip(holed.labels, holed.known, scores, strict=True)
    ]
    batch = tsle.prepare(config, holed)
    _, terms = jax.jit(tsle.loss)(params, config.replace(anchored=True), batch, key)
    assert float(terms["decoding"]) == pytest.approx(np.log(sums).mean(), rel=1e-4)


def test_neighbours_are_other_rows_and_never_padding():
    # Each row's label is its own number. Padding lies at 0, among the first rows.
    data = TrainingData.create([[0.1], [0.1], [0.1], [5], [7]], np.eye(5)).padded(8)
    rows = tsle.prepare(CONFIG, data).neighbor_labels[:5]
    assert [set(row) for row in rows.argmax(-1)[:3].tolist()] == [{1, 2}, {0, 2}, {0, 1}]
    assert rows.argmax(-1)[3:, 0].tolist() == [4, 3]
    assert rows.any(-1).all()


def test_a_row_without_neighbours_owes_no_margin(key, data, drawn):
    params, config = drawn(tsle, CONFIG, data)
    alone = tsle.prepare(config, data.replace(weights=np.eye(40, dtype=np.float32)[3]))
    assert jax.jit(tsle.loss)(params, config, alone.take(np.full(40, 3)), key)[1]["encoding"] < 1e-5


def test_the_threshold_is_the_best_on_held_out_rows(key, data):
    held_out = TrainingData.create(data.features, np.roll(data.labels, 1, 0) | data.labels)
    model = tsle.fit(key, CONFIG, tsle.prepare(CONFIG, data), held_out)
    scores = np.asarray(jax.jit(tsle.scores)(model, data.features)).ravel()
    chosen, *others = (f1_score(held_out.labels.ravel(), scores > cut) for cut in [0, *scores])
    assert chosen >= max(others)


def test_the_published_factors_are_standard_gaussian(key, data):
    params, _ = tsle.init(key, CONFIG.replace(n_factors=200, standard_factors=True), data)
    for layer in ("feature_factors", "label_factors"):
        assert np.std(params["params"][layer]["factors"]) == pytest.approx(1, abs=0.1)


def test_fitting_without_prepare_says_so(key, data):
    with pytest.raises(ValueError, match="call prepare"):
        tsle.fit(key, CONFIG, data)
