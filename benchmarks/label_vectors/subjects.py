"""Rank TIB-SID's 35,116 subjects from raw text, beside omikuji and napkinXC.

    python -m benchmarks.label_vectors.subjects [--methods omikuji,mincost] [--again]

Each method runs in processes of its own, and its time includes reading and tokenising. Run it on
a quiet machine, with ``MLEMB_DATA`` set. Methods that the result file has are not run again.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.figures import FOLDER
from benchmarks.label_vectors import tib_sid
from benchmarks.label_vectors.usage import measure
from benchmarks.result_file import ResultFile

RESULTS = ResultFile(FOLDER / "results" / "label_vectors.csv", ("dataset", "method", "seed"))
PEERS = ["omikuji", "napkinxc"]
OPTIONS = {"mincost": [], "dual": ["--method", "dual"]}
SKIPPED = ["id", "type", "lang", "domains"]


def peer(method: str, folder: Path) -> dict[str, float]:
    """Fit and predict in one process, which spares the peer the writing and reading of a model."""
    ranked = folder / "ranked.npy"
    used = measure([sys.executable, "-m", "benchmarks.label_vectors.trees", method, ranked], folder)
    fit = json.loads(used.output.splitlines()[-1])
    costs = {name: getattr(used, name) for name in ("cpu_seconds", "wall_seconds", "peak_gb")}
    return tib_sid.figures(np.load(ranked)) | costs | fit


def ours(method: str, folder: Path) -> dict[str, float]:
    """Time ``mlemb fit`` and ``mlemb evaluate`` from an empty cache, then look into the model."""
    mlemb = Path(sys.executable).with_name("mlemb")
    model, ranked = folder / "model.mlemb", folder / "ranked.npy"
    train, dev, names = map(tib_sid.path, ("train.jsonl.gz", "dev.jsonl.gz", "labels.tsv"))
    options = ["--labels", "subjects", "--descriptions", names, *OPTIONS[method]]
    options += [word for column in SKIPPED for word in ("--kind", f"{column}=skip")]
    fit = measure([mlemb, "fit", train, *options, "-o", model], folder)
    evaluation = measure([mlemb, "evaluate", model, dev, "--json"], folder)
    script = [sys.executable, "-m", "benchmarks.label_vectors.saved_model"]
    details = json.loads(measure([*script, model, ranked], folder).output)
    costs = {
        "cpu_seconds": fit.cpu_seconds + evaluation.cpu_seconds,
        "wall_seconds": fit.wall_seconds + evaluation.wall_seconds,
        "peak_gb": max(fit.peak_gb, evaluation.peak_gb),
        "fit_cpu_seconds": fit.cpu_seconds,
        "fit_wall_seconds": fit.wall_seconds,
    }
    found = tib_sid.figures(np.load(ranked)) | costs | details
    reported = json.loads(evaluation.output)["ranking"]["ndcg@20"]
    assert abs(found["ndcg_at_20"] - reported) < 1e-4, f"evaluate gives {reported}, not {found}"
    return found


def main() -> None:
    """Measure what the result file lacks."""
    known = [*PEERS, *OPTIONS]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--methods", type=lambda text: text.split(","), default=known)
    parser.add_argument("--again", action="store_true", help="replace the recorded results")
    arguments = parser.parse_args()
    if set(arguments.methods) - set(known):
        parser.error(f"--methods takes {', '.join(known)}")
    for method in arguments.methods:
        if arguments.again or not RESULTS.holds("tib-sid", method, 0):
            with tempfile.TemporaryDirectory() as folder:
                found = (peer if method in PEERS else ours)(method, Path(folder))
            rows = pd.DataFrame([{"dataset": "tib-sid", "method": method, "seed": 0} | found])
            print(rows.iloc[0].to_string(), flush=True)
            RESULTS.record(rows)


if __name__ == "__main__":
    main()
