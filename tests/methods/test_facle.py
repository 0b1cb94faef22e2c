import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mlemb.functional import costs
from mlemb.methods import facle
from mlemb.training import Settings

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
    expected = [embedding + 0.25 * regression, embedding, regression]
    np.testing.assert_allclose([loss, terms["stress"], terms["regression"]], expected, rtol=1e-4)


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
