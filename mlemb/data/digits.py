"""A small multi-label set that needs no download."""

import numpy as np

from mlemb.data.dataset import Dataset, as_labels


def make_digits() -> Dataset:
    """Overlays of one to three of scikit-learn's 8 x 8 digits, labelled with the digits present.

    Each image is used once, so no split of the rows shares an image between its sides.
    """
    from sklearn.datasets import load_digits

    digits = load_digits()
    count = len(digits.target)
    # Unlike Generator, RandomState promises the same stream in every NumPy release.
    random = np.random.RandomState(0)
    order = random.permutation(count)
    starts = np.r_[0, np.cumsum(random.randint(1, 4, count))]
    starts = starts[starts < count]
    X = np.maximum.reduceat(digits.data[order], starts) / 16
    Y = np.maximum.reduceat(np.eye(10)[digits.target[order]], starts)
    return Dataset(X, as_labels(Y), list(digits.feature_names), list("0123456789"))
