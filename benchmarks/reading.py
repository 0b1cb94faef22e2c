"""Times mlemb.data.load against liac-arff on one sparse ARFF file.

    pip install liac-arff
    python benchmarks/reading.py Imdb.arff.bz2

Each reading runs in a new process. Its CPU time covers decompressing and parsing but not the
imports; its peak memory is that of the whole process. liac-arff returns Python lists, and is not
charged for turning them into matrices.
"""

import argparse
import bz2
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def mlemb_reader() -> Callable[[Path], int]:
    """Imports mlemb and returns a function that reads a file and counts its rows."""
    from mlemb.data import load

    return lambda path: len(load(path).Y)


def liac_reader() -> Callable[[Path], int]:
    """The same for liac-arff, in its sparse mode."""
    import arff

    def read(path: Path) -> int:
        with (bz2.open if path.suffix == ".bz2" else open)(path, "rt") as file:
            return len(arff.load(file, encode_nominal=True, return_type=arff.LOD)["data"])

    return read


READERS = {"mlemb": mlemb_reader, "liac-arff": liac_reader}


def measure(name: str, path: Path) -> tuple[float, float, int]:
    """The CPU seconds, peak megabytes and rows of one reading."""
    read = READERS[name]()
    start = time.process_time()
    rows = read(path)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6, rows


def main() -> None:
    """Prints each reader's fastest run."""
    parser = argparse.ArgumentParser(description="Time mlemb against liac-arff.")
    parser.add_argument("path", type=Path, help="a sparse ARFF file, plain or .bz2")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print("| Reader | Rows | CPU time (s) | Peak memory (MB) |\n|---|--:|--:|--:|")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name in READERS:
            runs = [pool.submit(measure, name, arguments.path) for _ in range(arguments.repeats)]
            seconds, megabytes, rows = min(run.result() for run in runs)
            print(f"| {name} | {rows:,} | {seconds:.2f} | {megabytes:.0f} |")


if __name__ == "__main__":
    main()
