import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

from mlemb.functional import costs
from mlemb.methods import facle
from mlemb.training import Settings, TrainingData

CONFIG = facle.Config(
    cost=costs.FBeta(2.0),
    alpha=0.25,
    dropout=0.0,
    training=Settings(learning_rate=0.02, n_steps=400, batch_size=32),
    n_components=6,
    hidden=(24,),
    feature_hidden=(8,),
)


@pytest.mark.parametrize("n_triples", [None, 100])
def test_the_loss_is_equation_2(key, data, drawn, mlp, n_triples):
    params, config = drawn(facle, CONFIG, data)
    # The networks work in units of a typical distance, spread over the components.
    unit, spread, y = float(config.unit), np.sqrt(6), data.labels * 1.0
    z = mlp(params["labels"]["params"], np.column_stack([y, np.repeat([0, 1], 20)])) / spread
    z_x = mlp(params["features"]["params"], data.features[:20]) / spread

    def stress(i, j):
        size = 4 * y[i].sum() + y[j].sum()
        cost = 1 - 5 * (y[i] @ y[j]) / size if size else 0
        return (np.linalg.norm(z[i] - z[j]) - np.sqrt(cost) / unit) ** 2

    pairs = itertools.product(range(20), range(20, 40))
    embedding = np.mean([stress(i, j) for i, j in pairs if n_triples is None or j == i + 20])
    regression = np.sum((z_x - z[:20]) ** 2, 1).mean()
    loss, terms = jax.jit(facle.loss)(params, config.replace(n_triples=n_triples), data, key)
    total = embedding + 0.25 * regression
    if n_triples is None:
        shares = softmax(-cdist(z_x, z[20:], "sqeuclidean") / 0.1, 1)
        total += sum(share * stress(i, 20 + j) for (i, j), share in np.ndenumerate(shares)) / 20
    expected = [total, embedding, regression]
    np.testing.assert_allclose([loss, terms["stress"], terms["regression"]], expected, rtol=1e-4)


def test_the_penalty_is_part_of_the_regression_term(key, data, drawn):
    params, config = drawn(facle, CONFIG, data)
    low, high = (jax.jit(facle.loss)(params, config.replace(penalty=p), data, key) for p in (0, 2))
    norm = sum(np.sum(leaf**2) for leaf in jax.tree.leaves(params["features"]))
    assert float(high[0] - low[0]) == pytest.approx(0.25 * 2 * norm, rel=1e-4)


