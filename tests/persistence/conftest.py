import hashlib
import json
import runpy
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import mlemb


@pytest.fixture(scope="session")
def script():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("make_fixtures.py"))))


@pytest.fixture(scope="session")
def rows(script):
    Y, forms = script.generate()
    return np.array(forms["array"])[: script.N_TRAIN], Y[: script.N_TRAIN]


@pytest.fixture(scope="session")
def model(script, rows):
    return script.tiny("plst").fit(*rows)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.mlemb"


@pytest.fixture
def saved(model, path):
    mlemb.save(model, path, metadata={"note": "kept"})
    return path


@pytest.fixture
def rewrite():
    """Changes a file's members, and by default brings its checksums up to date."""

    def change(path, edit, *, sign=True, compression=zipfile.ZIP_STORED):
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        edit(members)
        if sign:
            header = json.loads(members.pop("mlemb.json"))
            header["sha256"] = {k: hashlib.sha256(v).hexdigest() for k, v in members.items()}
            members["mlemb.json"] = json.dumps(header).encode()
        with zipfile.ZipFile(path, "w", compression) as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return change
