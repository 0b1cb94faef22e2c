"""Time a warm DualEncoder fit on bibtex, beside napkinXC, and a step with up to a million labels.

    python -m benchmarks.label_vectors.speed

Run it on a quiet machine, with ``MLEMB_DATA`` set. Runs that the result file already has are not
made again.
"""

import argparse
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd

import mlemb
from benchmarks import peers
from benchmarks.figures import FOLDER
from benchmarks.result_file import ResultFile
from benchmarks.speed.timing import fastest, warm_seconds
from mlemb.functional.sparse import SparseRows
from mlemb.methods import dual_encoder
from mlemb.training import Settings, TrainingData

RESULTS = ResultFile(FOLDER / "results" / "label_vectors_speed.csv", ("dataset", "method", "seed"))

_ROWS, _TOKENS = 20_000, 50_000
_FEW_STEPS, _MANY_STEPS = 100, 500


def on_bibtex(model: Any) -> dict[str, float]:
    """A warm fit, on the published files."""
    train, test = (mlemb.data.load("bibtex", part=part) for part in ("train", "test"))
    seconds = warm_seconds(lambda: model.fit(train.X, train.Y))
    if isinstance(model, peers.Peer):
        best = model.predict_proba(test.X).argmax(1)
    else:
        best = model.top_k(test.X, k=1)[0][:, 0]
    return {"fit_seconds": seconds, "precision_at_1": test.Y[np.arange(len(best)), best].mean()}


def step_time(n_labels: int) -> dict[str, float]:
    """A warm step on generated rows. The difference of two fits leaves out what is done once."""
    rng, key = np.random.default_rng(0), jax.random.key(0)
    rows, names = _random_tokens(rng, _ROWS, 64), _random_tokens(rng, n_labels, 8)
    data = TrainingData.from_indices(rows, _distinct(rng, _ROWS, 3, n_labels), n_labels)
    settings = Settings(n_steps=_FEW_STEPS, batch_size=256)
    config = dual_encoder.Config(dual_encoder.Labels(names), training=settings, pool_size=1024)
    params, config = dual_encoder.init(key, config, data)

    def fit(n_steps: int) -> Any:
        run = config.replace(training=settings.replace(n_steps=n_steps))
        return mlemb.training.train(key, params, dual_encoder.OBJECTIVE, run.training, data, run)

    # The first turn compiles, so it is never the fastest.
    fits = {"few": partial(fit, _FEW_STEPS), "many": partial(fit, _MANY_STEPS)}
    seconds = fastest(fits, repeats=3)
    return {"step_seconds": (seconds["many"] - seconds["few"]) / (_MANY_STEPS - _FEW_STEPS)}


def _random_tokens(rng: np.random.Generator, n: int, width: int) -> SparseRows:
    values = np.full((n, width), width**-0.5, np.float32)
    return SparseRows(_distinct(rng, n, width, _TOKENS), values, _TOKENS)


def _distinct(rng: np.random.Generator, n: int, width: int, limit: int) -> np.ndarray:
    """Rows of ``width`` different whole numbers below ``limit``."""
    drawn = rng.integers(limit - width + 1, size=(n, width))
    return (np.sort(drawn) + np.arange(width)).astype(np.int32)


def main() -> None:
    """Measure what the result file lacks."""
    argparse.ArgumentParser(description=__doc__.partition("\n")[0]).parse_args()
    for dataset, method, measure in [
        ("bibtex", "dual", partial(on_bibtex, mlemb.DualEncoder(random_state=0, verbose=False))),
        ("bibtex", "napkinxc", partial(on_bibtex, peers.NapkinXC(top_k=5, random_state=0))),
        *((f"{n} labels", "dual", partial(step_time, n)) for n in (10_000, 1_000_000)),
    ]:
        if not RESULTS.holds(dataset, method, 0):
            run = {"dataset": dataset, "method": method, "seed": 0}
            RESULTS.record(rows := pd.DataFrame([run | measure()]))
            print(rows.to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
