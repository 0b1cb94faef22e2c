"""The public data sets known by name: finding their files, and fetching them once."""

import os
import tomllib
from importlib import resources
from pathlib import Path

import numpy as np

from mlemb.data.dataset import Dataset, as_labels
from mlemb.data.errors import DataError, one_line

CHECKSUMS: dict[str, dict[str, str]] = tomllib.loads(
    resources.files("mlemb.data").joinpath("catalogue.toml").read_text("utf-8")
)
BASE_URL = (
    "https://raw.githubusercontent.com/tsoumakas/mulan/"
    "43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label"
)


def cache_folder() -> Path:
    """Where downloads are kept."""
    import platformdirs

    return platformdirs.user_cache_path("mlemb", appauthor=False)


def find(name: str, file: str) -> Path:
    """The path of one file of a set: under ``MLEMB_DATA``, in the cache, or newly downloaded."""
    relative, checksum = Path("mulan", name, file), CHECKSUMS[name][file]
    if folder := os.environ.get("MLEMB_DATA"):
        own = Path(folder).expanduser() / relative
        if own.is_file():
            return own
    import pooch

    cached, url = cache_folder() / relative, f"{BASE_URL}/{name}/{file}"
    try:
        return Path(pooch.retrieve(url, checksum, file, cached.parent))
    except (OSError, ValueError) as error:
        raise DataError(
            f"cannot fetch {url} ({one_line(error)}). Download it by other means and save it as "
            f"{cached}, or as {relative} in the folder that MLEMB_DATA names"
        ) from error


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
