"""A file follows the schema, and not the code."""

import re
import shutil
from pathlib import Path

import mlemb

SAVE = """
import sys, mlemb
mlemb.save(mlemb.load(sys.argv[1]), sys.argv[2])
print(mlemb.__file__)
"""


def test_renaming_private_fields_changes_no_file(start, tmp_path, monkeypatch):
    package = shutil.copytree(Path(mlemb.__file__).parent, tmp_path / "mlemb")
    for file in package.rglob("*.py"):
        if "persistence" not in file.relative_to(package).parts:
            source = file.read_text("utf-8")
            file.write_text(re.sub(r"\b(in_bag|log_boosts|roots)\b", r"\1_2", source), "utf-8")
    released = Path(__file__).parent / "version1" / "mincost.mlemb"
    mlemb.save(mlemb.load(released), tmp_path / "before")
    monkeypatch.chdir(tmp_path)
    output, errors = start("-c", SAVE, released, tmp_path / "after").communicate(timeout=120)
    assert output.startswith(str(package)), errors
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()
