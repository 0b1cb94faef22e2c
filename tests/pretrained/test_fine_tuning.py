"""Fine-tuning under a linear head."""

import numpy as np
import pytest

from mlemb import TextModel
from mlemb.pretrained.fine_tuning import fine_tune

WORDS = np.array(["red", "cat", "dog", "the", "of"])
HAS = np.random.default_rng(0).random((80, 5)) < 0.5
TEXTS, Y = [" ".join(WORDS[row]) for row in HAS], HAS[:, :3].astype(float)


@pytest.fixture(scope="module")
def model(tiny_bert):
    return TextModel.load(tiny_bert)


def fit(model, labels=Y, weights=None, **settings):
    return fine_tune(model, TEXTS, labels, weights, seed=0, **settings)


def logits(tuned):
    return tuned.logits(TEXTS)


def test_it_learns_and_repeats_and_leaves_the_pretrained_model_alone(model, capsys):
    before = model.embed(TEXTS)
    tuned = fit(model, verbose=True)
    assert "200/200" in capsys.readouterr().err
    assert np.mean((logits(tuned) > 0) == Y) > 0.9
    np.testing.assert_array_equal(logits(fit(model)), logits(tuned))
    np.testing.assert_array_equal(model.embed(TEXTS), before)

    old, new = (p["tokens"]["embedding"] for p in (model.encoder.variables["params"], tuned.params))
    moved = np.flatnonzero(np.abs(new - old).max(1) > 1e-3)
    assert moved.tolist() == np.unique(model.tokenize(TEXTS))[1:].tolist()


def test_an_unknown_label_is_not_a_negative(model):
    labels = Y.copy()
    labels[:, 2] = np.where(np.arange(80) < 8, 1, np.nan)
    assert logits(fit(model, labels))[:, 2].min() > 1


def test_weights_decide_between_texts_that_disagree(model):
    labels = np.repeat(np.arange(80)[:, None] % 2, 3, 1)
    chances = 1 / (1 + np.exp(-logits(fit(model, labels, 1 + 8 * labels[:, 0]))))
    assert chances.mean() == pytest.approx(0.9, abs=0.05)


def test_label_names_speak_for_a_label_without_rows(model):
    labels = np.where([True, True, False], Y, np.nan)
    tuned = fit(model, labels, label_vectors=model.embed(WORDS[:3]))
    assert np.corrcoef(logits(tuned)[:, 2], Y[:, 2])[0, 1] > 0.3


def test_label_vectors_of_another_shape_are_refused(model):
    with pytest.raises(ValueError, match="label_vectors must be finite, with shape"):
        fit(model, Y, label_vectors=model.embed(WORDS[:2]))


def test_a_rate_that_diverges_is_an_error(model):
    with pytest.raises(FloatingPointError, match="Lower its learning_rate"):
        fit(model, learning_rate=1e30)