def test_candidates_are_dealt_evenly_and_play_every_other_prediction(key, data, drawn):
    candidates = np.eye(4, dtype=bool)
    dealt = facle.prepare(CONFIG, data.padded(48), candidates).take(slice(40))
    np.testing.assert_array_equal(dealt.candidates, np.repeat(candidates, 10, 0))
    seen = facle.prepare(CONFIG, data).candidates
    np.testing.assert_array_equal(np.unique(seen, axis=0), np.unique(data.labels, axis=0))
    labels = data.labels.copy()
    labels[20::2] = dealt.candidates[20::2]
    params, config = drawn(facle, CONFIG, data)
    found, expected = (
        jax.jit(facle.loss)(params, config, rows, key)[0]
        for rows in (dealt, data.replace(labels=labels))
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(("scale", "gain"), [(1, 1), (1 / 2, 2), (1 / 10, 3), (2, 1)])
def test_the_gain_undoes_truths_that_lie_too_close_together(scale, gain):
    # Under Hamming loss, centred label vectors are an exact embedding. Labels are on in 1 row of 4.
    labels = np.array([*itertools.product([0, 0, 0, 1], repeat=3)])
    data = TrainingData.create(labels, labels)
    config = facle.Config("hamming", n_components=3, hidden=(7,), feature_hidden=(), stretch=True)
    config = config.replace(bits=np.array([0.0, 1.0]), unit=1.0)
    # Three units copy a truth, three a prediction, and one moves the scaled truths to the centre.
    eye, shift = np.eye(3), np.full(3, (1 - scale) / 4)
    layers = {
        "kernel_0": np.vstack([np.c_[eye, eye, np.zeros(3)], [-1, -1, -1, 1, 1, 1, -1]]),
        "bias_0": np.array([0, 0, 0, -1, -1, -1, 1.0]),
        "kernel_1": np.vstack([scale * eye, eye, shift]),
        "bias_1": np.zeros(3),
    }
    features = {"kernel_0": scale * eye, "bias_0": shift}
    params = {"labels": {"params": layers}, "features": {"params": features}}
    model = facle.finish(params, config, data)
    assert float(model.gain) == pytest.approx(gain, rel=0.1)
    points = jax.jit(facle.embed_features)(model, data.features) * 3**0.5
    np.testing.assert_allclose(points, 0.25 + gain * scale * (labels - 0.25), atol=0.1)


def test_at_alpha_zero_features_follow_the_codes_without_moving_them(key, data, drawn):
    params, config = drawn(facle, CONFIG, data)
    gradient = jax.jit(jax.grad(facle.loss, has_aux=True))

    def first_layers(alpha, features):
        grads, _ = gradient(
            params, config.replace(alpha=alpha), data.replace(features=features), key
        )
        return [np.asarray(grads[name]["params"]["kernel_0"]) for name in ("labels", "features")]

    for alpha in (0.0, 0.25):
        (labels, features), (other, _) = (first_layers(alpha, s * data.features) for s in (1, -1))
        assert np.array_equal(labels, other) == (alpha == 0)
        assert features.any()


@pytest.mark.parametrize(
    ("cost", "bits"),
    [
        (costs.f1, [0.5, 0.5]),
        (costs.FBeta(2.0), [0, 1]),
        (costs.rank, [0, 1]),
        (costs.Prices([1, 2, 3, 4], [1, 2, 3, 4]), [0.5, 0.5]),
        (costs.Prices([1, 2, 3, 4], [1, 2, 3, 9]), [0, 1]),
        (costs.get(lambda y, p: jnp.abs(y - p).max()), [0.5, 0.5]),
        (costs.get(lambda y, p: 1e-9 * jnp.maximum(y - p, 0).sum()), [0, 1]),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_the_additional_bit_tells_the_roles_apart_only_for_an_asymmetric_cost(
    key, data, cost, bits
):
    # The last label never occurs, yet a user's candidates may hold it.
    data = data.replace(labels=data.labels & [True, True, True, False])
    assert facle.init(key, CONFIG.replace(cost=cost), data)[1].bits.tolist() == bits


def test_a_fixed_sample_of_triples_repeats(key, data):
    config, settings = CONFIG.replace(n_triples=12), Settings(batch_size=4)
    draw = jax.jit(lambda step: facle.OBJECTIVE.draw(key, step, settings, config, data.weights))
    batches = [tuple(draw(step).tolist()) for step in range(6)]
    assert batches[:3] == batches[3:]
    assert len(set(batches)) == 3


@pytest.fixture(scope="module")
def model(key, data):
    return facle.fit(key, CONFIG, data)


def test_distances_run_from_truths_to_predictions(model, data):
    embed = jax.jit(facle.embed_labels, static_argnames="role")
    distances = cdist(embed(model, data.labels), embed(model, data.labels, role="prediction"))
    target = np.sqrt(costs.cost_matrix(CONFIG.cost, data.labels, data.labels))
    assert abs(distances - target).mean() < min(0.1, abs(distances - target.T).mean())


def test_the_prediction_is_the_nearest_candidate(model, data):
    @jax.jit
    def outputs(model, x, sets):
        codes = facle.embed_features(model, x), facle.embed_labels(model, sets, role="prediction")
        return codes, facle.predict(model, x, sets), facle.scores(model, x, sets)

    sets, which = facle.distinct_sets(data.labels)
    np.testing.assert_array_equal(sets, np.unique(data.labels, axis=0))
    np.testing.assert_array_equal(sets[which], data.labels)
    codes, predicted, scores = jax.device_get(outputs(model, data.features, sets))
    np.testing.assert_array_equal(predicted, sets[cdist(*codes).argmin(1)])
    np.testing.assert_array_equal(predicted, scores > 0)


def test_misuse_is_named(key, model, data, holed):
    with pytest.raises(ValueError, match="FaCLE cannot train on unknown"):
        facle.fit(key, CONFIG, holed)
    with pytest.raises(ValueError, match="role must be"):
        facle.embed_labels(model, data.labels, role="true")
    with pytest.raises(ValueError, match="no feature network"):
        facle.embed_features(
            model.replace(config=CONFIG.replace(feature_hidden=None)), data.features
        )
