"""Counts of sparse labels give what the costs give of dense ones."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

from mlemb.functional import costs
from mlemb.workflows.outcomes import Outcome

PRICES = costs.Prices(1.0, [50.0, 2.0, 2.0, 0.0, 2.0])


@pytest.mark.parametrize("cost", ["rank", PRICES, lambda y, p: jnp.abs(y - p).sum() ** 2])
def test_the_labels_parts_add_up_to_the_cost_of_the_known_labels(cost):
    rng, cost = np.random.default_rng(0), costs.get(cost).for_labels(5)
    truth, predicted, unknown = rng.random((3, 60, 5)) < [[[0.4]], [[0.4]], [[0.2]]]
    outcome = Outcome(*map(sp.csr_array, (truth & ~unknown, unknown, predicted)))
    expected = np.asarray(cost(truth, predicted, where=~unknown))
    np.testing.assert_allclose(outcome.row_costs(cost), expected, rtol=1e-6)
    assert outcome.label_costs(cost).sum() == pytest.approx(expected.mean(), rel=1e-5)


def test_a_priced_error_falls_on_its_own_label():
    rows = np.array([[1, 0, 0, 0, 0], [0] * 5, [0, 1, 0, 0, 0]], bool)
    outcome = Outcome(*map(sp.csr_array, rows[:, None]))
    assert outcome.label_costs(PRICES).tolist() == [50, 1, 0, 0, 0]
