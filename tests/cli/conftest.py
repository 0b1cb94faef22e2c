"""A small table, and a way to run the command in a folder of its own."""

import json
import shutil
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from mlemb import cli, workflows


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        assert self.status != 0
        assert not self.out
        (line,) = (line for line in self.err.splitlines() if not line.startswith("mlemb: fitting"))
        assert line.startswith("mlemb: error: ")
        return line


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the words of its first argument, then any others as they are."""
    monkeypatch.chdir(tmp_path)
    # That setting is for a whole process, and would outlive the test.
    monkeypatch.setattr(cli.cache, "turn_on", lambda: None)

    def run(words, *others):
        try:
            status = cli.main([*words.split(), *map(str, others)])
        except SystemExit as stop:
            status = stop.code
        return Done(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pets"), np.random.default_rng(0)
    is_big, is_cat = rng.random((2, 60)) < 0.5
    table = pd.DataFrame(
        {
            "id": [f"{i:03}" for i in range(60)],
            "weight": (2 + 10 * is_big + rng.random(60)).round(2),
            "animal": np.where(is_cat, "cat", "dog"),
            "tags": np.char.add(np.where(is_big, "big|", ""), np.where(is_cat, "purrs", "barks")),
        }
    )
    table.to_csv(folder / "pets.csv", index=False)
    with pytest.warns(UserWarning, match="gives away"):
        found = workflows.fit(folder / "pets.csv", folder / "m", labels="tags", method="plst")
    return folder, table, found


@pytest.fixture
def pets(tmp_path, originals):
    """pets.csv, whose tags follow from its columns."""
    shutil.copy(originals[0] / "pets.csv", tmp_path)
    return originals[1].copy()


@pytest.fixture
def fitted(run, pets, originals):
    """m.mlemb, fitted on pets.csv."""
    shutil.copy(originals[0] / "m", "m.mlemb")
    return originals[2]


@pytest.fixture
def notes(run):
    """notes.csv, whose texts name their tags."""
    rng, names = np.random.default_rng(0), np.array(["bird", "cat", "dog", "red"])
    tags = [names[np.sort(rng.choice(4, 2, replace=False))] for _ in range(60)]
    others = rng.choice(["the", "a", "and", "of", "is", "very"], (60, 4))
    texts = [" ".join([*o, *t]) for o, t in zip(others, tags, strict=True)]
    table = pd.DataFrame({"note": texts, "size": rng.random(60), "tags": list(map("|".join, tags))})
    table.to_csv("notes.csv", index=False)
    return table
