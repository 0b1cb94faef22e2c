"""The shortcuts for a short wait give what the long way gives."""

import gc

import jax
import numpy as np
import pytest
import scipy.sparse as sp

import mlemb
from mlemb.members import Network, rows
from mlemb.members.base import Folds
from mlemb.training import Settings, TrainingData

rng = np.random.default_rng(0)
X = (rng.random((120, 40)) < 0.1) * rng.random((120, 40))
X[:, 0] = rng.normal(size=120)
Y = np.column_stack([X[:, 0] > 0, X[:, 1:9].any(1), X[:, 9:12].any(1)]).astype(float)
Y[:10, 2] = np.nan


def fit():
    members = ["kernel", "forest", "boosting"]
    return mlemb.MinCostClassifier(members=members, random_state=0, verbose=False).fit(X, Y)


@pytest.fixture(scope="module")
def model():
    return fit()


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_one_row_gets_what_it_gets_among_many(model, container):
    together = model.fit_.evidence(model._features(container(X)))
    assert len(together) > 1
    for row in range(0, 120, 17):
        alone = model.fit_.evidence(model._features(container(X[[row]])))
        for name, evidence in alone.items():
            np.testing.assert_allclose(evidence[0], together[name][row], atol=2e-3)
    np.testing.assert_array_equal(model.predict(container(X[:9])), model.predict(X)[:9])


def test_the_copy_on_the_device_goes_with_its_model():
    member = Network(prior=np.ones(3))
    key = id(member)
    assert rows.on_device(member) is rows.on_device(member)
    del member
    gc.collect()
    assert key not in rows._ON_DEVICE


def test_folds_at_once_equal_folds_in_turn(monkeypatch):
    member, data = Network(Settings(n_steps=50), width=8), TrainingData.create(X, Y)

    folds = Folds(np.arange(120) % 4, np.arange(120), 4)

    def evidence():
        return jax.jit(lambda: member.cross_fit(jax.random.key(0), data, folds)[1])()

    in_turn = evidence()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    np.testing.assert_allclose(evidence(), in_turn, atol=1e-3)
