"""Set-up shared by the tests and the docstring examples."""

import os
from pathlib import Path

import jax
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def shared_data():
    """The folder of real data sets, which are not part of the project."""
    folder = os.environ.get("MLEMB_DATA")
    if not folder or not Path(folder, "mulan").is_dir():
        pytest.skip("needs the real data sets: set MLEMB_DATA to a folder that holds mulan/")
    return Path(folder)
