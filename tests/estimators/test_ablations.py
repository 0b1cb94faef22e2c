"""Replaced parts, callbacks, and labels that are soft or incomplete."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import mlemb
from mlemb.networks import MLP, FactorizationLayer

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 6))
P = expit(2 * X[:, :4])
Y = rng.random(P.shape) < P
QUICK = {"n_steps": 20, "random_state": 0, "verbose": False}


def flipped(key, truths, drawn):
    return truths ^ jax.random.bernoulli(key, 0.3, truths.shape)


def next_rows(x, labels, k):
    return (jnp.arange(len(labels))[:, None] + 1 + jnp.arange(k)[None]) % len(labels)


def first_labels(key, own, n_labels, size):
    return jnp.arange(size)


@pytest.mark.parametrize(
    ("make", "parts"),
    [
        (mlemb.FaCLE, [{"sampler": flipped}, {"miner": None}]),
        (mlemb.TSLE, [{"encoding": None}, {"miner": next_rows}]),
        (
            lambda **given: mlemb.DualEncoder(pool_size=3, **given),
            [{"sampler": first_labels}, {"miner": lambda labels, scores: scores > 0}],
        ),
    ],
    ids=["facle", "tsle", "dual"],
)
def test_a_replaced_part_changes_the_fit(make, parts):
    usual, *others = (make(parts=each, **QUICK).fit(X, Y).history_ for each in [None, *parts])
    assert all(np.abs(each["loss"] - usual["loss"]).max() > 1e-3 for each in others)
    assert "encoding" not in usual or not others[0]["encoding"].any()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (mlemb.TSLE(parts={"margin": None}), "'margin', but these settings use only encoding"),
        (mlemb.TSLE(parts={"encoding": lambda *codes: 0.0}), r"'encoding'.*the shape \(7,\)"),
        (mlemb.FaCLE(parts={"sampler": lambda key: key}), "'sampler'.*fails under jit"),
        (mlemb.FaCLE(alpha=0, parts={"miner": None}), "'miner', but these settings"),
        (mlemb.DualEncoder(parts={"sampler": first_labels}), "'sampler', but these settings"),
    ],
)
def test_a_part_that_is_wrong_or_unused_is_named_before_any_compiling(model, message, compilations):
    with compilations() as compiled, pytest.raises(ValueError, match=message):
        model.fit(X, Y)
    assert compiled == []


def test_a_callback_gets_the_history_as_it_grows_and_is_not_saved(tmp_path):
    seen = {}
    model = mlemb.TSLE(callback=seen.__setitem__, parts={"miner": next_rows}, **QUICK).fit(X, Y)
    assert list(seen) == model.history_["step"].tolist()
    assert [terms["decoding"] for terms in seen.values()] == model.history_["decoding"].tolist()
    mlemb.save(model, tmp_path / "m")
    loaded = mlemb.load(tmp_path / "m", miner=next_rows)
    assert (loaded.callback, loaded.parts) == (None, {"miner": next_rows})
    seen.clear()
    assert model.partial_fit(X, Y).history_["loss"].tolist() == [seen[1]["loss"]]


@pytest.mark.parametrize(
    "model",
    [
        mlemb.MinCostClassifier(members=["forest"], data_parallel=True),
        mlemb.BinaryRelevance(LogisticRegression(), data_parallel=True),
    ],
)
def test_a_fit_that_cannot_shard_refuses_data_parallel(model):
    with pytest.raises(ValueError, match="data_parallel"):
        model.fit(X, Y)


def linear(**settings):
    return mlemb.BinaryRelevance(
        "linear", dropout=0.0, learning_rate=0.05, random_state=0, **settings
    )


def test_soft_labels_are_learned_as_probabilities():
    assert np.abs(linear().fit(X, P).predict_proba(X) - P).mean() < 0.02
    with pytest.raises(ValueError, match="BinaryRelevance takes soft labels"):
        mlemb.TSLE().fit(X, P)


def test_positive_only_labels_give_the_probabilities_of_the_true_ones():
    given = np.where(Y & (np.random.default_rng(1).random(Y.shape) < 0.5), 1, np.nan)
    found = linear(labels_per_row=2.0).fit(X, given).predict_proba(X)
    assert found.mean() == pytest.approx(0.5, abs=0.08)
    assert np.mean((found > 0.5) == (P > 0.5)) > 0.8


@pytest.mark.parametrize("network", [MLP((8, 3)), FactorizationLayer(3)], ids=["mlp", "factors"])
def test_a_network_multiplies_in_bfloat16_and_keeps_float32_weights(network):
    x, short = np.float32(X[:5]), network.clone(dtype="bfloat16")
    params = short.init(jax.random.key(0), x)
    found, exact = short.apply(params, x), network.apply(params, x)
    assert {leaf.dtype for leaf in jax.tree.leaves((params, found))} == {np.dtype("float32")}
    assert 0 < np.abs(found - exact).max() < 0.05
