"""The commands give the same whether the labels are held dense, or sparse and in blocks."""

import pytest

from mlemb.data import dataset
from mlemb.workflows import dataset_model, evaluation


@pytest.mark.parametrize(
    "command",
    [
        "describe pets.csv --labels tags",
        "fit pets.csv --labels tags --method plst -o m.mlemb",
        "predict m.mlemb pets.csv --id id",
        "predict m.mlemb pets.csv --top-k 2",
        "evaluate m.mlemb pets.csv",
        "reasons m.mlemb pets.csv --row 3",
    ],
)
def test_sparse_labels_change_no_output(run, fitted, monkeypatch, command):
    expected = run(command)
    assert expected.status == 0
    monkeypatch.setattr(dataset, "MAX_LABEL_CELLS", 0)
    monkeypatch.setattr(dataset_model, "_BLOCK_LABELS", 100)
    monkeypatch.setattr(evaluation, "_BLOCK_ROWS", 25)
    assert run(command).out == expected.out
