"""A fine-tuning step of all-MiniLM-L6-v2 on GoEmotions, ours and PyTorch's, in two precisions.

    python -m benchmarks.text.step_time

They take turns of about 25 steps. The first warms each up, and the best later one counts.
"""

import contextlib
import itertools
import os
import time

import numpy as np
import pandas as pd

import mlemb
from benchmarks.figures import FOLDER
from benchmarks.text import corpora
from benchmarks.text.torch_model import BATCH_SIZE, NAME, Twin, batches_by_length, tokenize
from mlemb.pretrained.fine_tuning import fine_tune

N_TURNS = 3


class _EnoughError(Exception):
    """Ends a fit early."""


def seconds_per_step(corpus: corpora.Corpus, dtype: str) -> dict[str, object]:
    """The wall time for 32 texts of average length."""
    model, texts, Y = mlemb.TextModel.load(NAME), tokenize(corpus.texts), corpus.Y
    batches = batches_by_length(texts, np.random.default_rng(0))
    twin, waiting, ours, theirs = Twin(Y, len(batches)), iter(batches), [], []
    tokens_per_step, start = BATCH_SIZE * np.mean(list(map(len, texts))), 0.0

    def take_turn(done: int, total: int) -> None:
        nonlocal start
        if done % 25:
            return
        share_of_epoch = 25 / total
        ours.append((time.perf_counter() - start) / (share_of_epoch * len(batches)))
        start, n_tokens = time.perf_counter(), 0
        for rows in itertools.islice(waiting, 25):
            twin.step([texts[i] for i in rows], Y[rows], dtype)
            n_tokens += sum(len(texts[i]) for i in rows)
        theirs.append((time.perf_counter() - start) * tokens_per_step / n_tokens)
        if len(ours) == N_TURNS:
            raise _EnoughError
        start = time.perf_counter()

    with contextlib.suppress(_EnoughError):
        fine_tune(
            model, corpus.texts, Y, seed=0, epochs=1, dtype=dtype, progress=take_turn, verbose=False
        )
    cores = os.cpu_count()
    return {"dtype": dtype, "cores": cores, "mlemb": min(ours[1:]), "pytorch": min(theirs[1:])}


if __name__ == "__main__":
    corpus = corpora.goemotions()
    table = pd.DataFrame(seconds_per_step(corpus, dtype) for dtype in ("float32", "bfloat16"))
    table.to_csv(FOLDER / "results" / "text_step_time.csv", index=False, float_format="%.3f")
    print(table)
