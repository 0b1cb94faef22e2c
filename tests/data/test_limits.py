import bz2
import gzip
import io
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.io import savemat

from mlemb.data import DataError, errors


@pytest.fixture
def refuses(read, monkeypatch):
    """Checks that content is refused in little memory. A lower limit keeps the bombs small."""
    monkeypatch.setattr(errors, "FREE_BYTES", 2**20)

    def refuses(content, message, **options):
        tracemalloc.start()
        try:
            with pytest.raises(DataError, match=message):
                read(content, **options)
            assert tracemalloc.get_traced_memory()[1] < 2**27
        finally:
            tracemalloc.stop()

    return refuses


@pytest.mark.parametrize(
    "text",
    [
        f"1 {10**12} 2\n0 0:1\n",
        f"1 2 {10**12}\n0 0:1\n",
        f"0 {10**12}:1\n",
        f"{10**12} 1:1\n",
    ],
)
def test_vast_sizes(refuses, text):
    refuses(text, "limit")


def test_a_vast_number_of_promised_rows(refuses):
    refuses(f"{10**12} 2 2\n0 0:1\n", "promises 1,000,000,000,000 rows")


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress])
def test_endless_expansion(refuses, pack):
    refuses(pack(b"0" * 2**22) * 1000, "expands")


def test_expansion_inside_containers(refuses):
    zeros = np.zeros((2**15, 2**4))
    np.savez_compressed(file := io.BytesIO(), X=zeros, Y=zeros)
    refuses(file.getvalue(), "expands")
    savemat(file := io.BytesIO(), {"X": zeros, "Y": zeros}, do_compression=True)
    refuses(file.getvalue(), "expands")
    repeated = pd.DataFrame({"a": ["word" * 2**10] * 2**13})
    refuses(repeated.to_parquet(compression="gzip"), "expands", labels="a")


def test_an_array_header_that_lies(read):
    header = {"descr": "<f8", "fortran_order": False, "shape": (1, 10**12)}
    with (
        zipfile.ZipFile(file := io.BytesIO(), "w") as archive,
        archive.open("X.npy", "w") as member,
    ):
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(DataError, match="not a readable npz"):
        read(file.getvalue(), labels=[])


def test_a_sheet_with_far_cells(refuses):
    book = openpyxl.Workbook()
    for row in range(1, 200):
        book.active.cell(row, 16_384, "far")
    book.save(file := io.BytesIO())
    refuses(file.getvalue(), "expands", labels=[])


def test_xml_entities(refuses, tmp_path):
    entities = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))
    (tmp_path / "sample.xml").write_text(
        f'<!DOCTYPE l [<!ENTITY e0 "x">{entities}]><labels><label name="&e12;"/></labels>'
    )
    refuses("@relation r\n@attribute a {0,1}\n@data\n1\n", "entit")


def test_labels_cells_and_padding_beyond_the_limits(refuses):
    refuses("400 5 4999999\n" + "0 0:1\n" * 400, "4,999,999 labels")
    refuses(gzip.compress(b"x,t\n1,a\n" + b"\n" * 2**22), "expands")
    refuses(f"x,t\n{'w' * 5_000_000},a\n", "line 2 has a cell beyond the limit", labels="t")
