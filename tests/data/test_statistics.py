import math

import numpy as np

from mlemb.data import Dataset, Description, describe


def dataset(Y):
    return Dataset(np.zeros((len(Y), 2)), np.array(Y), ["x", "y"], list("abc"))


def test_figures_of_a_small_set():
    Y = [[1, 1, 0], [1, 0, 0], [1, np.nan, 0], [0, 0, 0]]
    assert describe(dataset(Y)) == Description(4, 2, 3, 1.0, 1 / 3, 3, 2.0, 3.0, 1 / 12)


def test_no_label_is_known():
    about = describe(dataset([[np.nan] * 3]))
    assert (about.cardinality, about.unknown_share) == (0, 1)
    assert math.isnan(about.mean_imbalance)
