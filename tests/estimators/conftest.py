"""Small estimators and one small problem, so that the tests share their compiled programs."""

import numpy as np
import pytest

from mlemb.estimators import registry
from mlemb.members import Kernel

SMALL = {
    "hidden": (16,),
    "feature_hidden": (16,),
    "decoder_hidden": (),
    "members": (Kernel(gammas=((1.5,),)), "boosting", "linear"),
    "n_components": 4,
    "n_factors": 8,
    "n_neighbors": 5,
    "n_starts": 2,
    "n_steps": 100,
    "batch_size": 32,
    "learning_rate": 0.02,
    "validation_fraction": 0.0,
    "verbose": False,
    "random_state": 0,
}
# These three differ most in how they read rows and labels.
PLUMBING = ("mincost", "facle", "dual")


def pytest_collection_modifyitems(items):
    """Drop cases here, and not by other parameters, so that a method's tests stay together."""

    def is_wanted(item):
        mark = item.get_closest_marker("plumbing")
        return mark is None or item.callspec.params["name"] in (mark.args or PLUMBING)

    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session")
def small():
    """Makes the estimator of a registered name, with those of the settings above that it has."""

    def make(name, **settings):
        estimator = registry.create(name)
        shrunk = {key: SMALL[key] for key in estimator.get_params(deep=False) if key in SMALL}
        return estimator.set_params(**shrunk | settings)

    return make


@pytest.fixture(scope="session", params=[name for name in registry.METHODS if name != "dcle"])
def name(request):
    """Each method. DCLE is FaCLE with one other setting, and has tests of its own."""
    return request.param


@pytest.fixture(scope="session")
def rows():
    """400 rows of 30 raw features, which are noisy views of the three causes of the labels."""
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(400, 3))
    X = np.tile(causes, 10) + 0.3 * rng.normal(size=(400, 30))
    X, Y = (X + 5) * np.logspace(-2, 3, 30), (causes > [-0.3, 0, 0.3]).astype(int)
    X.flags.writeable = Y.flags.writeable = False
    return X, Y


@pytest.fixture(scope="session")
def train(rows):
    return rows[0][:200], rows[1][:200]


@pytest.fixture(scope="session")
def unseen(rows):
    return rows[0][200:], rows[1][200:]


@pytest.fixture(scope="session")
def fitted(small, name, train):
    """A fitted estimator of each method. Tests must not change it."""
    return small(name).fit(*train)


@pytest.fixture
def assert_learned(unseen):
    """Checks that a model gets most unseen labels right, where guessing gets 0.6 at best."""

    def check(model, X=unseen[0], Y=unseen[1]):
        assert np.mean(model.predict(X) == Y) > 0.8

    return check
