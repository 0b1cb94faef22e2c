"""The command."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import pandas as pd

from benchmarks.speed import primitives, timing, training
from mlemb.cli import shared

CASES = {
    case.__name__: case
    for case in (
        training.tsle_yeast,
        training.tsle_bibtex,
        training.facle_yeast,
        training.dcle_yeast,
        training.embedding,
        primitives.smacof,
        primitives.jaccard,
        primitives.nearest,
        primitives.sparse_pooling,
    )
}


def main() -> None:
    """Print each row as it is measured, and write them all if asked to."""
    parser = argparse.ArgumentParser(description="Time mlemb beside its peers.")
    parser.add_argument("--cases", type=shared.names, default=list(CASES), help=",".join(CASES))
    parser.add_argument("--output", type=Path)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    rows = []
    # Neither side may find its programs already compiled.
    jax.config.update("jax_enable_compilation_cache", False)
    with TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        for row in (row for name in arguments.cases for row in CASES[name]()):
            rows.append(row)
            ratio, times = row.peer_seconds / row.seconds, f"{row.seconds * 1e3:.3f} ms"
            print(f"{row.work}: {times}, {ratio:.1f} times as fast as {row.peer}", flush=True)
    if arguments.output:
        frame = pd.DataFrame(rows).assign(matmul_gflops=timing.matmul_rate() / 1e9)
        frame.to_csv(arguments.output, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
