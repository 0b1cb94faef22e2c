"""FaCLE and TSLE on two processes with half of yeast's training rows each, and on one with all.

    python -m benchmarks.shares

The processes talk over loopback. FaCLE has its network as the regressor in both.
"""

import multiprocessing
import socket
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import pandas as pd

import mlemb
from benchmarks.figures import FOLDER

N_SPLITS = 1


def losses(address: str | None = None, host: int = 0) -> dict[tuple[str, int], float]:
    """Each method's test F1 loss on each split. With an address, as one of two hosts."""
    if address:
        options = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
        jax.distributed.initialize(address, 2, host, **options)
    data, found = mlemb.data.load("yeast"), {}
    for split in range(N_SPLITS):
        train, test = np.array_split(np.random.default_rng(split).permutation(len(data.Y)), 2)
        rows = train[host::2] if address else train
        for model in (mlemb.FaCLE(regressor="network"), mlemb.TSLE()):
            model.set_params(data_parallel=bool(address), random_state=split, verbose=False)
            model.fit(data.X[rows], data.Y[rows])
            found[type(model).__name__, split] = 1 - model.score(data.X[test], data.Y[test])
    if address:
        jax.distributed.shutdown()
    return found


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free = f"127.0.0.1:{probe.getsockname()[1]}"
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        shared, _ = pool.map(losses, [free] * 2, range(2))
    table = pd.DataFrame({"two processes": shared, "one process": losses()})
    table.rename_axis(["method", "split"]).round(6).to_csv(FOLDER / "results" / "shares.csv")
    print(table)
