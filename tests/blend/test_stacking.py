"""The stack's regressions, against scikit-learn and against labels of known probability."""

import jax
import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from mlemb.blend import stacking

rng = np.random.default_rng(0)
LOGITS = rng.normal(-1, 2, (2000, 5)).astype(np.float32)
Y = rng.random(LOGITS.shape) < expit(LOGITS)


def test_newtons_method_finds_scikit_learns_solution():
    weights = rng.random(2000)
    problem = LOGITS[None], np.zeros((1, 2000)), Y[None, :, 0], weights[None]
    exact = LogisticRegression(C=0.1, fit_intercept=False, tol=1e-10).fit(LOGITS, Y[:, 0], weights)
    np.testing.assert_allclose(stacking._logistic([10.0] * 5, *problem)[0], exact.coef_, atol=1e-3)


def test_a_miscalibrated_member_is_corrected_and_noise_is_ignored():
    scores = {"shy": LOGITS / 2 + 1, "noise": np.float32(rng.normal(size=Y.shape))}
    scores = {name: each[..., None] for name, each in scores.items()}
    regression, logits, losses = stacking.fit(scores, np.float32(Y.mean(0)), Y, np.ones(Y.shape))
    assert np.abs(expit(logits) - expit(LOGITS)).mean() < 0.02
    assert losses["shy"] < losses["noise"]
    columns = np.dstack([*scores.values()])
    # The fit's own log odds are for unseen cells, and so a little further from the labels.
    pulls = (np.asarray(jax.jit(lambda: regression(columns))()) - logits) * (2 * Y - 1)
    assert -1e-4 < pulls.min() <= pulls.max() < 0.05
