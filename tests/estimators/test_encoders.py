"""The four methods on the user's own network."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from sklearn.base import clone

import mlemb
from mlemb.networks import Encoder
from mlemb.persistence import ModelFileError

RNG = np.random.default_rng(0)
# Token 0 pads, and label l is on where token l + 1 is in the text.
IDS = RNG.integers(1, 7, (200, 4)) * (np.arange(4) < RNG.integers(2, 5, (200, 1)))
Y = (IDS[:, :, None] == np.arange(1, 4)[None, None]).any(1).astype(int)
IMAGES = (200 * np.pad(Y, [(0, 0), (0, 1)]) + RNG.integers(0, 50, (200, 4))).astype(np.uint8)
IMAGES = IMAGES.reshape(-1, 2, 2)


def text(rows):
    return {"ids": IDS[rows], "mask": IDS[rows] > 0}


class Bag(nn.Module):
    """Like a transformer's mean pooling, it gives NaN for a row that is all padding."""

    width: int = 8

    @nn.compact
    def __call__(self, tokens, deterministic=True):
        x = nn.Embed(7, self.width)(tokens["ids"]) * tokens["mask"][..., None]
        x = nn.Dropout(0.05, deterministic=deterministic)(x)
        return x.sum(1) / tokens["mask"].sum(1, keepdims=True)


class Normed(nnx.Module):
    def __init__(self, seed=0):
        self.norm = nnx.BatchNorm(4, momentum=0.9, rngs=nnx.Rngs(seed))
        self.out = nnx.Linear(4, 8, rngs=nnx.Rngs(seed))

    def __call__(self, images):
        assert images.dtype == jnp.uint8
        return self.out(self.norm(images.reshape(-1, 4).astype(float)))


TRAIN, UNSEEN = slice(150), slice(150, None)
PRETRAINED = {"params": {"Embed_0": {"embedding": RNG.normal(size=(7, 8)).astype(np.float32)}}}


@pytest.fixture(scope="module")
def on_text(small):
    return small("tsle", encoder=Bag(), validation_fraction=0.1).fit(text(TRAIN), Y[TRAIN])


def test_tokens_in_a_dict_train_the_encoder(on_text):
    assert np.mean(on_text.predict(text(UNSEEN)) == Y[UNSEEN]) > 0.9
    assert np.isfinite(on_text.history_["validation"]).all()
    assert on_text.scaler_ is None
    longer = jax.tree.map(lambda a: np.pad(a, [(0, 0), (0, 3)]), text(UNSEEN))
    expected = on_text.decision_function(text(UNSEEN))
    np.testing.assert_allclose(on_text.decision_function(longer), expected, atol=1e-4)


def test_the_pure_function_takes_an_encoders_inputs_a_row_at_a_time(on_text):
    found = jax.jit(jax.vmap(on_text.as_function()))(text(UNSEEN))
    np.testing.assert_array_equal(found, on_text.predict(text(UNSEEN)))


@pytest.mark.parametrize("method", ["facle", "c2ae"])
def test_an_nnx_network_learns_from_bytes_saves_and_stays_as_it_was(method, small, tmp_path):
    model = clone(small(method, encoder=Normed())).set_params(n_steps=200)
    model.fit(IMAGES[TRAIN], Y[TRAIN])
    assert np.mean(model.predict(IMAGES[UNSEEN]) == Y[UNSEEN]) > 0.9
    chex.assert_trees_all_equal(nnx.state(model.encoder), nnx.state(Normed()))
    running_mean = model.model_.config.encoder.variables["state"]["norm/mean"]
    np.testing.assert_allclose(running_mean, IMAGES[TRAIN].mean(0).ravel(), atol=15)
    mlemb.save(model, tmp_path / "model")
    loaded = mlemb.load(tmp_path / "model", encoder=Normed(seed=1))
    np.testing.assert_array_equal(loaded.decision_function(IMAGES), model.decision_function(IMAGES))


def test_loading_needs_the_same_module_again(on_text, tmp_path):
    mlemb.save(on_text, tmp_path / "model")
    with pytest.raises(ModelFileError, match=r"your own encoder, 'Bag'.*encoder=\.\.\."):
        mlemb.load(tmp_path / "model")
    with pytest.raises(ModelFileError, match="This Bag has other weights"):
        mlemb.load(tmp_path / "model", encoder=Bag(width=9))
    loaded = mlemb.load(tmp_path / "model", encoder=Bag())
    np.testing.assert_array_equal(loaded.predict(text(UNSEEN)), on_text.predict(text(UNSEEN)))


def test_a_frozen_encoder_keeps_its_weights_under_weight_decay_and_in_a_file(small, tmp_path):
    model = small("br", encoder=Encoder(Bag(), PRETRAINED, frozen=True), optimizer="adamw")
    mlemb.save(model.fit(text(TRAIN), Y[TRAIN]), tmp_path / "model")
    loaded = mlemb.load(tmp_path / "model", encoder=Bag())
    assert np.mean(loaded.predict(text(UNSEEN)) == Y[UNSEEN]) > 0.9
    for each in (model, loaded.partial_fit(text(TRAIN), Y[TRAIN])):
        chex.assert_trees_all_equal(each.model_.config.encoder.variables, PRETRAINED)


def test_an_encoder_trains_at_its_own_rate(small):
    # Adam's first step moves every weight that has a gradient by the rate.
    model = small("br", encoder=Encoder(Bag(), PRETRAINED, learning_rate=1e-4))
    after = model.partial_fit(text(TRAIN), Y[TRAIN]).model_.config.encoder.variables
    (moved,) = jax.tree.leaves(jax.tree.map(np.subtract, after, PRETRAINED))
    np.testing.assert_allclose(np.abs(moved[1:]), 1e-4, rtol=0.02)
    with pytest.raises(ValueError, match="finished optimiser keeps its own"):
        model.set_params(optimizer=optax.sgd(0.1)).partial_fit(text(TRAIN), Y[TRAIN])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"ids": IDS}, "was trained on .*mask"),
        ({"ids": IDS / 6, "mask": IDS > 0}, "2-D integers.*but X holds.*2-D floats"),
        ({"ids": IDS, "mask": IDS[:5]}, "one number of rows"),
        ({"ids": [[1, 2], [3]]}, r"rows of X\['ids'\] differ in shape"),
        ({"ids": IDS + 2**40}, "too large for int32, first in row 0"),
        (np.array([[0.0], [np.nan]]), "NaN.*row 1"),
        (["a text"], "arrays of numbers"),
    ],
)
def test_wrong_inputs_are_named(on_text, X, message):
    with pytest.raises(ValueError, match=message):
        on_text.predict(X)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("facle", {"regressor": "forest"}, "regressor='network'"),
        ("br", {"estimator": mlemb.PLST()}, "estimator='network'"),
        ("tsle", {"encoder": "cnn"}, "a linen or nnx module"),
        ("tsle", {"encoder": Encoder(Bag(), learning_rate=0)}, "frozen=True"),
    ],
)
def test_settings_that_cannot_train_an_encoder_are_refused(small, method, settings, message):
    with pytest.raises(ValueError, match=message):
        small(method, **{"encoder": Bag()} | settings).fit(text(TRAIN), Y[TRAIN])
