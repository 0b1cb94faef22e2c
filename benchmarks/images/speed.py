"""Images a second, from JPEG files to embeddings, ours and PyTorch's, in float32.

    python -m benchmarks.images.speed

They take turns. The first warms each up, and the best later one counts, for PyTorch at the better
of two batch sizes. Our time includes the check of every file. It needs torch and transformers.
"""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

import mlemb
from benchmarks.figures import FOLDER
from benchmarks.images import photos

N_IMAGES, N_TURNS = 16, 3


def seconds(function: Callable[[], object]) -> dict[str, float]:
    """Those of one call, on the clock and on all cores."""
    wall, cpu = time.perf_counter(), time.process_time()
    function()
    return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def measure(name: str, paths: list[Path]) -> pd.DataFrame:
    """A row for each library."""
    ours, theirs = mlemb.ImageModel.load(name), photos.reference(name)
    runs = [("mlemb", partial(ours.embed, paths, verbose=False))]
    runs += [("pytorch", partial(theirs, paths, size)) for size in (4, 16)]
    turns = [{"library": library, **seconds(run)} for _ in range(N_TURNS) for library, run in runs]
    rates = len(paths) / pd.DataFrame(turns[len(runs) :]).groupby("library").min()
    rates.columns = ["images_a_second", "images_a_cpu_second"]
    return rates.reset_index().assign(model=name, cores=os.cpu_count())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        files = photos.write(Path(folder), N_IMAGES)
        table = pd.concat(measure(name, files) for name in photos.MODELS)
    table.to_csv(FOLDER / "results" / "image_speed.csv", index=False, float_format="%.2f")
    print(table)
