"""Time a warm DualEncoder fit on bibtex, beside napkinXC.

    python -m benchmarks.label_vectors.speed

Run it on a quiet machine, with ``MLEMB_DATA`` set. Runs that the result file already has are not
made again.
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd

import mlemb
from benchmarks import peers
from benchmarks.figures import FOLDER
from benchmarks.result_file import ResultFile
from benchmarks.speed.timing import warm_seconds

RESULTS = ResultFile(FOLDER / "results" / "label_vectors_speed.csv", ("dataset", "method", "seed"))


def on_bibtex(model: Any) -> dict[str, float]:
    """A warm fit, on the published files."""
    train, test = (mlemb.data.load("bibtex", part=part) for part in ("train", "test"))
    seconds = warm_seconds(lambda: model.fit(train.X, train.Y))
    if isinstance(model, peers.Peer):
        best = model.predict_proba(test.X).argmax(1)
    else:
        best = model.top_k(test.X, k=1)[0][:, 0]
    return {"fit_seconds": seconds, "precision_at_1": test.Y[np.arange(len(best)), best].mean()}


def main() -> None:
    """Measure what the result file lacks."""
    argparse.ArgumentParser(description=__doc__.partition("\n")[0]).parse_args()
    for method, model in {
        "dual": mlemb.DualEncoder(random_state=0, verbose=False),
        "napkinxc": peers.NapkinXC(top_k=5, random_state=0),
    }.items():
        if not RESULTS.holds("bibtex", method, 0):
            run = {"dataset": "bibtex", "method": method, "seed": 0}
            RESULTS.record(rows := pd.DataFrame([run | on_bibtex(model)]))
            print(rows.to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
