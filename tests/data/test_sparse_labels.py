"""Past 500 million cells, the readers keep the labels sparse."""

import io

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.io import savemat

import mlemb
from mlemb.data import DataError

N, L = 30_000, 20_000
FIRST, SECOND = np.arange(N) % L, (7 * np.arange(N) + 1) % L
EXPECTED = sp.csr_array((np.ones(2 * N), (np.tile(np.arange(N), 2), np.r_[FIRST, SECOND])))
PAIRS = list(zip(FIRST, SECOND, strict=True))
TAGS = "x,tags\n" + "".join(f"1,t{a:05}|t{b:05}\n" for a, b in PAIRS)


def matlab():
    savemat(file := io.BytesIO(), {"X": np.ones((N, 2)), "Y": EXPECTED})
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (f"{N} 1 {L}\n" + "".join(f"{a},{b} 0:1\n" for a, b in PAIRS), {}),
        (TAGS, {"labels": "tags"}),
        (matlab(), {}),
    ],
    ids=["libsvm", "tags", "matlab"],
)
def test_each_format(read, content, options):
    data = read(content, **options)
    assert (data.Y.format, data.Y.shape) == ("csr", (N, L))
    assert (data.Y != EXPECTED).nnz == 0
    assert mlemb.data.describe(data).cardinality == pytest.approx(2)


def test_a_later_file_takes_the_training_files_order(read):
    names = [f"t{label:05}" for label in reversed(range(L))]
    data = read(TAGS, labels="tags", like={"label_names": names})
    assert (EXPECTED[:, ::-1] != data.Y).nnz == 0


def test_tags_that_hardly_repeat_are_refused(read):
    with pytest.raises(DataError, match="check that these are the labels"):
        read("x,id\n" + "".join(f"1,t{i}\n" for i in range(N)), labels="id")
