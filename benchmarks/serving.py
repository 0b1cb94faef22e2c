"""Exports beside their estimators, and a service's cold start beside ``mlemb predict``.

    python -m benchmarks.serving prepare FOLDER --release CHECKOUT
    python -m benchmarks.serving agreement FOLDER
    python -m benchmarks.serving cold FOLDER --release CHECKOUT

``prepare`` fits and exports what the folder lacks, and makes an environment with onnxruntime alone.
It needs ``MLEMB_DATA``. The other two take a minute. Run them on a quiet machine.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# A child's peak memory is at least its parent's, so nothing heavy is imported up here.
import mlemb

RESULTS = Path(__file__).with_name("results")
_ROWS, _RELEASE_TITLES, _REPEATS = 1000, 4000, 3
_SERVICE = """
import csv, sys
from mlemb_serving import Model
with open(sys.argv[2], newline="", encoding="utf-8") as file:
    print(Model(sys.argv[1]).predict(list(csv.DictReader(file))))
"""


def prepare(folder: Path, release: Path) -> None:
    """Each export comes with 1,000 raw rows, and the estimator's label sets for them."""
    data = Path(os.environ["MLEMB_DATA"])
    movies = _read(data / "formats" / "movies.csv")
    cooking = mlemb.data.load(data / "text" / "cooking.txt")
    tags = [[cooking.label_names[i] for i in row.nonzero()[-1]] for row in cooking.Y]
    titles = [
        {"text": t, "tags": ",".join(y)} for t, y in zip(cooking.X["text"], tags, strict=True)
    ]
    # The release takes minutes to fit all titles. A smaller model only makes its start quicker.
    for name, label, training, rows in [
        ("movies", "Genre", movies[:800], movies),
        ("cooking", "tags", titles[:-_ROWS], titles[-_ROWS:]),
    ]:
        source, tested = _write(folder / f"{name}.csv", training), _write(folder / "new.csv", rows)
        _write(folder / f"{name}-row.csv", rows[-1:])
        for method in ("mincost", "dual"):
            if not (saved := folder / f"{name}-{method}.mlemb").exists():
                mlemb.workflows.fit(source, output=saved, labels=label, method=method)
            for cost in ("f1", "hamming") if method == "mincost" else (None,):
                if not (path := folder / f"{name}-{method}-{cost or 'own'}.onnx").exists():
                    mlemb.workflows.export(saved, path, cost=cost)
                    found = mlemb.workflows.predict(saved, tested, cost=cost, keep_rows=True)
                    _expect(path, rows, [row["labels"] for row in found["rows"]])
        if not (saved := folder / f"{name}-release.mlemb").exists():
            source = _write(folder / "fewer.csv", training[:_RELEASE_TITLES])
            command = sys.executable, "-P", "-m", "mlemb", "fit", source, "--labels", label
            _measured([*command, "-o", saved], PYTHONPATH=release, XDG_CACHE_HOME=folder)

    yeast = mlemb.data.load(data / "mulan" / "yeast" / "yeast.arff")
    X, Y, rows = yeast.X[:-_ROWS], yeast.Y[:-_ROWS], yeast.X[-_ROWS:]
    for name, model, costs in [
        ("mincost", mlemb.MinCostClassifier(), ["f1", "hamming", "jaccard", "rank", "subset"]),
        ("facle-f1", mlemb.FaCLE("f1"), []),
        ("facle-hamming", mlemb.FaCLE("hamming"), []),
        ("tsle", mlemb.TSLE(), []),
        ("dual", mlemb.DualEncoder(), []),
    ]:
        for options in [{"cost": cost} for cost in costs] or [{}]:
            if not (path := folder / f"yeast-{name}-{options.get('cost', 'own')}.onnx").exists():
                if not hasattr(model, "fit_"):
                    model.set_params(random_state=0, verbose=False).fit(X, Y)
                mlemb.export(model, path, **options)
                _expect(path, rows.tolist(), model.predict(rows, as_names=True, **options))

    if not (folder / "service").exists():
        subprocess.check_call([sys.executable, "-m", "venv", folder / "service"])
        subprocess.check_call([folder / "service/bin/pip", "install", "-q", "onnxruntime"])


def agreement(folder: Path) -> Iterator[dict[str, Any]]:
    """The share of rows with the estimator's label set, alone and in one batch."""
    from mlemb.serving import Model

    for path in sorted(folder.glob("*.onnx")):
        model, (rows, expected) = Model(path), json.loads(path.with_suffix(".json").read_text())
        for size in (1, _ROWS):
            start, found = time.perf_counter(), []
            for first in range(0, len(rows), size):
                found += [*model.session.run(None, model.encode(rows[first : first + size]))[0]]
            seconds = time.perf_counter() - start
            names = [{model.labels[i] for i in row.nonzero()[0]} for row in found]
            same = sum(own == set(other) for own, other in zip(names, expected, strict=True))
            figures = {"agreement": same / len(rows), "ms_per_row": 1000 * seconds / len(rows)}
            yield {"export": path.stem, "MB": path.stat().st_size / 1e6, "batch": size} | figures


def cold(folder: Path, release: Path) -> Iterator[dict[str, Any]]:
    """The quickest of a few starts, each to the labels of one row."""
    files = [each for each in (folder / "service").rglob("*") if each.is_file()]
    size = sum(each.lstat().st_size for each in files) / 1e6
    for name in ("movies", "cooking"):
        row, export = folder / f"{name}-row.csv", folder / f"{name}-mincost-f1.onnx"
        service = [folder / "service/bin/python", "-P", "-c", _SERVICE, export, row]
        runs = [_measured(service, PYTHONPATH=folder) for _ in range(_REPEATS)]
        yield {"data": name, "how": "export", "install_MB": size} | min(runs, key=_seconds)
        command = [sys.executable, "-P", "-m", "mlemb", "predict", folder / f"{name}-release.mlemb"]
        with tempfile.TemporaryDirectory() as cache:
            for how in ("release", "release, programs cached"):
                run = _measured([*command, row], PYTHONPATH=release, XDG_CACHE_HOME=cache)
                yield {"data": name, "how": how, "install_MB": ""} | run


def _measured(command: list[Any], **variables: Path) -> dict[str, float]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    start = time.perf_counter()
    process = subprocess.Popen(command, env=kept | variables, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    seconds, cpu = time.perf_counter() - start, used.ru_utime + used.ru_stime
    return {"seconds": seconds, "cpu_seconds": cpu, "memory_MB": used.ru_maxrss / 1024}


def _seconds(run: dict[str, float]) -> float:
    return run["seconds"]


def _expect(export: Path, rows: list, label_sets: list) -> None:
    export.with_suffix(".json").write_text(json.dumps([rows, label_sets]))


def _read(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _write(path: Path, rows: list[dict[str, Any]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return path


def main() -> None:
    """Run one step."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("step", choices=["prepare", "agreement", "cold"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--release", type=Path, required="agreement" not in sys.argv)
    given = parser.parse_args()
    (folder := given.folder.resolve()).mkdir(exist_ok=True)
    if given.step == "prepare":
        return prepare(folder, given.release)
    found = agreement(folder) if given.step == "agreement" else cold(folder, given.release)
    rows = [{k: round(v, 3) if isinstance(v, float) else v for k, v in r.items()} for r in found]
    print(_write(RESULTS / f"serving_{given.step}.csv", rows).read_text())


if __name__ == "__main__":
    main()
