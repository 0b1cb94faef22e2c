"""The notebooks, and the code in the README and the manual, run as they are written."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest

from mlemb import cli
from mlemb.experiments import comparing, read_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The examples fit whole models, most of them on the digits.
pytestmark = pytest.mark.real_data


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in re.split("\n|&&", block))
    words = (shlex.split(line, comments=True) for line in lines if "\\" not in line)
    return [w[1:] for w in words if w and w[0].endswith("mlemb") and "$" not in "".join(w)]


def each(has):
    return pytest.mark.parametrize("page", [p for p in PAGES if has(p)], ids=lambda p: p.name)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    """An empty cache, and the files that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    long, funny = np.random.default_rng(0).random((2, 60)) < 0.5
    films = {
        "Title": [f"film-{i}" for i in range(60)],
        "Minutes": 90 + 40 * long + np.arange(60) % 7,
        "Tone": np.where(funny, "light", "dark"),
        "Genre": np.char.add(np.where(long, "Epic,", ""), np.where(funny, "Comedy", "Drama")),
    }
    for name in ("films", "held-out", "new", "new-films"):
        pd.DataFrame(films).to_csv(f"{name}.csv", index=False)
    cases = ROOT / "tests" / "data" / "cases"
    shutil.copy(cases / "label_studio_min_fit.json", "export.json")
    shutil.copy(cases / "label_studio_new_tasks.json", "new-tasks.json")
    (config,) = blocks(ROOT / "docs" / "experiments.md", "toml")
    Path("experiment.toml").write_text(config, "utf-8")
    yield
    plt.close("all")


@each(lambda page: blocks(page, "python"))
def test_python_examples_run(page, request):
    names = {}
    for block in blocks(page, "python"):
        if "MiniLM" in block:
            request.getfixturevalue("minilm")
        exec(compile(block, page.name, "exec"), names)
    assert names.keys() > {"__builtins__"}


@each(commands)
def test_commands_succeed(page, monkeypatch):
    for words in commands(page):
        if words[0] == "compare" and page.name != "README.md":
            # These take minutes, or downloads, so they stop once their experiment is described.
            monkeypatch.setattr(comparing, "run", lambda *_, **__: sys.exit("described"))
            with pytest.raises(SystemExit, match="described"):
                cli.main(words)
        else:
            assert cli.main([*words, *["--splits", "100"] * (words[0] == "compare")]) == 0


def test_the_example_config_is_read():
    assert len(read_config("experiment.toml").methods) == 2


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One kernel for all notebooks, which then share its imports and its programs."""
    folder = str(tmp_path_factory.mktemp("notebooks"))
    variables = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    variables |= {"XDG_CACHE_HOME": folder, "PYTHONPATH": str(ROOT)}
    client = nbclient.NotebookClient(nbformat.v4.new_notebook(), timeout=300)
    with client.setup_kernel(cwd=folder, env=variables):
        yield client


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_a_notebook_runs_and_holds_its_outputs(path, kernel, request):
    if "MiniLM" in path.read_text("utf-8"):
        request.getfixturevalue("minilm")

    def kinds(notebook):
        outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
        return [sorted(output.data) for output in outputs if "data" in output]

    kernel.nb = notebook = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    committed = kinds(notebook)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    for index, cell in enumerate(notebook.cells):
        kernel.execute_cell(cell, index)
    assert kinds(notebook) == committed
