"""That settings reach the methods: the published ones, and those of the training loop."""

import numpy as np
import optax
import pytest
from sklearn.base import clone

import mlemb
from mlemb import C2AE, PLST, TSLE, BinaryRelevance, FaCLE


def config_of(estimator, train):
    return estimator._begin(*train).jobs["model"].config


def test_facle_as_published(train, assert_learned):
    config = config_of(FaCLE.paper(), train)
    assert (config.hidden, config.feature_hidden) == ((6, 6), (150, 150, 150))
    assert (config.alpha, config.dropout, config.n_components) == (0.03, 0.1, 3)
    assert (config.n_triples, config.training.batch_size) == (200**2 // 4, 10)
    assert config_of(FaCLE.paper(n_triples="paper"), train).n_triples == 8**2 // 4
    assert config.delta(9.0) == 3
    assert_learned(FaCLE.paper(n_steps=300, verbose=False, random_state=0).fit(*train))


def test_facles_network_is_deeper_and_regularised_only_as_the_regressor(train):
    helper, regressor = (config_of(FaCLE(regressor=r), train) for r in ("forest", "network"))
    assert (helper.feature_hidden, helper.penalty, helper.stretch) == ((128,), None, False)
    assert (regressor.feature_hidden, regressor.penalty) == ((128, 128), 1e-3)
    assert regressor.input_dropout == pytest.approx(0.3 * 30 / 64)
    assert regressor.stretch
    assert not config_of(FaCLE(regressor="network", decoder="search"), train).stretch


@pytest.mark.parametrize("method", ["tsle", "c2ae"])
def test_each_label_gets_the_threshold_with_its_best_f1(small, method, train, tmp_path):
    X, Y = train[0], train[1] ^ (np.random.default_rng(0).random((200, 3)) < 0.2)
    model = small(method, threshold="macro_f1", validation_fraction=0.1).fit(X, Y)
    mlemb.save(model, tmp_path / "model")
    scores = mlemb.load(tmp_path / "model").decision_function(X)
    for y, score in zip(Y.T, scores.T, strict=True):
        predicted = score > np.append(0, score)[:, None]
        f1 = 2 * (predicted @ y) / (predicted.sum(1) + y.sum())
        assert f1[0] == f1.max()


def test_tsle_as_published(train, assert_learned):
    config = config_of(TSLE.paper(), train)
    assert (config.n_factors, config.hidden, config.n_components) == (256, (64, 64), 2)
    assert (config.decoder_hidden, config.n_neighbors) == ((2, 64), 3)
    assert (config.alpha, config.l2, config.dropout, config.threshold) == (1, 0.01, 0, 0.5)
    assert (config.training.learning_rate, config.training.final_rate) == (1e-3, 1)
    assert config.training.optimizer is optax.adam


def test_the_rivals_as_published(train):
    c2ae, br = (config_of(cls.paper(), train) for cls in (C2AE, BinaryRelevance))
    assert (c2ae.hidden, c2ae.feature_hidden, c2ae.dropout) == ((512,), (512, 512), 0)
    assert (br.hidden, br.l2, br.dropout, br.training.learning_rate) == ((64, 64), 0, 0, 1e-3)
    assert TSLE.paper(alpha=3.0).alpha == 3


def test_tsle_learns_in_the_kernel_view_and_a_fixed_threshold_only_shifts_it(
    small, train, assert_learned
):
    low, high = (small("tsle", linear=True, threshold=t).fit(*train) for t in (0.0, 0.5))
    assert_learned(low)
    gap = low.decision_function(train[0]) - high.decision_function(train[0])
    np.testing.assert_allclose(gap, 0.5, atol=1e-5)


@pytest.mark.parametrize(("share", "size"), [(0.1, 1), (0.3, 3), (0.7, 7), (1.0, 10), (4, 4)])
def test_a_float_size_is_a_share_of_the_labels(share, size):
    assert config_of(PLST(n_components=share), (np.eye(10), np.eye(10))).n_components == size


def test_held_out_rows_are_not_trained_on(small):
    X, Y = np.arange(1.0, 101)[:, None], np.arange(100)[:, None] % 2
    job = small("br", validation_fraction=0.2, scale=False)._begin(X, Y).jobs["model"]
    training, held_out = (d.features[d.weights > 0, 0] for d in (job.data, job.validation))
    assert len(held_out) == 20
    assert sorted([*training, *held_out]) == X[:, 0].tolist()


def test_early_stopping_ends_a_fit_to_noise(small, train):
    noise = np.random.default_rng(0).random((200, 3)) < 0.5
    model = small("br", validation_fraction=0.3, patience=3).fit(train[0], noise)
    history = model.history_
    assert model.best_step_ == history["step"][history["validation"].argmin()]
    assert history["step"][-4] == model.best_step_ < 50
    assert np.isfinite(list(history.values())).all()


@pytest.mark.parametrize("optimizer", ["rmsprop", optax.adam(0.02)], ids=["name", "finished"])
def test_any_optimiser_can_be_given(small, train, optimizer, assert_learned):
    assert_learned(clone(small("br", estimator="linear", optimizer=optimizer)).fit(*train))


@pytest.mark.parametrize("verbose", [True, False])
def test_progress_goes_to_standard_error_on_request(small, train, verbose, capsys):
    small("br", verbose=verbose).fit(*train)
    out, err = capsys.readouterr()
    assert out == ""
    assert "100%" in err if verbose else err == ""


def test_tsle_does_not_take_an_unknown_label_for_a_present_one(small, train):
    X, Y = train
    hidden = Y.astype(float)
    hidden[Y.sum(1) == 0, 0] = np.nan
    assert not small("tsle").fit(X, hidden).model_.never_empty
